//! Reductions, pooling, scans and sorting.

use std::cmp::Ordering;

use super::Computed;
use super::arithmetic::Number;
use super::lanes::{BLOCK, Reader, generate, split_rows, to_lanes, to_tensor, with_number, zeros};
use super::sliding::Sliding;
use crate::{Binary, DType, Reduction, Tensor, TensorType, Window};

pub(super) fn reduce(kind: Reduction, x: &Tensor, axes: &[usize], ty: &TensorType) -> Computed {
    // A broadcast axis is read once: the result repeats along it, or each term does.
    let (mut shape, mut distinct, mut repeats) = (x.shape().to_vec(), ty.clone(), 1);
    for axis in (0..ty.rank()).filter(|&axis| x.strides()[axis] == 0 && x.shape()[axis] > 1) {
        repeats *= if axes.contains(&axis) { shape[axis] } else { 1 };
        (shape[axis], distinct.shape[axis]) = (1, 1);
    }
    let width = axes.iter().map(|&axis| shape[axis]).product();
    let rows =
        x.view(shape, x.offset(), x.strides().into()).transposed(&moved_last(axes, ty.rank()));
    let result =
        with_number!(ty.dtype, L => reduce_rows::<L>(kind, &rows, width, repeats, &distinct));
    Ok(result?.broadcast(&ty.shape))
}

fn reduce_rows<L: Number>(
    kind: Reduction,
    rows: &Tensor,
    width: usize,
    repeats: usize,
    ty: &TensorType,
) -> Computed {
    let (reader, combine) = (Reader::<L>::new(rows), L::binary(kind.binary()));
    let identity = L::identity(kind, ty.dtype);
    let repeat = match kind {
        Reduction::Sum => L::binary(Binary::Mul),
        Reduction::Prod => L::binary(Binary::Pow),
        Reduction::Max | Reduction::Min => |extreme, _| extreme,
    };
    generate(ty, width, &|start, results| {
        let mut block = vec![identity; BLOCK.min(width)];
        for (row, result) in (start..).zip(results) {
            let mut total = identity;
            for column in (0..width).step_by(BLOCK) {
                let terms = &mut block[..BLOCK.min(width - column)];
                reader.read(row * width + column, terms);
                total = combine(total, terms.iter().copied().fold(identity, combine));
            }
            *result = repeat(total, L::from_count(repeats));
        }
        Ok(())
    })
}

pub(super) fn pool(
    kind: Reduction,
    x: &Tensor,
    size: &[usize],
    window: &Window,
    ty: &TensorType,
) -> Computed {
    let sliding = Sliding::new(x.ty(), ty, size, window);
    with_number!(ty.dtype, L => {
        let (x, combine) = (to_lanes::<L>(x)?, L::binary(kind.binary()));
        generate(ty, sliding.taps(), &|start, lanes| {
            lanes.fill(L::identity(kind, ty.dtype));
            for (channel, first, outputs) in split_rows(start, sliding.positions(), lanes) {
                let (plane, positions) = (&x[channel * sliding.plane()..], first..first + outputs.len());
                sliding.visit(positions, &mut |run| run.fold(plane, outputs, combine));
            }
            Ok(())
        })
    })
}

pub(super) fn scan(kind: Reduction, x: &Tensor, axis: usize) -> Computed {
    along_axis(x, axis, |rows| {
        with_number!(x.dtype(), L => {
            let (mut lanes, combine) = (to_lanes::<L>(rows)?, L::binary(kind.binary()));
            for row in lanes.chunks_mut(x.shape()[axis]) {
                let mut total = L::identity(kind, x.dtype());
                for lane in row {
                    total = combine(total, *lane);
                    *lane = total;
                }
            }
            to_tensor(rows.ty(), &lanes)
        })
    })
}

pub(super) fn argsort(x: &Tensor, axis: usize, descending: bool) -> Computed {
    along_axis(x, axis, |rows| {
        let (width, mut order) = (x.shape()[axis], zeros::<i64>(x.ty().elements())?);
        with_number!(x.dtype(), L => {
            for (keys, order) in to_lanes::<L>(rows)?.chunks(width).zip(order.chunks_mut(width)) {
                sort_positions(order, descending, &|a, b| nan_last(&keys[a], &keys[b]));
            }
        });
        to_tensor(&TensorType::new(DType::I64, rows.shape()), &order)
    })
}

fn sort_positions(order: &mut [i64], descending: bool, compare: &dyn Fn(usize, usize) -> Ordering) {
    order.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
    order.sort_by(|&a, &b| {
        let ascending = compare(a as usize, b as usize);
        if descending { ascending.reverse() } else { ascending }
    });
}

fn nan_last<L: PartialOrd>(a: &L, b: &L) -> Ordering {
    let is_nan = |x: &L| x.partial_cmp(x).is_none();
    a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
}

/// Has `compute` see `axis` as the last one.
fn along_axis(x: &Tensor, axis: usize, compute: impl FnOnce(&Tensor) -> Computed) -> Computed {
    let rank = x.ty().rank();
    let back: Vec<_> = (0..axis).chain([rank - 1]).chain(axis..rank - 1).collect();
    Ok(compute(&x.transposed(&moved_last(&[axis], rank)))?.transposed(&back))
}

fn moved_last(axes: &[usize], rank: usize) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect()
}
