//! All the derivatives by a small tensor: one forward pass for each of its elements.

use std::collections::HashMap;

use super::{DerivativeError, Derived, Dual, push_node};
use crate::{Composite, Graph, Node, Op, Tensor, Value};

const MAX_DIRECTIONS: usize = 256;
const MAX_NODES: usize = 1 << 17;

/// For each output, its derivatives by `x`, with the axes of `x` after its own. The nodes from
/// `first_node` on compute the outputs from `x`. The first `batch` axes of both hold problems that
/// are apart, so one pass serves them all.
pub(crate) fn jacobians(
    g: &mut Graph,
    first_node: usize,
    x: Value,
    outputs: &[Value],
    batch: usize,
) -> Derived<Vec<Value>> {
    let (ty, refuse) = (g.ty(x).clone(), |why: String| Err(DerivativeError(why)));
    let Some((leading, own)) = ty.shape.split_at_checked(batch) else {
        return refuse(format!("{ty} has fewer than {batch} axes"));
    };
    for other in outputs.iter().map(|&y| g.ty(y)).chain([&ty]) {
        if !other.dtype.is_float() {
            return refuse(format!("only floats have derivatives, and not {other}"));
        }
        if !other.shape.starts_with(leading) {
            return refuse(format!("the result {other} does not start with the batch {leading:?}"));
        }
    }
    let directions: usize = own.iter().product();
    if !(1..=MAX_DIRECTIONS).contains(&directions) {
        return refuse(format!(
            "a Jacobian is by 1 to {MAX_DIRECTIONS} elements, not {directions}; `batch` leaves out leading axes"
        ));
    }

    let (nodes, origin) = (g.nodes()[first_node..].to_vec(), g.origin().clone());
    let (mut columns, mut size) = (vec![Vec::new(); outputs.len()], 0);
    for direction in 0..directions {
        let unit = Tensor::vector((0..directions).map(|at| f64::from(at == direction)).collect());
        let unit = g.constant(unit);
        let unit = g.cast(unit, ty.dtype).and_then(|unit| g.reshape(unit, own))?;
        let seed = Dual { value: x, tangent: Ok(Some(g.broadcast(unit, &ty.shape)?)) };
        let duals = push_varying(g, &nodes, HashMap::from([(x, seed)]), &mut size)?;
        g.set_origin(origin.clone());
        for (&y, column) in outputs.iter().zip(&mut columns) {
            column.push(dual_of(&duals, y).tangent_or_zero(g)?);
        }
    }
    let matrices = outputs.iter().zip(columns).map(|(&y, column)| {
        let shape = [g.shape(y), own].concat();
        let stacked = g.add(Op::Composite(Composite::Stack { axis: g.shape(y).len() }), &column)?;
        Ok(g.reshape(stacked, &shape)?)
    });
    matrices.collect()
}

fn dual_of(duals: &HashMap<Value, Dual>, value: Value) -> Dual {
    duals.get(&value).cloned().unwrap_or(Dual::constant(value))
}

/// Adds again, with their tangents, the nodes that depend on `duals`. `size` counts the new ops.
fn push_varying(
    g: &mut Graph,
    nodes: &[Node],
    mut duals: HashMap<Value, Dual>,
    size: &mut usize,
) -> Derived<HashMap<Value, Dual>> {
    for node in nodes {
        let operands = Vec::from_iter(node.operands.iter().map(|&x| dual_of(&duals, x)));
        if !operands.iter().any(Dual::varies) {
            continue;
        }
        let before = g.nodes().len();
        g.set_origin(node.origin.clone());
        duals.extend(node.results.iter().copied().zip(push_node(g, node, operands)?));
        let regions = g.nodes()[before..].iter().flat_map(|node| node.op.regions());
        *size += g.nodes().len() - before + regions.map(|x| x.all_nodes().len()).sum::<usize>();
        if *size > MAX_NODES {
            return Err(DerivativeError(format!("this Jacobian comes to over {MAX_NODES} ops")));
        }
    }
    Ok(duals)
}
