//! ONNX's `Attention` stores no scores, whichever of its options is used.

use graphshot_compiler::{Options, Precision};

use super::*;

const BOOL: i32 = 9;
const TOKENS: &str = "512";

/// Four heads of queries, on so many heads of keys, and the further operands.
fn attention(key_heads: &str, operands: &str) -> Model {
    let model = Model::new("y", &[&format!("y = Attention(q, k, v{operands})")]);
    let model = Model { opset: 24, ..model }.input("q", F32, &["1", "4", TOKENS, "64"]);
    let shape = ["1", key_heads, TOKENS, "64"];
    model.input("k", F32, &shape).input("v", F32, &shape)
}

#[test]
fn it_is_fused_when_causal_masked_grouped_or_capped() {
    let causal = || Attribute { int: 1, ..attribute("is_causal", AttributeKind::Int) };
    let cap = || Attribute { float: 30.0, ..attribute("softcap", AttributeKind::Float) };
    // Each with whether it has keys to skip.
    let forms = [
        (attention("4", "").attribute(0, causal()), true),
        (attention("4", ", mask").input("mask", BOOL, &[TOKENS, TOKENS]), true),
        (attention("4", ", mask").input("mask", F32, &["1", "1", "1", TOKENS]), true),
        (attention("4", ", , , , lengths").input("lengths", I64, &["1"]), true),
        (attention("2", ""), false),
        (attention("4", "").attribute(0, cap()), false),
        (attention("1", "").attribute(0, causal()).attribute(0, cap()), true),
    ];
    for (model, skips) in forms {
        let graph = model.import().unwrap();
        for precision in [Precision::F16, Precision::TF32, Precision::F32] {
            let options = Options::new().precision(precision).targets(&["sm_90a".parse().unwrap()]);
            let model = graphshot_compiler::Model::from_graph(graph.clone(), &options).unwrap();
            let program = model.generate().unwrap();
            let has = |text: &str| program.sources.iter().any(|source| source.text.contains(text));
            assert!(has("attention.finish("), "in {precision}:\n{}", program.listing());
            assert_eq!(has("steps.skip_hidden("), skips, "in {precision}:\n{graph}");
        }
    }
}
