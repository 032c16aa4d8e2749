//! Values that a refit may change, and which of them it can compute.

use graphshot_ir::{Binary, DType, Graph, Node, Op, Unary};
use graphshot_runtime::format::Operation;

/// For each value, by its index: whether it depends on a replaceable weight.
pub fn replaceable_values(graph: &Graph) -> Vec<bool> {
    let mut is_replaceable = vec![false; graph.values().len()];
    for node in graph.nodes() {
        is_replaceable[node.results[0].index()] = node.op.replaceable_weight().is_some()
            || node.operands.iter().any(|operand| is_replaceable[operand.index()]);
    }
    is_replaceable
}

/// What does the node's work in a plan's recipes. Any other op on replaceable weights is left to the GPU.
pub fn recipe_operation(graph: &Graph, node: &Node, is_replaceable: &[bool]) -> Option<Operation> {
    let is_zero = |fill: &Node| matches!(&fill.op, Op::Constant(c) if c.tensor.to_bytes().iter().all(|&byte| byte == 0));
    let is_readable = |dtype: DType| dtype.is_float() || matches!(dtype, DType::I8 | DType::U8);
    Some(match node.op {
        Op::Constant(_) => Operation::Given,
        Op::Concat { .. } => Operation::Join,
        ref op if op.is_view() => Operation::Pick,
        Op::Pad { .. } if graph.producer(node.operands[1]).is_some_and(is_zero) => Operation::Pick,
        Op::Gather { .. } if !is_replaceable[node.operands[1].index()] => Operation::Pick,
        _ if !graph.dtype(node.results[0]).is_float() => return None,
        Op::Cast(_) if is_readable(graph.dtype(node.operands[0])) => Operation::Cast,
        Op::Unary(Unary::Neg) => Operation::Neg,
        Op::Unary(Unary::Abs) => Operation::Abs,
        Op::Unary(Unary::Sqrt) => Operation::Sqrt,
        Op::Binary(Binary::Add) => Operation::Add,
        Op::Binary(Binary::Sub) => Operation::Sub,
        Op::Binary(Binary::Mul) => Operation::Mul,
        Op::Binary(Binary::Div) => Operation::Div,
        _ => return None,
    })
}
