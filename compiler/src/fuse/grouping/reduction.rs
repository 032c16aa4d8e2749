//! Reductions and scans. Those over the same axes of one domain share a kernel.

use graphshot_ir::{DType, Node, Op, Value};

use super::Grouping;
use crate::fuse::{Anchor, Member};
use crate::index::maps;
use crate::precision::is_square;

/// The element sizes of a kernel's reductions and scans, added up. Each byte may take 2 KB of shared
/// memory, of the 48 KB that a kernel can declare.
const MAX_REDUCED_BYTES: usize = 24;

impl Grouping<'_> {
    pub(super) fn place_reduction(&mut self, node: &Node, axes: &[usize]) {
        let (value, operand) = (node.results[0], node.operands[0]);
        let (anchor, domain) = (Anchor::Reduce { axes: axes.to_vec() }, self.graph.shape(operand));
        let reads_in_step = |&group: &usize| {
            let member = self.groups[group].member(operand);
            self.has_room(group)
                && self.groups[group].domain == domain
                && member.is_some_and(|member| member.point == maps::axis_variables(domain))
        };
        let of_operand = self.owners[operand.index()].filter(reads_in_step);
        let earlier = of_operand.or_else(|| self.earlier_reduction(&anchor, operand));
        let existing = earlier.or_else(|| self.last_group_over(domain, operand));
        let fits =
            |&group: &usize| self.groups[group].anchor == anchor && self.can_reduce(group, value);
        let group = match existing.filter(fits) {
            Some(group) => group,
            None => self.open_empty(anchor, domain),
        };
        // What only moves elements stays afloat, since its other readers can do that as well.
        let computes = self.graph.producer(operand).is_some_and(|node| node.op.is_elementwise());
        if self.is_floating(operand) && computes && !self.is_never_stored(operand) {
            self.adopt(group, operand);
        }
        let joined = self.owners[operand.index()] == Some(group);
        let point = maps::axis_variables(self.graph.shape(value));
        let per_term = matches!(node.op, Op::Scan { .. });
        self.add_member(group, Member { joined, ..Member::new(value, point, per_term) });
    }

    /// Whether the group's shared memory has room for one more reduction or scan.
    pub(super) fn can_reduce(&self, group: usize, result: Value) -> bool {
        let members = self.groups[group].members.iter().map(|member| member.value);
        let nodes = members.chain([result]).filter_map(|value| self.graph.producer(value));
        let reducing = nodes.filter(|node| matches!(node.op, Op::Reduce { .. } | Op::Scan { .. }));
        let sizes = reducing.map(|node| self.graph.dtype(node.results[0]).arithmetic().size());
        sizes.sum::<usize>() <= MAX_REDUCED_BYTES
    }

    /// Whether it squares or widens the terms of a reduction. The reduction's kernel can do that for
    /// nothing, whereas an epilogue would have to store the terms in f32 beside their operand.
    pub(super) fn is_left_to_reduction(&self, node: &Node) -> bool {
        let prepares = |node: &Node| is_square(node) || node.op == Op::Cast(DType::F32);
        let readers = |node: &Node| self.readers.of(node.results[0]).iter().copied();
        let is_reduced = |node: &Node| readers(node).any(|x| matches!(x.op, Op::Reduce { .. }));
        prepares(node) && (is_reduced(node) || readers(node).any(|x| prepares(x) && is_reduced(x)))
    }
}
