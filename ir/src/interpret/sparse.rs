//! The product of a sparse matrix and dense vectors.

use super::Computed;
use super::lanes::{generate, to_lanes};
use crate::sparse::Pattern;
use crate::{Tensor, TensorType};

pub(super) fn product(pattern: &Pattern, x: &Tensor, values: &Tensor, ty: &TensorType) -> Computed {
    let (x, values) = (to_lanes::<f64>(x)?, to_lanes::<f64>(values)?);
    let channels = ty.shape.get(1).copied().unwrap_or(1);
    generate(ty, 1 + values.len() / ty.shape[0], &|start, results: &mut [f64]| {
        for (position, result) in (start..).zip(results) {
            let (row, channel) = (position / channels, position % channels);
            let operand = |entry: usize| x[pattern.indices()[entry] as usize * channels + channel];
            *result = pattern.row(row).fold(0.0, |sum, entry| sum + values[entry] * operand(entry));
        }
        Ok(())
    })
}
