//! Ops that read or write at positions, which may be known only at run time.

use graphshot_ir::{Binary, DType, Op, Reduction, row_major_strides};

use crate::onnx::counts::Size;
use crate::onnx::error::{invalid, require};
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val, axis_among};

/// Constant indices are read at compile time if there are at most this many.
const MAX_INSPECTED: usize = 1 << 16;

pub fn gather(s: Site) -> Built {
    let (x, indices, axis) = (s.input(0)?, s.input(1)?, s.axis(0)?);
    let gathered = x.gather(axis, indices)?;
    if indices.is_counted() || x.size(axis).varies() {
        return Ok(gathered);
    }
    let known = (indices.elements() <= MAX_INSPECTED).then(|| indices.evaluate_ints());
    let Some(Ok(known)) = known else { return Ok(gathered) };
    let extent = x.extent(axis)? as i64;
    if let Some(index) = known.iter().find(|index| !(-extent..extent).contains(index)) {
        return Err(invalid!("the index {index} leaves axis {axis} of {}", x.ty()));
    }
    let positions = Vec::from_iter(known.iter().map(|index| index.rem_euclid(extent)));
    match x.evenly_spaced(axis, &positions) {
        Some(slice) => slice?.reshape_to(&gathered.sizes()),
        None => Ok(gathered),
    }
}

/// The position that each tuple on the last axis of `tuples` has among some axes of `x`, flattened
/// at capacity.
fn flat_positions<'a>(tuples: Val<'a>, x: Val<'a>, axes: std::ops::Range<usize>) -> Built<'a> {
    let (last, strides) = (tuples.rank() - 1, row_major_strides(&x.capacities()[axes.clone()]));
    let mut total = tuples.builder.scalar(DType::I64, 0.0).broadcast_to(&tuples.sizes()[..last])?;
    for (at, (axis, stride)) in axes.zip(strides).enumerate() {
        let index = tuples.slice(last, at, 1, 1)?.squeeze(&[last])?;
        let step = index.wrapped(x, axis)?.scaled(stride as f64)?;
        total = if at == 0 { step } else { total.plus(step)? };
    }
    Ok(total)
}

pub fn gather_nd(s: Site) -> Built {
    let (x, tuples, batch_rank) = (s.input(0)?, s.input(1)?, size(s.int("batch_dims", 0)?)?);
    let end = batch_rank + tuples.extent(tuples.rank_from(batch_rank + 1)? - 1)?;
    let misfit = || invalid!("the indices {} do not fit {}", tuples.ty(), x.ty());
    if end > x.rank() {
        return Err(misfit());
    }
    let mut rows = flat_positions(tuples, x, batch_rank..end)?;
    for (axis, &stride) in
        row_major_strides(&x.capacities()[..end])[..batch_rank].iter().enumerate()
    {
        let same = s.builder.require_equal(&x.size(axis), &tuples.size(axis), "the batches differ");
        same.map_err(|_| misfit())?;
        rows = rows.plus(rows.positions(axis)?.scaled(stride as f64)?)?;
    }
    x.flattened_whole(0..end)?.gather(0, rows)
}

/// Scatters with the node's reduction.
fn scatter<'a>(s: Site<'a>, x: Val<'a>, axis: usize, indices: Val<'a>, new: Val<'a>) -> Built<'a> {
    let reductions = [
        ("none", None),
        ("add", Some(Reduction::Sum)),
        ("mean", Some(Reduction::Sum)),
        ("mul", Some(Reduction::Prod)),
        ("max", Some(Reduction::Max)),
        ("min", Some(Reduction::Min)),
    ];
    let combine = match s.choice("reduction", &reductions)? {
        Some(Reduction::Sum) if x.dtype() == DType::Bool => Some(Reduction::Max),
        Some(Reduction::Prod) if x.dtype() == DType::Bool => Some(Reduction::Min),
        combine => combine,
    };
    let op = Op::Scatter { axis, combine };
    if s.text("reduction")? != Some("mean") {
        return x.apply(op, &[indices, new]);
    }
    let wide = if x.dtype().is_float() { x.dtype().arithmetic() } else { DType::I64 };
    let sums = x.cast(wide)?.apply(op.clone(), &[indices, new.cast(wide)?])?;
    let ones = |like: Val| sums.like(1.0).broadcast_to(&like.sizes());
    let counts = ones(x)?.apply(op, &[indices, ones(new)?])?;
    let mut means = sums.over(counts)?;
    if !wide.is_float() {
        // They round down, where division truncates.
        let was_raised = sums.binary(Binary::Rem, counts)?.binary(Binary::Lt, 0.0)?;
        means = means.minus(was_raised.cast(wide)?)?;
    }
    means.cast(x.dtype())
}

pub fn scatter_elements(s: Site) -> Built {
    scatter(s, s.input(0)?, s.axis(0)?, s.input(1)?, s.input(2)?)
}

pub fn scatter_nd(s: Site) -> Built {
    let (x, tuples, updates) = (s.input(0)?, s.input(1)?, s.input(2)?);
    let (shape, mut list) = (x.sizes(), tuples.sizes());
    let depth = list.remove(tuples.rank_from(1)? - 1).fixed()?;
    let fits = depth <= shape.len() && updates.may_have(&[&list, &shape[depth..]].concat());
    require!(fits, "{} at {} does not fit {}", updates.ty(), tuples.ty(), x.ty());
    // The other axes stay apart, so that a transpose can move past the scatter.
    let all_updates = [&[Size::product(&list)], &shape[depth..]].concat();
    let mut column = vec![Size::from(1); all_updates.len()];
    column[0] = all_updates[0].clone();
    let targets = flat_positions(tuples, x, 0..depth)?.reshape_to(&column)?;
    let (targets, updates) =
        (targets.broadcast_to(&all_updates)?, updates.reshape_to(&all_updates)?);
    scatter(s, x.flattened_whole(0..depth)?, 0, targets, updates)?.unflattened_like(x)
}

pub fn tensor_scatter(s: Site) -> Built {
    let (cache, update, axis) = (s.input(0)?, s.input(1)?, s.axis(-2)?);
    require!(update.rank() == cache.rank(), "{} does not fit {}", update.ty(), cache.ty());
    let mut targets = update.positions(axis)?;
    if let Some(starts) = s.optional(2) {
        targets = targets.plus(starts.along(0, update)?)?;
    }
    if s.choice("mode", &[("linear", false), ("circular", true)])? {
        targets = targets.binary(Binary::Rem, cache.extent(axis)? as f64)?;
    }
    cache.apply(
        Op::Scatter { axis, combine: None },
        &[targets.broadcast_to(&update.sizes())?, update],
    )
}

pub fn reverse_sequence(s: Site) -> Built {
    let x = s.input(0)?;
    let (batch, time) = (x.axis(s.int("batch_axis", 1)?)?, x.axis(s.int("time_axis", 0)?)?);
    let (lengths, step) = (s.input(1)?.along(batch, x)?, x.positions(time)?);
    let mirrored = lengths.minus(1.0)?.minus(step)?;
    let sources = step.binary(Binary::Lt, lengths)?.select(mirrored, step)?;
    x.gather_elements(time, sources.broadcast_to(&x.sizes())?)
}

pub fn one_hot(s: Site) -> Built {
    let (indices, levels) = (s.input(0)?.cast(DType::I64)?, s.input(2)?.reshape(&[2])?);
    let depth = size(s.known_float(1)? as i64)?;
    let axis = axis_among(s.int("axis", -1)?, indices.rank() + 1)?;
    let mut shape = vec![1; indices.rank() + 1];
    shape[axis] = depth;
    let mut hot = indices.reshape_axes(axis..axis, &[1])?;
    if s.opset >= 11 {
        hot = hot.binary(Binary::Lt, 0.0)?.select(hot.plus(depth as f64)?, hot)?;
    }
    let level = |at| levels.slice(0, at, 1, 1)?.reshape(&[]);
    s.builder.positions(&shape, axis)?.binary(Binary::Eq, hot)?.select(level(1)?, level(0)?)
}

/// Column minus row, over the last two axes.
fn diagonals(x: Val) -> Built {
    let rank = x.rank_from(2)?;
    x.positions(rank - 1)?.minus(x.positions(rank - 2)?)
}

pub fn triangle(s: Site) -> Built {
    let x = s.input(0)?;
    let edge = s.optional(1).unwrap_or(s.builder.scalar(DType::I64, 0.0)).reshape(&[])?;
    let keeps = if s.flag("upper", true)? { Binary::Ge } else { Binary::Le };
    diagonals(x)?.binary(keeps, edge)?.select(x, 0.0)
}

pub fn eye_like(s: Site) -> Built {
    let x = s.input(0)?;
    x.sized::<2>()?;
    let ones = diagonals(x)?.binary(Binary::Eq, s.int("k", 0)? as f64)?;
    ones.cast(s.dtype("dtype")?.unwrap_or(x.dtype()))
}
