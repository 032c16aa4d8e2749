//! The interpreter, against values that were worked out by hand.

use std::f64::consts::{E, FRAC_PI_2, FRAC_PI_4, LN_2, SQRT_2};

use graphshot_ir::Tensor;
use graphshot_ir::interpret::{RunError, run};

use crate::parse;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// `count(n, shape)` is 1 to `n` in row-major order, and `row(list)` is a one-channel signal.
pub fn try_evaluate(expression: &str) -> Result<Tensor, RunError> {
    let source = format!(
        "fn count(n, to) -> (y = reshape(cast(iota(n) + 1, f32), to)) {{}}
         fn row(list) -> (y = reshape(list, [1, 1, -1])) {{}}
         graph test() -> (y) {{ y = {expression} }}"
    );
    run(&parse(&source), &[]).map(|mut outputs| outputs.remove(0))
}

/// Equal, where NaN is NaN and -0.0 is not 0.0.
#[track_caller]
pub fn check<T: Into<f64>>(expression: &str, expected: impl IntoIterator<Item = T>) {
    let expected = Vec::from_iter(expected.into_iter().map(T::into));
    let found = try_evaluate(expression).unwrap().to_f64();
    assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{expression}");
}

/// Within a few roundings of an f32.
#[track_caller]
fn check_near(expression: &str, expected: &[f64]) {
    let found = try_evaluate(expression).unwrap().to_f64();
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= 4.0 * f64::from(f32::EPSILON) * b.abs();
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(agree, "{expression} is {found:?}, not {expected:?}");
}

#[test]
fn operators_have_their_usual_precedence_and_broadcast() {
    check("1 + [2] * 3 - 8 / [4] / 2", [6]);
    check("-[2] * -3 + 7 / 2", [9.5]);
    check("([1, 2, 3] > 1) & !([1, 2, 3] == 3)", [0, 1, 0]);
    check("count(2, [2, 1]) * 10 + count(3, [3])", [11, 12, 13, 21, 22, 23]);
    check("select([true, false], count(2, [2, 1]), -inf)", [1.0, -INF, 2.0, -INF]);
}

#[test]
fn functions_at_known_points() {
    let points = [
        ("sqrt([2])", SQRT_2),
        ("exp([1])", E),
        ("expm1([1e-10])", 1e-10),
        ("log([2])", LN_2),
        ("log1p([1e-10])", 1e-10),
        ("erf([1])", 0.842_700_793),
        ("sigmoid(log([3]))", 0.75),
        ("asin([1])", FRAC_PI_2),
        ("acos([0])", FRAC_PI_2),
        ("atan([1])", FRAC_PI_4),
        ("sin(atan([0.75]))", 0.6),
        ("cos(atan([0.75]))", 0.8),
        ("tan(asin([0.6]))", 0.75),
        ("sinh(log([2]))", 0.75),
        ("cosh(log([2]))", 1.25),
        ("tanh(log([2]))", 0.6),
        ("asinh([0.75])", LN_2),
        ("acosh([1.25])", LN_2),
        ("atanh([0.6])", LN_2),
        ("gelu([1])", 0.841_344_746),
        ("gelu([1], tanh = true)", 0.841_191_991),
        ("silu([1])", E / (E + 1.0)),
    ];
    points.into_iter().for_each(|(expression, expected)| check_near(expression, &[expected]));
    check("round([0.5, 1.5, 2.5, -0.5])", [0.0, 2.0, 2.0, -0.0]);
    check("floor([-1.5, 1.5]) * 10 + ceil([-1.5, 1.5])", [-21, 12]);
    check("rem([7, -7], [-4, 4])", [3, -3]);
}

#[test]
fn nan_and_the_sign_of_zero_pass_through() {
    check("relu([nan, -2, 7, -0.0])", [NAN, 0.0, 7.0, 0.0]);
    check("clip([nan, -2, 7], 0, 6)", [NAN, 0.0, 6.0]);
    check("min([nan, 1, 0.0], [0, nan, -0.0])", [NAN, NAN, -0.0]);
    check("max([nan, 1, -0.0], [0, nan, 0.0])", [NAN, NAN, 0.0]);
    check("sign([nan, -0.0, -3])", [NAN, -0.0, -1.0]);
    check("[1, inf, nan] * 0", [0.0, NAN, NAN]);
    check("1 / (ceil([-0.5]) + 0)", [INF]);
    check("reduce_max([1, nan, 2])", [NAN]);
    check("max_pool(row([1, nan, 2, 3]), size = 2)", [NAN, NAN, 3.0]);
    check("conv(row([1]), row([inf, 1]), pads = [1, 0])", [NAN]);
}

#[test]
fn integers_wrap_and_never_trap() {
    check("constant(i8[2], [127, -128]) + [1, -1]", [-128, 127]);
    check("abs(constant(i8[1], -128))", [-128]);
    check("constant(i32[3], [-7, 7, -2147483648]) / [2, 0, -1]", [-3, 0, i32::MIN]);
    check("rem(constant(i32[2], [-7, 7]), [2, 0])", [-1, 0]);
    check("pow(constant(i32[4], [3, 2, -1, 2]), [4, -1, -3, 32])", [81, 0, -1, 0]);
    check("shl(constant(u8[3], 129), [1, 8, 0])", [2, 0, 129]);
    check("shr(constant(i8[3], -8), [1, 9, -1])", [-4, -1, -1]);
    check("!constant(u8[1], 1) ^ 3", [253]);
    let beyond_f64 = try_evaluate("constant(i64[], 9007199254740992) + 1").unwrap();
    assert_eq!(beyond_f64, Tensor::scalar(9_007_199_254_740_993i64));
    check("constant(i16[2], [32767, -32768]) + [1, -1]", [-32768, 32767]);
    check("constant(u16[1], 0) - 1", [65535]);
    check("(constant(u32[1], 0) - 1) / 2", [i32::MAX]);
    check("constant(u64[1], 0) - 1 > 1", [1]);
    let half = try_evaluate("shr(constant(u64[], 0) - 1, 1) + 2").unwrap();
    assert_eq!(half, Tensor::scalar((1u64 << 63) + 1));
}

#[test]
fn an_assertion_is_zero_or_fails_the_run() {
    check(r#"assert([1, 2] > 0, "it is not positive") + 3"#, [3, 3]);
    let error = try_evaluate(r#"assert([1, 0] > 0, "it is not positive")"#).unwrap_err();
    assert_eq!(error.to_string(), "it is not positive");
}

#[test]
fn casts() {
    check("cast(cast(row([-0.2, 0.9, 1.5]), i32), bool)", [0, 0, 1]);
    check("cast(cast(row([2049, 2051, 123456]), f16), f32)", [2048.0, 2052.0, INF]);
    check("cast(row([257, 259]), bf16)", [256, 260]);
    check("cast(row([nan, 300, -300, -1.9]), i8)", [0, 127, -128, -1]);
    check("cast(constant(i32[2], [257, -1]), u8)", [1, 255]);
    check("cast(row([nan, -0.0]), bool)", [1, 0]);
}

#[test]
fn index_maps() {
    check("transpose(count(6, [2, 3]))", [1, 4, 2, 5, 3, 6]);
    check("reshape(transpose(count(8, [2, 2, 2]), [1, 2, 0]), [8])", [1, 5, 2, 6, 3, 7, 4, 8]);
    check("slice(iota(10), [3], starts = [9], steps = [-3])", [9, 6, 3]);
    check("pad(count(2, [1, 2]), 9, before = [1, 0], after = [0, 1])", [9, 9, 9, 1, 2, 9]);
    check("concat(count(2, [2, 1]), count(4, [2, 2]), axis = 1)", [1, 1, 2, 2, 3, 4]);
    check("concat(count(0, [0]), [1, 2], axis = 0)", [1, 2]);
    check("slice(full(f32[32768, 32768], 1), [1, 2])", [1, 1]);
}

#[test]
fn gathers_and_scatters() {
    check("gather(count(5, [5]), [-1, -3, 0], axis = 0)", [5, 3, 1]);
    check("gather(count(6, [2, 3]), [2, 0], axis = 1)", [3, 1, 6, 4]);
    check("scatter([1, 2, 3], [0, -1, 0], [7, 8, 9], axis = 0)", [9, 2, 8]);
    check(r#"scatter([1, 2, 3], [0, -1, 0], [7, 8, 9], axis = 0, combine = "add")"#, [17, 2, 11]);
    for index in [5, -6] {
        let error = try_evaluate(&format!("gather(count(5, [5]), [{index}], 0)")).unwrap_err();
        assert_eq!(error, RunError::Index { node: "y (gather)".into(), index, extent: 5 });
    }
}

#[test]
fn reductions_and_scans() {
    check("sum(count(6, [2, 3]), axes = 0)", [5, 7, 9]);
    check("prod(count(8, [2, 2, 2]), axes = [0, 2])", [60, 672]);
    check("mean(count(6, [2, 3]), axes = -1)", [2, 5]);
    check("cumsum(count(6, [3, 2]), axis = 0)", [1, 2, 4, 6, 9, 12]);
    check("cummax([1, 3, 2], axis = 0)", [1, 3, 3]);
    check("sum(count(0, [1, 0]), axes = 1)", [0]);
    check("reduce_max(count(0, [0]))", [-INF]);
    check("reduce_min([true, false])", [0]);
    check("sum(constant(f16[3], [2048, 1, 1]))", [2050]);
    check("sum(full(i64[50000, 100000], 1))", [5e9]);
}

#[test]
fn orders() {
    check("argsort([2, nan, 1, 2])", [2, 0, 3, 1]);
    check("argsort([2, nan, 1, 2], descending = true)", [1, 0, 3, 2]);
    check("argmax([1, 3, 3])", [1]);
    check("argmax([1, 3, 3], last = true)", [2]);
    check("argmin([1, nan, 0])", [1]);
    let graph = parse("graph g() -> (values, at) { values, at = top_k([4, 9, 1, 7], 2) }");
    let expected = [Tensor::vector(vec![9f32, 7.0]), Tensor::vector(vec![1i64, 3])];
    assert_eq!(run(&graph, &[]).unwrap(), expected);
}

#[test]
fn products() {
    check("matmul(count(6, [2, 3]), count(6, [3, 2]))", [22, 28, 49, 64]);
    check("matmul(count(4, [2, 1, 1, 2]), count(4, [2, 2, 1]))", [5, 11, 11, 25]);
    check("matmul(count(0, [1, 0]), count(0, [0, 2]))", [0, 0]);
    check("matmul(constant(i8[1, 2], 100), constant(i8[2, 1], 1))", [-56]);
}

#[test]
fn convolutions() {
    check("conv(count(9, [1, 1, 3, 3]), count(4, [1, 1, 2, 2]))", [37, 47, 67, 77]);
    check("conv(count(5, [1, 1, 5]), row([1, 10]), dilations = 2)", [31, 42, 53]);
    check("conv(count(5, [1, 1, 5]), row([1, 10]), strides = 2, pads = [1, 0])", [10, 32, 54]);
    check("conv(count(4, [1, 2, 2]), count(4, [2, 2, 1]))", [7, 10, 15, 22]);
    check("conv(count(4, [1, 4, 1]), count(4, [2, 2, 1]), groups = 2)", [5, 25]);
    check("conv(count(2, [1, 2, 1]), count(4, [4, 1, 1]), groups = 2)", [1, 2, 6, 8]);
    check("conv(count(8, [1, 1, 2, 2, 2]), count(2, [1, 1, 2, 1, 1]))", [11, 14, 17, 20]);
    check("conv_transpose(row([1, 2]), row([1, 10, 100]), strides = 2)", [1, 10, 102, 20, 200]);
    let cropped =
        "conv_transpose(row([1, 2]), row([1, 10, 100]), strides = 2, pads = 1, extra = 1)";
    check(cropped, [10, 102, 20, 200]);
}

#[test]
fn pools_leave_out_the_padding() {
    check("max_pool(row([-1, -2, -3]), size = 2, strides = 2, pads = [1, 0])", [-1, -2]);
    check("sum_pool(count(9, [1, 1, 3, 3]), size = 2)", [12, 16, 24, 28]);
    check("average_pool(count(5, [1, 1, 5]), 2, strides = 2, pads = [0, 1])", [1.5, 3.5, 5.0]);
    check("average_pool(row([4]), 2, pads = [0, 1], count_padding = true)", [2]);
}

#[test]
fn norms_and_softmax() {
    check("batch_norm(row([-2, 4]), [3], [1], [2], [3], epsilon = 1)", [-5, 4]);
    check("layer_norm(constant(f16[4], [300, -300, 300, -300]), 1, 0)", [1, -1, 1, -1]);
    check("layer_norm([1, 5], [2, 4], 10, epsilon = 12)", [9, 12]);
    check("softmax([-1e5, -1e5])", [0.5, 0.5]);
    check("softmax([-inf, 0])", [0, 1]);
    check("softmax([-inf, -inf])", [NAN, NAN]);
    check_near("softmax(log(count(4, [2, 2])), axis = 0)", &[0.25, 1.0 / 3.0, 0.75, 2.0 / 3.0]);
    check_near("log_softmax([1000, 1000])", &[-LN_2, -LN_2]);
}

#[test]
fn random_values_follow_their_seed_and_scale() {
    let draw = |seed| try_evaluate(&format!("random(f32[40000], seed = {seed}, scale = 3)"));
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
    let values = draw(1).unwrap().to_f64();
    let moment = |power| values.iter().map(|x| x.powi(power)).sum::<f64>() / 40000.0;
    // Four standard errors of each.
    assert!(moment(1).abs() < 0.06 && (moment(2) - 9.0).abs() < 0.26);
}

#[test]
fn powers_remainders_and_products_are_as_in_python() {
    check("-[2] ** 2 + 2 ** 3 ** 2 * 2 ** -1", [252]);
    check("cast([7, -7, 7, -7], i32) % [3, 3, -3, -3]", [1, 2, -2, -1]);
    check(
        "[7 % 3, -7 % 3, 7 % -3, -6 % 3, -0.5 % 2, 2 + 7%4 * 2]",
        [1.0, 2.0, -2.0, 0.0, 1.5, 8.0],
    );
    check("mod([-0.5, -4, 4, 4, -4], [2, 2, 2, -2, -2])", [1.5, 0.0, 0.0, -0.0, -0.0]);
    check("count(4, [2, 2]) @ count(4, [2, 2]) + 1", [8, 11, 16, 23]);
    check(
        "stack(count(4, [2, 2]) @ [1, 10], [1, 10] @ count(4, [2, 2]), [1, 2] @ [3, 4])",
        [21, 43, 31, 42, 11, 11],
    );
}

#[test]
fn atan2_finds_every_quadrant_and_edge() {
    use std::f64::consts::PI;
    check_near(
        "atan2([3, 4, -3, -4], [4, -3, -4, 3])",
        &[0.643_501_109, 2.214_297_436, -2.498_091_545, -0.927_295_218],
    );
    let edges = [0.0, -0.0, 2.0, -2.0, INF, -INF, NAN];
    for (y, x) in edges.into_iter().flat_map(|y| edges.map(|x| (y, x))) {
        check(&format!("atan2([{y:?}], [{x:?}])").to_lowercase(), [y.atan2(x) as f32]);
    }
    check("cast(1, f64) * (atan2(0, -1) + pi * rsqrt(4))", [1.5 * PI]);
    check("rsqrt([4, 0.25, 0, -1])", [0.5, 2.0, INF, NAN]);
}

#[test]
fn stacks_rolls_and_borders() {
    check("stack([1, 2], [3, 4], 0)", [1, 2, 3, 4, 0, 0]);
    check("stack(0, [1, 2], axis = -1)", [0, 1, 0, 2]);
    check("roll(count(6, [2, 3]), 1, 1)", [3, 1, 2, 6, 4, 5]);
    check("stack(roll([1, 2, 3], -4, 0), roll([1, 2, 3], 3, 0))", [2, 3, 1, 1, 2, 3]);
    check("pad_edge([1, 2, 3], before = [2], after = [1])", [1, 1, 1, 2, 3, 3]);
    check("pad_wrap([1, 2, 3], before = [4], after = [1])", [3, 1, 2, 3, 1, 2, 3, 1]);
    check("pad_reflect([1, 2, 3], before = [3], after = [2])", [2, 3, 2, 1, 2, 3, 2, 1]);
    check(
        "pad_wrap(count(4, [2, 2]), before = [1, 0], after = [0, 1])",
        [3, 4, 3, 1, 2, 1, 3, 4, 3],
    );
}

#[test]
fn resizing() {
    check("resize(count(4, [2, 2]), [4])", [1, 1, 2, 2, 3, 3, 4, 4]);
    check("resize([1, 2, 3, 4, 5, 6], [2])", [2, 5]);
    check(r#"resize([0, 4], [4], mode = "linear")"#, [0, 1, 3, 4]);
    check(r#"resize([0, 4], [5], mode = "linear", align_corners = true)"#, [0, 1, 2, 3, 4]);
    check(r#"resize([0, 32, 0, 0], [2], mode = "cubic")"#, [19, -3]);
    check_near(r#"resize([7, 0, 14, 0], [2], mode = "linear", antialias = true)"#, &[5.0, 6.0]);
}

#[test]
fn einsum_contracts_sums_and_takes_diagonals() {
    check(r#"einsum("ij,kj->ki", count(4, [2, 2]), count(2, [1, 2]))"#, [5, 11]);
    check(r#"einsum("ii", count(9, [3, 3]))"#, [15]);
    check(r#"einsum("...i,j,i->...j", count(4, [2, 2]), [1, 10], [1, -2])"#, [-3, -30, -5, -50]);
}

#[test]
fn small_systems() {
    let matrix = |list: &str| format!("reshape({list}, [2, 2])");
    check(&format!("solve({}, [4, 10])", matrix("[0, 2, 4, 1]")), [2, 2]);
    check(
        &format!("solve({}, {})", matrix("[2, 2, 1, 2]"), matrix("[1, 0, 0, 1]")),
        [1.0, -1.0, -0.5, 1.0],
    );
    check(&format!("cholesky({})", matrix("[4, nan, 2, 10]")), [2, 0, 1, 3]);
    check(&format!("solve_triangular({}, [4, 14])", matrix("[2, nan, 1, 3]")), [2, 4]);
    check(
        &format!("solve_triangular({}, [8, 12], lower = false)", matrix("[2, 1, nan, 3]")),
        [2, 4],
    );
}

/// Both results of a call, one after the other.
fn both(call: &str) -> [Vec<f64>; 2] {
    let outputs = run(&parse(&format!("graph g() -> (a, b) {{ a, b = {call} }}")), &[]).unwrap();
    [0, 1].map(|at| outputs[at].to_f64())
}

#[test]
fn fourier_transforms() {
    assert_eq!(both("fft([1, 2, 3, 4], 0, 0)"), [[10.0, -2.0, -2.0, -2.0], [0.0, 2.0, 0.0, -2.0]]);
    assert_eq!(both("ifft([10, -2, -2, -2], [0, 2, 0, -2])"), [[1.0, 2.0, 3.0, 4.0], [0.0; 4]]);
    assert_eq!(
        both("fft(0, reshape([1, 2, 3, 4], [2, 2]), [0, 1])"),
        [[0.0; 4], [10.0, -2.0, -4.0, 0.0]]
    );
}

#[test]
fn a_box_is_suppressed_only_by_one_that_is_kept() {
    // Each of the first three shares 3/5 with the next. The last has its corners the other way round.
    let boxes = "reshape([0, 0, 4, 1,  1, 0, 5, 1,  2, 0, 6, 1,  9, 9, 8, 8], [4, 4])";
    let kept = |rest: &str| both(&format!("nms({boxes}, {rest})"));
    assert_eq!(kept("[9, 8, 7, -1], 5"), [vec![0.0, 2.0, 3.0, -1.0, -1.0], vec![3.0]]);
    assert_eq!(kept("[9, 8, 7, -1], 2, overlap = 0.75"), [vec![0.0, 1.0], vec![2.0]]);
    assert_eq!(kept("[nan, 8, 8, 2], 3, threshold = 2"), [vec![1.0, -1.0, -1.0], vec![1.0]]);
    assert_eq!(
        kept("reshape([1, 2, 1, 0,  3, 2, 1, 4], [2, 4]), 3"),
        [vec![1.0, 3.0, -1.0, 3.0, 0.0, 2.0], vec![2.0, 3.0]]
    );
    assert_eq!(kept("[9, 8, 7, -1], 0"), [vec![], vec![0.0]]);
}
