//! A loop in the text form that calls an ONNX model.

use graphshot_compiler::Options;
use graphshot_ir::{Tensor, interpret};

use super::{F32, I64, Model, attribute, floats, ints};
use crate::proto::{Attribute, AttributeKind};

/// The model caches each token, and predicts the sum of all so far, modulo 7.
#[test]
fn the_example_decodes_greedily_until_the_end_token() {
    let lines = [
        "own = Cast(token)",
        "entry = Expand(own, entry_shape)",
        "all = ReduceSum(cache)",
        "past = Div(all, copies)",
        "total = Add(past, own)",
        "next = Mod(total, seven)",
        "offset = Sub(vocabulary, next)",
        "distance = Abs(offset)",
        "logits = Neg(distance)",
    ];
    let int = |name, int| Attribute { int, ..attribute(name, AttributeKind::Int) };
    let step = Model::new("logits, entry", &lines)
        .input("token", I64, &[])
        .input("position", I64, &[])
        .input("cache", F32, &["12", "12", "slots", "64"])
        .weight(ints("entry_shape", &[12, 12, 1, 64]))
        .weight(floats("copies", &[], &[12.0 * 12.0 * 64.0]))
        .weight(floats("seven", &[], &[7.0]))
        .weight(floats("vocabulary", &[7], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))
        .attribute(0, int("to", F32.into()))
        .attribute(2, int("keepdims", 0))
        .attribute(5, int("fmod", 1));
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("greedy.gsir");
    std::fs::write(folder.path().join("gpt2_step.onnx"), step.bytes()).unwrap();
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/greedy.gsir"), &program)
        .unwrap();

    let model = graphshot_compiler::Model::load(&program, &Options::new().dim("T", &[6])).unwrap();
    model.generate().unwrap();
    for (end, tokens, length) in [
        (0i64, [2i64, 1, 3, 6, 5, 3], 6i64),
        (1, [2, 1, 3, 6, 5, 3], 6),
        (6, [2, 1, 3, 6, 0, 0], 4),
    ] {
        let inputs =
            [Tensor::vector(vec![2i64, 1, 0, 0, 0, 0]), Tensor::scalar(2i64), Tensor::scalar(end)];
        for graph in [&model.graphs()[0], &model.optimized()[0]] {
            let expected = [Tensor::vector(tokens.to_vec()), Tensor::scalar(length)];
            assert_eq!(interpret::run(graph, &inputs).unwrap(), expected);
        }
    }
}
