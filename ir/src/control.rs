//! Loops and branches. Their bodies are graphs of their own, which read nothing but their inputs.

use std::ops::Deref;
use std::sync::Arc;

use crate::infer::require;
use crate::{DType, Graph, Node, Op, Port, TensorType, TypeError, Value};

/// The trip limit of a loop that states none.
pub const DEFAULT_TRIP_LIMIT: usize = 100_000;
/// How deep loops and branches may nest.
const MAX_NESTING: usize = 16;

/// The body of a loop, or one side of a branch.
#[derive(Clone, Debug)]
pub struct Region(Arc<Graph>);

impl From<Graph> for Region {
    fn from(graph: Graph) -> Self {
        Self(Arc::new(graph))
    }
}

impl Deref for Region {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.0
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.to_string() == other.to_string()
    }
}

impl Op {
    /// None, unless it is a loop or a branch. Each takes all the op's operands but the first.
    pub fn regions(&self) -> &[Region] {
        match self {
            Self::While { body, .. } => std::slice::from_ref(body),
            Self::If { sides } => sides,
            _ => &[],
        }
    }

    pub fn is_control(&self) -> bool {
        !self.regions().is_empty()
    }

    /// The same op, with each of its regions changed.
    pub fn map_regions(&self, mut change: impl FnMut(&Graph) -> Graph) -> Op {
        let mut change = |region: &Region| change(region).into();
        match self {
            Self::While { body, limit } => Self::While { body: change(body), limit: *limit },
            Self::If { sides } => Self::If { sides: sides.each_ref().map(change) },
            op => op.clone(),
        }
    }
}

impl Graph {
    /// Whether it has a loop or a branch.
    pub fn has_control(&self) -> bool {
        self.nodes().iter().any(|node| node.op.is_control())
    }

    /// Its nodes, each followed by those of its regions.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let mut all = Vec::new();
        for node in self.nodes() {
            all.push(node);
            all.extend(node.op.regions().iter().flat_map(|region| region.all_nodes()));
        }
        all
    }

    /// Adds all the nodes of `other`, with these values for its inputs, and returns its outputs.
    /// The nodes keep their origins, and the values lose their names.
    pub fn inline(&mut self, other: &Graph, inputs: &[Value]) -> Result<Vec<Value>, TypeError> {
        let given: Vec<_> = inputs.iter().map(|&value| self.ty(value)).collect();
        check_inputs(other, &given).map_err(|reason| TypeError::new("call", &given, reason))?;
        let mut images = vec![None; other.values().len()];
        for (port, &input) in other.inputs().iter().zip(inputs) {
            images[port.value.index()] = Some(input);
        }
        let image = |images: &[Option<Value>], value: Value| {
            images[value.index()].expect("a value is defined before it is read")
        };
        for node in other.nodes() {
            self.set_origin(node.origin.clone());
            let operands: Vec<_> = node.operands.iter().map(|&x| image(&images, x)).collect();
            for (old, new) in node.results.iter().zip(self.add_node(node.op.clone(), &operands)?) {
                images[old.index()] = Some(new);
            }
        }
        Ok(other.outputs().iter().map(|port| image(&images, port.value)).collect())
    }
}

pub(crate) fn infer(op: &Op, operands: &[&TensorType]) -> Result<Vec<TensorType>, String> {
    let [condition, passed @ ..] = operands else { return Err("it needs a condition".into()) };
    check_condition(condition)?;
    require!(nesting(op) <= MAX_NESTING, "loops and branches nest at most {MAX_NESTING} deep");
    op.regions().iter().try_for_each(|region| check_inputs(region, passed))?;
    let first = &op.regions()[0];
    let mut results = types(first, first.outputs());
    if let Op::While { limit, .. } = op {
        require!((1..=1 << 62).contains(limit), "the trip limit must be from 1 to 2^62");
        require!(results.len() > 1, "the body must give a condition, and carry some value");
        check_condition(&results.remove(0))?;
        require!(results.len() <= passed.len(), "the body gives more values than it takes");
        for ((port, next), &start) in first.inputs().iter().zip(&results).zip(passed) {
            require!(next == start, "`{}` starts as {start}, but becomes {next}", port.name);
        }
    } else {
        let second = &op.regions()[1];
        let others = types(second, second.outputs());
        require!(!results.is_empty(), "it has no result");
        require!(results.len() == others.len(), "its sides differ in their number of results");
        for ((port, a), b) in first.outputs().iter().zip(&results).zip(&others) {
            require!(a == b, "`{}` is {a} on one side, but {b} on the other", port.name);
        }
    }
    Ok(results)
}

fn nesting(op: &Op) -> usize {
    let depth = |region: &Region| region.nodes().iter().map(|node| nesting(&node.op)).max();
    op.regions().iter().map(|region| 1 + depth(region).unwrap_or(0)).max().unwrap_or(0)
}

fn types(graph: &Graph, ports: &[Port]) -> Vec<TensorType> {
    ports.iter().map(|port| graph.ty(port.value).clone()).collect()
}

fn check_condition(ty: &TensorType) -> Result<(), String> {
    require!(ty.dtype == DType::Bool && ty.elements() == 1, "a condition is one bool, not {ty}");
    Ok(())
}

pub(crate) fn check_inputs(graph: &Graph, given: &[&TensorType]) -> Result<(), String> {
    let (name, count) = (graph.name(), graph.inputs().len());
    require!(count == given.len(), "`{name}` takes {count} inputs, not {}", given.len());
    for (port, &found) in graph.inputs().iter().zip(given) {
        let wanted = graph.ty(port.value);
        require!(wanted == found, "`{name}` takes `{}` as {wanted}, not {found}", port.name);
    }
    Ok(())
}
