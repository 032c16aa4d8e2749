//! The e-graph's analysis: what is known of every value in a class.

use egg::{Analysis, DidMerge, EGraph, Id};
use graphshot_ir::{Op, Tensor, TensorType, interpret};

use super::term::{Head, OpTable, Term};

/// The largest constant that is computed while rewriting: enough for a value for each channel.
pub(super) const MAX_EVALUATED: usize = 1 << 14;

#[derive(Debug)]
pub(super) struct Facts {
    pub ty: TensorType,
    /// The class depends on no input.
    pub constant: bool,
    /// The contents of a constant, where they are at hand or cheap, and computing them succeeds.
    pub value: Option<Tensor>,
    /// A refit may change the contents, so they are only a guide to its magnitude.
    pub is_replaceable: bool,
}

pub(super) struct Inference {
    pub inputs: Vec<TensorType>,
    pub ops: OpTable,
}

impl Analysis<Term> for Inference {
    type Data = Facts;

    fn make(egraph: &mut EGraph<Term, Self>, term: &Term, _: Id) -> Facts {
        if let Head::Input(position) = term.head {
            let ty = egraph.analysis.inputs[position].clone();
            return Facts { ty, constant: false, value: None, is_replaceable: false };
        }
        let op = egraph.analysis.ops.get(term.head).expect("only an input has no op");
        let operands = || term.operands.iter().map(|&operand| &egraph[operand].data);
        let types: Vec<_> = operands().map(|facts| &facts.ty).collect();
        let ty = op.infer(&types).expect("a term is checked before it is added").swap_remove(0);
        let values: Option<Vec<_>> = operands().map(|facts| facts.value.as_ref()).collect();
        let value = values
            .filter(|values| is_cheap(op, values, &ty))
            .and_then(|values| interpret::evaluate(op, &values).ok()?.pop());
        let is_replaceable =
            op.replaceable_weight().is_some() || operands().any(|facts| facts.is_replaceable);
        Facts { ty, constant: operands().all(|facts| facts.constant), value, is_replaceable }
    }

    fn merge(&mut self, kept: &mut Facts, other: Facts) -> DidMerge {
        let knowledge = |facts: &Facts| (facts.constant, facts.value.is_some());
        let order = knowledge(kept).cmp(&knowledge(&other));
        let is_replaceable = kept.is_replaceable || other.is_replaceable;
        if order.is_lt() {
            *kept = other;
        }
        kept.is_replaceable = is_replaceable;
        DidMerge(order.is_lt(), order.is_gt())
    }
}

fn is_cheap(op: &Op, operands: &[&Tensor], result: &TensorType) -> bool {
    let is_small = |ty: &TensorType| ty.elements() <= MAX_EVALUATED;
    match op {
        // These copy nothing.
        Op::Constant(_) | Op::Transpose { .. } | Op::Broadcast { .. } | Op::Slice { .. } => true,
        Op::Reshape { .. } if operands[0].is_dense() => true,
        Op::Kernel { .. } => false,
        Op::Gather { .. } => is_small(result),
        _ => is_small(result) && operands.iter().all(|operand| is_small(operand.ty())),
    }
}
