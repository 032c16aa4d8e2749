//! Packs a dense layer's weights as the threads of `convolve` take them.

use super::design::{SIDE, Step};
use super::layer::CHUNK;
use crate::WARP;
use crate::layout::narrow_bits;
use crate::product::Product;

/// The filter that a thread's sum is for, among a unit's `groups * 16`. A thread's are neighbours.
pub fn filter_of(groups: usize, eighth: usize, within: usize) -> usize {
    within / 2 * 4 * groups + eighth * 2 + within % 2
}

/// `[group][slice][lane][8]`, for all the layer's filters, where a warp takes `groups` at a time.
pub fn pack(step: &Step, product: &Product, groups: usize) -> Vec<u8> {
    let weights = step.layer.cx.constants.get(product.right).to_f64();
    let ([rows, taps, chunks], width) = (step.filter(), step.layer.size[1]);
    let weight = |filter: usize, depth: usize| {
        let (tap, within) = (depth / CHUNK / chunks, depth % (CHUNK * chunks));
        let (x, channel) = match step.region.is_paired() {
            true => (tap % taps * 2 + within / 4, within % 4),
            false => (tap % taps, within),
        };
        let y = tap / taps;
        let is_real =
            filter < product.columns && channel < product.channels && y < rows && x < width;
        let at = ((filter * product.channels + channel) * rows + y) * width + x;
        if is_real { narrow_bits(weights[at] as f32, step.layer.dtype) } else { 0 }
    };
    let mut packed = Vec::new();
    for group in 0..product.columns.div_ceil(SIDE) {
        let first = group / groups * groups * SIDE;
        for (slice, lane) in (0..step.slices() * WARP).map(|at| (at / WARP, at % WARP)) {
            for own in 0..CHUNK {
                let filter = first + filter_of(groups, group % groups * 2 + own / 4, lane / 4);
                let depth = slice * SIDE + own / 2 % 2 * CHUNK + lane % 4 * 2 + own % 2;
                packed.extend(weight(filter, depth).to_le_bytes());
            }
        }
    }
    packed
}
