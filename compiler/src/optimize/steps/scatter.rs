//! Sorts a scatter's updates by their indices, so that those for one place are neighbours.
//!
//! The sort is stable, so the last update still wins. Indices that are broadcast, as over the channels
//! of a graph's edges, are sorted without their repeats, and once for all the scatters that use them.

use std::collections::hash_map::{Entry, HashMap};

use graphshot_ir::{Binary, DType, Graph, Op, TypeError, Value};

use super::Built;
use crate::analysis::{has_distinct_places, varying_axes};

#[derive(Default)]
pub struct Sorter {
    /// By the indices, the axis and its extent.
    known: HashMap<(Value, usize, usize), Sorted>,
}

struct Sorted {
    indices: Value,
    /// The axes that the indices vary along, with the scatter's last, and then the others.
    order: Vec<usize>,
    varying: usize,
    /// With the varying axes as one: where each sorted update was.
    sources: Value,
}

impl Sorter {
    /// The indices and the updates that stand for those among a scatter's `operands`.
    pub fn sort(
        &mut self,
        g: &mut Graph,
        operands: &[Value],
        axis: usize,
        combines: bool,
    ) -> Result<[Value; 2], TypeError> {
        let (extent, indices, updates) = (g.shape(operands[0])[axis], operands[1], operands[2]);
        if g.shape(updates)[axis] == 1
            || (!combines && has_distinct_places(g, indices, axis, extent))
        {
            return Ok([indices, updates]);
        }
        let Sorted { indices, order, varying, sources } =
            match self.known.entry((indices, axis, extent)) {
                Entry::Occupied(known) => &*known.into_mut(),
                Entry::Vacant(new) => new.insert(Sorted::new(g, indices, axis, extent)?),
            };
        let moved = g.transpose(updates, order)?;
        let shape = g.shape(moved).to_vec();
        let rows = g.reshape(moved, &[g.shape(*sources), &shape[*varying..]].concat())?;
        let sorted = g.add(Op::Gather { axis: 0 }, &[rows, *sources])?;
        Ok([*indices, transposed_back(g, sorted, &shape, order)?])
    }
}

impl Sorted {
    fn new(g: &mut Graph, indices: Value, axis: usize, extent: usize) -> Result<Self, TypeError> {
        let (shape, varies) = (g.shape(indices).to_vec(), varying_axes(g, indices));
        let (lines, repeats): (Vec<_>, Vec<_>) =
            (0..shape.len()).filter(|&other| other != axis).partition(|&other| varies[other]);
        let mut distinct = indices;
        for &repeated in &repeats {
            distinct = g.slice_axis(distinct, repeated, 0, 1, 1)?;
        }
        let order = [&lines[..], &[axis], &repeats].concat();
        let moved = g.transpose(distinct, &order)?;
        let (moved_shape, count) = (g.shape(moved).to_vec(), g.ty(moved).elements());

        let by_line = [count / shape[axis], shape[axis]];
        let places = g.reshape(moved, &by_line)?;
        let places = g.add(Op::WrapIndex { extent }, &[places])?;
        let mut sources = g.add(Op::ArgSort { axis: 1, descending: false }, &[places])?;
        if by_line[0] > 1 {
            let line = g.positions(&by_line, 0)?;
            let start = g.binary_scalar(Binary::Mul, line, shape[axis] as f64)?;
            sources = g.binary(Binary::Add, sources, start)?;
        }
        let sources = g.reshape(sources, &[count])?;
        let sources = narrowed(g, sources, count)?;
        let places = g.reshape(places, &[count])?;
        let places = g.add(Op::Gather { axis: 0 }, &[places, sources])?;
        let places = narrowed(g, places, extent)?;
        let places = transposed_back(g, places, &moved_shape, &order)?;
        Ok(Self { indices: g.broadcast(places, &shape)?, order, varying: lines.len() + 1, sources })
    }
}

/// Indices under `bound`, in the narrowest type that holds them.
fn narrowed(g: &mut Graph, indices: Value, bound: usize) -> Built {
    g.cast(indices, if i32::try_from(bound).is_ok() { DType::I32 } else { DType::I64 })
}

/// Gives `x` this shape, and then undoes a transposition by `order`.
fn transposed_back(g: &mut Graph, x: Value, shape: &[usize], order: &[usize]) -> Built {
    let mut back = Vec::from_iter(0..order.len());
    back.sort_by_key(|&axis| order[axis]);
    let x = g.reshape(x, shape)?;
    g.transpose(x, &back)
}
