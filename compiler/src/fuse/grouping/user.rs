//! Users' kernels, which find their operands in memory, and leave their results there.

use graphshot_ir::Node;

use super::Grouping;
use crate::analysis::user_kernel;
use crate::fuse::{Anchor, Group, Member};
use crate::index::Index;

impl Grouping<'_> {
    pub(super) fn place_user_kernel(&mut self, node: &Node) {
        let (graph, value) = (self.graph, node.results[0]);
        for &operand in &node.operands {
            if self.is_floating(operand) {
                self.materialize(operand, "a user's kernel reads it");
            }
        }
        // The launch that gives its other results, unless that has this one too.
        let is_its_launch = |group: &Group| {
            let mut others = group.members.iter().filter_map(|member| graph.producer(member.value));
            group.anchor == Anchor::User
                && others.all(|other| other.operands == node.operands && other.op != node.op)
                && user_kernel(graph, group.root()) == user_kernel(graph, value)
        };
        let earlier = self.groups.iter().rposition(is_its_launch);
        let group = earlier.unwrap_or_else(|| self.open_empty(Anchor::User, &[]));
        self.add_member(
            group,
            Member::new(value, vec![Index::ZERO; graph.ty(value).rank()], false),
        );
    }
}
