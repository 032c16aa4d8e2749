//! What kernels can report through the status word.

use std::sync::Arc;

use graphshot_ir::{Graph, Value};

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
    /// An `assert` with this message has failed.
    Assertion(Arc<str>),
    /// One of these values is too large for the type that `--precision` narrows it to.
    Overflow(Vec<Value>),
    /// The loop of this name has not ended after so many trips.
    Limit { name: String, trips: usize },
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
            Self::Limit { name, trips } => {
                format!("{name}: the loop has not ended after its limit of {trips} trips")
            }
            Self::Assertion(message) => message.to_string(),
            Self::Overflow(values) => overflows.of(values).message,
        }
    }
}
