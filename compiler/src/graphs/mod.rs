//! Making one graph from another.

mod copier;
pub mod limits;

pub use copier::*;
use graphshot_ir::{Binary, DType, Graph, Node, Op, Port, TensorType, TypeError, Value};

/// The values that stand for the results of a node.
type Replacement = Result<Vec<Value>, TypeError>;

/// Copies a graph, with whatever `each` adds in place of a node that an output needs.
pub fn translate(
    old: &Graph,
    each: impl FnMut(&mut Graph, &Node, &[Value]) -> Replacement,
) -> Graph {
    translate_as(old.name(), old.inputs(), old, each).with_roles_of(old)
}

/// Like [`translate`], under another name and with only these inputs. No output may need another.
pub fn translate_as(
    name: &str,
    inputs: &[Port],
    old: &Graph,
    mut replace: impl FnMut(&mut Graph, &Node, &[Value]) -> Replacement,
) -> Graph {
    let mut new = Graph::new(name);
    let mut images = vec![None; old.values().len()];
    let image = |images: &[Option<Value>], value: Value| {
        images[value.index()].expect("a value is defined before it is read")
    };
    for port in inputs {
        let input = new.add_input(&port.name, old.ty(port.value).clone());
        images[port.value.index()] = Some(input.expect("the type was an input's before"));
    }
    for node in live_nodes(old) {
        new.set_origin(node.origin.clone());
        let operands: Vec<_> = node.operands.iter().map(|&x| image(&images, x)).collect();
        let results = replace(&mut new, node, &operands).expect("the node was well typed");
        for (&value, result) in node.results.iter().zip(results) {
            images[value.index()] = Some(result);
            if let Some(name) = old.value_name(value) {
                new.name_value(result, name.clone());
            }
        }
    }
    for port in old.outputs() {
        new.add_output(&port.name, image(&images, port.value));
    }
    new
}

fn live_nodes(graph: &Graph) -> impl Iterator<Item = &Node> {
    let mut needed = vec![false; graph.values().len()];
    graph.outputs().iter().for_each(|port| needed[port.value.index()] = true);
    let mut live = Vec::new();
    for node in graph.nodes().iter().rev() {
        if node.results.iter().any(|result| needed[result.index()]) {
            node.operands.iter().for_each(|operand| needed[operand.index()] = true);
            live.push(node);
        }
    }
    live.into_iter().rev()
}

/// The graph without the nodes that no output needs.
pub fn prune(graph: &Graph) -> Graph {
    translate(graph, copy_node)
}

pub fn copy_node(new: &mut Graph, node: &Node, operands: &[Value]) -> Replacement {
    new.add_node(node.op.clone(), operands)
}

/// Adds a loop of so many trips. `step` gives the next of the carried values, which `passed` starts with.
pub fn repeat(
    g: &mut Graph,
    trips: usize,
    passed: &[Value],
    step: &dyn Fn(&mut Graph, &[Value]) -> Replacement,
) -> Replacement {
    let mut body = Graph::new("body");
    body.set_origin(g.origin().clone());
    let trip = body.add_input("trip", TensorType::new(DType::I64, []))?;
    let inputs = passed
        .iter()
        .enumerate()
        .map(|(at, &x)| body.add_input(&format!("input_{at}"), g.ty(x).clone()));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let next = body.binary_scalar(Binary::Add, trip, 1.0)?;
    let goes_on = body.binary_scalar(Binary::Lt, next, trips as f64)?;
    for (at, value) in [goes_on, next].into_iter().chain(step(&mut body, &inputs)?).enumerate() {
        body.add_output(&format!("output_{at}"), value);
    }
    let starts = [g.scalar(DType::Bool, 1.0), g.scalar(DType::I64, 0.0)];
    let op = Op::While { body: body.into(), limit: trips };
    Ok(g.add_node(op, &[&starts, passed].concat())?.split_off(1))
}
