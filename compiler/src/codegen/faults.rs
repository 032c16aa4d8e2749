//! What kernels can report through the status word.

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Graph, Op, Value};

/// The code of a pipeline that waited in vain. It is the same in every plan.
pub const STALLED: usize = 1;

pub struct Faults {
    /// Code `i + 1` has message `i`.
    pub messages: Vec<String>,
    codes: HashMap<Value, usize>,
    /// The values that a bad index may have changed, if a wrong write could outlast the run.
    suspects: HashSet<Value>,
}

impl Faults {
    pub fn first_messages() -> Vec<String> {
        vec!["a kernel gave up waiting for its operands; this is a bug in graphshot".into()]
    }

    /// For a graph that is `whole`, or a piece of it. The plan has these messages so far.
    pub fn after(messages: Vec<String>, graph: &Graph, whole: &Graph) -> Self {
        let mut faults = Self { messages, codes: HashMap::new(), suspects: HashSet::new() };
        let has_state = whole.states().len() > 0;
        let hands_on = |op: &Op| matches!(op, Op::WrapIndex { .. } | Op::Gather { .. });
        if has_state && whole.has_control() && whole.all_nodes().iter().any(|n| hands_on(&n.op)) {
            faults.suspects.extend(graph.inputs().iter().map(|port| port.value));
        }
        for node in graph.nodes() {
            let reads_suspect = node.operands.iter().any(|x| faults.suspects.contains(x));
            if reads_suspect || (has_state && hands_on(&node.op)) {
                faults.suspects.insert(node.results[0]);
            }
            let extent = match node.op {
                Op::WrapIndex { extent } => extent,
                Op::Gather { axis } | Op::Scatter { axis, .. } => {
                    graph.shape(node.operands[0])[axis]
                }
                _ => continue,
            };
            let name = node.origin.nodes.first().or(graph.value_name(node.results[0]));
            let name = name.map_or(node.op.name(), |name| name);
            let code = faults
                .add(format!("{name}: an index is out of range for an axis of {extent} elements"));
            faults.codes.insert(node.results[0], code);
        }
        faults
    }

    /// Returns the message's code.
    pub fn add(&mut self, message: String) -> usize {
        let known = self.messages.iter().position(|known| *known == message);
        1 + known.unwrap_or_else(|| {
            self.messages.push(message);
            self.messages.len() - 1
        })
    }

    /// The code for a bad index of the op that defines `value`.
    pub fn code(&self, value: Value) -> usize {
        self.codes[&value]
    }

    /// Whether a bad index, which turns into zero, may have changed the value, in a plan with state.
    pub fn is_suspect(&self, value: Value) -> bool {
        self.suspects.contains(&value)
    }
}
