//! Which kernels must come before which.

use std::collections::{BTreeSet, HashMap};

use graphshot_runtime::format::{Address, Ancestry, Region, Space};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};

use super::Node;
use crate::element::{Buffer, View};

/// The kernels' dependencies, with no edge that a longer path implies.
pub struct Order {
    graph: DiGraph<(), ()>,
    pub ancestry: Ancestry,
}

impl Order {
    /// With `in_turn`, each kernel follows the one before it.
    pub fn new(kernels: &[Node], in_turn: bool) -> Self {
        let mut order = Self { graph: DiGraph::new(), ancestry: Ancestry::default() };
        let mut history: HashMap<Buffer, Vec<(usize, Region, bool)>> = HashMap::new();
        for (index, kernel) in kernels.iter().enumerate() {
            let reads = kernel.reads().iter().map(|view| (view, false));
            let accesses: Vec<_> =
                reads.chain(kernel.writes().iter().map(|view| (view, true))).collect();
            let mut conflicts = BTreeSet::from_iter(index.checked_sub(1).filter(|_| in_turn));
            for &(view, writes) in
                accesses.iter().filter(|a| !matches!(a.0.buffer, Buffer::Input(_)))
            {
                let (earlier, region) =
                    (history.entry(view.buffer).or_default(), within_buffer(view));
                let rivals =
                    earlier.iter().filter(|other| (writes || other.2) && other.1.overlaps(&region));
                conflicts.extend(rivals.map(|other| other.0).filter(|&other| other != index));
                // Whatever conflicts with those also conflicts with this write, which follows them.
                earlier.retain(|other| !(writes && other.1 == region));
                earlier.push((index, region, writes));
            }
            order.push(&conflicts);
        }
        order
    }

    fn push(&mut self, conflicts: &BTreeSet<usize>) {
        let (node, mut parents) = (self.graph.add_node(()), Vec::new());
        for &earlier in conflicts.iter().rev() {
            if !parents.iter().any(|&parent| self.ancestry.precedes(earlier, parent)) {
                self.graph.add_edge(NodeIndex::new(earlier), node, ());
                parents.push(earlier);
            }
        }
        self.ancestry.push(parents);
    }

    pub fn parents(&self, kernel: usize) -> impl Iterator<Item = usize> {
        self.graph
            .neighbors_directed(NodeIndex::new(kernel), Direction::Incoming)
            .map(NodeIndex::index)
    }
}

fn within_buffer(view: &View) -> Region {
    view.region(Address { space: Space::Arena, offset: 0 })
}
