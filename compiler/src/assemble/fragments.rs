//! Packs a dense layer's weights as the threads of `convolve` take them.

use graphshot_ir::DType;

use crate::analysis::Product;
use crate::fuse::patch::{CHUNK, SIDE, filter_of};
use crate::machine::WARP;
use crate::precision::narrow_bits;

/// `places` are the layer's.
pub fn pack(places: &[Option<usize>], weights: &[f64], dtype: DType) -> Vec<u8> {
    let bits = |place: &Option<usize>| place.map_or(0, |at| narrow_bits(weights[at] as f32, dtype));
    places.iter().flat_map(|place| bits(place).to_le_bytes()).collect()
}

/// Which weight each element is, unless it is padding. They are `[group][slice][lane][8]`, for all
/// the layer's filters, where a warp takes `groups` at a time.
pub fn places(
    product: &Product,
    [rows, taps, chunks]: [usize; 3],
    is_paired: bool,
    groups: usize,
) -> Vec<Option<usize>> {
    let (width, slices) = (product.filter_width(), (rows * taps * chunks).div_ceil(2));
    let weight = |filter: usize, depth: usize| {
        let (tap, within) = (depth / CHUNK / chunks, depth % (CHUNK * chunks));
        let (x, channel) = match is_paired {
            true => (tap % taps * 2 + within / 4, within % 4),
            false => (tap % taps, within),
        };
        let y = tap / taps;
        let is_real =
            filter < product.columns && channel < product.channels && y < rows && x < width;
        let at = ((filter * product.channels + channel) * rows + y) * width + x;
        is_real.then_some(at)
    };
    let mut packed = Vec::new();
    for group in 0..product.columns.div_ceil(SIDE) {
        let first = group / groups * groups * SIDE;
        for (slice, lane) in (0..slices * WARP).map(|at| (at / WARP, at % WARP)) {
            for element in 0..CHUNK {
                let filter = first + filter_of(groups, group % groups * 2 + element / 4, lane / 4);
                let depth = slice * SIDE + element / 2 % 2 * CHUNK + lane % 4 * 2 + element % 2;
                packed.push(weight(filter, depth));
            }
        }
    }
    packed
}
