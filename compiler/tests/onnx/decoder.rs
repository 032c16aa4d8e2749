//! The ops of onnxruntime-genai's exports: what they compile to, and the forms that are refused.

use graphshot_compiler::{Options, Precision};

use super::*;

const GROUPED: &str = "com.microsoft.GroupQueryAttention";

/// Four heads on two, with packed operands, and whatever `rest` adds after the tables.
fn grouped(tokens: &str, capacity: &str, rest: &str) -> Model {
    let operands = format!("x, , , past.key, past.value, last, total, cos, sin{rest}");
    let outputs = "y, present.key, present.value";
    let model = Model::new(outputs, &[&format!("{outputs} = {GROUPED}({operands})")]);
    let (cache, table) = (["2", "2", capacity, "64"], ["4096", "32"]);
    let model = model.input("x", F32, &["2", tokens, "512"]).input("last", I32, &["2"]);
    let model = model.input("past.key", F32, &cache).input("past.value", F32, &cache);
    let model = model.input("total", I32, &[]).input("cos", F32, &table).input("sin", F32, &table);
    with_ints(model, &[("num_heads", 4), ("kv_num_heads", 2), ("do_rotary", 1)])
}

#[test]
fn grouped_attention_is_fused_and_writes_its_cache_in_place() {
    let cap = || Attribute { float: 30.0, ..attribute("softcap", AttributeKind::Float) };
    let forms = [
        grouped("1", "512", ""),
        grouped("128", "2048", ""),
        with_ints(grouped("128", "2048", ""), &[("local_window_size", 100)]).attribute(0, cap()),
    ];
    for model in forms {
        let options = Options::new().precision(Precision::F16).state("past*", "present*");
        let options = options.targets(&["sm_90a".parse().unwrap()]);
        let model = graphshot_compiler::Model::from_graph(model.import().unwrap(), &options);
        let listing = model.unwrap().generate().unwrap().listing();
        let count = |text: &str| listing.matches(text).count();
        let found = ["tensor-core attention", "scatter:", "writes past.", "copy"].map(count);
        assert_eq!(found, [1, 2, 2, 0], "{listing}");
    }
}

#[test]
fn a_prompt_must_fit_the_cache() {
    assert_says(&grouped("9", "8", "").refusal(), &["9 tokens do not fit a cache of 8"]);
}

#[test]
fn a_negative_position_does_not_count_from_the_tables_end() {
    let model = Model::new("y", &["y = com.microsoft.RotaryEmbedding(x, at, table, table)"]);
    let model = model.input("at", I64, &["1"]).weight(floats("x", &[1, 1, 2], &[1.0, 0.0]));
    let graph = model.weight(floats("table", &[2, 1], &[0.5, 0.25])).import().unwrap();
    let rotated = |at: i64| interpret::run(&graph, &[Tensor::vector(vec![at])]);
    assert_eq!(rotated(1).unwrap()[0].to_f64(), [0.25, 0.25]);
    assert!(rotated(-1).is_err() && rotated(2).is_err());
}

#[test]
fn what_would_change_the_result_is_refused_by_name() {
    let step = |rest| grouped("1", "8", rest);
    let with = |name, value| (with_ints(step(""), &[(name, value)]), name);
    let quantized =
        Attribute { text: "PER_TENSOR".into(), ..attribute("v_quant_type", AttributeKind::String) };
    let other = |line: &str| {
        let model = Model::new("y", &[line]).input("x", F32, &["1", "2", "4"]);
        with_ints(model.input("longer", F32, &["1", "3", "4"]), &[("num_heads", 2)])
    };
    let multi_head = |operands| other(&format!("y = com.microsoft.MultiHeadAttention({operands})"));
    let rotary = || other("y = com.microsoft.RotaryEmbedding(x, x, x, x)");
    let scale = Attribute { float: 2.0, ..attribute("scale", AttributeKind::Float) };
    let forms = [
        (step(", last"), "position_ids"),
        (step(", , , x"), "head_sink"),
        (step(", , , , x"), "k_scale"),
        (step(", , , , , , , , , x"), "unknown input 17"),
        (step("").attribute(0, quantized), "v_quant_type"),
        with("causal", 0),
        with("qk_output", 1),
        with("sliding_window_cache", 1),
        with("smooth_softmax", 1),
        with("of_a_later_version", 1),
        (multi_head("x, x, x, , , , x, x, x"), "past_sequence_length"),
        (multi_head("x, x, x, , , , x, x, , x"), "cache_indirection"),
        (with_ints(multi_head("x, longer, longer"), &[("unidirectional", 1)]), "unidirectional"),
        (other("y, , , qk = com.microsoft.MultiHeadAttention(x, x, x)"), "output qk"),
        (with_ints(rotary(), &[("is_packed_batching", 1)]), "is_packed_batching"),
        (rotary().attribute(0, scale), "scale"),
    ];
    for (model, name) in forms {
        assert_says(&model.refusal(), &["not supported", name]);
    }
}

#[test]
fn odd_operands_never_panic() {
    let shapes: [&[&str]; 7] = [
        &[],
        &["2"],
        &["2", "0"],
        &["2", "2", "12"],
        &["2", "0", "0"],
        &["2", "2", "2", "2"],
        &["2", "2", "2", "3", "2"],
    ];
    let calls = [
        "GroupQueryAttention(x, , , y, y, n, total, y, y)",
        "GroupQueryAttention(x, x, x, y, , n, n, x, x)",
        "GroupQueryAttention(x, y, y, , , n, total, , , , y, , , , y, y, n)",
        "MultiHeadAttention(x, , , y)",
        "MultiHeadAttention(x, y)",
        "MultiHeadAttention(x, y, y, , n, , y, y)",
        "MultiHeadAttention(x, x, y, y, , y)",
        "RotaryEmbedding(x, n, y, y)",
        "SkipSimplifiedLayerNormalization(x, y, y, y)",
    ];
    let mut outcomes = [0; 2];
    for (x, y) in shapes.iter().flat_map(|x| shapes.map(|y| (x, y))) {
        for (call, size) in calls.iter().flat_map(|call| [0, 2, 1 << 30].map(|size| (call, size))) {
            let model = Model::new("z", &[&format!("z = com.microsoft.{call}")]);
            let model = model.input("x", F32, x).input("y", F32, y).input("n", I32, &["2"]);
            let attributes: &[_] = match &call[..1] {
                "G" => &[("num_heads", size), ("kv_num_heads", 2), ("do_rotary", size % 3)],
                "S" => &[],
                _ => &[("num_heads", size)],
            };
            let model = with_ints(model.weight(ints("total", &[size])), attributes);
            outcomes[usize::from(model.import().is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 10), "refused and imported: {outcomes:?}");
}
