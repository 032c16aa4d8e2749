//! Reshaping under counts. Most reshapes split or merge fixed axes behind a counted one, and move
//! nothing. The others close the gaps that the spare places leave, and open new ones.

use std::ops::Range;

use graphshot_ir::{Binary, row_major_strides};

use super::size::without;
use super::{Size, combined, sizes_of};
use crate::onnx::error::Lowered;
use crate::onnx::val::{Built, Val};

/// The size that, with the `others`, holds the elements of `whole`.
pub fn inferred(whole: &[Size], others: &[Size]) -> Size {
    let (mut whole, mut unmatched) = (whole.to_vec(), Vec::new());
    for other in others {
        match without(&whole, std::slice::from_ref(other)) {
            Some(left) => whole = left,
            None => unmatched.push(other),
        }
    }
    Size::product(&whole).over(&Size::product(unmatched))
}

/// The lengths of the shortest first runs of axes that hold as many elements, or else of both lists.
fn first_runs(old: &[Size], new: &[Size]) -> [usize; 2] {
    let runs = (0..=old.len()).flat_map(|a| (0..=new.len()).map(move |b| [a, b])).skip(1);
    let runs = runs.filter(|&[a, b]| Size::product(&old[..a]) == Size::product(&new[..b]));
    runs.min_by_key(|[a, b]| a + b).unwrap_or([old.len(), new.len()])
}

/// The axes from the first to the last that is counted.
fn counted_run(sizes: &[Size]) -> Range<usize> {
    let end = sizes.iter().rposition(Size::varies).map_or(0, |last| last + 1);
    sizes[..end].iter().position(|size| !size.is(1)).unwrap_or(0)..end
}

impl<'g> Val<'g> {
    pub fn reshape_to(self, wanted: &[Size]) -> Built<'g> {
        let (builder, sizes) = (self.builder, self.sizes());
        if !sizes.iter().chain(wanted).any(Size::varies) {
            return self.reshape(&Vec::from_iter(wanted.iter().map(Size::capacity)));
        }
        let reason = "the new shape has another number of elements";
        builder.require_equal(&Size::product(&sizes), &Size::product(wanted), reason)?;
        if self.capacities().contains(&0) || wanted.iter().any(|size| size.capacity() == 0) {
            return self.like(0.0).broadcast_to(wanted);
        }
        // The axes are taken in runs, each of which keeps its elements to itself.
        let (mut x, mut old, mut new) = (self, &sizes[..], wanted);
        while let ([before @ .., a], [after @ .., b]) = (old, new)
            && a == b
        {
            (old, new) = (before, after);
        }
        let mut axis = 0;
        while !old.is_empty() || !new.is_empty() {
            let [taken, given] = first_runs(old, new);
            if old[..taken] != new[..given] {
                x = x.merged(axis..axis + taken)?.parted(axis, &new[..given])?;
            }
            (axis, old, new) = (axis + given, &old[taken..], &new[given..]);
        }
        x.straight_from(self)
    }

    /// One reshape in the place of several, if nothing else has happened since `start`.
    pub(super) fn straight_from(self, start: Self) -> Built<'g> {
        let mut source = self.value;
        while source != start.value {
            match self.builder.graph.borrow().producer(source) {
                Some(node) if matches!(node.op, graphshot_ir::Op::Reshape { .. }) => {
                    source = node.operands[0];
                }
                _ => return Ok(self),
            }
        }
        start.regrouped(0..start.rank(), &self.capacities(), &self.sizes())
    }

    /// Reshapes some axes at capacity.
    fn regrouped(self, axes: Range<usize>, capacities: &[usize], sizes: &[Size]) -> Built<'g> {
        let mut all = self.sizes();
        all.splice(axes.clone(), sizes.iter().cloned());
        let first_new = self.builder.value_count();
        let x = self.builder.uncounted(|| self.reshape_axes(axes, capacities))?;
        if x.value.index() < first_new { x.with_sizes(&all) } else { Ok(x.marked(&all)) }
    }

    /// Some axes as one, whose real elements come first.
    pub(super) fn merged(self, axes: Range<usize>) -> Built<'g> {
        let (builder, mut x) = (self.builder, self);
        let (sizes, shape) = (&self.sizes()[axes.clone()], &self.capacities()[axes.clone()]);
        let run = counted_run(sizes);
        let mut merging = axes.clone();
        if run.len() > 1 && !shape.contains(&0) {
            let (sizes, shape) = (&sizes[run.clone()], &shape[run.clone()]);
            let (axis, length) = (axes.start + run.start, shape.iter().product());
            let mut rest = builder.narrow_positions(&[length], 0, length)?;
            let mut terms = Vec::new();
            for (at, stride) in row_major_strides(shape).into_iter().enumerate().rev() {
                let mut position = rest;
                if at > 0 {
                    let size = sizes[at].max(&1.into());
                    let size = builder.value_of(&size)?.cast(rest.dtype())?;
                    (position, rest) = (rest.binary(Binary::Rem, size)?, rest.over(size)?);
                }
                terms.push(
                    position.binary(Binary::Min, (shape[at] - 1) as f64)?.scaled(stride as f64),
                );
            }
            let sources = combined(Binary::Add, terms.into_iter())?;
            // The gather reads no spare place, and the mask lets the ops before it know.
            let flat =
                x.cleared()?.regrouped(axis..axis + run.len(), &[length], &[length.into()])?;
            let moved = flat.gather(axis, sources)?;
            x = moved.with_sizes(&moved.sizes_with(axis, Size::product(sizes)))?;
            merging.end -= run.len() - 1;
        }
        x.regrouped(merging, &[shape.iter().product()], &[Size::product(sizes)])
    }

    /// One axis as several.
    pub(super) fn parted(self, axis: usize, sizes: &[Size]) -> Built<'g> {
        let (builder, run) = (self.builder, counted_run(sizes));
        let mut shape = Vec::from_iter(sizes.iter().map(Size::capacity));
        let inner: usize = shape[run.end..].iter().product();
        let rows = if run.is_empty() { 1 } else { self.capacities()[axis].div_ceil(inner.max(1)) };
        if run.len() <= 1 || shape.contains(&0) {
            if let Some(outer) = run.last() {
                shape[outer] = shape[outer].min(rows);
            }
            let whole = self.refitted(axis, shape.iter().product(), &Size::product(sizes))?;
            return whole.regrouped(axis..axis + 1, &shape, sizes);
        }
        shape[run.clone()].iter_mut().for_each(|capacity| *capacity = rows.min(*capacity));
        let (outer, reach) = (&shape[..run.end], shape[..run.end].iter().product());
        let terms = run.clone().map(|at| {
            let positions = builder.narrow_positions(outer, at, reach)?;
            let stride = builder.value_of(&Size::product(&sizes[at + 1..run.end]))?;
            positions.times(stride.cast(positions.dtype())?)
        });
        let sources = combined(Binary::Add, terms)?.clip(0.0, (rows - 1) as f64)?;
        let lines = [&[rows], &shape[run.end..]].concat();
        let whole = self.refitted(axis, rows * inner, &(rows * inner).into())?;
        let moved =
            whole.regrouped(axis..axis + 1, &lines, &sizes_of(&lines))?.gather(axis, sources)?;
        moved.regrouped(axis..axis + sizes.len(), &shape, sizes)
    }

    /// [`reshape_axes`](Self::reshape_axes), to sizes.
    pub fn reshape_axes_to(self, axes: Range<usize>, sizes: &[Size]) -> Built<'g> {
        let mut all = self.sizes();
        all.splice(axes, sizes.iter().cloned());
        self.reshape_to(&all)
    }

    /// Some axes as one, at capacity: the spare places stay where they are, and count as real.
    pub fn flattened_whole(self, axes: Range<usize>) -> Built<'g> {
        let length: usize = self.capacities()[axes.clone()].iter().product();
        self.regrouped(axes, &[length], &[length.into()])
    }

    /// Undoes [`flattened_whole`](Self::flattened_whole) of the first axes of `original`.
    pub fn unflattened_like(self, original: Self) -> Lowered<Self> {
        self.builder.counted(&original.sizes(), || self.reshape(&original.capacities()))
    }
}
