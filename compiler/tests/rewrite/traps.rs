//! Small programs that optimizers are known to get wrong.

use graphshot_ir::Op;

use crate::support::*;

const PIXELS: &str = "x: f32[1, 1, 1, 2]";
const CONV: &str = "c = conv(x, full(f32[1, 1, 1, 1], 2))";

#[test]
fn a_batch_norm_does_not_change_its_convolution_for_another_reader() {
    let body = format!("{CONV}; n = batch_norm(c, [3], [1], [0], [1], epsilon = 0); r = relu(c)");
    let optimized = optimize(&program_with_outputs(PIXELS, "n, r", &body));
    assert_eq!(run_on(&optimized, &[-1.0, 2.0]), [[-5.0, 13.0], [0.0, 4.0]]);
    assert_eq!(count(&optimized, "conv"), 1);
}

#[test]
fn a_batch_norm_does_not_fold_through_a_relu() {
    let body = format!("{CONV}; y = batch_norm(relu(c), [-3], [1], [0], [1], epsilon = 0)");
    assert_eq!(run_on(&optimize(&program(PIXELS, &body)), &[-1.0, 2.0]), [[1.0, -11.0]]);
}

#[test]
fn a_folded_batch_norm_keeps_its_epsilon() {
    let body = format!("{CONV}; y = batch_norm(c, [1], [0], [1], [0], epsilon = 0.01)");
    let optimized = optimize(&program(PIXELS, &body));
    assert_eq!(outline(&optimized), "add(conv(x, k), k)");
    assert_eq!(run_on(&optimized, &[-1.0, 2.0]), [[-30.0, 30.0]]);
}

#[test]
fn a_negative_scale_does_not_pass_a_max_pool() {
    let body = "y = max_pool(batch_norm(x, [-1], [0], [0], [1], epsilon = 0), size = [1, 2])";
    assert_eq!(run_on(&optimize(&program(PIXELS, body)), &[-1.0, 2.0]), [[1.0]]);
}

#[test]
fn a_product_with_zero_keeps_its_nans() {
    let found =
        run_on(&optimize(&program("x: f32[3]", "y = x * 0")), &[1.0, f64::INFINITY, f64::NAN]);
    assert_same(&found, &[vec![0.0, f64::NAN, f64::NAN]]);
}

#[test]
fn adding_zero_clears_the_sign_of_a_zero() {
    for body in ["y = 1 / (ceil(x) + 0)", "y = 1 / (ceil(constant(f32[1], -0.5)) + 0)"] {
        assert_eq!(run_on(&optimize(&program("x: f32[1]", body)), &[-0.5]), [[f64::INFINITY]]);
    }
}

#[test]
fn every_cast_of_a_chain_rounds() {
    let truncated = optimize(&program("x: f32[3]", "y = cast(cast(x, i32), bool)"));
    assert_eq!(run_on(&truncated, &[-0.2, 0.9, 1.5]), [[0.0, 0.0, 1.0]]);
    let narrowed = optimize(&program("x: f32[2]", "y = cast(cast(x, f16), f32)"));
    assert_eq!(run_on(&narrowed, &[2049.0, 123456.0]), [[2048.0, f64::INFINITY]]);
}

#[test]
fn a_huge_fill_never_becomes_a_constant() {
    let body = "y = slice(full(f32[32768, 32768], 1) + x, shape = [2, 2])";
    let optimized = optimize(&program("x: f32[]", body));
    for node in optimized.nodes().iter().filter(|node| matches!(node.op, Op::Constant(_))) {
        assert_eq!(optimized.ty(node.results[0]).elements(), 1);
    }
    assert_eq!(run_on(&optimized, &[2.5]), [[3.5; 4]]);
}
