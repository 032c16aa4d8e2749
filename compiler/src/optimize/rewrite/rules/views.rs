//! Identities of the ops that only move elements.

use egg::Id;
use graphshot_ir::Op;

use super::{Algebra, Form};

/// Without a limit, a chain of concatenations would fill the e-graph quadratically.
const MAX_PARTS: usize = 256;

rules![
    identity_view,
    reshape_of_reshape,
    transpose_of_transpose,
    implicit_broadcast,
    slice_of_concat,
    concat_of_concat,
];

/// `view(x)` = `x`, where every element stays in its place
fn identity_view(g: &mut Algebra, form: &Form) -> Option<Id> {
    let x = *form.operands.first()?;
    require!(g.shape(x) == g.shape(form.term));
    let keeps_order = match &*form.op {
        Op::Reshape { .. } | Op::Broadcast { .. } | Op::Pad { .. } | Op::Concat { .. } => true,
        Op::Transpose { order } => order.iter().filter(|&&axis| g.shape(x)[axis] > 1).is_sorted(),
        Op::Slice { steps, shape, .. } => has_unit_steps(steps, shape),
        _ => false,
    };
    keeps_order.then_some(x)
}

/// `reshape(reshape(x))` = `reshape(x)`
fn reshape_of_reshape(g: &mut Algebra, form: &Form) -> Option<Id> {
    require!(matches!(*form.op, Op::Reshape { .. }));
    let x = g.find(form.operands[0], |_, inner| {
        matches!(*inner.op, Op::Reshape { .. }).then(|| inner.operands[0])
    })?;
    g.add(Op::clone(&form.op), &[x])
}

/// `transpose(transpose(x, p), q)` = `transpose(x, p[q])`
fn transpose_of_transpose(g: &mut Algebra, form: &Form) -> Option<Id> {
    let Op::Transpose { order: second } = &*form.op else { return None };
    let (x, order) = g.find(form.operands[0], |_, inner| {
        let Op::Transpose { order: first } = &*inner.op else { return None };
        Some((inner.operands[0], second.iter().map(|&axis| first[axis]).collect()))
    })?;
    g.add(Op::Transpose { order }, &[x])
}

/// `op(broadcast(x), y)` = `op(x, y)`, where `op` broadcasts to the same shape anyway
fn implicit_broadcast(g: &mut Algebra, form: &Form) -> Option<Id> {
    require!(form.op.is_elementwise() || matches!(*form.op, Op::Broadcast { .. }));
    let operands = (0..form.operands.len()).find_map(|position| {
        g.find(form.operands[position], |g, inner| {
            require!(matches!(*inner.op, Op::Broadcast { .. }));
            let mut operands = form.operands.clone();
            operands[position] = inner.operands[0];
            let types: Vec<_> = operands.iter().map(|&x| g.ty(x)).collect();
            (form.op.infer(&types).ok()?[0] == *g.ty(form.term)).then_some(operands)
        })
    })?;
    g.add(Op::clone(&form.op), &operands)
}

/// `slice(concat(.., x, ..))` = `x`, where the slice is just that part
fn slice_of_concat(g: &mut Algebra, form: &Form) -> Option<Id> {
    let Op::Slice { starts, steps, shape } = &*form.op else { return None };
    require!(has_unit_steps(steps, shape));
    g.find(form.operands[0], |g, inner| {
        let Op::Concat { axis } = *inner.op else { return None };
        let mut end = 0;
        inner.operands.iter().copied().find(|&part| {
            let start = end;
            end += g.shape(part)[axis];
            start == starts[axis] && g.shape(part) == shape
        })
    })
}

/// `concat(a, concat(b, c))` = `concat(a, b, c)`, on one axis
fn concat_of_concat(g: &mut Algebra, form: &Form) -> Option<Id> {
    require!(matches!(*form.op, Op::Concat { .. }));
    let mut parts = Vec::new();
    for &part in &form.operands {
        let inner = g.find(part, |g, inner| {
            (inner.op == form.op && g.readers(part) <= 1).then(|| inner.operands.clone())
        });
        parts.extend(inner.unwrap_or_else(|| vec![part]));
    }
    require!(parts.len() > form.operands.len() && parts.len() <= MAX_PARTS);
    g.add(Op::clone(&form.op), &parts)
}

fn has_unit_steps(steps: &[isize], shape: &[usize]) -> bool {
    steps.iter().zip(shape).all(|(&step, &extent)| step == 1 || extent == 1)
}
