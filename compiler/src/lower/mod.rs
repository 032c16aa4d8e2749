//! Lowering: from a graph as written to one of core ops, with no dead code and no empty operands.

mod empty;

use graphshot_ir::{Graph, Node, Op, Port, TypeError, Value};

/// The same program in core ops, each with one result that some output needs.
///
/// No node reads an empty tensor, and an empty value is an input or a constant. Loops and branches
/// are exempt from all this, and their regions are lowered.
pub fn lower(graph: &Graph) -> Graph {
    let core = translate(graph, |core, node, operands| match &node.op {
        Op::Composite(composite) => composite.expand(core, operands),
        op => core.add_node(op.map_regions(lower), operands),
    });
    let filled = translate(&core, |filled, node, operands| {
        if node.op.is_control() {
            return filled.add_node(node.op.clone(), operands);
        }
        Ok(vec![empty::add(filled, &node.op, operands, core.ty(node.results[0]))?])
    });
    translate(&filled, |live, node, operands| live.add_node(node.op.clone(), operands))
}

/// For each value, by its index: whether it depends on no input, and on no loop or branch.
#[doc(hidden)]
pub fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut constant = vec![false; graph.values().len()];
    for node in graph.nodes().iter().filter(|node| !node.op.is_control()) {
        let is_constant = node.operands.iter().all(|operand| constant[operand.index()]);
        node.results.iter().for_each(|result| constant[result.index()] = is_constant);
    }
    constant
}

/// Copies a graph, with whatever `replace` adds in place of each node that an output needs.
pub(crate) fn translate(
    old: &Graph,
    replace: impl FnMut(&mut Graph, &Node, &[Value]) -> Result<Vec<Value>, TypeError>,
) -> Graph {
    translate_as(old.name(), old.inputs(), old, replace)
}

/// Like [`translate`], under another name and with only these inputs. No output may need another.
pub(crate) fn translate_as(
    name: &str,
    inputs: &[Port],
    old: &Graph,
    mut replace: impl FnMut(&mut Graph, &Node, &[Value]) -> Result<Vec<Value>, TypeError>,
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
