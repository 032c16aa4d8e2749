//! The files of format version 1, which every release must open. They never change.

use graphshot::Tensor;

pub const FOLDER: &str = "tests/data/version1";

/// For `loop.gsir` with N = 16: `x` and `goal`.
pub fn inputs() -> [Tensor; 2] {
    [Tensor::new(&[16, 32], vec![1f32; 16 * 32]).unwrap(), Tensor::scalar(2f32)]
}

/// The products give 21, -21 and 0 in turn. They are halved four times, and negated.
pub fn assert_results(y: &Tensor, halvings: &Tensor, total: &Tensor) {
    let row = [-1.3125, 1.3125, 0.0].repeat(11);
    assert_eq!(y.to_f64(), row[..32].repeat(16));
    assert_eq!(halvings.to_f64(), [4.0]);
    assert_eq!(total.to_f64(), [16.0, 32.0]);
}
