//! Pairing inputs with outputs by a pattern.

use graphshot_compiler::Options;

use super::*;

/// For each state, its name and that of the output it was paired with.
fn pair(inputs: &str, outputs: &str, patterns: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let lines = Vec::from_iter(names(outputs).iter().map(|name| format!("{name} = Neg(x)")));
    let model = Model::new(outputs, &Vec::from_iter(lines.iter().map(String::as_str)));
    let model = names(inputs).iter().fold(model, |model, name| model.input(name, F32, &["2"]));
    let graph = model.input("x", F32, &["2"]).import().unwrap();
    let options = patterns.iter().fold(Options::new(), |o, (input, output)| o.state(input, output));
    let model = graphshot_compiler::Model::from_graph(graph, &options);
    let model = model.map_err(|error| error.to_string())?;
    let graph = &model.graphs()[0];
    let describe = |(input, output): (usize, usize)| {
        let next = graph.value_name(graph.outputs()[output].value).unwrap();
        format!("{}={next}", graph.inputs()[input].name)
    };
    Ok(graph.states().map(describe).collect())
}

#[test]
fn a_pattern_pairs_the_caches_of_each_layer() {
    let inputs = "past_key_values.1.key, past_key_values.11.key, past_key_values.1.value";
    let outputs = "logits, present.1.value, present.11.key, present.1.key";
    let expected = [
        "past_key_values.1.key=present.1.key",
        "past_key_values.11.key=present.11.key",
        "past_key_values.1.value=present.1.value",
    ];
    let spellings: [&[_]; 4] = [
        &[("past*", "present*")],
        &[("past_key_values.*", "present.*")],
        &[("past*", "present.*")],
        &[("past*.key", "present*.key"), ("past*", "present*")],
    ];
    for patterns in spellings {
        assert_eq!(pair(inputs, outputs, patterns).unwrap(), expected, "{patterns:?}");
    }
}

#[test]
fn the_longest_ending_wins_and_plain_names_stay_plain() {
    let paired = pair("in, in_0, in_a_0", "out_0, out_a_0, out", &[("in*", "out*")]);
    assert_eq!(paired.unwrap(), ["in=out", "in_0=out_0", "in_a_0=out_a_0"]);
    assert_eq!(pair("h*, h2", "g*, g2", &[("h*", "g*")]).unwrap(), ["h*=g*"]);
}

#[test]
fn a_pattern_that_does_not_pair_all_says_why() {
    let faults = [
        ("h.0", "present.0", "present*", "no input fits `past*` among [`h.0`, `x`]"),
        ("past.0", "y", "present*", "no output fits `present*` among [`y`]"),
        ("past.0, past.10", "present.0", "present.*", "the input `past.10` has no partner"),
        ("past.0", "present", "present*", "the input `past.0` has no partner"),
        ("past.0", "present.0, present.1", "present*", "the output `present.1` has no partner"),
        ("past.a.0, past.b.0", "present.0", "present*", "fits both `past.a.0` and `past.b.0`"),
        ("past.0", "present.0", "present.0", "one `*` on each side"),
        ("past.0", "present.0", "*.*", "one `*` on each side"),
    ];
    for (inputs, outputs, pattern, phrase) in faults {
        let error = pair(inputs, outputs, &[("past*", pattern)]).unwrap_err();
        assert_says(&error, &[&format!("--state past*={pattern}: "), phrase]);
    }
}
