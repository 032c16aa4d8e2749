//! Which ops can join the group that computes their operands.

use graphshot_ir::{Binary, Node, Op, Value};

use super::Grouping;
use crate::analysis::Code;
use crate::fuse::{Anchor, Member};
use crate::index::{Condition, Index, maps};

/// It bounds the divisions in a member's position, which each later member builds on.
const MAX_INDEX_DEPTH: usize = 8;

impl Grouping<'_> {
    /// Makes an op part of the epilogue of the latest group that it depends on, if it can be.
    pub(super) fn join(&mut self, node: &Node) -> bool {
        let Some(group) = self.latest_of(&node.operands).filter(|&group| self.has_room(group))
        else {
            return false;
        };
        let reduces = matches!(self.groups[group].anchor, Anchor::Reduce { .. } | Anchor::Sparse);
        if (!reduces && self.is_left_to_reduction(node))
            || self.piece.pairs.contains(&node.results[0])
            || self.would_check_padding(node, group)
        {
            return false;
        }
        let Some(member) = self.member_for(node, group) else { return false };
        self.add_member(group, member);
        if self.dequantizes(node) {
            self.dequantized.insert(node.results[0]);
        }
        true
    }

    /// Whether the node widens bytes, or moves, shifts or scales what such a node gives.
    fn dequantizes(&self, node: &Node) -> bool {
        let is_small = |x: &Value| self.constants.contains(*x) || self.elements(*x) == 1;
        let mut large = node.operands.iter().filter(|x| !is_small(x));
        let goes_on = node.op.is_view()
            || matches!(node.op, Op::Binary(Binary::Sub | Binary::Mul) | Op::Cast(_));
        Code::widened_by(self.graph, node).is_some()
            || (goes_on
                && large.next().is_some_and(|x| self.dequantized.contains(x))
                && large.next().is_none()
                && self.graph.dtype(node.results[0]).size() > 1)
    }

    fn member_for(&self, node: &Node, group: usize) -> Option<Member> {
        let (graph, value) = (self.graph, node.results[0]);
        let (shape, domain) = (graph.shape(value), &self.groups[group].domain);
        let inside = node.operands.iter().filter(|x| self.latest[x.index()] == Some(group));
        let inside: Vec<_> =
            inside.map(|&x| self.groups[group].member(x)).collect::<Option<_>>()?;
        let (first, has_halves) = (inside[0], self.groups[group].halves.is_some());
        let mut extent = first.extent.clone();
        let (point, per_term): (Vec<Index>, _) = match &node.op {
            Op::Reshape { .. } => {
                (maps::reshape(&first.point, graph.shape(first.value), shape), first.per_term)
            }
            Op::Transpose { order } => {
                (order.iter().map(|&axis| first.point[axis].clone()).collect(), first.per_term)
            }
            // Halves cannot be left to a later kernel to slice, as Q, K and V otherwise are.
            Op::Slice { starts, steps, .. }
                if has_halves && steps.iter().all(|&step| step == 1) =>
            {
                let moved =
                    first.point.iter().zip(starts).map(|(index, &start)| index.clone() - start);
                let point = moved.zip(shape).map(|(index, &length)| {
                    extent = Condition::within(&index, length).and(&extent);
                    index.confined(length)
                });
                (point.collect(), false)
            }
            Op::Gather { .. } if self.gathers_by_rank(node, group) => {
                (maps::reshape(&first.point, graph.shape(first.value), shape), false)
            }
            op if op.is_elementwise() || matches!(op, Op::Broadcast { .. }) => {
                let full = inside.iter().find(|x| self.elements(x.value) == self.elements(value));
                let (point, per_term) = match full {
                    Some(x) => (maps::reshape(&x.point, graph.shape(x.value), shape), x.per_term),
                    None if !has_halves
                        && self.elements(value) == domain.iter().product::<usize>() =>
                    {
                        (maps::reshape(&maps::axis_variables(domain), domain, shape), true)
                    }
                    None => return None,
                };
                let in_step = |x: &&Member| {
                    maps::broadcast(&point, graph.shape(x.value)) == x.point && x.extent == extent
                };
                if !inside.iter().all(in_step) {
                    return None;
                }
                (point, per_term || inside.iter().any(|x| x.per_term))
            }
            _ => return None,
        };
        let is_shallow = point.iter().all(|index| index.depth() <= MAX_INDEX_DEPTH);
        is_shallow.then_some(Member { value, point, extent, per_term, joined: true })
    }

    /// Whether the node checks indices in a group that computes more than it stores: a scan goes on
    /// past the end of a line, and a slice of halves is computed outside its extent too.
    fn would_check_padding(&self, node: &Node, group: usize) -> bool {
        let group = &self.groups[group];
        let mut nodes = group.members.iter().filter_map(|member| self.graph.producer(member.value));
        node.op.checks_indices()
            && (group.halves.is_some() || nodes.any(|node| matches!(node.op, Op::Scan { .. })))
    }
}
