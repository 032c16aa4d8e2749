//! Pairs: values far larger than all that they are computed from, which end in reductions alone.
//!
//! The distances between N bodies are N² elements from N. To compute them again costs less than to
//! store them, and needs no memory.

use std::collections::HashSet;

use graphshot_ir::{Graph, Node, Op, Value};

use super::{Readers, terms_of};

/// So many coordinates of a pair are written out, and one thread can take them all.
pub const FEW_COORDINATES: usize = 16;
/// A deeper product is quicker in tiles.
const SHALLOW_DEPTH: usize = 7;
const TIMES_THE_SOURCES: usize = 64;
const LEAST_ELEMENTS: usize = 1 << 16;

pub fn find_pairs(graph: &Graph) -> HashSet<Value> {
    let elements = |value: Value| graph.ty(value).elements();
    // By value: the elements of the largest tensor that a kernel would load to compute it.
    let mut sources = Vec::from_iter(graph.values().map(elements));
    for node in graph.nodes().iter().filter(|node| is_written_out(graph, node)) {
        let largest = node.operands.iter().map(|operand| sources[operand.index()]).max();
        sources[node.results[0].index()] = largest.expect("the op has an operand");
    }

    let (readers, mut pairs) = (Readers::new(graph), HashSet::new());
    for value in graph.values().rev() {
        let least = LEAST_ELEMENTS.max(sources[value.index()].saturating_mul(TIMES_THE_SOURCES));
        let goes_on_or_ends = |reader: &Node| {
            pairs.contains(&reader.results[0])
                || (matches!(reader.op, Op::Reduce { .. }) && !is_written_out(graph, reader))
        };
        if elements(value) >= least && readers.all(value, goes_on_or_ends) {
            pairs.insert(value);
        }
    }
    pairs
}

/// Whether an element of the result is a short expression of its operands' elements.
fn is_written_out(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Reduce { .. } => terms_of(graph, node) <= FEW_COORDINATES as f64,
        Op::MatMul => terms_of(graph, node) <= SHALLOW_DEPTH as f64,
        Op::Pad { .. } | Op::Concat { .. } => true,
        ref op => op.is_elementwise() || op.is_view(),
    }
}
