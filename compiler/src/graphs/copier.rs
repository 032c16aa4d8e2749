//! Copying parts of one graph into another.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use graphshot_ir::{Graph, Node, Op, Value};

/// A graph that takes values from others, and sees that no two of them have one name.
pub struct Sink {
    pub graph: Graph,
    names: HashSet<Arc<str>>,
}

/// The images, in one sink, of the values of one graph.
pub struct Copier<'g> {
    old: &'g Graph,
    images: HashMap<Value, Value>,
}

impl Sink {
    pub fn new(name: &str) -> Self {
        Self { graph: Graph::new(name), names: HashSet::new() }
    }

    /// An input like a value of `old`.
    pub fn input(&mut self, old: &Graph, value: Value) -> Value {
        let known = old.value_name(value).cloned();
        let numbered = (self.graph.inputs().len()..).map(|n| format!("input_{n}").into());
        let name = known.into_iter().chain(numbered).find(|name| self.names.insert(name.clone()));
        let input = self.graph.add_input(&name.unwrap_or_default(), old.ty(value).clone());
        input.expect("the type was a value's before")
    }
}

impl<'g> Copier<'g> {
    pub fn new(old: &'g Graph) -> Self {
        Self { old, images: HashMap::new() }
    }

    /// With an input of the sink for each input of `old`.
    pub fn with_inputs(old: &'g Graph, sink: &mut Sink) -> Self {
        let images = old.inputs().iter().map(|port| (port.value, sink.input(old, port.value)));
        Self { old, images: images.collect() }
    }

    pub fn bind(&mut self, value: Value, image: Value) {
        self.images.insert(value, image);
    }

    /// The image of a value, if it has one yet.
    pub fn image(&self, value: Value) -> Option<Value> {
        self.images.get(&value).copied()
    }

    /// Binds a value, and passes its name on.
    pub fn adopt(&mut self, sink: &mut Sink, value: Value, image: Value) {
        self.bind(value, image);
        if let Some(name) = self.old.value_name(value)
            && sink.graph.value_name(image).is_none()
            && sink.names.insert(name.clone())
        {
            sink.graph.name_value(image, name.clone());
        }
    }

    /// The images of these values. What they need, and has no image yet, is copied in order.
    pub fn images(&mut self, sink: &mut Sink, values: &[Value]) -> Vec<Value> {
        for value in reached(self.old, values, |value| self.images.contains_key(&value)) {
            if !self.images.contains_key(&value) {
                let node = self.old.producer(value).expect("the inputs have images");
                self.add(sink, node, node.op.clone());
            }
        }
        values.iter().map(|value| self.images[value]).collect()
    }

    /// Copies a node, with `op` for its own.
    pub fn add(&mut self, sink: &mut Sink, node: &Node, op: Op) {
        let operands = self.images(sink, &node.operands);
        sink.graph.set_origin(node.origin.clone());
        let results = sink.graph.add_node(op, &operands).expect("the node was well typed");
        for (&value, image) in node.results.iter().zip(results) {
            self.adopt(sink, value, image);
        }
    }

    /// Gives the sink the outputs of `old` at these positions.
    pub fn outputs(&mut self, sink: &mut Sink, positions: impl Iterator<Item = usize>) {
        let ports: Vec<_> = positions.map(|position| &self.old.outputs()[position]).collect();
        let images = self.images(sink, &Vec::from_iter(ports.iter().map(|port| port.value)));
        ports.iter().zip(images).for_each(|(port, x)| sink.graph.add_output(&port.name, x));
    }
}

/// These values and all that they read, not looking past those at which it `stops`.
pub fn reached(graph: &Graph, roots: &[Value], stops: impl Fn(Value) -> bool) -> BTreeSet<Value> {
    let (mut reached, mut pending) = (BTreeSet::new(), roots.to_vec());
    while let Some(value) = pending.pop() {
        if reached.insert(value) && !stops(value) {
            pending.extend(graph.producer(value).iter().flat_map(|node| &node.operands));
        }
    }
    reached
}
