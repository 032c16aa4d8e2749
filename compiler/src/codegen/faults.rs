//! What kernels can report through the status word.

use std::collections::HashMap;

use graphshot_ir::{Graph, Op, Value};

/// The code of a pipeline that waited in vain. It is the same in every plan.
pub const STALLED: usize = 1;

pub struct Faults {
    /// Code `i + 1` has message `i`.
    pub messages: Vec<String>,
    codes: HashMap<Value, usize>,
}

impl Faults {
    pub fn new(graph: &Graph) -> Self {
        Self::after(Self::first_messages(), graph)
    }

    pub fn first_messages() -> Vec<String> {
        vec!["a kernel gave up waiting for its operands; this is a bug in graphshot".into()]
    }

    /// For a graph that is a piece of a plan, whose earlier pieces have these messages.
    pub fn after(messages: Vec<String>, graph: &Graph) -> Self {
        let mut faults = Self { messages, codes: HashMap::new() };
        for node in graph.nodes() {
            let extent = match node.op {
                Op::WrapIndex { extent } => extent,
                Op::Gather { axis } | Op::Scatter { axis, .. } => {
                    graph.shape(node.operands[0])[axis]
                }
                _ => continue,
            };
            let name = node.origin.nodes.first().or(graph.value_name(node.results[0]));
            let name = name.map_or(node.op.name(), |name| name);
            let message =
                format!("{name}: an index is out of range for an axis of {extent} elements");
            faults.messages.push(message);
            faults.codes.insert(node.results[0], faults.messages.len());
        }
        faults
    }

    /// The code for a bad index of the op that defines `value`.
    pub fn code(&self, value: Value) -> usize {
        self.codes[&value]
    }
}
