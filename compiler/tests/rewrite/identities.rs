//! The rules on elementwise ops, views and windows.

use graphshot_ir::{Op, interpret};

use crate::support::*;

const X: &str = "x: f32[3, 4]";
const IMAGE: &str = "x: f32[2, 4, 6, 6]";

#[track_caller]
fn becomes(inputs: &str, body: &str, expected: &str) {
    assert_becomes_exactly(&program(inputs, body), expected);
}

#[track_caller]
fn stays(inputs: &str, body: &str) {
    assert_stays(&program(inputs, body));
}

#[test]
fn unit_operand() {
    for body in
        ["y = x * 1", "y = 1 * x", "y = x / 1", "y = pow(x, 1)", "y = x * full(f32[3, 4], 1)"]
    {
        becomes(X, body, "x");
    }
    becomes("x: i32[12]", "y = x * 1 / 1", "x");
    for body in
        ["y = 1 / x", "y = pow(1, x)", "y = x * [1, 1, 1, 3]", "y = x * full(f32[2, 3, 4], 1)"]
    {
        stays(X, body);
    }
}

#[test]
fn identities_that_floats_lack_are_not_used() {
    for body in
        ["y = x * 0", "y = x - x", "y = x + 0", "y = x / x", "y = x + 1 + 2", "y = x * 3 * 5"]
    {
        stays(X, body);
    }
}

#[test]
fn small_power() {
    for inputs in [X, "x: i32[12]", "x: f16[12]"] {
        becomes(inputs, "y = pow(x, 2)", "mul(x, x)");
        becomes(inputs, "y = pow(x, 3)", "mul(mul(x, x), x)");
        becomes(inputs, "y = pow(x, -1)", "div(k, x)");
    }
    for exponent in ["0.5", "4", "[2, 2, 2, 3]", "full(f32[2, 3, 4], 2)"] {
        stays(X, &format!("y = pow(x, {exponent})"));
    }
    stays(X, "y = pow(2, x)");
}

#[test]
fn exact_reciprocal() {
    becomes(X, "y = x / 8", "mul(x, k)");
    becomes(X, "y = x / [0.25, -2, 4, 1]", "mul(x, k)");
    for divisor in ["3", "0", "inf", "nan", "[2, 2, 2, 3]", "1.7014118346046923e38"] {
        stays(X, &format!("y = x / {divisor}"));
    }
    stays("x: f16[4]", "y = x / 32768");
    stays("x: i32[4]", "y = x / 2");
    stays(X, "y = 2 / x");
}

#[test]
fn only_lossless_casts_cancel() {
    becomes(X, "y = cast(x, f32)", "x");
    let pair = |narrow, wide| {
        program(&format!("x: {narrow}[12]"), &format!("y = cast(cast(x, {wide}), {narrow})"))
    };
    for (narrow, wide) in
        [("f32", "f64"), ("f16", "f32"), ("i32", "i64"), ("u8", "bf16"), ("bool", "i8")]
    {
        assert_becomes_exactly(&pair(narrow, wide), "x");
    }
    for (narrow, wide) in
        [("f32", "f16"), ("f16", "bf16"), ("i32", "f32"), ("i64", "f64"), ("u8", "bool")]
    {
        assert_stays(&pair(narrow, wide));
    }
    stays("x: i32[4]", "y = cast(cast(x, f64), i8)");
}

#[test]
fn identity_view() {
    for view in ["reshape(x, [3, 4])", "broadcast(x, [3, 4])", "transpose(x, [0, 1])", "pad(x, 7)"]
    {
        becomes(X, &format!("y = {view}"), "x");
    }
    becomes(X, "y = concat(slice(x, shape = [3, 4]), axis = 0)", "x");
    becomes("x: f32[1, 5, 1]", "y = transpose(x, [2, 1, 0])", "x");
    stays("x: f32[3, 3]", "y = transpose(x, [1, 0])");
    stays(X, "y = slice(x, starts = [2, 0], steps = [-1, 1], shape = [3, 4])");
    stays(X, "y = slice(x, steps = [0, 1], shape = [3, 4])");
}

#[test]
fn reshape_of_reshape() {
    becomes(X, "y = reshape(reshape(reshape(x, [12]), [2, 6]), [6, 2])", "reshape(x)");
    becomes(X, "y = relu(reshape(reshape(x, [12]), [3, 4]))", "relu(x)");
    stays(X, "y = reshape(transpose(reshape(x, [2, 6])), [3, 4])");
}

#[test]
fn transpose_of_transpose() {
    let x = "x: f32[3, 3, 3]";
    becomes(x, "y = transpose(transpose(x, [1, 2, 0]), [2, 0, 1])", "x");
    becomes(x, "y = transpose(transpose(x, [1, 2, 0]), [0, 2, 1])", "transpose(x)");
    stays(x, "y = transpose(cumsum(transpose(x), axis = 0))");
}

#[test]
fn implicit_broadcast() {
    let inputs = "x: f32[3, 4], r: f32[4], c: f32[3, 1]";
    becomes(inputs, "y = x + broadcast(r, [3, 4])", "add(x, r)");
    becomes(inputs, "y = broadcast(c, [3, 4]) - broadcast(r, [3, 4])", "sub(c, r)");
    becomes(inputs, "y = broadcast(broadcast(r, [3, 4]), [2, 3, 4])", "broadcast(r)");
    becomes(inputs, "y = select(gt(x, 0), broadcast(r, [3, 4]), c)", "select(gt(x, k), r, c)");
    stays(inputs, "y = r + broadcast(r, [3, 4])");
    stays(inputs, "y = cumsum(broadcast(r, [3, 4]), axis = 0)");
}

#[test]
fn slice_of_concat() {
    let inputs = "a: f32[2, 3], b: f32[2, 2], c: f32[2, 2]";
    let sliced = |slice| format!("y = slice(concat(a, b, c, axis = 1), {slice})");
    becomes(inputs, &sliced("shape = [2, 3]"), "a");
    becomes(inputs, &sliced("starts = [0, 5], shape = [2, 2]"), "c");
    stays(inputs, &sliced("starts = [0, 4], shape = [2, 2]"));
    stays(inputs, &sliced("starts = [0, 3], shape = [1, 2]"));
    stays(inputs, &sliced("starts = [0, 3], steps = [1, 2], shape = [2, 2]"));
    let constant_part = "y = exp(slice(concat(full(f32[40], 2), x, axis = 0), shape = [40]))";
    becomes("x: f32[2]", constant_part, "k");
}

#[test]
fn concat_of_concat() {
    let inputs = "a: f32[2, 2], b: f32[2, 2]";
    let nested = "y = concat(concat(a, b, axis = 0), a, concat(b, a, axis = 0), axis = 0)";
    becomes(inputs, nested, "concat(a, b, a, b, a)");
    stays(inputs, "y = concat(concat(a, b, axis = 0), concat(b, a, axis = 0), axis = 1)");
    stays(inputs, "i = concat(a, b, axis = 0); y = concat(i, relu(i), axis = 0)");
}

#[test]
fn pad_into_conv() {
    let padded = |channels, pad| {
        let weights = format!("random(f32[3, {channels}, 3, 3])");
        format!("y = conv(pad(x, {pad}), {weights}, strides = 2, pads = [0, 1, 1, 0])")
    };
    let spatial = padded(4, "0, before = [0, 0, 1, 2], after = [0, 0, 3, 0]");
    assert_becomes(&program(IMAGE, &spatial), "conv(x, k)");
    stays(IMAGE, &padded(4, "1, before = [0, 0, 1, 1]"));
    stays(IMAGE, &padded(5, "0, before = [0, 1, 1, 1]"));
    stays(IMAGE, "y = max_pool(pad(x, 0, before = [0, 0, 1, 1]), size = 2)");

    let shared = "p = pad(x, 0, after = [0, 0, 1, 1]);
        y = conv(p, random(f32[3, 4, 2, 2], seed = 1)) * conv(p, random(f32[3, 4, 2, 2], seed = 2))";
    assert_becomes(&program(IMAGE, shared), "mul(conv(x, k), conv(x, k))");
}

#[test]
fn global_pool() {
    becomes(IMAGE, "y = max_pool(x, size = 6, strides = 6)", "reduce_max(x)");
    assert_becomes(&program(IMAGE, "y = average_pool(x, size = 6)"), "div(sum(x), k)");
    stays(IMAGE, "y = sum_pool(x, size = [6, 5], strides = 6)");
    stays(IMAGE, "y = sum_pool(x, size = 6, strides = 6, pads = 1)");
}

#[test]
fn pool_before_conv() {
    let transition = |conv, pool| format!("c = conv(x, random({conv}); y = {pool}");
    let (pointwise, halve) = ("f32[2, 4, 1, 1])", "sum_pool(c, size = 2, strides = 2)");
    for (conv, pool) in [
        (pointwise, halve),
        ("f32[2, 2, 1, 1]), groups = 2", halve),
        (pointwise, "average_pool(c, size = 2, strides = 2)"),
    ] {
        assert_becomes(&program(IMAGE, &transition(conv, pool)), "conv(sum_pool(x), k)");
    }
    for (conv, pool) in [
        ("f32[2, 4, 3, 3])", halve),
        ("f32[2, 4, 1, 1]), strides = 2", halve),
        ("f32[2, 4, 1, 1]), pads = 1", halve),
        (pointwise, "max_pool(c, size = 2, strides = 2)"),
        (pointwise, "sum_pool(c, size = 2, strides = 2, pads = 1)"),
        (pointwise, "sum_pool(c, size = 5)"),
        (pointwise, "sum_pool(c, size = 2, strides = 2) + sum(c)"),
    ] {
        stays(IMAGE, &transition(conv, pool));
    }
    stays("x: f16[2, 4, 6, 6]", &transition("f16[2, 4, 1, 1])", halve));
}

#[test]
fn small_constants_fold_and_large_ones_stay_symbolic() {
    let ops = |length: usize| {
        let written = program(X, &format!("y = sqrt(cast(iota({length}), f32))"));
        let optimized = assert_becomes(&written, "k");
        Vec::from_iter(optimized.nodes().iter().map(|node| node.op.name()))
    };
    assert_eq!(ops(16), ["constant"]);
    assert_eq!(ops(17), ["iota", "cast", "sqrt"]);
}

#[test]
fn a_fold_that_fails_is_left_to_fail_at_run_time() {
    let optimized = optimize(&program(X, "y = x + gather([1.0, 2.0], 2, axis = 0)"));
    assert!(optimized.nodes().iter().any(|node| matches!(node.op, Op::Gather { .. })));
    let error = interpret::run(&optimized, &random_inputs(&optimized, 0)).unwrap_err();
    assert!(matches!(error, interpret::RunError::Index { index: 2, extent: 2, .. }));
}

#[test]
fn equal_subexpressions_merge() {
    let optimized = optimize(&program(X, "y = exp(x + 2) / exp(x + (1 + constant(f32[], 1)))"));
    assert_eq!([count(&optimized, "exp"), count(&optimized, "add")], [1, 1]);

    let zeros = program(X, "y = 1 / (x * 0.0) - 1 / (x * -0.0)");
    assert_eq!(count(&optimize(&zeros), "mul"), 2);
    let seeds = program(X, "y = x * random(f32[4], seed = 1) - x * random(f32[4], seed = 2)");
    assert_eq!(count(&optimize(&seeds), "mul"), 2);
}
