//! Identities of sliding windows.

use egg::Id;
use graphshot_ir::{Op, Reduction, Window};

use super::{Algebra, Form};

/// A sum that feeds a convolution may be stored in f16, so it must stay near the size of its terms.
const MAX_TAPS_BEFORE_CONV: usize = 16;

rules![pad_into_conv, global_pool, pool_before_conv];

/// `conv(pad(x, 0), w)` = `conv(x, w)` with more padding
fn pad_into_conv(g: &mut Algebra, form: &Form) -> Option<Id> {
    let Op::Conv { window, groups } = &*form.op else { return None };
    let (x, window) = g.find(form.operands[0], |g, inner| {
        let Op::Pad { before, after } = &*inner.op else { return None };
        require!(g.uniform(inner.operands[1])? == 0.0);
        require!(before[..2] == [0, 0] && after[..2] == [0, 0]);
        let sum = |a: &[usize], b: &[usize]| a.iter().zip(b).map(|(a, b)| a + b).collect();
        let (before, after) = (sum(&window.before, &before[2..]), sum(&window.after, &after[2..]));
        Some((inner.operands[0], Window { before, after, ..window.clone() }))
    })?;
    g.add(Op::Conv { window, groups: *groups }, &[x, form.operands[1]])
}

/// `pool(x)` = `reduce(x)` over the spatial axes, where the window is the whole image
fn global_pool(g: &mut Algebra, form: &Form) -> Option<Id> {
    let Op::Pool { kind, size, window } = &*form.op else { return None };
    require!(is_unpadded(window) && size[..] == g.shape(form.operands[0])[2..]);
    g.add(Op::Reduce { kind: *kind, axes: (2..size.len() + 2).collect() }, &form.operands)
}

/// `sum_pool(conv(x, w))` = `conv(sum_pool(x), w)`, where the convolution is pointwise
fn pool_before_conv(g: &mut Algebra, form: &Form) -> Option<Id> {
    let Op::Pool { kind: Reduction::Sum, size, window } = &*form.op else { return None };
    require!(is_unpadded(window) && size.iter().product::<usize>() <= MAX_TAPS_BEFORE_CONV);
    // In a 16-bit type the sum could overflow where the program as written does not.
    require!(g.dtype(form.term) == g.dtype(form.term).arithmetic());
    let conv = g.find(form.operands[0], |g, inner| {
        let Op::Conv { window, .. } = &*inner.op else { return None };
        let mut steps = window.strides.iter().chain(&g.shape(inner.operands[1])[2..]);
        (is_unpadded(window) && steps.all(|&n| n == 1)).then(|| inner.clone())
    })?;
    let pooled = g.add(Op::clone(&form.op), &conv.operands[..1])?;
    g.add(Op::clone(&conv.op), &[pooled, conv.operands[1]])
}

fn is_unpadded(window: &Window) -> bool {
    window.before.iter().chain(&window.after).all(|&pad| pad == 0)
}
