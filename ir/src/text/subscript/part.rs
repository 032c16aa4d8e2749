//! Reading and replacing a part of a tensor.

use super::range::Run;
use crate::build::Built;
use crate::{Binary, Graph, Op, Value};

/// Some positions of one axis.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pick {
    Run(Run),
    Indices(Value),
}

#[derive(Default)]
pub(super) struct Part {
    /// For each axis that is not taken whole, in order.
    pub picks: Vec<(usize, Pick)>,
    pub shape: Vec<usize>,
}

impl Pick {
    pub fn length(self, g: &Graph) -> usize {
        match self {
            Self::Run(run) => run.length,
            Self::Indices(indices) => g.ty(indices).elements(),
        }
    }

    /// The positions as a vector.
    pub fn indices(self, g: &mut Graph) -> Built {
        match self {
            Self::Indices(indices) => g.reshape(indices, &[self.length(g)]),
            Self::Run(Run { start, step, length }) => {
                let counts = g.positions(&[length], 0)?;
                let offsets = g.scaled(counts, step as f64)?;
                if start == 0 {
                    Ok(offsets)
                } else {
                    g.binary_scalar(Binary::Add, offsets, start as f64)
                }
            }
        }
    }

    fn take(self, g: &mut Graph, x: Value, axis: usize) -> Built {
        match self {
            Self::Run(Run { start, step, length }) => g.slice_axis(x, axis, start, step, length),
            Self::Indices(indices) => g.add(Op::Gather { axis }, &[x, indices]),
        }
    }
}

impl Part {
    pub fn take(&self, g: &mut Graph, x: Value) -> Built {
        // From the last axis, since a gather renumbers those after its own.
        let taken =
            self.picks.iter().rev().try_fold(x, |x, &(axis, pick)| pick.take(g, x, axis))?;
        g.reshape(taken, &self.shape)
    }

    /// `new` broadcasts to the part, and may have more leading axes of extent one.
    pub fn replace(&self, g: &mut Graph, x: Value, new: Value) -> Built {
        let given = g.shape(new).to_vec();
        let new = g.reshape(new, &given[given.len().saturating_sub(self.shape.len())..])?;
        let new = g.broadcast(new, &self.shape)?;
        let (mut lengths, mut picks) = (g.shape(x).to_vec(), self.picks.clone());
        picks.iter().for_each(|&(axis, pick)| lengths[axis] = pick.length(g));
        let new = g.reshape(new, &lengths)?;
        // With the scatter outermost, a loop updates the tensor in place.
        picks.sort_by_key(|(_, pick)| matches!(pick, Pick::Run(_)));
        if lengths.contains(&0) { Ok(x) } else { put(g, x, &picks, new) }
    }
}

fn put(g: &mut Graph, x: Value, picks: &[(usize, Pick)], mut new: Value) -> Built {
    let &[(axis, mut pick), ref rest @ ..] = picks else { return Ok(new) };
    if let Pick::Indices(_) = pick {
        pick = Pick::Indices(pick.indices(g)?);
    }
    if !rest.is_empty() {
        let old = pick.take(g, x, axis)?;
        new = put(g, old, rest, new)?;
    }
    if let Pick::Run(Run { start, step: 1, length }) = pick {
        let (end, extent, mut parts) = (start + length, g.shape(x)[axis], Vec::new());
        parts.extend((start > 0).then(|| g.slice_axis(x, axis, 0, 1, start)).transpose()?);
        parts.push(new);
        parts.extend(
            (end < extent).then(|| g.slice_axis(x, axis, end, 1, extent - end)).transpose()?,
        );
        return g.add(Op::Concat { axis }, &parts);
    }
    let (indices, shape) = (pick.indices(g)?, g.shape(new).to_vec());
    let indices = g.along(indices, axis, shape.len())?;
    let indices = g.broadcast(indices, &shape)?;
    g.add(Op::Scatter { axis, combine: None }, &[x, indices, new])
}
