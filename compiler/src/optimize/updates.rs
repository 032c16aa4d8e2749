//! Updates: scatters into a state or a carried value, such as the write of one row of a cache.

use graphshot_ir::{Graph, Node, Op, Value};

use crate::graphs;
use crate::graphs::prune;

fn behind_reshapes(graph: &Graph, mut value: Value) -> Value {
    while let Some(Node { op: Op::Reshape { .. }, operands, .. }) = graph.producer(value) {
        value = operands[0];
    }
    value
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

/// Drops the reshapes between a scatter and an output, whose dense buffer holds the same bytes without
/// them. The scatter then writes straight to the output, and its readers find it there.
pub fn expose_updates(mut graph: Graph) -> Graph {
    for output in 0..graph.outputs().len() {
        let value = behind_reshapes(&graph, graph.outputs()[output].value);
        if is_update(&graph, value) {
            graph.replace_output(output, value);
        }
    }
    prune(&graph)
}

pub fn is_update(graph: &Graph, value: Value) -> bool {
    graph.producer(value).is_some_and(|node| matches!(node.op, Op::Scatter { .. }))
}
