//! Convolutions and matrix products.

use rayon::prelude::*;

use super::Computed;
use super::lanes::{Fill, Lane, Reader, generate, split_rows, to_lanes, to_tensor, zeros};
use super::sliding::Sliding;
use crate::{Tensor, TensorType, Window};

/// About how many elements of unfolded input a convolution holds at once.
const PATCH_ELEMENTS: usize = 1 << 19;

/// Fewer rows or columns than this leave the matrix kernel mostly packing its operands.
const MIN_TILE: usize = 32;

pub(super) fn conv(
    x: &Tensor,
    weights: &Tensor,
    window: &Window,
    groups: usize,
    ty: &TensorType,
) -> Computed {
    let sliding = Sliding::new(x.ty(), ty, &weights.shape()[2..], window);
    let (filters, depth) = (weights.shape()[0] / groups, weights.shape()[1]);
    let (x, weights) = (to_lanes::<f64>(x)?, to_lanes::<f64>(weights)?);
    // The direct loop skips the padding, whose zeros would turn an infinite weight into NaN.
    if depth == 1 && weights.iter().all(|weight| weight.is_finite()) {
        return depthwise(&x, &weights, &sliding, filters, ty);
    }
    let (plane, positions, taps) = (sliding.plane(), sliding.positions(), sliding.taps());
    let inner = depth * taps;
    let width = (PATCH_ELEMENTS / inner.max(1)).max(MIN_TILE);
    in_parts(ty, filters * positions, &|part, result| {
        let channels = &x[part * depth * plane..];
        let weights = &weights[part % groups * filters * inner..][..filters * inner];
        for first in (0..positions).step_by(width) {
            let (count, mut runs) = (width.min(positions - first), Vec::new());
            sliding.visit(first..first + count, &mut |run| runs.push(run));
            let mut patches = zeros::<f64>(inner.saturating_mul(count))?;
            patches.par_chunks_mut(taps * count).enumerate().for_each(|(channel, patches)| {
                for run in &runs {
                    run.fold(
                        &channels[channel * plane..],
                        &mut patches[run.tap * count..],
                        |_, x| x,
                    );
                }
            });
            multiply(weights, &patches, [filters, inner, count], &mut result[first..], positions);
        }
        Ok(())
    })
}

/// Each input channel makes `multiplier` output channels of its own.
fn depthwise(
    x: &[f64],
    weights: &[f64],
    sliding: &Sliding,
    multiplier: usize,
    ty: &TensorType,
) -> Computed {
    generate(ty, sliding.taps(), &|start, lanes| {
        lanes.fill(0.0);
        for (channel, first, sums) in split_rows(start, sliding.positions(), lanes) {
            let plane = &x[channel / multiplier * sliding.plane()..];
            let filter = &weights[channel % ty.shape[1] * sliding.taps()..];
            sliding.visit(first..first + sums.len(), &mut |run| {
                let weight = filter[run.tap];
                run.fold(plane, sums, |sum, x| sum + x * weight);
            });
        }
        Ok(())
    })
}

pub(super) fn matmul(a: &Tensor, b: &Tensor, ty: &TensorType) -> Computed {
    if ty.dtype.is_float() {
        batched::<f64>(a, b, ty, |a, b, extents, c| multiply(a, b, extents, c, extents[2]))
    } else {
        batched(a, b, ty, multiply_integers)
    }
}

/// Writes the product of dense `[m, k]` and `[k, n]` matrices over zeros, given `[m, k, n]`.
type Product<L> = fn(&[L], &[L], [usize; 3], &mut [L]);

fn batched<L: Lane>(a: &Tensor, b: &Tensor, ty: &TensorType, product: Product<L>) -> Computed {
    let (batch, matrix) = ty.shape.split_at(ty.rank() - 2);
    let (m, k, n) = (matrix[0], a.shape()[a.ty().rank() - 1], matrix[1]);
    let (a, b) = (a.broadcast(&[batch, &[m, k]].concat()), b.broadcast(&[batch, &[k, n]].concat()));
    let (a, b) = (Reader::new(&a), Reader::new(&b));
    in_parts(ty, m * n, &|part, result| {
        let (a, b) = (a.to_vec(part * m * k, m * k)?, b.to_vec(part * k * n, k * n)?);
        product(&a, &b, [m, k, n], result);
        Ok(())
    })
}

/// Makes a tensor from numbered parts of `size` elements, which start as zeros.
fn in_parts<L: Lane>(ty: &TensorType, size: usize, compute: &Fill<L>) -> Computed {
    let mut result = zeros(ty.elements())?;
    result.par_chunks_mut(size).enumerate().try_for_each(|(part, lanes)| compute(part, lanes))?;
    to_tensor(ty, &result)
}

fn multiply_integers(a: &[i64], b: &[i64], [_, k, n]: [usize; 3], c: &mut [i64]) {
    for (row, sums) in c.chunks_mut(n).enumerate() {
        for (factor, terms) in a[row * k..][..k].iter().zip(b.chunks(n)) {
            for (sum, &term) in sums.iter_mut().zip(terms) {
                *sum = sum.wrapping_add(factor.wrapping_mul(term));
            }
        }
    }
}

/// `c = a b`, for dense `[m, k]` and `[k, n]` matrices. The rows of `c` start `pitch` apart.
fn multiply(a: &[f64], b: &[f64], [m, k, n]: [usize; 3], c: &mut [f64], pitch: usize) {
    let band = m.div_ceil(rayon::current_num_threads()).max(MIN_TILE);
    c[..(m - 1) * pitch + n].par_chunks_mut(band * pitch).enumerate().for_each(|(index, c)| {
        let (a, rows) = (&a[index * band * k..], band.min(m - index * band));
        assert!(a.len() >= rows * k && b.len() >= k * n);
        assert!(n <= pitch && c.len() >= (rows - 1) * pitch + n);
        let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        let (a_pitch, b_pitch, c_pitch) = (k as isize, n as isize, pitch as isize);
        // SAFETY: the assertions keep each matrix within its slice, and the rows of `c` apart.
        unsafe {
            matrixmultiply::dgemm(
                rows, k, n, 1.0, a, a_pitch, 1, b, b_pitch, 1, 0.0, c, c_pitch, 1,
            );
        }
    });
}
