//! Which inputs and outputs a `--state` pairs, by their names or by a pattern for each.

/// A name that fits a pattern.
struct Match<'g> {
    name: &'g str,
    /// What the `*` stands for.
    starred: &'g str,
}

/// The names of each input and its next value, in the order of the inputs. `ports` has the names of
/// the inputs, and those of the outputs.
pub fn pairs(
    ports: [&[&str]; 2],
    input: &str,
    output: &str,
) -> Result<Vec<(String, String)>, String> {
    // A name may have a `*` of its own.
    if !input.contains('*') || ports[0].contains(&input) {
        return Ok(vec![(input.into(), output.into())]);
    }
    let inputs = matches(input, ports[0], "input")?;
    let outputs = matches(output, ports[1], "output")?;
    let mut pairs: Vec<(String, String)> = Vec::new();
    for Match { name, starred } in inputs {
        let partners = outputs.iter().filter(|next| ends_in_words(starred, next.starred));
        let Some(partner) = partners.max_by_key(|next| next.starred.len()) else {
            return Err(format!("the input `{name}` has no partner among the outputs `{output}`"));
        };
        if let Some((rival, next)) = pairs.iter().find(|(_, next)| next == partner.name) {
            return Err(format!("the output `{next}` fits both `{rival}` and `{name}`"));
        }
        pairs.push((name.into(), partner.name.into()));
    }
    match outputs.iter().find(|next| pairs.iter().all(|(_, taken)| taken != next.name)) {
        Some(Match { name, .. }) => {
            Err(format!("the output `{name}` has no partner among the inputs `{input}`"))
        }
        None => Ok(pairs),
    }
}

fn matches<'g>(pattern: &str, ports: &[&'g str], kind: &str) -> Result<Vec<Match<'g>>, String> {
    let Some((start, end)) = pattern.split_once('*').filter(|(_, end)| !end.contains('*')) else {
        return Err("a pattern has one `*` on each side, as in 'past*=present*'".into());
    };
    let fit = |&name: &&'g str| {
        Some(Match { name, starred: name.strip_prefix(start)?.strip_suffix(end)? })
    };
    let found = Vec::from_iter(ports.iter().filter_map(fit));
    if found.is_empty() {
        let names = Vec::from_iter(ports.iter().map(|name| format!("`{name}`")));
        return Err(format!("no {kind} fits `{pattern}` among [{}]", names.join(", ")));
    }
    Ok(found)
}

/// Whether `ending` is all of `text` or its last words. Exporters call a cache `past_key_values.0`
/// and its next value `present.0`, which must not pass for that of `past_key_values.10`.
fn ends_in_words(text: &str, ending: &str) -> bool {
    let Some(start) = text.strip_suffix(ending) else { return false };
    let splits_a_word =
        start.ends_with(char::is_alphanumeric) && ending.starts_with(char::is_alphanumeric);
    start.is_empty() || !(ending.is_empty() || splits_a_word)
}
