//! Lowering: from a graph as written to one of core ops, with no dead code and no empty operands.

mod empty;

use graphshot_ir::{Graph, Op};

pub use crate::analysis::constant_values;
use crate::graphs::{prune, translate};

/// The same program in core ops, each with one result that some output needs.
///
/// No node reads an empty tensor, and an empty value is an input or a constant. Loops and branches
/// are exempt from all this, and their regions are lowered.
pub fn lower(graph: &Graph) -> Graph {
    let core = translate(graph, |core, node, operands| match &node.op {
        Op::Composite(composite) => composite.expand(core, operands),
        op => core.add_node(op.map_regions(lower), operands),
    });
    let filled = translate(&core, |filled, node, operands| {
        if node.op.is_control() {
            return filled.add_node(node.op.clone(), operands);
        }
        Ok(vec![empty::add(filled, &node.op, operands, core.ty(node.results[0]))?])
    });
    prune(&filled)
}
