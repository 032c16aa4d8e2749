//! What is known of a scatter's indices from the ops that make them.

use std::ops::Add;

use graphshot_ir::{Binary, DType, Graph, Node, Op, TensorType, Value};

use super::constants::as_ramp;
use crate::index::{Index, Variable, maps};

/// Indices that take more ops than this to follow count as varying along every axis.
const MAX_FOLLOWED: usize = 64;

/// Whether no two indices along the axis name one place of so many: there is only one, or they count
/// up from some start, as the positions of new tokens do.
pub fn has_distinct_places(graph: &Graph, indices: Value, axis: usize, extent: usize) -> bool {
    let shape = graph.shape(indices);
    shape[axis] == 1
        || (shape[axis] <= extent && counts_up(graph, indices, &maps::axis_variables(shape), axis))
}

/// Whether the element at the point is one greater for each step along `Variable::Axis(axis)`.
fn counts_up(graph: &Graph, mut value: Value, point: &[Index], axis: usize) -> bool {
    let (mut point, along) = (point.to_vec(), Variable::Axis(axis));
    while let Some(Node { op, operands, .. }) = graph.producer(value) {
        let read = |&x: &Value| (x, maps::operand_point(op, &point, graph.shape(x)));
        let varies = |(_, point): &(Value, Vec<Index>)| point.iter().any(|x| x.pace(along) > 0.0);
        let rise = |steps: &[i64]| {
            let rises = point.iter().zip(steps).map(|(index, &step)| index.clone() * step);
            Some(rises.fold(Index::ZERO, Index::add).axis_factors(TensorType::MAX_RANK)?[axis])
        };
        match op {
            Op::Iota { .. } => return rise(&[1]) == Some(1),
            Op::Constant(constant) => {
                let ramp = as_ramp(&constant.tensor.to_f64(), constant.tensor.shape());
                return ramp.and_then(|(_, steps)| rise(&steps)) == Some(1);
            }
            Op::Cast(DType::I64) if graph.dtype(operands[0]) == DType::I32 => value = operands[0],
            Op::Binary(Binary::Sub) if !varies(&read(&operands[1])) => {
                (value, point) = read(&operands[0])
            }
            _ if op.is_view() || *op == Op::Binary(Binary::Add) => {
                let mut varying = operands.iter().map(read).filter(varies);
                let (Some(only), None) = (varying.next(), varying.next()) else { return false };
                (value, point) = only;
            }
            _ => return false,
        }
    }
    false
}

/// For each axis of a value, whether its elements may differ along it.
pub fn varying_axes(graph: &Graph, value: Value) -> Vec<bool> {
    let mut varies = vec![false; graph.ty(value).rank()];
    let (mut pending, mut followed) = (vec![(value, maps::axis_variables(graph.shape(value)))], 0);
    while let Some((value, mut point)) = pending.pop() {
        followed += 1;
        if let Some(node) = graph.producer(value).filter(|_| followed <= MAX_FOLLOWED) {
            if node.op.is_elementwise() || node.op.is_view() {
                let read = |&x: &Value| (x, maps::operand_point(&node.op, &point, graph.shape(x)));
                pending.extend(node.operands.iter().map(read));
                continue;
            }
            if let Op::Constant(constant) = &node.op {
                point = maps::broadcast(&point, constant.tensor.without_repeats().shape());
            }
        }
        for (axis, varies) in varies.iter_mut().enumerate() {
            *varies |= point.iter().any(|index| index.pace(Variable::Axis(axis)) > 0.0);
        }
    }
    varies
}
