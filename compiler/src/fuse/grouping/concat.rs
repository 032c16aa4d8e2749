//! Which concatenations are written in place. The others float, as selects among their parts.

use graphshot_ir::{Node, Op, Value};

use super::Grouping;

/// The most parts that a concatenation is written in place from.
const MAX_PARTS: usize = 4096;
/// The most parts of concatenations that one kernel selects among. Each takes a pointer.
const MAX_SELECTED_PARTS: usize = 256;

impl Grouping<'_> {
    fn parts_of(&self, node: &Node) -> usize {
        node.operands.iter().map(|part| self.in_place.get(part).copied().unwrap_or(1)).sum()
    }

    /// Parts that no kernel computes need a copy each, so with many of those a select is better.
    pub(super) fn suits_writing_in_place(&self, node: &Node) -> bool {
        let is_written =
            |part: &&Value| self.owners[part.index()].is_some() || self.in_place.contains_key(part);
        let (written, copied): (Vec<_>, Vec<_>) = node.operands.iter().partition(is_written);
        let elements = |parts: &[&Value]| parts.iter().map(|&&x| self.elements(x)).sum::<usize>();
        let selected = copied.iter().map(|&&part| match self.graph.producer(part) {
            Some(Node { op: Op::Concat { .. }, operands, .. }) => operands.len(),
            _ => 1,
        });
        let is_better =
            elements(&written) >= elements(&copied) || selected.sum::<usize>() > MAX_SELECTED_PARTS;
        self.enabled && self.parts_of(node) <= MAX_PARTS && is_better
    }

    pub(super) fn place_concat(&mut self, node: &Node) {
        for &part in &node.operands {
            if !self.in_place.contains_key(&part) {
                self.give_writer(part, "it is part of a concatenation");
            }
        }
        let copies = node.operands.iter().filter_map(|part| self.copies.get(part).copied());
        self.latest[node.results[0].index()] = self.latest_of(&node.operands).max(copies.max());
        self.in_place.insert(node.results[0], self.parts_of(node));
    }
}
