//! The graph: nodes in an order that runs, each defining new values.

mod roles;

use std::sync::Arc;

use crate::{DType, Op, TensorType, TypeError};
use roles::Roles;

/// An SSA value of one [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

impl Value {
    /// Values are numbered from zero in the order of their definition.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a node came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The user's names of the nodes that it does the work of.
    pub nodes: Vec<Arc<str>>,
    /// The rewrite rules that made it.
    pub rules: Vec<&'static str>,
}

impl Origin {
    pub fn named(node: &str) -> Self {
        Self { nodes: vec![node.into()], rules: Vec::new() }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    pub origin: Origin,
}

/// An input or output, under the name that callers know it by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub value: Value,
}

#[derive(Clone, Debug)]
struct Definition {
    ty: TensorType,
    name: Option<Arc<str>>,
    /// The defining node; none for an input.
    node: Option<usize>,
}

/// A tensor program. It only grows, and a node is type-checked as it is added.
///
/// A graph reads nothing but its inputs, so it can serve as the body of a function or a region.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    name: String,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    nodes: Vec<Node>,
    values: Vec<Definition>,
    current_origin: Origin,
    roles: Roles,
    #[doc(hidden)]
    pub notices: Vec<String>,
}

impl Graph {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What was left out or assumed as its files were read, for the user to hear of.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Every node, each after the nodes that it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (0..self.values.len() as u32).map(Value)
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value.index()].ty
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        &self.ty(value).shape
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    /// The node that defines a value, unless it is an input.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.values[value.index()].node.map(|node| &self.nodes[node])
    }

    /// The user's name for a value. A pass keeps a name only on a value with the same contents.
    pub fn value_name(&self, value: Value) -> Option<&Arc<str>> {
        self.values[value.index()].name.as_ref()
    }

    /// Names a value, unless it has a name already. No two values may be given one name.
    pub fn name_value(&mut self, value: Value, name: impl Into<Arc<str>>) {
        self.values[value.index()].name.get_or_insert_with(|| name.into());
    }

    /// The origin that a node would get now.
    pub fn origin(&self) -> &Origin {
        &self.current_origin
    }

    /// Sets the origin of the nodes that are added from now on.
    pub fn set_origin(&mut self, origin: Origin) {
        self.current_origin = origin;
    }

    pub fn add_input(&mut self, name: &str, ty: TensorType) -> Result<Value, TypeError> {
        if !ty.is_within_limits() {
            return Err(TypeError::too_large("input", &[&ty]));
        }
        let value = self.define(ty, None);
        self.name_value(value, name);
        self.inputs.push(Port { name: name.into(), value });
        Ok(value)
    }

    pub fn add_output(&mut self, name: &str, value: Value) {
        self.outputs.push(Port { name: name.into(), value });
    }

    /// Any state becomes an ordinary input.
    pub fn clear_outputs(&mut self) {
        self.roles.state_count = 0;
        self.outputs.clear();
    }

    /// Adds a node, and returns all its results.
    pub fn add_node(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>, TypeError> {
        let types: Vec<_> = operands.iter().map(|&value| self.ty(value)).collect();
        let (types, index) = (op.infer(&types)?, self.nodes.len());
        let results: Vec<_> = types.into_iter().map(|ty| self.define(ty, Some(index))).collect();
        let origin = self.current_origin.clone();
        self.nodes.push(Node { op, operands: operands.to_vec(), results: results.clone(), origin });
        Ok(results)
    }

    /// Adds a node, and returns its first result.
    pub fn add(&mut self, op: Op, operands: &[Value]) -> Result<Value, TypeError> {
        Ok(self.add_node(op, operands)?[0])
    }

    fn define(&mut self, ty: TensorType, node: Option<usize>) -> Value {
        self.values.push(Definition { ty, name: None, node });
        Value(self.values.len() as u32 - 1)
    }
}
