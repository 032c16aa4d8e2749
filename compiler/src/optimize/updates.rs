//! Updates: scatters into a state, such as the write of one row of a cache.

use std::borrow::Cow;

use graphshot_ir::{Graph, Node, Op, Value};

use crate::graphs;

fn behind_reshapes(graph: &Graph, mut value: Value) -> Value {
    while let Some(Node { op: Op::Reshape { .. }, operands, .. }) = graph.producer(value) {
        value = operands[0];
    }
    value
}

fn scatters_into(graph: &Graph, value: Value, input: usize) -> bool {
    graph.producer(value).is_some_and(|node| {
        matches!(node.op, Op::Scatter { .. })
            && behind_reshapes(graph, node.operands[0]) == graph.inputs()[input].value
    })
}

/// Whether an output is a state with some elements replaced, as a cache is. Such a value is stored
/// only in the state, and read from there.
pub fn is_update(graph: &Graph, output: usize) -> bool {
    let mut states = graph.states();
    states.any(|(from, to)| to == output && scatters_into(graph, graph.outputs()[to].value, from))
}

/// Has a scatter into a transposed state go into the state itself, and transposes its result.
/// PyTorch exports a cache's update between two transposes, which then cancel.
pub fn scatter_untransposed(graph: Graph) -> Graph {
    if graph.states().len() == 0 {
        return graph;
    }
    graphs::translate(&graph, |new, node, operands| {
        if let Op::Scatter { axis, combine } = node.op
            && let Some(Node { op: Op::Transpose { order }, operands: from, .. }) =
                graph.producer(behind_reshapes(&graph, node.operands[0]))
            && let Some((input, _)) = graph.states().find(|s| graph.inputs()[s.0].value == from[0])
            && order.iter().map(|&axis| &graph.shape(from[0])[axis]).eq(new.shape(operands[0]))
        {
            let mut back = Vec::from_iter(0..order.len());
            back.sort_by_key(|&axis| order[axis]);
            let indices = new.add(Op::Transpose { order: back.clone() }, &[operands[1]])?;
            let updates = new.add(Op::Transpose { order: back }, &[operands[2]])?;
            let operands = [new.inputs()[input].value, indices, updates];
            let next = new.add(Op::Scatter { axis: order[axis], combine }, &operands)?;
            return new.add_node(Op::Transpose { order: order.clone() }, &[next]);
        }
        new.add_node(node.op.clone(), operands)
    })
}

/// Drops the reshapes that hide an update, since a dense buffer holds the same bytes without them.
pub fn expose_updates(graph: &Graph) -> Cow<'_, Graph> {
    let mut exposed = Cow::Borrowed(graph);
    for (input, output) in graph.states() {
        let value = behind_reshapes(graph, graph.outputs()[output].value);
        if scatters_into(graph, value, input) {
            exposed.to_mut().replace_output(output, value);
        }
    }
    exposed
}
