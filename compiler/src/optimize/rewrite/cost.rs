//! What one term costs at run time, its operands aside. The unit is an element moved or computed.

use graphshot_ir::Op;

use super::algebra::{Algebra, Form};
use crate::analysis::{instructions, terms};

/// Signed, so that it can be a difference too.
pub(super) type Cost = i128;

/// More than any op's work, so that no saving elsewhere pays for a second copy of a contraction.
const CONTRACTION: Cost = 1 << 100;

pub(super) fn cost(algebra: &Algebra, form: &Form) -> Cost {
    if form.operands.iter().all(|&operand| algebra.is_constant(operand)) {
        return 0;
    }
    let elements = |x| algebra.ty(x).elements() as Cost;
    let written = elements(form.term);
    // Each operand counts for itself too, so that a shared concatenation is not spelled out again.
    let read: Cost = form.operands.iter().map(|&operand| elements(operand) + 1).sum();
    let operands = Vec::from_iter(form.operands.iter().map(|&operand| algebra.ty(operand)));
    let terms = terms(&form.op, &operands, algebra.ty(form.term)) as Cost;
    let work = match &*form.op {
        Op::Conv { .. } | Op::MatMul | Op::SparseMatMul(_) => CONTRACTION + written * terms,
        Op::Pool { .. } => written * read.min(terms),
        op if op.is_elementwise() => written * (instructions(op, operands.len()) as Cost - 1),
        _ => 0,
    };
    read + written + work
}
