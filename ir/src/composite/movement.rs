//! Joining, rotating, extending and resizing tensors.

use super::{Expanded, common_shape, extent};
use crate::Binary::{Add, Max, Min, Rem, Sub};
use crate::infer::require;
use crate::resample::{Filter, Sampling, Stretch};
use crate::{DType, Graph, Op, Value};

/// Which element a position beyond the end of an axis repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    Edge,
    Wrap,
    /// A mirror on the last element, which is not repeated.
    Reflect,
}

pub(super) fn stack(g: &mut Graph, parts: &[Value], axis: usize) -> Expanded {
    let shape = common_shape(parts.iter().map(|&part| g.shape(part)))?;
    require!(axis <= shape.len(), "the result has no axis {axis}");
    let mut layers = Vec::new();
    for &part in parts {
        let whole = g.broadcast(part, &shape)?;
        layers.push(g.reshape_axes(whole, axis..axis, &[1])?);
    }
    Ok(g.add(Op::Concat { axis }, &layers)?)
}

pub(super) fn roll(g: &mut Graph, x: Value, shift: isize, axis: usize) -> Expanded {
    let extent = extent(g, x, axis)?;
    let moved = shift.rem_euclid(extent.max(1) as isize) as usize;
    if moved == 0 {
        return Ok(x);
    }
    let tail = g.slice_axis(x, axis, extent - moved, 1, moved)?;
    let head = g.slice_axis(x, axis, 0, 1, extent - moved)?;
    Ok(g.add(Op::Concat { axis }, &[tail, head])?)
}

pub(super) fn extend(
    g: &mut Graph,
    mut x: Value,
    border: Border,
    before: &[usize],
    after: &[usize],
) -> Expanded {
    let shape = g.shape(x).to_vec();
    require!([before.len(), after.len()] == [shape.len(); 2], "each axis needs its padding");
    for (axis, &extent) in shape.iter().enumerate() {
        let length = extent.saturating_add(before[axis]).saturating_add(after[axis]);
        if length > extent {
            require!(extent > 0, "axis {axis} has no elements to repeat");
            let sources = sources(g, border, extent, before[axis], length)?;
            x = g.add(Op::Gather { axis }, &[x, sources])?;
        }
    }
    Ok(x)
}

/// Where each of `length` elements comes from, if the axis starts at `before`.
fn sources(g: &mut Graph, border: Border, extent: usize, before: usize, length: usize) -> Expanded {
    let positions = g.positions(&[length], 0)?;
    if border == Border::Edge {
        let shifted = g.binary_scalar(Sub, positions, before as f64)?;
        let raised = g.binary_scalar(Max, shifted, 0.0)?;
        return Ok(g.binary_scalar(Min, raised, (extent - 1) as f64)?);
    }
    let period = if border == Border::Wrap { extent } else { (2 * extent - 2).max(1) };
    let shifted = g.binary_scalar(Add, positions, (period - before % period) as f64)?;
    let period = g.scalar(DType::I64, period as f64);
    let phase = g.binary(Rem, shifted, period)?;
    if border == Border::Wrap {
        return Ok(phase);
    }
    let mirrored = g.binary(Sub, period, phase)?;
    Ok(g.binary(Min, phase, mirrored)?)
}

pub(super) fn resize(
    g: &mut Graph,
    x: Value,
    size: &[usize],
    filter: Filter,
    align_corners: bool,
    antialias: bool,
) -> Expanded {
    let shape = g.shape(x);
    require!(size.len() <= shape.len(), "{size:?} has more axes than the operand");
    let stretches = (shape.len() - size.len()..).zip(size).map(|(axis, &to)| {
        let from = shape[axis];
        Stretch { axis, from, to, scale: [to as f64, from as f64], region: [0.0, 1.0] }
    });
    let stretches = Vec::from_iter(stretches);
    let sampling = Sampling {
        filter,
        mapping: if align_corners { Stretch::align_corners } else { Stretch::half_pixel },
        rounding: |_, at| (at + 0.5).floor(),
        sharpness: -0.75,
        antialias,
        excludes_outside: antialias,
        fill: None,
    };
    Ok(sampling.apply(g, x, &stretches)?)
}
