//! Which kernels must come before which.

use std::collections::{BTreeSet, HashMap};

use graphshot_runtime::format::{Address, Ancestry, Region, Space};

use super::Node;
use crate::element::Buffer;

/// The kernels' dependencies, with no edge that a longer path implies.
#[derive(Default)]
pub struct Order {
    /// By kernel, from the earliest.
    pub parents: Vec<Vec<usize>>,
    pub ancestry: Ancestry,
}

impl Order {
    /// With `in_turn`, each kernel follows the one before it.
    pub fn new(kernels: &[Node], in_turn: bool) -> Self {
        let mut order = Self::default();
        let mut history: HashMap<Buffer, Vec<(usize, Region, bool)>> = HashMap::new();
        for (index, kernel) in kernels.iter().enumerate() {
            let reads = kernel.reads().iter().map(|view| (view, false));
            let accesses = reads.chain(kernel.writes().iter().map(|view| (view, true)));
            let mut conflicts = BTreeSet::from_iter(index.checked_sub(1).filter(|_| in_turn));
            for (view, writes) in accesses.filter(|a| !matches!(a.0.buffer, Buffer::Input(_))) {
                let earlier = history.entry(view.buffer).or_default();
                let region = view.region(Address { space: Space::Arena, offset: 0 });
                let rivals =
                    earlier.iter().filter(|other| (writes || other.2) && other.1.overlaps(&region));
                conflicts.extend(rivals.map(|other| other.0).filter(|&other| other != index));
                // Whatever conflicts with those also conflicts with this write, which follows them.
                earlier.retain(|other| !(writes && other.1 == region));
                earlier.push((index, region, writes));
            }
            // A stream of weights has work to do while it waits, so beside one, a second root would
            // gain less than the join of the two branches costs.
            let streams = |node: &Node| node.kernel().is_some_and(|x| x.code.streams_weights);
            if conflicts.is_empty() && index > 0 && kernels[index - 1..=index].iter().any(streams) {
                conflicts.insert(index - 1);
            }
            order.push(&conflicts);
        }
        order
    }

    fn push(&mut self, conflicts: &BTreeSet<usize>) {
        let mut parents = Vec::new();
        for &earlier in conflicts.iter().rev() {
            if !parents.iter().any(|&parent| self.ancestry.precedes(earlier, parent)) {
                parents.push(earlier);
            }
        }
        self.parents.push(parents.iter().rev().copied().collect());
        self.ancestry.push(parents);
    }
}
