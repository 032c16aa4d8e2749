//! Grouping in the body of a loop, where every kernel is paid for on every trip.
//!
//! Outputs float until all else is placed. Each then goes to a kernel that passes over as many
//! elements anyway, such as the one that takes its norm.

use graphshot_ir::Value;

use super::Grouping;
use crate::fuse::{Anchor, Member};
use crate::index::{Index, maps};

impl Grouping<'_> {
    pub(super) fn place_outputs(&mut self, outputs: &[Value]) {
        let mut outputs = outputs.to_vec();
        // The latest first: if it needs a kernel of its own, the others can share that.
        outputs.sort_by_key(|value| std::cmp::Reverse(self.latest[value.index()]));
        for value in outputs {
            if self.is_floating(value) && !self.add_to_reduction(value) {
                self.store_output(value);
            }
        }
    }

    /// A vector goes to the first reduction over as many terms, so that later kernels can load it.
    /// A scalar goes to the last with one result, which is where a trip's bookkeeping ends up.
    fn add_to_reduction(&mut self, value: Value) -> bool {
        let (shape, elements) = (self.graph.shape(value), self.elements(value));
        let after = self.latest[value.index()].map_or(0, |latest| latest + 1);
        let mut fitting = (after..self.groups.len()).filter(|&group| {
            let (Anchor::Reduce { axes }, domain) =
                (&self.groups[group].anchor, &self.groups[group].domain)
            else {
                return false;
            };
            let counted = (0..domain.len()).filter(|axis| elements > 1 || !axes.contains(axis));
            self.has_room(group) && counted.map(|axis| domain[axis]).product::<usize>() == elements
        });
        let Some(group) = (if elements > 1 { fitting.next() } else { fitting.next_back() }) else {
            return false;
        };
        let domain = &self.groups[group].domain;
        let point = match elements {
            1 => vec![Index::ZERO; shape.len()],
            _ => maps::reshape(&maps::axis_variables(domain), domain, shape),
        };
        self.add_member(group, Member::new(value, point, elements > 1));
        true
    }

    /// The first group that a reduction of `operand` can share, since it does not depend on it.
    pub(super) fn earlier_reduction(&self, anchor: &Anchor, operand: Value) -> Option<usize> {
        let after = self.latest[operand.index()].map_or(0, |latest| latest + 1);
        (after..self.groups.len()).find(|&group| {
            let same = self.groups[group].domain == self.graph.shape(operand);
            self.in_body && same && self.groups[group].anchor == *anchor && self.has_room(group)
        })
    }
}
