//! Seeded random tensors. Each element depends on the seed and its position alone.

use std::f64::consts::TAU;

use super::lanes::tabulate;
use super::{Computed, RunError};
use crate::{Tensor, TensorType, TypeError};

/// Standard normal floats, or zeros and ones for the other types, which suit masks and indices.
pub fn random_tensor(ty: &TensorType, seed: u64) -> Result<Tensor, RunError> {
    if !ty.is_within_limits() {
        return Err(TypeError::too_large("random", &[ty]).into());
    }
    let tensor = if ty.dtype.is_float() {
        normal(ty, seed, 1.0)
    } else {
        tabulate(ty, |position| (bits(seed, position) >> 63) as i64)
    };
    tensor.map_err(|fault| fault.at(format!("a random {ty}")))
}

/// The Box-Muller transform, on the two halves of one word.
pub(super) fn normal(ty: &TensorType, seed: u64, scale: f64) -> Computed {
    let uniform = |half: u32| (f64::from(half) + 0.5) / (1u64 << 32) as f64;
    tabulate(ty, |position| {
        let word = bits(seed, position);
        let radius = (-2.0 * libm::log(uniform((word >> 32) as u32))).sqrt();
        scale * radius * libm::cos(TAU * uniform(word as u32))
    })
}

fn bits(seed: u64, position: usize) -> u64 {
    xxhash_rust::xxh3::xxh3_128(bytemuck::bytes_of(&[seed, position as u64])) as u64
}
