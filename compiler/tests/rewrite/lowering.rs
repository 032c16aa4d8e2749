use graphshot_compiler::lower::{constant_values, lower};
use graphshot_ir::Op;

use crate::support::*;

#[test]
fn composites_expand_to_the_same_results() {
    let body =
        "v, i = top_k(softmax(x), count = 2); p, q = split(v, [1, 1], axis = 1); y = gelu(p)";
    let written = program_with_outputs("x: f16[3, 5]", "y, i", body);
    let lowered = lower(&written);
    for node in lowered.nodes() {
        assert!(!matches!(node.op, Op::Composite(_)) && node.results.len() == 1, "{node:?}");
    }
    let inputs = random_inputs(&written, 0);
    assert_same(&run(&lowered, &inputs), &run(&written, &inputs));
}

#[test]
fn dead_code_goes_even_from_inside_a_composite() {
    let body = "unused = exp(x); y, rest = split(x, [1, 3], axis = 0)";
    let lowered = lower(&program("x: f32[4]", body));
    assert_eq!(Vec::from_iter(lowered.nodes().iter().map(|node| node.op.name())), ["slice"]);
}

#[test]
fn nothing_reads_an_empty_tensor() {
    for (y, expected) in [
        ("exp(e) + sum(x)", "k"),
        ("concat(e, x, e, axis = 2)", "x"),
        ("concat(x, e, x, axis = 2)", "concat(x, x)"),
        ("sum(exp(e), axes = [2])", "k"),
        ("prod(e, axes = [2])", "k"),
        ("reduce_max(cast(e, i8), axes = [2])", "k"),
        ("reduce_min(cast(e, bool), axes = [2])", "k"),
        ("mean(e)", "k"),
        ("max_pool(e, size = 2, pads = 1)", "k"),
        ("conv(e, x, pads = 2)", "k"),
        ("matmul(e, transpose(e, [0, 2, 1]))", "k"),
        ("pad(e, fill, after = [0, 0, 2])", "broadcast(fill)"),
        ("scatter(x, cast(e, i64), e, axis = 2)", "x"),
        ("gather(x, cast(e, i64), axis = 1)", "k"),
    ] {
        let written = program("x: f32[1, 2, 3], e: f32[1, 2, 0], fill: f32[]", &format!("y = {y}"));
        let lowered = lower(&written);
        assert_eq!(outline(&lowered), expected, "{y}");
        let mut operands = lowered.nodes().iter().flat_map(|node| &node.operands);
        assert!(operands.all(|&operand| lowered.ty(operand).elements() > 0), "{y}");
        assert_eq!(lowered.ty(lowered.outputs()[0].value), written.ty(written.outputs()[0].value));
        let inputs = random_inputs(&written, 0);
        assert_same(&run(&optimize(&written), &inputs), &run(&written, &inputs));
    }
}

#[test]
fn a_value_is_constant_when_no_input_reaches_it() {
    let graph = program("x: f32[2]", "a = random(f32[2]); b = exp(a); y = b + x");
    assert_eq!(constant_values(&graph), [false, true, true, false]);
}
