//! Packs constant right operands as they will lie in shared memory, so that a step is one copy.
//!
//! The layout is `[batch][step][column][line]`, as `cuda/swizzle.cuh` describes it. It does not
//! depend on the tile, so the variants of a plan share it.

use graphshot_ir::{
    DType, Element, Graph, Tensor, Value, bf16, f16, nearest_tf32, row_major_strides,
};
use rayon::prelude::*;

use super::recorder::{Table, strided};
use crate::analysis::{DepthOrder, Product};
use crate::element::{CHUNK_BYTES, COLUMN_GROUP, Depth, LINE_BYTES, Segment};
use crate::fuse::Multiplier;
use crate::index::{Index, maps};
use crate::optimize::Piece;
use crate::precision::narrow_bits;

/// The depth of the sum of the products that have these results.
pub fn depth<'g>(
    piece: &'g Piece,
    products: &[(Value, DepthOrder)],
    multiplier: Multiplier,
) -> Depth<'g> {
    let order = |x: &Product| products.iter().find(|y| y.0 == x.result).expect("it is one").1;
    let all = products.iter().map(|x| piece.product(x.0).expect("it has weights"));
    Depth::new(all.collect(), LINE_BYTES / multiplier.dtype().size(), order)
}

/// `weights` has each segment's.
pub fn pack(depth: &Depth, weights: &[Tensor], multiplier: Multiplier) -> Vec<u8> {
    let product = &depth.segments[0].product;
    let step_bytes = product.columns.next_multiple_of(COLUMN_GROUP) * LINE_BYTES;
    let mut packed = vec![0; product.batch * depth.steps() * step_bytes];
    for (batch, packed) in packed.chunks_mut(depth.steps() * step_bytes).enumerate() {
        for (segment, weights) in depth.segments.iter().zip(weights) {
            let places = Places::new(segment, weights.offset(), weights.strides(), batch);
            let part = &mut packed[segment.first_step * step_bytes..][..segment.steps * step_bytes];
            let steps = part.par_chunks_mut(step_bytes).zip(places.terms.par_chunks(depth.step));
            steps.for_each(|(lines, terms)| match weights.dtype() {
                DType::F16 => places.fill(lines, terms, weights.storage::<f16>(), multiplier),
                DType::BF16 => places.fill(lines, terms, weights.storage::<bf16>(), multiplier),
                DType::I8 => places.fill(lines, terms, weights.storage::<i8>(), multiplier),
                DType::U8 => places.fill(lines, terms, weights.storage::<u8>(), multiplier),
                DType::F64 => places.fill(lines, terms, weights.storage::<f64>(), multiplier),
                _ => places.fill(lines, terms, weights.storage::<f32>(), multiplier),
            });
        }
    }
    packed
}

/// For a refit: the tables that pick `[batch][line][position]` from a segment's dense weights.
pub fn line_tables(graph: &Graph, segment: &Segment, step: usize) -> Vec<Table> {
    let product = &segment.product;
    let strides = Vec::from_iter(
        row_major_strides(graph.shape(product.right)).into_iter().map(|x| x as isize),
    );
    let batches =
        Vec::from_iter((0..product.batch).map(|at| Places::new(segment, 0, &strides, at)));
    let mut lines = vec![None; product.columns.next_multiple_of(COLUMN_GROUP)];
    for column in 0..product.columns {
        lines[line_of_column(column)] = Some(column * batches[0].column_stride as usize);
    }
    let mut terms = Vec::from_iter(batches[0].terms.iter().map(|term| term.map(|at| at as usize)));
    terms.resize(segment.steps * step, None);
    vec![batches.iter().map(|batch| Some(batch.first as usize)).collect(), lines, terms]
}

/// And the tables that pick the packed layout from all the segments' lines, side by side.
pub fn swizzle_tables(depth: &Depth) -> Vec<Table> {
    let (product, step) = (&depth.segments[0].product, depth.step);
    let (lines, length) = (product.columns.next_multiple_of(COLUMN_GROUP), depth.steps() * step);
    let chunk = step * CHUNK_BYTES / LINE_BYTES;
    let swizzled = |at: usize| Some(at / step * length + ((at % step) ^ (at / step * chunk)));
    vec![
        strided(product.batch, lines * length),
        strided(depth.steps(), step),
        strided(lines / 8, 8 * length),
        (0..8 * step).map(swizzled).collect(),
    ]
}

/// Where one batch's weights are in their tensor's storage.
struct Places {
    first: isize,
    columns: usize,
    column_stride: isize,
    /// By position along the depth, from `first`. Padding has none.
    terms: Vec<Option<isize>>,
}

impl Places {
    fn new(segment: &Segment, start: usize, strides: &[isize], batch: usize) -> Self {
        let product = &segment.product;
        let offset = |point: &[Index], strides: &[isize]| {
            let steps = point.iter().zip(strides).map(|(at, step)| at.constant() as isize * step);
            steps.sum::<isize>()
        };
        let result = product.result_point(&batch.into(), &Index::ZERO, &Index::ZERO);
        let origin = product.right_point(&result, &product.term(segment.order, &Index::ZERO));
        let (column_stride, channel_stride) = match product.window {
            Some(_) => (strides[0], strides[1]),
            None => (strides[strides.len() - 1], strides[strides.len() - 2]),
        };
        let tap = |tap: usize| offset(&maps::unravel(&tap.into(), product.filter()), &strides[2..]);
        let taps: Vec<_> = (0..product.taps).map(tap).collect();
        let width = product.filter_width();
        let term = |position: usize| {
            let (channel, tap) = match segment.order {
                DepthOrder::Channels { pitch } => (position % pitch, position / pitch),
                DepthOrder::FilterRows { pitch } if position % pitch < width => {
                    let real = position / pitch * width + position % pitch;
                    (real / product.taps, real % product.taps)
                }
                DepthOrder::FilterRows { .. } => return None,
            };
            (channel < product.channels).then(|| channel as isize * channel_stride + taps[tap])
        };
        Self {
            first: start as isize + offset(&origin, strides),
            columns: product.columns,
            column_stride,
            terms: (0..product.padded_depth(segment.order)).map(term).collect(),
        }
    }

    fn fill<T: Element>(
        &self,
        lines: &mut [u8],
        terms: &[Option<isize>],
        from: &[T],
        to: Multiplier,
    ) {
        let size = to.dtype().size();
        let is_as_it_is = size == 1 || (to.dtype() == T::DTYPE && to != Multiplier::Tf32);
        let run = terms[0].filter(|&first| {
            is_as_it_is
                && terms.len() * size == LINE_BYTES
                && (first..).zip(terms).all(|(next, term)| *term == Some(next))
        });
        for column in 0..self.columns {
            let (line, start) =
                (line_of_column(column), self.first + column as isize * self.column_stride);
            // Weights that lie along the depth, in the type that they are multiplied in, move by chunks.
            if let Some(first) = run {
                let bytes: &[u8] =
                    bytemuck::cast_slice(&from[(start + first) as usize..][..terms.len()]);
                let to = lines[line * LINE_BYTES..][..LINE_BYTES].as_chunks_mut::<CHUNK_BYTES>().0;
                bytes.as_chunks().0.iter().enumerate().for_each(|(at, x)| to[at ^ (line % 8)] = *x);
                continue;
            }
            for (position, term) in terms.iter().enumerate() {
                let Some(term) = term else { continue };
                let element = from[(start + term) as usize];
                let at = line * LINE_BYTES + ((position * size) ^ (line % 8 * CHUNK_BYTES));
                if is_as_it_is {
                    lines[at..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&element));
                    continue;
                }
                let number = element.to_f64();
                let (place, single) = (&mut lines[at..at + size], number as f32);
                match to {
                    Multiplier::Narrow(dtype) => {
                        place.copy_from_slice(&narrow_bits(single, dtype).to_le_bytes())
                    }
                    Multiplier::Tf32 => place.copy_from_slice(&nearest_tf32(single).to_le_bytes()),
                    _ if to.dtype() == DType::F32 => place.copy_from_slice(&single.to_le_bytes()),
                    _ => place.copy_from_slice(&number.to_le_bytes()),
                }
            }
        }
    }
}

/// `wgmma` gives a thread two lines of each eight, such as 0, 1, 8, 9, 16, 17, 24 and 25. Those hold
/// columns 0 to 7, so that the thread's results are neighbours, and are stored as one vector.
pub fn line_of_column(column: usize) -> usize {
    column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2
}
