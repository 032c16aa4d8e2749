//! What kernels can report through the status word.

use std::collections::HashSet;

use graphshot_ir::{Graph, Op, Value};

use crate::precision::Overflows;

/// The code and the message of a pipeline that waited in vain. They are the same in every plan.
pub const STALLED: usize = 1;
pub const STALLED_MESSAGE: &str =
    "a kernel gave up waiting for its operands; this is a bug in graphshot";

/// A kernel finds the code of such a fault among the constants, so that equal layers have equal text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// An index is out of range for an axis of this extent, in the op that has this result.
    Index { reader: Value, extent: usize },
    /// One of these values is too large for the type that `--precision` narrows it to.
    Overflow(Vec<Value>),
}

impl Fault {
    pub fn message(&self, graph: &Graph, overflows: &Overflows) -> String {
        match self {
            Self::Index { reader, extent } => {
                let node = graph.producer(*reader).expect("an op reads the index");
                let name = node.origin.nodes.first().or(graph.value_name(*reader));
                let name = name.map_or(node.op.name(), |name| name);
                format!("{name}: an index is out of range for an axis of {extent} elements")
            }
            Self::Overflow(values) => overflows.of(values).message,
        }
    }
}

/// The values of `piece` that a bad index may have changed, since it turns into zero. They matter
/// only if `whole` has a state, in which a write to the wrong place would outlast the failed run.
pub fn suspects(piece: &Graph, whole: &Graph) -> HashSet<Value> {
    let hands_on = |op: &Op| matches!(op, Op::WrapIndex { .. } | Op::Gather { .. });
    let mut suspects = HashSet::new();
    if whole.states().len() == 0 {
        return suspects;
    }
    if whole.has_control() && whole.all_nodes().iter().any(|node| hands_on(&node.op)) {
        suspects.extend(piece.inputs().iter().map(|port| port.value));
    }
    for node in piece.nodes() {
        if hands_on(&node.op) || node.operands.iter().any(|x| suspects.contains(x)) {
            suspects.insert(node.results[0]);
        }
    }
    suspects
}
