//! Broadcasting, slicing, padding and joining under counts.

use graphshot_ir::{Binary, Border, Composite, DType, Op, Reduction};

use super::Size;
use crate::onnx::error::{Lowered, invalid, require};
use crate::onnx::val::{Built, Val};

const MISMATCH: &str = "the sizes of its operands do not agree";

/// Gives one size and one capacity to an axis of each value, which a run checks.
pub fn unify(values: &mut [Val], axes: &[(usize, usize)]) -> Lowered<()> {
    let sizes = Vec::from_iter(axes.iter().map(|&(at, axis)| values[at].size(axis)));
    let Some(common) = sizes.iter().min_by_key(|size| size.intricacy()) else { return Ok(()) };
    let capacities = axes.iter().map(|&(at, axis)| values[at].capacities()[axis]);
    let capacity = if common.varies() { capacities.min() } else { None };
    for (&(at, axis), size) in axes.iter().zip(&sizes) {
        // Fixed extents that differ are the op's to refuse.
        if size.varies() {
            values[at].builder.require_equal(size, common, MISMATCH)?;
            values[at] =
                values[at].refitted(axis, capacity.unwrap_or(common.capacity()), common)?;
        }
    }
    Ok(())
}

/// Makes values broadcast against each other, but for their last `kept` axes. Returns the sizes.
pub fn align(values: &mut [Val], kept: usize) -> Lowered<Vec<Size>> {
    let rank = values.iter().map(|x| x.rank()).max().unwrap_or(0);
    let mut sizes = Vec::new();
    for back in (kept + 1..=rank).rev() {
        let axes = values.iter().enumerate();
        let axes = axes.filter_map(|(at, x)| Some((at, x.rank().checked_sub(back)?)));
        let mut axes = Vec::from_iter(axes.filter(|&(at, axis)| !values[at].size(axis).is(1)));
        // An axis that holds one element at most is broadcast, unless all are empty.
        let is_single = |&(at, axis): &(usize, usize)| values[at].capacities()[axis] == 1;
        if let Some(&(other, along)) = axes.iter().find(|axis| !is_single(axis)) {
            let needed = values[other].size(along).min(&1.into());
            for (at, axis) in Vec::from_iter(axes.extract_if(.., |axis| is_single(axis))) {
                values[at].builder.require_at_most(&needed, &values[at].size(axis), MISMATCH)?;
                values[at] = values[at].refitted(axis, 1, &1.into())?;
            }
        }
        unify(values, &axes)?;
        sizes.push(axes.first().map_or(1.into(), |&(at, axis)| values[at].size(axis)));
    }
    Ok(sizes)
}

impl<'g> Val<'g> {
    /// Broadcasts it and a shape against each other.
    pub fn broadcast_to(self, wanted: &[Size]) -> Built<'g> {
        let shape = Vec::from_iter(wanted.iter().map(Size::capacity));
        let mut pair = [self, self];
        if self.is_counted() || wanted.iter().any(Size::varies) {
            pair[1] = self.builder.counted(wanted, || self.like(0.0).broadcast(&shape))?;
            let sizes = align(&mut pair, 0)?;
            let shape = pair[1].capacities();
            return self.builder.counted(&sizes, || pair[0].expanded(&shape));
        }
        self.expanded(&shape)
    }

    /// Itself, if it broadcasts to the sizes of `whole`.
    pub fn spreading_over(self, whole: Self) -> Built<'g> {
        if !self.is_counted() && !whole.is_counted() {
            return self.broadcast(&whole.shape()).map(|_| self);
        }
        let (own, sizes) = (self.sizes(), whole.sizes());
        let fits = self.broadcast_to(&sizes)?.may_have(&sizes);
        require!(fits, "{own:?} does not broadcast to {sizes:?}");
        Ok(self)
    }

    fn expanded(self, wanted: &[usize]) -> Built<'g> {
        let shape = graphshot_ir::broadcast_shapes(&self.shape(), wanted);
        let misfit = || invalid!("{} does not broadcast with {wanted:?}", self.ty());
        self.broadcast(&shape.ok_or_else(misfit)?)
    }

    /// Broadcasts over a new axis at `beside`, and merges that into `axis`.
    pub fn repeated(self, axis: usize, beside: usize, count: &Size) -> Built<'g> {
        if !self.is_counted() && !count.varies() {
            return self.builder.build(|g| g.repeat(self.value, axis, beside, count.capacity()));
        }
        let spread = self.reshape_axes(beside..beside, &[1])?;
        let copies = spread.broadcast_to(&spread.sizes_with(beside, count.clone()))?;
        copies.reshape_axes_to(axis..axis + 2, &[self.size(axis) * count.clone()])
    }

    /// `length` elements of an axis, from `start` on in steps of `step`. They must all be real.
    pub fn window(self, axis: usize, start: &Size, step: isize, length: &Size) -> Built<'g> {
        let (extent, stride) = (self.capacities()[axis], step.unsigned_abs());
        self.builder.counted(&self.sizes_with(axis, length.clone()), || {
            let most = length.capacity().min(extent.div_ceil(stride));
            let Some(start) = start.constant().or((most == 0).then_some(0)) else {
                let steps = self.builder.positions(&[most], 0)?.scaled(step as f64)?;
                return self.gather_nearest(axis, steps.plus(self.builder.value_of(start)?)?);
            };
            let room = if step < 0 { start + 1 } else { extent as i64 - start };
            match most.min((room.max(0) as usize).div_ceil(stride)) {
                0 => self.slice(axis, 0, 1, 0),
                1 => self.slice(axis, start as usize, 1, 1),
                length => self.slice(axis, start as usize, step, length),
            }
        })
    }

    /// A gather of uncounted values that cannot fail: positions off the axis take its nearer end.
    pub fn gather_nearest(self, axis: usize, positions: Self) -> Built<'g> {
        let extent = self.capacities()[axis].max(1);
        self.fitted(axis, extent)?.gather(axis, positions.clip(0.0, (extent - 1) as f64)?)
    }

    /// With the last real element of an axis repeated in its spare places.
    pub fn edged(self, axis: usize) -> Built<'g> {
        let last = self.builder.value_of(&(self.size(axis) - 1))?;
        self.builder.counted(&self.sizes(), || {
            let positions = self.builder.positions(&[self.capacities()[axis]], 0)?;
            self.gather_nearest(axis, positions.binary(Binary::Min, last)?)
        })
    }

    /// Pads one axis with `fill`, or else with its own elements. A negative width cuts.
    pub fn padded(
        self,
        axis: usize,
        [before, after]: [&Size; 2],
        with: Result<Self, Border>,
    ) -> Built<'g> {
        let (builder, size) = (self.builder, self.size(axis));
        if before.is(0) && after.is(0) {
            return Ok(self);
        }
        let length = builder.count(&(before.clone() + size.clone() + after.clone()))?;
        let (sizes, extent) = (self.sizes_with(axis, length.clone()), self.capacities()[axis]);
        if let (Ok(fill), Some(before @ 0..)) = (with, before.constant()) {
            let x = if after.most() > 0 { self.masked(&[axis], fill)? } else { self };
            let [mut head, mut tail] = [(); 2].map(|()| vec![0; self.rank()]);
            head[axis] = before as usize;
            tail[axis] = length.capacity().saturating_sub(head[axis] + extent);
            return builder.counted(&sizes, || x.pad(head, tail, fill));
        }
        if with.is_err() {
            builder.require_at_most(
                &length.min(&1.into()),
                &size,
                "it has no elements to repeat",
            )?;
        }
        let count = builder.value_of(&size)?;
        builder.counted(&sizes, || {
            let from =
                builder.positions(&[length.capacity()], 0)?.minus(builder.value_of(before)?)?;
            let sources = match with {
                Ok(_) => from,
                Err(Border::Edge) => from.binary(Binary::Min, count.minus(1.0)?)?,
                Err(Border::Wrap) => from.composite(Composite::Mod, &[count])?,
                Err(Border::Reflect) => {
                    let period = count.times(2.0)?.minus(2.0)?.binary(Binary::Max, 1.0)?;
                    let phase = from.composite(Composite::Mod, &[period])?;
                    phase.binary(Binary::Min, period.minus(phase)?)?
                }
            };
            let moved = self.gather_nearest(axis, sources)?;
            let Ok(fill) = with else { return Ok(moved) };
            let is_inside = from
                .binary(Binary::Ge, 0.0)?
                .binary(Binary::And, from.binary(Binary::Lt, count)?)?;
            is_inside.along(axis, moved)?.select(moved, fill)
        })
    }
}

/// The real elements of each part follow those of the one before.
pub fn concat<'g>(parts: &[Val<'g>], axis: usize) -> Built<'g> {
    let (builder, rank, mut parts) = (parts[0].builder, parts[0].rank(), parts.to_vec());
    require!(parts.iter().all(|part| part.rank() == rank), "its operands differ in rank");
    if let [cache, new] = parts[..]
        && let Some(grown) = cache.grown(axis, new)?
    {
        return Ok(grown);
    }
    for other in (0..rank).filter(|&other| other != axis) {
        let axes = Vec::from_iter((0..parts.len()).map(|at| (at, other)));
        unify(&mut parts, &axes)?;
    }
    let counts = Vec::from_iter(parts.iter().map(|part| part.size(axis)));
    let total = counts.iter().fold(Size::from(0), |total, count| total + count.clone());
    builder.counted(&parts[0].sizes_with(axis, total.clone()), || {
        let whole = parts[0].concat(axis, &parts[1..])?;
        let others = &counts[..counts.len() - 1];
        if !others.iter().any(Size::varies) {
            return Ok(whole);
        }
        // Each position moves on by the spare places of the parts that end at or before it.
        let (counts, length) = (builder.vector_of(&counts)?, whole.capacities()[axis]);
        let capacities = Vec::from_iter(parts.iter().map(|part| part.size(axis)));
        let gaps = builder.vector_of(&capacities)?.minus(counts)?;
        let positions = builder.positions(&[length, 1], 0)?;
        let mut ends = counts;
        if others.len() > 1 {
            ends = counts.apply(Op::Scan { kind: Reduction::Sum, axis: 0 }, &[])?;
            builder.note_value(&total, ends.slice(0, others.len(), 1, 1)?.reshape(&[])?);
        }
        let [ends, gaps] = [ends, gaps].map(|x| x.slice(0, 0, 1, others.len()));
        let mut skipped = positions.binary(Binary::Ge, ends?)?.select(gaps?, 0.0)?;
        if others.len() > 1 {
            skipped = skipped.sum(&[1])?;
        }
        let sources = positions.plus(skipped)?.reshape(&[length])?.cast(DType::I64)?;
        whole.gather_nearest(axis, sources)
    })
}
