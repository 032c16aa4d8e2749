//! Constants, and ops that rearrange elements in a way that is known at compile time.

use graphshot_ir::{Border, Composite, DType, Op, Tensor, TensorType, broadcast_shapes};

use super::Results;
use crate::onnx::catalog::Held;
use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::proto::AttributeKind;
use crate::onnx::site::{Site, size, sizes};
use crate::onnx::val::{Built, Val, axes_among};

pub fn constant(s: Site) -> Built {
    let kinds = [
        ("value", AttributeKind::Tensor),
        ("value_ints", AttributeKind::Ints),
        ("value_floats", AttributeKind::Floats),
    ];
    for (name, kind) in kinds {
        if let Some(held) = s.attribute(name, kind)?.map(Held::Attribute)
            && let Some(tensor) = held.read(s.weights)?
        {
            return s.weights.constant(s.builder, tensor, held);
        }
    }
    match (s.optional_int("value_int")?, s.optional_float("value_float")?) {
        (Some(int), _) => Ok(s.builder.constant(Tensor::scalar(int))),
        (_, Some(float)) => Ok(s.builder.constant(Tensor::scalar(float as f32))),
        _ => Err(unsupported!("its value is not a dense tensor of numbers. Export it as one")),
    }
}

pub fn constant_of_shape(s: Site) -> Built {
    let fill = s.builder.constant(s.tensor("value")?.unwrap_or(Tensor::scalar(0f32)));
    fill.reshape(&[])?.broadcast(&sizes(&s.known_ints(0)?)?)
}

pub fn range(s: Site) -> Built {
    let (start, delta) = (s.input(0)?.reshape(&[])?, s.input(2)?.reshape(&[])?);
    let step = s.known_float(2)?;
    require!(step != 0.0, "its delta is zero");
    let distance = match start.dtype().is_integer() {
        true => (i128::from(s.known_int(1)?) - i128::from(s.known_int(0)?)) as f64,
        false => s.known_float(1)? - s.known_float(0)?,
    };
    let mut count = distance / step;
    if start.dtype().arithmetic() == DType::F32 {
        count = (count as f32).into();
    }
    let counter = s.builder.positions(&[size(count.ceil().max(0.0) as i64)?], 0)?;
    start.widened(|start| counter.cast(start.dtype())?.times(delta.widen()?)?.plus(start))
}

/// Counts a negative position from the end, and keeps the result in `low..=high`.
fn clamped(position: i64, extent: usize, low: i64, high: i64) -> i64 {
    (if position < 0 { position + extent as i64 } else { position }).max(low).min(high)
}

pub fn shape(s: Site) -> Built {
    let shape = s.input(0)?.shape();
    let edge = |position| clamped(position, shape.len(), 0, shape.len() as i64) as usize;
    let (start, end) = (edge(s.int("start", 0)?), edge(s.int("end", i64::MAX)?));
    let extents = shape[start..end.max(start)].iter().map(|&extent| extent as i64);
    Ok(s.builder.constant(Tensor::vector(extents.collect())))
}

pub fn element_count(s: Site) -> Built {
    Ok(s.builder.constant(Tensor::scalar(s.input(0)?.elements() as i64)))
}

pub fn reshape(s: Site) -> Built {
    let (x, wanted, allow_zero) =
        (s.input(0)?, s.required_list("shape", 1)?, s.flag("allowzero", false)?);
    let misfit = || invalid!("{} cannot take the shape {wanted:?}", x.ty());
    let extent = |(axis, &extent): (usize, &i64)| match extent {
        -1 => Ok(1),
        0 if !allow_zero => x.shape().get(axis).copied().ok_or_else(misfit),
        _ => size(extent).map_err(|_| misfit()),
    };
    let mut shape = wanted.iter().enumerate().map(extent).collect::<Lowered<Vec<_>>>()?;
    let mut inferred = (0..wanted.len()).filter(|&axis| wanted[axis] == -1);
    if let Some(axis) = inferred.next() {
        let others = TensorType::new(x.dtype(), shape.clone()).elements();
        let extent = x.elements().checked_div(others).filter(|_| inferred.next().is_none());
        shape[axis] = extent.ok_or_else(misfit)?;
    }
    x.reshape(&shape).map_err(|_| misfit())
}

pub fn flatten(s: Site) -> Built {
    let x = s.input(0)?;
    let axis = if s.int("axis", 1)? == x.rank() as i64 { x.rank() } else { s.axis(1)? };
    let shape = x.shape();
    x.reshape(&[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

pub fn squeeze(s: Site) -> Built {
    let x = s.input(0)?;
    match s.list("axes", 1)? {
        Some(axes) => x.squeeze(&axes_among(&axes, x.rank())?),
        None => x.reshape(&x.shape().into_iter().filter(|&n| n != 1).collect::<Vec<_>>()),
    }
}

pub fn unsqueeze(s: Site) -> Built {
    let (x, axes) = (s.input(0)?, s.required_list("axes", 1)?);
    require!(axes.len() <= TensorType::MAX_RANK, "it adds too many axes");
    let (mut axes, mut shape) = (axes_among(&axes, x.rank() + axes.len())?, x.shape());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    x.reshape(&shape)
}

pub fn transpose(s: Site) -> Built {
    let x = s.input(0)?;
    match s.ints("perm")? {
        Some(order) => x.transpose(&axes_among(&order, x.rank())?),
        None => x.transpose(&Vec::from_iter((0..x.rank()).rev())),
    }
}

pub fn expand(s: Site) -> Built {
    let (x, wanted) = (s.input(0)?, sizes(&s.known_ints(1)?)?);
    let shape = broadcast_shapes(&x.shape(), &wanted);
    x.broadcast(&shape.ok_or_else(|| invalid!("{} does not broadcast with {wanted:?}", x.ty()))?)
}

pub fn tile(s: Site) -> Built {
    let (x, counts) = (s.input(0)?, sizes(&s.known_ints(1)?)?);
    require!(counts.len() == x.rank(), "{counts:?} must have a count for each axis of {}", x.ty());
    counts.into_iter().enumerate().try_fold(x, |x, (axis, count)| x.tile(axis, count))
}

pub fn concat(s: Site) -> Built {
    let first = s.input(0)?;
    let axis = if s.opset < 4 { s.int("axis", 1)? } else { s.required_int("axis")? };
    first.concat(first.axis(axis)?, &s.rest()?)
}

pub fn split(s: Site) -> Results {
    let (x, axis, parts) = (s.input(0)?, s.axis(0)?, s.node.outputs.len());
    let extent = x.shape()[axis];
    let sizes = match s.list("split", 1)? {
        Some(given) => sizes(&given)?,
        None => {
            let most = extent.div_ceil(parts);
            (0..parts).map(|part| extent.saturating_sub(part * most).min(most)).collect()
        }
    };
    x.apply_many(Op::Composite(Composite::Split { axis, sizes }), &[])
}

/// The axes that an optional list names, or else the first `count`.
fn listed_axes(axes: Option<Vec<i64>>, x: Val, count: usize) -> Lowered<Vec<usize>> {
    let axes = axes_among(&axes.unwrap_or_else(|| (0..count as i64).collect()), x.rank())?;
    require!(axes.len() == count, "it names {} axes, but has numbers for {count}", axes.len());
    Ok(axes)
}

pub fn slice(s: Site) -> Built {
    let mut x = s.input(0)?;
    let (starts, ends) = (s.required_list("starts", 1)?, s.required_list("ends", 2)?);
    let steps = s.list("steps", 4)?.unwrap_or(vec![1; starts.len()]);
    require!([ends.len(), steps.len()] == [starts.len(); 2], "its lists differ in length");
    for (at, axis) in listed_axes(s.list("axes", 3)?, x, starts.len())?.into_iter().enumerate() {
        let (extent, step) = (x.shape()[axis], steps[at]);
        require!(step != 0, "a step is zero");
        let high = extent as i64 - i64::from(step < 0);
        let start = clamped(starts[at], extent, 0, high);
        let end = clamped(ends[at], extent, -i64::from(step < 0), high);
        let distance = ((end - start) * step.signum()).max(0) as usize;
        x = match distance.div_ceil(step.unsigned_abs() as usize) {
            0 => x.slice(axis, 0, 1, 0),
            1 => x.slice(axis, start as usize, 1, 1),
            length => x.slice(axis, start as usize, step as isize, length),
        }?;
    }
    Ok(x)
}

const BORDERS: &[(&str, Option<Border>)] = &[
    ("constant", None),
    ("edge", Some(Border::Edge)),
    ("wrap", Some(Border::Wrap)),
    ("reflect", Some(Border::Reflect)),
];

pub fn pad(s: Site) -> Built {
    let (x, widths) = (s.input(0)?, s.required_list("pads", 1)?);
    let axes = s.list("axes", 3)?;
    let count = axes.as_ref().map_or(x.rank(), Vec::len);
    require!(widths.len() == 2 * count, "its pads {widths:?} must be {} numbers", 2 * count);
    let axes = listed_axes(axes, x, count)?;
    let sides: Vec<_> = (0..count).map(|at| (axes[at], [widths[at], widths[count + at]])).collect();
    let (x, before, after) = crop(x, &sides)?;
    let Some(border) = s.choice("mode", BORDERS)? else {
        let fill = s.optional(2).unwrap_or(x.like(s.float("value", 0.0)?));
        return x.pad(before, after, fill.reshape(&[])?);
    };
    x.composite(Composite::Extend { border, before, after }, &[])
}

/// Cuts off the negative widths, and returns the others: before and after, for every axis.
fn crop<'a>(
    mut x: Val<'a>,
    sides: &[(usize, [i64; 2])],
) -> Lowered<(Val<'a>, Vec<usize>, Vec<usize>)> {
    let (mut before, mut after) = (vec![0; x.rank()], vec![0; x.rank()]);
    for &(axis, [head, tail]) in sides {
        // The result is the positions `start..end`, of which `first..last` hold elements.
        let extent = x.shape()[axis] as i64;
        let (start, end) = (head.saturating_neg(), extent.saturating_add(tail));
        require!(start <= end, "it cuts off more than axis {axis} has");
        let (first, last) = (0.clamp(start, end), extent.clamp(start, end));
        x = x.slice(axis, if first < last { first as usize } else { 0 }, 1, size(last - first)?)?;
        before[axis] = size(first.saturating_sub(start))?;
        after[axis] = size(end.saturating_sub(last))?;
    }
    Ok((x, before, after))
}

pub fn center_crop_pad(s: Site) -> Built {
    let (x, wanted) = (s.input(0)?, sizes(&s.known_ints(1)?)?);
    let axes = listed_axes(s.ints("axes")?, x, wanted.len())?;
    let side = |(axis, wanted): (usize, usize)| {
        let growth = wanted as i64 - x.shape()[axis] as i64;
        (axis, [growth / 2, growth - growth / 2])
    };
    let (x, before, after) = crop(x, &axes.into_iter().zip(wanted).map(side).collect::<Vec<_>>())?;
    x.pad(before, after, 0.0)
}

/// The side of a block, and whether a block's position is the slow part of the channel.
fn blocks(s: Site) -> Lowered<(usize, bool)> {
    Ok((s.count("blocksize")?, s.choice("mode", &[("DCR", true), ("CRD", false)])?))
}

pub fn depth_to_space(s: Site) -> Built {
    let (x, (side, blocks_first)) = (s.input(0)?, blocks(s)?);
    let [batch, channels, height, width] = x.dims()?;
    let depth = channels / (side * side);
    let paired = match blocks_first {
        true => x.reshape_axes(1..2, &[side, side, depth])?.transpose(&[0, 3, 4, 1, 5, 2]),
        false => x.reshape_axes(1..2, &[depth, side, side])?.transpose(&[0, 1, 4, 2, 5, 3]),
    };
    paired?.reshape(&[batch, depth, height * side, width * side])
}

pub fn space_to_depth(s: Site) -> Built {
    let (x, (side, blocks_first)) = (s.input(0)?, blocks(s)?);
    let [batch, channels, height, width] = x.dims()?;
    let (rows, columns) = (height / side, width / side);
    let order = if blocks_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let stacked = x.reshape_axes(2..4, &[rows, side, columns, side])?.transpose(&order)?;
    stacked.reshape(&[batch, channels * side * side, rows, columns])
}
