//! Parts of tensors, against what NumPy gives.

use graphshot_ir::Tensor;
use graphshot_ir::interpret::{RunError, run};

use crate::parse;

/// `x` is 0 to 11 in three rows, and `i` is 1.
fn try_evaluate(body: &str) -> Result<Tensor, RunError> {
    let graph =
        parse(&format!("graph g(i: i32[]) -> (y) {{ x = reshape(iota(12), [3, 4])  {body} }}"));
    run(&parse(&graph.to_string()), &[Tensor::scalar(1i32)]).map(|mut outputs| outputs.remove(0))
}

#[track_caller]
fn check(body: &str, shape: &[usize], expected: &[i64]) {
    assert_eq!(try_evaluate(body).unwrap(), Tensor::new(shape, expected.into()).unwrap(), "{body}");
}

#[test]
fn positions_and_ranges() {
    check("y = x[-1]", &[4], &[8, 9, 10, 11]);
    check("y = x[1, 2] + x[2][1]", &[], &[15]);
    check("y = x[:, 1:-1]", &[3, 2], &[1, 2, 5, 6, 9, 10]);
    check("y = x[::-2, 3:0:-2]", &[2, 2], &[11, 9, 3, 1]);
    check("y = x[-99:99:2, 99::-3]", &[2, 2], &[3, 0, 11, 8]);
    check("y = x[2:1]", &[0, 4], &[]);
    check("y = x[:0][::-1, 0]", &[0], &[]);
    check("y = x[None, ..., 0, None]", &[1, 3, 1], &[0, 4, 8]);
    check("y = x[0, ..., ::9223372036854775807]", &[1], &[0]);
    check("y = x[1:, [3, -4]]", &[2, 2], &[7, 4, 11, 8]);
    check("y = cast([5, 6, 7, 8][:0:-2], i64)", &[2], &[8, 6]);
}

#[test]
fn computed_positions_and_ranges() {
    check("y = x[i]", &[4], &[4, 5, 6, 7]);
    check("y = x[-i, i%2]", &[], &[9]);
    check("y = x[i, x[:1, :2] + 2]", &[1, 2], &[6, 7]);
    check("y = x[i - 1:i + 1, 2 * i:2 * (i + 1)]", &[2, 2], &[2, 3, 6, 7]);
    check("j = i * i  y = x[0, j:3 + j:2]", &[2], &[1, 3]);
    check("y = x[0, -3 * i:2 - 3 * i]", &[2], &[1, 2]);
    for outside in ["x[3 * i]", "x[i:i + 3]", "x[i - 2:i]"] {
        let result = try_evaluate(&format!("y = {outside}"));
        assert!(matches!(result, Err(RunError::Index { .. })), "{outside}");
    }
}

#[test]
fn a_part_can_be_replaced() {
    let changed =
        |update: &str, expected: [i64; 12]| check(&format!("y = x  {update}"), &[3, 4], &expected);
    changed("y[i] = -1", [0, 1, 2, 3, -1, -1, -1, -1, 8, 9, 10, 11]);
    changed("y[1:, 1:-1] *= [10, -1]", [0, 1, 2, 3, 4, 50, -6, 7, 8, 90, -10, 11]);
    changed("y[::-2, i] = [20, 30]", [0, 30, 2, 3, 4, 5, 6, 7, 8, 20, 10, 11]);
    changed("y[i, i:i + 2] -= x[:1, 2:]", [0, 1, 2, 3, 4, 3, 3, 7, 8, 9, 10, 11]);
    changed("y[[2, 0], 0] = [7, 9]  y[2:1] = 5", [9, 1, 2, 3, 4, 5, 6, 7, 7, 9, 10, 11]);
    changed("y[...] = 2  y /= 2", [1; 12]);
    check("z = x[0]  y = z  z[0] = 9", &[4], &[0, 1, 2, 3]);
}
