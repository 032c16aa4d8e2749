//! Who reads each value.

use graphshot_ir::{Graph, Node, Value};

pub struct Readers<'g> {
    /// By value: each node, as often as it has the value for an operand.
    nodes: Vec<Vec<&'g Node>>,
    /// By value: how many of the graph's outputs it is.
    outputs: Vec<usize>,
}

impl<'g> Readers<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        let count = graph.values().len();
        let mut readers = Self { nodes: vec![Vec::new(); count], outputs: vec![0; count] };
        for node in graph.nodes() {
            node.operands.iter().for_each(|operand| readers.nodes[operand.index()].push(node));
        }
        graph.outputs().iter().for_each(|port| readers.outputs[port.value.index()] += 1);
        readers
    }

    /// In the graph's order.
    pub fn of(&self, value: Value) -> &[&'g Node] {
        &self.nodes[value.index()]
    }

    pub fn is_output(&self, value: Value) -> bool {
        self.outputs[value.index()] > 0
    }

    /// How often it is an operand or an output.
    pub fn count(&self, value: Value) -> usize {
        self.of(value).len() + self.outputs[value.index()]
    }

    /// Whether it is no output, and only such nodes read it.
    pub fn all(&self, value: Value, accepts: impl Fn(&Node) -> bool) -> bool {
        !self.is_output(value) && self.of(value).iter().all(|node| accepts(node))
    }
}
