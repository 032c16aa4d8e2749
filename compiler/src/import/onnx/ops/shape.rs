//! Constants, and ops that rearrange elements by their positions alone.

use graphshot_ir::{Binary, Border, Composite, DType, Tensor, TensorType, Unary};

use super::Results;
use crate::onnx::catalog::Held;
use crate::onnx::counts::{Size, inferred};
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
    fill.reshape(&[])?.broadcast_to(&s.counts(0)?)
}

pub fn range(s: Site) -> Built {
    let (start, delta) = (s.input(0)?.reshape(&[])?, s.input(2)?.reshape(&[])?);
    let length = match (0..3).all(|at| s.optional(at).is_some_and(Val::is_constant)) {
        true => fixed_length(s)?.into(),
        false => s.builder.count(&computed_length(start, s.input(1)?.reshape(&[])?, delta)?)?,
    };
    let counter = s.builder.count_up(&length)?;
    start.widened(|start| counter.cast(start.dtype())?.times(delta.widen()?)?.plus(start))
}

fn fixed_length(s: Site) -> Lowered<usize> {
    let (start, step) = (s.input(0)?, s.known_float(2)?);
    require!(step != 0.0, "its delta is zero");
    let distance = match start.dtype().is_integer() {
        true => (i128::from(s.known_int(1)?) - i128::from(s.known_int(0)?)) as f64,
        false => s.known_float(1)? - s.known_float(0)?,
    };
    let mut count = distance / step;
    if start.dtype().arithmetic() == DType::F32 {
        count = (count as f32).into();
    }
    size(count.ceil().max(0.0) as i64)
}

fn computed_length<'a>(start: Val<'a>, limit: Val<'a>, delta: Val<'a>) -> Lowered<Size> {
    if let [Some(start), Some(limit), Some(delta)] =
        [start.as_sizes()?, limit.as_sizes()?, delta.as_sizes()?]
        && let Some(step) = delta[0].constant().filter(|&step| step != 0)
    {
        let distance = (limit[0].clone() - start[0].clone()) * step.signum();
        return Ok(distance.max(&0.into()).over_rounding_up(step.saturating_abs()));
    }
    let wide = if start.dtype().is_float() { start.dtype().arithmetic() } else { DType::F64 };
    let steps = limit.cast(wide)?.minus(start.cast(wide)?)?.over(delta.cast(wide)?)?;
    let checked = start.builder.assertion(delta.binary(Binary::Ne, 0.0)?, "its delta is zero")?;
    start.builder.keep_checks(checked);
    Ok(steps.unary(Unary::Ceil)?.cast(DType::I64)?.evaluate_sizes()?[0].max(&0.into()))
}

/// Counts a negative position from the end, and keeps the result in `low..=high`.
fn clamped(position: &Size, extent: &Size, low: i64, high: &Size) -> Size {
    let is_negative = (-position.clone()).max(&0.into()).min(&1.into());
    (position.clone() + is_negative * extent.clone()).max(&low.into()).min(high)
}

pub fn shape(s: Site) -> Built {
    let (sizes, rank) = (s.input(0)?.sizes(), s.input(0)?.rank().into());
    let edge = |position: i64| clamped(&position.into(), &rank, 0, &rank).capacity();
    let (start, end) = (edge(s.int("start", 0)?), edge(s.int("end", i64::MAX)?));
    s.builder.vector_of(&sizes[start..end.max(start)])
}

pub fn element_count(s: Site) -> Built {
    s.builder.value_of(&Size::product(&s.input(0)?.sizes()))
}

pub fn reshape(s: Site) -> Built {
    let (x, wanted, allow_zero) =
        (s.input(0)?, s.size_list("shape", 1)?, s.flag("allowzero", false)?);
    let (sizes, misfit) = (x.sizes(), || invalid!("{} cannot take the shape {wanted:?}", x.ty()));
    let elements = Size::product(&sizes);
    let extent = |(axis, wanted): (usize, &Size)| match wanted.constant() {
        Some(-1) => Ok(1.into()),
        Some(0) if !allow_zero => sizes.get(axis).cloned().ok_or_else(misfit),
        Some(extent) => size(extent).map(Size::from).map_err(|_| misfit()),
        // No axis of a tensor that has elements is longer than the whole.
        None if wanted.most() == i64::MAX && s.builder.ledger.borrow().target.1.is_none() => {
            let most = x.capacities().iter().product::<usize>().into();
            s.builder.require_at_most(wanted, &most, "the new shape has too many elements")?;
            s.builder.count(&wanted.min(&most))
        }
        None => s.builder.count(wanted),
    };
    let mut shape = wanted.iter().enumerate().map(extent).collect::<Lowered<Vec<_>>>()?;
    let mut open = (0..wanted.len()).filter(|&axis| wanted[axis].is(-1));
    if let Some(axis) = open.next() {
        if open.next().is_some() || Size::product(&shape).is(0) {
            return Err(misfit());
        }
        shape[axis] = inferred(&sizes, &shape);
    }
    match elements.varies() || shape.iter().any(Size::varies) {
        true => x.reshape_to(&shape),
        false => x.reshape_to(&shape).map_err(|_| misfit()),
    }
}

pub fn flatten(s: Site) -> Built {
    let x = s.input(0)?;
    let axis = if s.int("axis", 1)? == x.rank() as i64 { x.rank() } else { s.axis(1)? };
    let sizes = x.sizes();
    x.reshape_to(&[Size::product(&sizes[..axis]), Size::product(&sizes[axis..])])
}

pub fn squeeze(s: Site) -> Built {
    let x = s.input(0)?;
    match s.list("axes", 1)? {
        Some(axes) => x.squeeze(&axes_among(&axes, x.rank())?),
        None => {
            // The rank must be the same in every run.
            let reason = "a counted axis is 1 in this run, so name the axes to squeeze";
            for size in x.sizes().iter().filter(|size| size.varies()) {
                s.builder.require_at_most(
                    &1.into(),
                    &(size.clone() - 1).max(&(-size.clone() + 1)),
                    reason,
                )?;
            }
            x.reshape_to(&Vec::from_iter(x.sizes().into_iter().filter(|size| !size.is(1))))
        }
    }
}

pub fn unsqueeze(s: Site) -> Built {
    let (x, axes) = (s.input(0)?, s.required_list("axes", 1)?);
    require!(axes.len() <= TensorType::MAX_RANK, "it adds too many axes");
    let (mut axes, mut shape) = (axes_among(&axes, x.rank() + axes.len())?, x.sizes());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1.into()));
    x.reshape_to(&shape)
}

pub fn transpose(s: Site) -> Built {
    let x = s.input(0)?;
    match s.ints("perm")? {
        Some(order) => x.transpose(&axes_among(&order, x.rank())?),
        None => x.transpose(&Vec::from_iter((0..x.rank()).rev())),
    }
}

pub fn expand(s: Site) -> Built {
    s.input(0)?.broadcast_to(&s.counts(1)?)
}

pub fn tile(s: Site) -> Built {
    let (x, counts) = (s.input(0)?, s.counts(1)?);
    require!(counts.len() == x.rank(), "{counts:?} must have a count for each axis of {}", x.ty());
    counts.into_iter().enumerate().try_fold(x, |x, (axis, count)| x.repeated(axis, axis, &count))
}

pub fn concat(s: Site) -> Built {
    let first = s.input(0)?;
    let axis = if s.opset < 4 { s.int("axis", 1)? } else { s.required_int("axis")? };
    first.concat(first.axis(axis)?, &s.rest()?)
}

pub fn split(s: Site) -> Results {
    let (x, axis, parts) = (s.input(0)?, s.axis(0)?, s.node.outputs.len());
    let extent = x.size(axis);
    if s.optional(1).is_some() || s.ints("split")?.is_some() {
        return x.split(axis, &s.size_list("split", 1)?);
    }
    let most = extent.over_rounding_up(parts as i64);
    let length = |part: usize| (extent.clone() - most.clone() * part).max(&0.into()).min(&most);
    x.split(axis, &Vec::from_iter((0..parts).map(length)))
}

/// The axes that an optional list names, or else the first `count`.
fn listed_axes(axes: Option<Vec<i64>>, x: Val, count: usize) -> Lowered<Vec<usize>> {
    let axes = axes_among(&axes.unwrap_or_else(|| (0..count as i64).collect()), x.rank())?;
    require!(axes.len() == count, "it names {} axes, but has numbers for {count}", axes.len());
    Ok(axes)
}

pub fn slice(s: Site) -> Built {
    let mut x = s.input(0)?;
    let (starts, ends) = (s.size_list("starts", 1)?, s.size_list("ends", 2)?);
    let steps = s.list("steps", 4)?.unwrap_or(vec![1; starts.len()]);
    require!([ends.len(), steps.len()] == [starts.len(); 2], "its lists differ in length");
    for (at, axis) in listed_axes(s.list("axes", 3)?, x, starts.len())?.into_iter().enumerate() {
        let (extent, step) = (x.size(axis), steps[at]);
        require!(step != 0, "a step is zero");
        let high = extent.clone() - i64::from(step < 0);
        let start = clamped(&starts[at], &extent, 0, &high);
        let end = clamped(&ends[at], &extent, -i64::from(step < 0), &high);
        let distance = ((end - start.clone()) * step.signum()).max(&0.into());
        let mut length = distance.over_rounding_up(step.saturating_abs());
        if length.capacity() > extent.capacity() {
            length = length.min(&extent);
        }
        x = x.window(axis, &start, step as isize, &length)?;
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
    let (x, widths) = (s.input(0)?, s.size_list("pads", 1)?);
    let axes = s.list("axes", 3)?;
    let count = axes.as_ref().map_or(x.rank(), Vec::len);
    require!(widths.len() == 2 * count, "its pads {widths:?} must be {} numbers", 2 * count);
    let axes = listed_axes(axes, x, count)?;
    let with = match s.choice("mode", BORDERS)? {
        Some(border) => Err(border),
        None => Ok(s.optional(2).unwrap_or(x.like(s.float("value", 0.0)?)).reshape(&[])?),
    };
    let fixed: Option<Vec<_>> = widths.iter().map(Size::constant).collect();
    let Some(widths) = fixed.filter(|_| !x.is_counted()) else {
        return (0..count).try_fold(x, |x, at| {
            let sides = [&widths[at], &widths[count + at]];
            let Err(_) = with else { return x.padded(axes[at], sides, with) };
            // A border is made of what the negative widths leave.
            let [head, tail] = sides.map(|width| width.min(&0.into()));
            let left = x.padded(axes[at], [&head, &tail], Ok(x.like(0.0)))?;
            left.padded(axes[at], sides.map(|width| width.max(&0.into())).each_ref(), with)
        });
    };
    let sides: Vec<_> = (0..count).map(|at| (axes[at], [widths[at], widths[count + at]])).collect();
    let (x, before, after) = crop(x, &sides)?;
    match with {
        Ok(fill) => x.pad(before, after, fill),
        Err(border) => x.composite(Composite::Extend { border, before, after }, &[]),
    }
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
    let [batch, channels, height, width] = x.sized()?;
    let depth = channels.fixed()? / (side * side);
    let paired = match blocks_first {
        true => x.reshape_axes(1..2, &[side, side, depth])?.transpose(&[0, 3, 4, 1, 5, 2]),
        false => x.reshape_axes(1..2, &[depth, side, side])?.transpose(&[0, 1, 4, 2, 5, 3]),
    };
    paired?.reshape_to(&[batch, depth.into(), height * side, width * side])
}

pub fn space_to_depth(s: Site) -> Built {
    let (x, (side, blocks_first)) = (s.input(0)?, blocks(s)?);
    let [batch, channels, height, width] = x.sized()?;
    let [rows, columns] = [height, width].map(|size| size.over(&side.into()));
    let order = if blocks_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let parted = [rows.clone(), side.into(), columns.clone(), side.into()];
    let stacked = x.reshape_axes_to(2..4, &parted)?.transpose(&order)?;
    stacked.reshape_to(&[batch, channels * side * side, rows, columns])
}
