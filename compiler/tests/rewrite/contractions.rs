//! The rules that move constants into the weights and the bias of a convolution or a product.

use graphshot_ir::Graph;

use crate::support::*;

const PLAIN: &str = "conv(x, k)";
const BIASED: &str = "add(conv(x, k), k)";

/// `c` and `d` are convolutions with results of `[2, 5, 5, 5]`, and `s`, `b` and `e` vary by channel.
fn after_conv(dtype: &str, y: &str) -> Graph {
    let body = format!(
        "w = random({dtype}[5, 4, 3, 3], seed = 1, scale = 0.2); c = conv(x, w, pads = 1);
        d = conv(z, random({dtype}[5, 3, 1, 1], seed = 2));
        s = constant({dtype}[5, 1, 1], [1.5, -0.7, 3, 0.1, 2]);
        b = random({dtype}[1, 5, 1, 1], seed = 3); e = random({dtype}[5, 1, 1], seed = 4);
        y = {y}"
    );
    program(&format!("x: {dtype}[2, 4, 5, 5], z: {dtype}[2, 3, 5, 5]"), &body)
}

#[track_caller]
fn becomes(y: &str, expected: &str) {
    for dtype in ["f32", "f16", "bf16"] {
        assert_becomes(&after_conv(dtype, y), expected);
    }
}

#[track_caller]
fn stays(y: &str) {
    assert_stays(&after_conv("f32", y));
}

#[test]
fn scale_into_weights() {
    for y in
        ["c * s", "s * c", "c / s", "c * 3", "c / 3 * s", "c * 0", "c * broadcast(s, [2, 5, 5, 5])"]
    {
        becomes(y, PLAIN);
    }
    for y in
        ["(c + b) * s", "s * (b + c)", "(c + b) / s", "(c - b) * s", "((c + b) * s + e) * s - b"]
    {
        becomes(y, BIASED);
    }
}

#[test]
fn only_a_constant_for_each_channel_is_a_scale() {
    for y in ["c * [1, 2, 3, 4, 5]", "c * reshape(s, [5, 1])", "c * reshape(s, [5, 1, 1, 1, 1])"] {
        stays(y);
    }
    for y in ["s / c", "c * d", "relu(c) * s", "(c + d) * sum(z)", "conv(x, w * sum(z)) * s"] {
        stays(y);
    }
    let one_filter = "y = conv(x, random(f32[1, 4, 1, 1])) * random(f32[5, 1, 1])";
    assert_stays(&program("x: f32[1, 4, 3, 3]", one_filter));
}

#[test]
fn a_scale_that_is_not_finite_stays_out_of_the_weights() {
    for y in
        ["c * inf", "c * nan", "c / 0", "c / inf", "c / (s - 3)", "c * log(s)", "(c + inf) * s"]
    {
        stays(y);
    }
}

#[test]
fn weights_neither_overflow_nor_vanish() {
    for (dtype, weight, scale) in
        [("f16", 1e3, 1e3), ("f16", 1e-3, 1e-4), ("bf16", 1e30, 1e30), ("f32", 1e3, 1e3)]
    {
        let body = format!("y = matmul(x, full({dtype}[200, 200], {weight:e})) * {scale:e}");
        assert_stays(&program(&format!("x: {dtype}[1, 200]"), &body));
    }
    assert_stays(&after_conv("f16", "(c + 60000) * 2"));
    assert_stays(&after_conv("f16", "c + 60000 + 60000"));
}

#[test]
fn weights_too_large_to_compute_still_take_a_scale() {
    let weights =
        "transpose(concat(random(f32[100, 200]) * 0.1, random(f32[100, 200]) / 3, axis = 0))";
    let written = program("x: f32[2, 200]", &format!("y = matmul(x, {weights}) * 3"));
    assert_becomes(&written, "matmul(x, k)");
    assert_stays(&program("x: f32[2, 200]", "y = matmul(x, 1 / random(f32[200, 200])) * 3"));
}

#[test]
fn a_product_takes_a_scale_on_its_constant_side() {
    let product = |y| {
        let constants =
            "w = random(f32[4, 4]); row = [1.5, -2, 3, 0.3]; column = constant(f32[4, 1], row)";
        program("x: f32[3, 4, 4]", &format!("{constants}; y = {y}"))
    };
    assert_becomes(&product("(matmul(x, w) + row) * row"), "add(matmul(x, k), k)");
    assert_becomes(&product("matmul(w, x) / column"), "matmul(k, x)");
    for y in ["matmul(x, w) * column", "matmul(w, x) * row", "matmul(x, x) * 3"] {
        assert_stays(&product(y));
    }
    assert_stays(&program("x: i32[2, 2]", "y = matmul(x, full(i32[2, 2], 3)) / 2"));
}

#[test]
fn negate_weights() {
    becomes("b - c", BIASED);
    becomes("e - (c + b)", BIASED);
    stays("b - relu(c)");
    stays("d - c");
}

#[test]
fn subtract_bias() {
    becomes("c - b", BIASED);
    stays("relu(c) - b");
}

#[test]
fn merge_biases() {
    for y in ["c + b + e", "e + (b + c)", "c - b - e + 2"] {
        becomes(y, BIASED);
    }
    stays("relu(c) + b + e");
    stays("c + b + [1, 2, 3, 4, 5]");
    stays("c + b + inf");
}

#[test]
fn a_bias_and_a_batch_norm_are_one_addition() {
    let vector = |seed| format!("random(f32[5], seed = {seed})");
    let [scale, shift, mean, root] = [5, 6, 7, 8].map(vector);
    let y = format!("batch_norm(c + b, {scale}, {shift}, {mean}, abs({root}))");
    assert_becomes(&after_conv("f32", &y), BIASED);
}

#[test]
fn sum_contractions() {
    for y in ["(c + b) + (d + e)", "(c + b) + d", "c + (e + d)", "(c * s + b) + (d / s - e) + b"] {
        becomes(y, "add(add(conv(x, k), conv(z, k)), k)");
    }
    let products = "y = (matmul(x, random(f32[3, 4])) + 1) + (matmul(z, random(f32[5, 4])) + 2)";
    let written = program("x: f32[2, 3], z: f32[2, 5]", products);
    assert_becomes(&written, "add(add(matmul(x, k), matmul(z, k)), k)");

    for y in ["((c + b) + (d + e)) * d", "((c + b) + (d + e)) * (c + b)", "(c + b) + (relu(d) + e)"]
    {
        stays(y);
    }
    stays("(c + b) + (conv(x, random(f32[5, 4, 5, 5])) + e)");
}

#[test]
fn a_convolution_with_two_readers_is_computed_once() {
    for y in ["c * s + relu(c)", "max(c * s, c * 3)", "max(c * s * 3 * s * 5 * s * 7 * s * 9, c)"] {
        assert_eq!(count(&optimize(&after_conv("f32", y)), "conv"), 1, "{y}");
    }
    // The inner product is on the way to the first fold, and has a form that copies the convolution.
    assert_eq!(count(&optimize(&after_conv("f32", "max((c + b) * s, c * s)")), "conv"), 1);
}
