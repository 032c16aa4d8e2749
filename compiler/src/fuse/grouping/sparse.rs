//! Sparse products, and the reductions that their kernels begin.

use graphshot_ir::Node;

use super::Grouping;
use crate::analysis::RowShare;
use crate::fuse::{Anchor, Member, cost};
use crate::index::{Index, maps};

impl Grouping<'_> {
    pub(super) fn place_sparse(&mut self, node: &Node) {
        let (value, x, values) = (node.results[0], node.operands[0], node.operands[1]);
        let terms = self.elements(values) * self.graph.shape(value).get(1).unwrap_or(&1);
        // Each tensor that `x` is computed from would be one more scattered read for every term.
        self.read(x, terms, cost::SCATTERED);
        self.read(values, terms, 0);
        let group = self.open(Anchor::Sparse, value);
        self.groups[group].members[0].per_term = true;
    }

    /// Whether the node is a reduction that the sparse product before it can do block by block.
    pub(super) fn join_blocks(&mut self, node: &Node) -> bool {
        let Some(terms) = RowShare::block_terms(self.graph, node, &self.piece.machine) else {
            return false;
        };
        let Some(index) = self.owners[terms.index()] else { return false };
        let (group, value) = (&self.groups[index], node.results[0]);
        let mut point = maps::axis_variables(&group.domain);
        let fits = group.anchor == Anchor::Sparse
            && self.has_room(index)
            && self.latest[node.operands[0].index()] == Some(index)
            && group.member(terms).is_some_and(|member| member.point == point)
            && self.can_reduce(index, value);
        if fits {
            let block = point[0].div_rem(RowShare::of(&group.domain, &self.piece.machine).rows).0;
            point.splice(..1, [block, Index::ZERO]);
            self.add_member(index, Member { joined: true, ..Member::new(value, point, false) });
        }
        fits
    }
}
