//! Transforms and small systems, against their definitions.

use std::f64::consts::TAU;

use graphshot_ir::interpret::run;

use crate::interpreter::{check, try_evaluate};
use crate::parse;

fn outputs<const N: usize>(program: &str) -> [Vec<f64>; N] {
    let tensors = run(&parse(&format!("graph g() -> {program}")), &[]).unwrap();
    std::array::from_fn(|at| tensors[at].to_f64())
}

fn peak(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap()
}

#[test]
fn a_transform_of_any_length_is_the_sum_that_defines_it() {
    for length in [1, 2, 3, 12, 32, 33, 37, 64, 74, 100, 257, 514, 1155, 2048] {
        for (dtype, epsilon) in [("f64", f64::EPSILON), ("f32", f32::EPSILON.into())] {
            let [x, y, re, im, back_x, back_y] = outputs(&format!(
                "(x, y, re, im, back_x, back_y) {{
                   x = random({dtype}[2, {length}, 3], seed = 1)
                   y = random({dtype}[2, {length}, 3], seed = 2)
                   re, im = fft(x, y, 1)
                   back_x, back_y = ifft(re, im, 1)
                 }}"
            ));
            let errors = (0..re.len()).step_by(1 + length / 9).flat_map(|at| {
                let (k, first) = (at / 3 % length, at / (3 * length) * 3 * length + at % 3);
                (0..length).fold([re[at], im[at]], |[re, im], j| {
                    let (sin, cos) = (-TAU * (j * k % length) as f64 / length as f64).sin_cos();
                    let (x, y) = (x[first + 3 * j], y[first + 3 * j]);
                    [re - (x * cos - y * sin), im - (x * sin + y * cos)]
                })
            });
            assert!(peak(errors) <= 50.0 * epsilon * (length as f64).sqrt(), "{dtype}[{length}]");
            let pairs = x.iter().zip(back_x).chain(y.iter().zip(back_y));
            assert!(peak(pairs.map(|(a, b)| a - b)) <= 50.0 * epsilon, "{dtype}[{length}]");
        }
    }
}

#[test]
fn solutions_leave_no_residual() {
    for n in [1, 2, 3, 7, 12, 40] {
        let residuals: [_; 6] = outputs(&format!(
            "(many, each, shared, factor, down, up) {{
               a = random(f64[5, {n}, {n}], seed = 1)
               b = random(f64[5, {n}, 3], seed = 2)
               many = a @ solve(a, b) - b
               each = a @ solve(a, b[..., 0])[..., None] - b[..., :1]
               shared = a[0] @ solve(a[0], b) - b
               square = a @ transpose(a, [0, 2, 1]) + cast(iota({n})[:, None] == iota({n}), f64)
               l = cholesky(square)
               u = transpose(l, [0, 2, 1])
               factor = l @ u - square
               down = l @ solve_triangular(l, b) - b
               up = u @ solve_triangular(u, b, lower = false) - b
             }}"
        ));
        for (which, residual) in residuals.into_iter().enumerate() {
            assert!(peak(residual) <= 1e-11, "residual {which} of order {n}");
        }
    }
}

#[test]
fn a_singular_matrix_gives_nan() {
    const NAN: f64 = f64::NAN;
    for dtype in ["f32", "f64", "f16"] {
        for matrix in [
            "[1, 2, 3, 4, 5, 6, 7, 8, 9]",
            "[3, 1, 7, 0, 0, 0, 2, 5, 1]",
            "[3, 0, 7, 1, 0, 2, 2, 0, 1]",
            "[3, 1, 7, 2, 5, 1, 9, 3, 21]",
            "[2, -1, -1, -1, 2, -1, -1, -1, 2]",
            "[1, 0, 0, 0, 1, 0, 0, nan, 1]",
        ] {
            check(&format!("solve(constant({dtype}[3, 3], {matrix}), [1, 0, 0])"), [NAN; 3]);
        }
    }
    check("solve(reshape([1, 2, 2, 4,  2, 0, 0, 4], [2, 2, 2]), [2, 4])", [NAN, NAN, 1.0, 1.0]);
    check("cholesky(reshape([1, 2, 2, 1], [2, 2]))", [1.0, 0.0, 2.0, NAN]);
    check("cholesky(reshape([2, -1, -1, -1, 2, -1, -1, -1, 2], [3, 3]))[2, 2]", [NAN]);
    check("solve_triangular(reshape([1, 0, 1, 0], [2, 2]), [1, 2])", [1.0, NAN]);
}

#[test]
fn a_badly_scaled_matrix_is_not_taken_for_singular() {
    let (a, scales) = ("reshape([1, 2, 3, 4], [2, 2])", "cast([1, 1e-20], f32)");
    let by_rows = format!("solve({a} * {scales}[:, None], [3, 7] * {scales})");
    let by_columns = format!("solve({a} * {scales}, [3, 7]) * {scales}");
    for expression in [by_rows, by_columns] {
        let x = try_evaluate(&expression).unwrap().to_f64();
        assert!(peak(x.iter().map(|x| x - 1.0)) <= 1e-5, "{expression} is {x:?}");
    }
}
