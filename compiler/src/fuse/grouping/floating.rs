//! Values that their readers compute, until that would cost more than to store them.

use std::collections::HashSet;

use graphshot_ir::{Node, Value};

use super::Grouping;
use crate::analysis::{FEW_COORDINATES, instructions};
use crate::fuse::cost;

/// The instructions and the ops behind one element.
struct Cone {
    cost: usize,
    ops: usize,
}

impl Grouping<'_> {
    /// Notes that so many elements of a value are read, at an extra cost each if it floats.
    pub(super) fn read(&mut self, value: Value, reads: usize, extra_cost: usize) {
        let added = |cone: Cone| (cone.cost + extra_cost).saturating_sub(cost::LOAD);
        let is_worth_repeating = self.piece.pairs.contains(&value)
            && reads <= self.elements(value).saturating_mul(FEW_COORDINATES);
        if self.is_floating(value)
            && !is_worth_repeating
            && cost::is_better_stored(self.elements(value), added(self.cone(value)), reads)
        {
            self.materialize(value, "its readers would compute it too often");
        }
    }

    /// Whether storing it could take memory quadratic in what it is computed from.
    pub(super) fn is_never_stored(&self, value: Value) -> bool {
        self.masks.contains(&value) || self.piece.pairs.contains(&value)
    }

    pub(super) fn is_dear(&self, value: Value) -> bool {
        self.cone(value).cost > cost::NEGLIGIBLE
    }

    /// What one element of a floating value takes, as far as the limit.
    fn cone(&self, value: Value) -> Cone {
        // A value that is reached through different index maps is computed once for each.
        let (mut seen, mut pending) = (HashSet::new(), vec![(value, 0)]);
        let (mut total, mut paths) = (0, 0);
        while let Some((next, path)) = pending.pop().filter(|_| total + paths <= cost::MAX_CONE) {
            if !seen.insert((next, path)) {
                continue;
            }
            let Some(node) = self.graph.producer(next).filter(|_| self.is_floating(next)) else {
                total += cost::LOAD * usize::from(self.elements(next) > 1);
                continue;
            };
            total += instructions(&node.op, node.operands.len());
            for &operand in &node.operands {
                paths += 1;
                pending.push((operand, if node.op.is_elementwise() { path } else { paths }));
            }
        }
        Cone { cost: total, ops: paths }
    }

    pub(super) fn float(&mut self, node: &Node) {
        let (value, elements) = (node.results[0], self.elements(node.results[0]));
        for &operand in &node.operands {
            // A kernel for so little would only keep its readers out of an earlier one's epilogue.
            if self.is_dear(operand) {
                self.read(operand, elements, 0);
            }
        }
        self.latest[value.index()] = self.latest_of(&node.operands);
        let cone = self.cone(value);
        if cone.cost + cone.ops > cost::MAX_CONE {
            self.materialize(value, "it is too long a computation for a loader");
        }
        if !self.in_body && !self.is_never_stored(value) {
            self.read(value, elements.saturating_mul(self.readers.count(value)), 0);
        }
    }
}
