//! What an op equals when its result or an operand has no elements.

use graphshot_ir::{Graph, Op, Tensor, TensorType, TypeError, Value};

/// Adds `op`, whose result has the type `ty`, in a form that reads no empty tensor.
pub(super) fn add(
    graph: &mut Graph,
    op: &Op,
    operands: &[Value],
    ty: &TensorType,
) -> Result<Value, TypeError> {
    if ty.elements() == 0 {
        let nothing = Tensor::from_bytes(ty.clone(), Vec::new());
        return Ok(graph.constant(nothing.expect("an empty tensor takes no bytes")));
    }
    let filled: Vec<_> = operands.iter().copied().filter(|&x| graph.ty(x).elements() > 0).collect();
    if filled.len() == operands.len() {
        return graph.add(op.clone(), operands);
    }
    let fill = match op {
        Op::Concat { .. } if filled.len() > 1 => return graph.add(op.clone(), &filled),
        Op::Concat { .. } | Op::Scatter { .. } => return Ok(filled[0]),
        Op::Pad { .. } => operands[1],
        Op::Reduce { kind, .. } | Op::Pool { kind, .. } => {
            graph.scalar(ty.dtype, kind.identity(ty.dtype))
        }
        Op::Conv { .. } | Op::MatMul | Op::SparseMatMul(_) => graph.scalar(ty.dtype, 0.0),
        _ => unreachable!("{} of an empty tensor is empty or ill typed", op.name()),
    };
    graph.broadcast(fill, &ty.shape)
}
