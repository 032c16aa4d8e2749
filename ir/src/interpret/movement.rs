//! Ops that move elements. They keep every bit, and make a view where one will do.

use super::Computed;
use super::arithmetic::Number;
use super::elementwise::wrap_index;
use super::lanes::{
    Lane, Reader, generate, merged_axes, split_rows, to_lanes, to_tensor, with_number,
};
use crate::{Reduction, Tensor, TensorType, row_major_strides};

/// The same elements, in row-major order in memory.
pub(super) fn dense(x: &Tensor) -> Computed {
    if x.is_dense() {
        return Ok(x.clone());
    }
    let reader = Reader::<u64>::new(x);
    generate(x.ty(), 1, &|start, lanes| {
        reader.read(start, lanes);
        Ok(())
    })
}

pub(super) fn reshape(x: &Tensor, shape: &[usize]) -> Computed {
    match reshaped_view(x, shape) {
        Some(view) => Ok(view),
        None if lies_along_first_axis(x) && shape.first() == x.shape().first() => {
            let turned = reshape(&first_axis_last(x), &[&shape[1..], &shape[..1]].concat())?;
            Ok(last_axis_first(&turned))
        }
        None => Ok(reshaped_view(&dense(x)?, shape).expect("a dense tensor takes any shape")),
    }
}

/// As in a transposed matrix of weights. A copy that keeps this layout reads memory in order.
fn lies_along_first_axis(x: &Tensor) -> bool {
    matches!((x.shape(), x.strides()), ([(2..), .., (2..)], [1, .., (2..)]))
}

fn first_axis_last(x: &Tensor) -> Tensor {
    x.transposed(&Vec::from_iter((1..x.ty().rank()).chain([0])))
}

fn last_axis_first(x: &Tensor) -> Tensor {
    let last = x.ty().rank() - 1;
    x.transposed(&Vec::from_iter([last].into_iter().chain(0..last)))
}

/// There is a view if each new axis lies within one of the merged old ones.
fn reshaped_view(x: &Tensor, shape: &[usize]) -> Option<Tensor> {
    let mut old_axes = merged_axes(x).into_iter();
    let (mut left, mut stride) = (1, 0);
    let mut strides = vec![0; shape.len()];
    for (axis, &extent) in shape.iter().enumerate().rev().filter(|&(_, &extent)| extent > 1) {
        if left == 1 {
            (left, stride) = old_axes.next()?;
        }
        if !left.is_multiple_of(extent) {
            return None;
        }
        strides[axis] = stride;
        (left, stride) = (left / extent, stride * extent as isize);
    }
    Some(x.view(shape.into(), x.offset(), strides))
}

pub(super) fn slice(x: &Tensor, starts: &[usize], steps: &[isize], shape: &[usize]) -> Tensor {
    let skipped = starts.iter().zip(x.strides()).map(|(&start, stride)| start as isize * stride);
    // On an axis of one element the step may be anything, however large.
    let stride = |axis: usize| if shape[axis] > 1 { x.strides()[axis] * steps[axis] } else { 0 };
    let offset = x.offset().wrapping_add_signed(skipped.sum());
    x.view(shape.into(), offset, (0..shape.len()).map(stride).collect())
}

pub(super) fn pad(x: &Tensor, fill: &Tensor, before: &[usize], after: &[usize]) -> Computed {
    let mut padded = x.clone();
    for axis in (0..before.len()).filter(|&axis| before[axis] + after[axis] > 0) {
        let [head, tail] = [before, after].map(|widths| {
            let mut shape = padded.shape().to_vec();
            shape[axis] = widths[axis];
            fill.broadcast(&shape)
        });
        padded = concat(&[&head, &padded, &tail], axis)?;
    }
    Ok(padded)
}

pub(super) fn concat(parts: &[&Tensor], axis: usize) -> Computed {
    if axis > 0 && parts.iter().all(|part| lies_along_first_axis(part)) {
        let turned = Vec::from_iter(parts.iter().map(|part| first_axis_last(part)));
        return Ok(last_axis_first(&concat(&Vec::from_iter(&turned), axis - 1)?));
    }
    let mut ty = parts[0].ty().clone();
    ty.shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    // A row is everything from the axis on, and each part has some of its columns.
    let mut edges = vec![0];
    for (index, part) in parts.iter().enumerate() {
        edges.push(edges[index] + part.shape()[axis..].iter().product::<usize>());
    }
    let readers: Vec<_> = parts.iter().map(|part| Reader::<u64>::new(part)).collect();
    generate(&ty, 1, &|start, lanes| {
        for (row, mut column, mut lanes) in split_rows(start, edges[parts.len()], lanes) {
            while !lanes.is_empty() {
                let part = edges.partition_point(|&edge| edge <= column) - 1;
                let (first, end) = (edges[part], edges[part + 1]);
                let (run, rest) = lanes.split_at_mut(lanes.len().min(end - column));
                readers[part].read(row * (end - first) + column - first, run);
                (column, lanes) = (end, rest);
            }
        }
        Ok(())
    })
}

pub(super) fn gather(data: &Tensor, indices: &Tensor, axis: usize, ty: &TensorType) -> Computed {
    let (extent, width) = (data.shape()[axis], data.shape()[axis + 1..].iter().product());
    let (reader, indices) = (Reader::<u64>::new(data), to_lanes::<i64>(indices)?);
    generate(ty, 1, &|start, lanes| {
        for (row, column, run) in split_rows(start, width, lanes) {
            let index = wrap_index(indices[row % indices.len()], extent)?;
            reader.read((row / indices.len() * extent + index) * width + column, run);
        }
        Ok(())
    })
}

pub(super) fn scatter(operands: [&Tensor; 3], axis: usize, combine: Option<Reduction>) -> Computed {
    match combine {
        None => scatter_with::<u64>(operands, axis, |_, update| update),
        Some(kind) => with_number!(operands[0].dtype(), L => {
            scatter_with(operands, axis, L::binary(kind.binary()))
        }),
    }
}

fn scatter_with<L: Lane>(
    [data, indices, updates]: [&Tensor; 3],
    axis: usize,
    combine: fn(L, L) -> L,
) -> Computed {
    let (mut result, strides) = (to_lanes::<L>(data)?, row_major_strides(data.shape()));
    let pairs = to_lanes::<i64>(indices)?.into_iter().zip(to_lanes::<L>(updates)?);
    for (mut position, (index, update)) in pairs.enumerate() {
        let (index, mut target) = (wrap_index(index, data.shape()[axis])?, 0);
        for (own, &extent) in updates.shape().iter().enumerate().rev() {
            target += strides[own] * if own == axis { index } else { position % extent };
            position /= extent;
        }
        result[target] = combine(result[target], update);
    }
    to_tensor(data.ty(), &result)
}
