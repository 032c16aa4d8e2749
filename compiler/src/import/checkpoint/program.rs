//! Completes decoder.gsir for one model. Its ports are those that the runtime's `Generation` uses.

use graphshot_ir::DType;
use graphshot_runtime::format::RECENT_TOKENS;

use super::Checkpoint;
use super::config::Config;
use crate::Options;

const FUNCTIONS: &str = include_str!("decoder.gsir");
/// The sampler searches the sorted tokens in pieces of so many.
const PIECE: usize = 256;

pub fn write(checkpoint: &Checkpoint, options: &Options) -> String {
    let context = options.context.expect("the options are settled");
    let cache_type = options.precision.narrow().unwrap_or(DType::F32);
    let (constants, choices) = (constants(checkpoint, context), choices(&checkpoint.config));
    [constants, FUNCTIONS.into(), choices, graph(checkpoint, context, cache_type)].join("\n")
}

fn constants(
    Checkpoint { config, generation, file, weights, .. }: &Checkpoint,
    context: usize,
) -> String {
    let Config { head, epsilon, rotary, vocabulary, .. } = config;
    let (file, rates) = (file.file_name().unwrap_or_default(), rotary.rates(*head));
    let is_tied = !weights.contains_key("lm_head.weight");
    let head_weights = if is_tied { "model.embed_tokens" } else { "lm_head" };
    // The last is no token, and keeps the list from being empty.
    let ends = [&generation.end_tokens[..], &[*vocabulary as u32]].concat();
    format!(
        "weights {file:?}\nCONTEXT = {context}\nHEAD = {head}\nHALF_HEAD = {}\nEPSILON = {epsilon:?}\n\
         RATES = {rates:?}\nROTARY_GAIN = {:?}\nHEAD_WEIGHTS = {head_weights:?}\n\
         END_TOKENS = {ends:?}\nPENALTY = {:?}\nRECENT = {RECENT_TOKENS}\nPIECE = {PIECE}\nPIECES = {}",
        head / 2,
        rotary.gain,
        generation.repetition_penalty,
        vocabulary.div_ceil(PIECE),
    )
}

/// The functions that differ between the members of the family.
fn choices(config: &Config) -> String {
    let product = |has_bias| if has_bias { "affine" } else { "linear" };
    let choices = [
        ("into_attention", product(config.biases_into_attention)),
        ("out_of_attention", product(config.biases_out_of_attention)),
        ("in_mlp", product(config.biases_in_mlp)),
        ("head_norm", if config.norms_heads { "rms_norm" } else { "unchanged" }),
    ];
    choices.map(|(name, is)| format!("fn {name}(x, name) -> (y = {is}(x, name)) {{}}")).join("\n")
}

fn graph(
    Checkpoint { config, generation, .. }: &Checkpoint,
    context: usize,
    cache_type: DType,
) -> String {
    let Config { key_heads, head, vocabulary, .. } = config;
    let mut states = vec![("progress".into(), format!("i64[{}]", RECENT_TOKENS + 3))];
    let mut body = vec!["embedded, ids, start, count = begin(tokens, given, at, progress)".into()];
    let mut x = String::from("embedded");
    for (layer, window) in config.windows.iter().enumerate() {
        let caches = ["keys", "values"].map(|name| format!("{name}.{layer}"));
        let ([keys, values], window) = (&caches, window.unwrap_or(context));
        body.push(format!(
            "layers.{layer}, next_{keys}, next_{values} = \
             layer({x}, {keys}, {values}, start, \"model.layers.{layer}\", {window})"
        ));
        states.extend(
            caches.map(|name| (name, format!("{cache_type}[{key_heads}, CONTEXT, {head}]"))),
        );
        x = format!("layers.{layer}");
    }
    body.push(format!("logits = predict({x}, count)"));
    let is_penalized = generation.repetition_penalty != 1.0;
    states.extend(is_penalized.then(|| ("seen".into(), format!("bool[{vocabulary}]"))));
    let scoring =
        if is_penalized { ", next_seen = penalized(logits, seen, ids)" } else { " = logits" };

    let inputs = states.iter().map(|(name, ty): &(String, String)| format!(", state {name}: {ty}"));
    let outputs = states.iter().map(|(name, _)| format!(", {name} = next_{name}"));
    format!(
        "graph decoder(tokens: i64[T], scalar given: i64[], scalar at: i64[], scalar temperature: f32[],
                       scalar top_k: i64[], scalar top_p: f32[], scalar seed: i64[]{})
             -> (logits, recent = next_progress{}) {{
           {}
           scores{scoring}
           position = start + count
           token = draw(scores, temperature, top_k, top_p, uniform(seed, position, f32[2]))
           next_progress = record(token, position, ids[count - 1], given, progress)
         }}",
        String::from_iter(inputs),
        String::from_iter(outputs),
        body.join("\n"),
    )
}
