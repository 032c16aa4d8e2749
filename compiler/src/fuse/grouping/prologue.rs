//! Reductions that float. Each block of a GEMV reads its few rows whole, and so can take their norm
//! or their softmax for less than a kernel would cost.

use graphshot_ir::{Node, Op};

use super::Grouping;
use crate::analysis::instructions;
use crate::fuse::{Anchor, Group, Member};
use crate::index::maps;

/// The most that each block computes again: in elements, and in instructions.
const MAX_ELEMENTS: usize = 1 << 14;
const MAX_INSTRUCTIONS: usize = 1 << 18;

impl Grouping<'_> {
    /// Dissolves the groups that only ready the rows of GEMVs. It comes last, so nothing gives one of
    /// their values a kernel that could not compute it.
    pub(super) fn float_prologues(&mut self) {
        for group in 0..self.groups.len() {
            if self.enabled && self.is_prologue(group) {
                let members = std::mem::take(&mut self.groups[group].members);
                members.iter().for_each(|member| self.owners[member.value.index()] = None);
            }
        }
    }

    fn is_prologue(&self, number: usize) -> bool {
        let Group { anchor, domain, members, .. } = &self.groups[number];
        let elements: usize = domain.iter().product();
        let along_rows = Anchor::Reduce { axes: Vec::from_iter(domain.len().checked_sub(1)) };
        let node = |member: &Member| self.graph.producer(member.value);
        let terms = members.iter().filter(|member| member.per_term).filter_map(node);
        let cost: usize = terms.map(|node| instructions(&node.op, node.operands.len())).sum();
        let stays_inside = |member: &Member| {
            self.owners[member.value.index()] == Some(number)
                && node(member).is_some_and(|node| !matches!(node.op, Op::Scan { .. }))
                && self.readers.all(member.value, |reader| {
                    let is_member = self.owners[reader.results[0].index()] == Some(number);
                    is_member || self.takes_as_rows(reader, member, domain)
                })
        };
        *anchor == along_rows
            && elements <= MAX_ELEMENTS
            && elements * cost <= MAX_INSTRUCTIONS
            && members.iter().all(stays_inside)
    }

    /// Whether the node is a GEMV, alone in its group, whose rows are the member's and the domain's.
    fn takes_as_rows(&self, node: &Node, member: &Member, domain: &[usize]) -> bool {
        let (result, shape) = (node.results[0], self.graph.shape(member.value));
        let alone = Anchor::Product { segments: vec![result] };
        let group = self.owners[result.index()].map(|group| &self.groups[group]);
        group.is_some_and(|group| group.anchor == alone && group.is_gemv(self.piece))
            && shape.last() == domain.last()
            && self.elements(member.value) == domain.iter().product::<usize>()
            && member.point == maps::reshape(&maps::axis_variables(domain), domain, shape)
    }
}
