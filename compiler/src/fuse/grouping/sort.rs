//! Sorts. A top-k is an `argsort`, a slice of its start and a gather, all in one group.

use graphshot_ir::{Node, Op, Value};

use super::Grouping;
use crate::fuse::Anchor;

impl Grouping<'_> {
    /// Whether the node is a sort, or the slice that a sort has waited for.
    pub(super) fn place_sort(&mut self, node: &Node) -> bool {
        let (value, operand) = (node.results[0], node.operands[0]);
        match node.op {
            Op::ArgSort { .. } if self.is_cut_short(value) => {}
            Op::ArgSort { .. } => _ = self.open(Anchor::Sort { order: value }, value),
            _ if self.is_floating(operand) && self.is_cut_short(operand) => {
                self.open(Anchor::Sort { order: operand }, value);
            }
            _ => return false,
        }
        true
    }

    /// Whether the value is an `argsort`, of which only the start of each line is wanted.
    fn is_cut_short(&self, value: Value) -> bool {
        let sort = self.graph.producer(value).map(|node| &node.op);
        let (
            Some(&Op::ArgSort { axis, .. }),
            [Node { op: Op::Slice { starts, steps, shape }, .. }],
        ) = (sort, self.readers.of(value))
        else {
            return false;
        };
        let keeps_start = |other: usize| {
            (starts[other], steps[other]) == (0, 1)
                && (other == axis || shape[other] == self.graph.shape(value)[other])
        };
        !self.readers.is_output(value) && (0..shape.len()).all(keeps_start)
    }

    /// Whether a gather takes one element for each rank of a sort, from data that the sort leaves alone.
    pub(super) fn gathers_by_rank(&self, gather: &Node, group: usize) -> bool {
        matches!(self.groups[group].anchor, Anchor::Sort { .. })
            && self.latest[gather.operands[0].index()] != Some(group)
            && self.elements(gather.results[0]) == self.elements(gather.operands[1])
    }
}
