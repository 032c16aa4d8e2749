//! Constant folding. Larger constants stay symbolic, so that no weight is copied here.

use egg::Id;
use graphshot_ir::{Op, Tensor};

use super::{Algebra, Form, Rule};

const MAX_LITERAL: usize = 16;

pub(super) const RULES: &[Rule] =
    &[Rule { name: "fold_constant", on_constants: true, apply: fold_constant }];

/// `op(constants)` = its value
fn fold_constant(g: &mut Algebra, form: &Form) -> Option<Id> {
    require!(!matches!(*form.op, Op::Constant(_)));
    let value = g.value(form.term).filter(|value| value.ty().elements() <= MAX_LITERAL)?;
    g.literal(Tensor::from_bytes(value.ty().clone(), value.to_bytes()).ok()?)
}
