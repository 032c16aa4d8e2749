//! A loop's body as straight code: its own loops are unrolled, and its branches take both sides.

use std::collections::HashMap;

use graphshot_ir::{Graph, Node, Op, TypeError, Unary, Value};

use crate::analysis::{Count, small_constant};
use crate::graphs::{prune, translate};

/// A body with more ops is left to separate kernels.
const MOST_OPS: usize = 4096;

/// None if it would be too long, or has a loop that is not counted.
pub fn flattened(body: &Graph) -> Option<Graph> {
    let (mut ops, mut inner) = (body.nodes().len(), HashMap::new());
    for node in body.nodes().iter().filter(|node| node.op.is_control()) {
        let trips = if let Op::If { .. } = node.op { 1 } else { Count::of(body, node)?.trips };
        let regions = node.op.regions().iter().map(|x| flattened(x)).collect::<Option<Vec<_>>>()?;
        let each: usize = regions.iter().map(|region| region.nodes().len().max(1)).sum();
        ops = ops.saturating_add(trips.saturating_mul(each));
        inner.insert(*node.results.first()?, (trips, regions));
    }
    let write_out = |new: &mut Graph, node: &Node, operands: &[Value]| {
        let Some((trips, regions)) = inner.get(&node.results[0]) else {
            return new.add_node(node.op.clone(), operands);
        };
        let (mut passed, results) = (operands[1..].to_vec(), node.results.len());
        if let [first, second] = &regions[..] {
            let holds = new.reshape(operands[0], &[])?;
            let fails = new.unary(Unary::Not, holds)?;
            let (a, b) = (side(new, first, holds, &passed)?, side(new, second, fails, &passed)?);
            return a.into_iter().zip(b).map(|(a, b)| new.select(holds, a, b)).collect();
        }
        for _ in 0..*trips {
            let outputs = new.inline(&regions[0], &passed)?;
            passed[..results].copy_from_slice(&outputs[1..]);
        }
        Ok(passed[..results].into())
    };
    (ops <= MOST_OPS).then(|| prune(&translate(body, write_out)))
}

/// Inlines a side of a branch, so that it can report a fault only if it `is_taken`.
fn side(
    new: &mut Graph,
    region: &Graph,
    is_taken: Value,
    passed: &[Value],
) -> Result<Vec<Value>, TypeError> {
    let inputs = region.inputs().iter().map(|port| port.value);
    let mut images = HashMap::<_, _>::from_iter(inputs.zip(passed.iter().copied()));
    for node in region.nodes() {
        new.set_origin(node.origin.clone());
        let mut operands = Vec::from_iter(node.operands.iter().map(|x| images[x]));
        if let Some((at, harmless)) = checked_operand(region, node) {
            let harmless = new.scalar(new.dtype(operands[at]), harmless);
            operands[at] = new.select(is_taken, operands[at], harmless)?;
        }
        images.insert(node.results[0], new.add(node.op.clone(), &operands)?);
    }
    Ok(region.outputs().iter().map(|port| images[&port.value]).collect())
}

/// The operand for which an op may report a fault, and a number for which it would not.
fn checked_operand(graph: &Graph, node: &Node) -> Option<(usize, f64)> {
    match node.op {
        Op::Gather { axis } | Op::Scatter { axis, .. } => {
            let extent = graph.shape(node.operands[0])[axis] as f64;
            let are_good = |all: Vec<f64>| all.iter().all(|x| (-extent..extent).contains(x));
            (!small_constant(graph, node.operands[1]).is_some_and(are_good)).then_some((1, 0.0))
        }
        Op::WrapIndex { .. } | Op::Narrow { .. } => Some((0, 0.0)),
        Op::Assert(_) => Some((0, 1.0)),
        _ => None,
    }
}
