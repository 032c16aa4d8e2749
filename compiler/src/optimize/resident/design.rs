//! One way to run a resident loop: its teams, their windows, and who computes what.

use std::fmt;

use graphshot_ir::{DType, Graph, Op, Value};

use super::{Axes, Spread};
use crate::analysis::{Product, terms_of};
use crate::machine::WARP;

/// The blocks of a cluster share no product with fewer weights.
const LEAST_SHARED_WEIGHTS: usize = 1 << 12;

#[derive(Clone)]
pub struct Design {
    /// The threads of a team in one block.
    pub team: usize,
    pub teams_in_block: usize,
    /// The blocks of a team. They share the columns of large products, and each does all the rest.
    pub cluster: usize,
    /// For each tiled axis.
    pub cuts: Vec<Cut>,
    /// How many registers a thread has for what it loads once.
    pub spare_registers: usize,
    /// Whether more of that goes to the shared memory that is left.
    pub parks_weights: bool,
    pub microseconds: f64,
}

#[derive(Clone, Copy)]
pub struct Cut {
    pub window: usize,
    /// So many elements at each end of a window go stale, and are left to its neighbours.
    pub halo: usize,
    pub tiles: usize,
}

impl Cut {
    pub fn new(extent: usize, window: usize, halo: usize) -> Option<Self> {
        if window >= extent {
            return Some(Self { window: extent, halo: 0, tiles: 1 });
        }
        let interior = window.checked_sub(halo.saturating_mul(2)).filter(|&n| 4 * n >= window)?;
        Some(Self { window, halo, tiles: extent.div_ceil(interior) })
    }

    pub fn interior(&self) -> usize {
        self.window - 2 * self.halo
    }
}

impl Design {
    pub fn teams(&self) -> usize {
        self.cuts.iter().map(|cut| cut.tiles).product()
    }

    pub fn blocks(&self) -> usize {
        self.teams().div_ceil(self.teams_in_block) * self.cluster
    }

    pub fn threads(&self) -> usize {
        self.team * self.teams_in_block
    }

    /// The shape of a team's part of a value.
    pub fn window(&self, graph: &Graph, axes: &Axes, value: Value) -> Vec<usize> {
        let extent = |(axis, &whole): (usize, &usize)| {
            axes.class(value, axis).map_or(whole, |class| self.cuts[class].window)
        };
        graph.shape(value).iter().enumerate().map(extent).collect()
    }

    /// The columns that each block computes of a product that the cluster shares. None may go without,
    /// since it is by waiting for every other's columns that the blocks keep in step.
    pub fn columns_of_block(&self, graph: &Graph, axes: &Axes, value: Value) -> Option<usize> {
        let product =
            Product::of(graph, value).filter(|x| self.cluster > 1 && x.window.is_none())?;
        let columns = *self.window(graph, axes, value).last()?;
        let share = columns.div_ceil(self.cluster).next_multiple_of(4);
        let is_shared = graph.dtype(value).arithmetic() == DType::F32
            && columns * product.depth() >= LEAST_SHARED_WEIGHTS
            && share * (self.cluster - 1) < columns;
        is_shared.then_some(share)
    }

    /// Of the elements that a block computes of a held value.
    pub fn spread(&self, graph: &Graph, axes: &Axes, value: Value) -> Spread {
        let mut shape = self.window(graph, axes, value);
        let Some(node) = graph.producer(value) else { return Spread::new(&shape, self.team) };
        let terms = terms_of(graph, node) as usize;
        let all_parts = (0..=self.team.min(WARP).min(terms).ilog2()).map(|power| 1 << power);
        match node.op {
            Op::Reduce { .. } => {
                let results: usize = shape.iter().product();
                let fitting = all_parts.filter(|parts| parts * results <= self.team && terms > 4);
                Spread::shared(&shape, self.team, fitting.max().unwrap_or(1), 1)
            }
            Op::MatMul => {
                let last = shape.len() - 1;
                shape[last] = self.columns_of_block(graph, axes, value).unwrap_or(shape[last]);
                // Results that go through shared memory go best as vectors.
                let runs =
                    |parts| if parts > 1 || self.cluster > 1 { [4, 2, 1] } else { [1, 2, 4] };
                let ways = all_parts.flat_map(|parts| runs(parts).map(|run| (parts, run)));
                let spreads =
                    ways.map(|(parts, run)| Spread::shared(&shape, self.team, parts, run));
                spreads
                    .min_by_key(|spread| ProductWork::of(spread, terms).rank(spread))
                    .expect("there is a way")
            }
            _ => Spread::new(&shape, self.team),
        }
    }
}

impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let window = Vec::from_iter(self.cuts.iter().map(|cut| cut.window));
        write!(f, "team {}, window {window:?}", self.team)?;
        if self.cluster > 1 { write!(f, ", cluster {}", self.cluster) } else { Ok(()) }
    }
}

/// What one thread does for a matrix product.
pub struct ProductWork {
    pub multiplications: usize,
    /// The elements that it needs of each operand.
    pub left: usize,
    pub right: usize,
    pub shuffles: usize,
}

impl ProductWork {
    pub fn of(spread: &Spread, depth: usize) -> Self {
        let (terms, slots) = (depth.div_ceil(spread.parts), spread.slots());
        let columns = *spread.share().last().expect("a product has columns");
        let shuffles = slots * spread.parts.ilog2() as usize;
        Self {
            multiplications: slots * terms,
            left: slots / columns * terms,
            right: columns * terms,
            shuffles,
        }
    }

    fn rank(&self, spread: &Spread) -> usize {
        // A result that lies otherwise than its readers' elements passes through shared memory.
        let handing_on = if spread.parts > 1 { 32 + 16 * spread.parts.ilog2() as usize } else { 0 };
        self.multiplications + 2 * self.left + self.right + 5 * self.shuffles + handing_on
    }
}
