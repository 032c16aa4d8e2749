//! Scatters that join a GEMV, which then writes a cache's new rows itself.

use graphshot_ir::{Node, Op, Value};

use super::Grouping;
use crate::analysis::has_distinct_places;
use crate::fuse::Update;
use crate::graphs::reached;

impl Grouping<'_> {
    /// Makes a scatter part of the kernel that computes its updates, if it can be.
    pub(super) fn join_update(&mut self, node: &Node) -> bool {
        let Some((group, update)) = self.as_update(node) else { return false };
        self.owners[update.scatter.index()] = Some(group);
        self.latest[update.scatter.index()] = Some(group);
        self.groups[group].updates.push(update);
        true
    }

    /// Whether a concatenation is read only by a scatter that will take its parts as they are.
    pub(super) fn is_only_an_update(&self, value: Value) -> bool {
        self.readers.all(value, |node| self.as_update(node).is_some() && node.operands[2] == value)
    }

    fn as_update(&self, node: &Node) -> Option<(usize, Update)> {
        let (Op::Scatter { axis, combine: None }, &[data, indices, updates]) =
            (&node.op, &node.operands[..])
        else {
            return None;
        };
        let mut corner = vec![0; self.graph.ty(updates).rank()];
        let parts = match self.graph.producer(updates)? {
            Node { op: Op::Concat { axis }, operands, .. } => {
                let placed = |&part: &Value| {
                    let start = corner.clone();
                    corner[*axis] += self.graph.shape(part)[*axis];
                    (part, start)
                };
                operands.iter().map(placed).collect()
            }
            _ => vec![(updates, corner)],
        };
        let (scatter, group) = (node.results[0], self.owners[parts[0].0.index()]?);
        let suits = self.has_room(group)
            && self.groups[group].is_gemv(self.piece)
            && parts.iter().all(|part| self.groups[group].member(part.0).is_some())
            && self.depends_only_on_earlier(indices, group)
            && self.graph.producer(data).is_none()
            && self.readers.is_output(scatter)
            && has_distinct_places(self.graph, indices, *axis, self.graph.shape(data)[*axis]);
        suits.then_some((group, Update { scatter, parts }))
    }

    /// The value need not have been placed yet.
    fn depends_only_on_earlier(&self, value: Value, group: usize) -> bool {
        let is_placed = |value: Value| self.latest[value.index()].is_some();
        let behind = reached(self.graph, &[value], is_placed);
        behind.into_iter().all(|value| self.latest[value.index()] < Some(group))
    }
}
