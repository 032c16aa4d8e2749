//! What one term costs at run time, its operands aside. The unit is an element moved or computed.

use graphshot_ir::{Binary, Op};

use super::algebra::{Algebra, Form};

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
    let work = match &*form.op {
        Op::Conv { .. } => {
            let weights = algebra.shape(form.operands[1]);
            CONTRACTION + written * weights[1..].iter().product::<usize>() as Cost
        }
        Op::MatMul => {
            let left = algebra.shape(form.operands[0]);
            CONTRACTION + written * left[left.len() - 1] as Cost
        }
        Op::SparseMatMul(_) => CONTRACTION,
        Op::Pool { size, .. } => {
            let taps = size.iter().fold(1, |taps: usize, &extent| taps.saturating_mul(extent));
            written * read.min(taps as Cost)
        }
        Op::Binary(Binary::Pow) => 16 * written,
        Op::Binary(Binary::Div) => 4 * written,
        _ => 0,
    };
    read + written + work
}
