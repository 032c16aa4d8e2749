//! Constant arithmetic after a convolution or a matrix product, moved into its weights and bias.
//!
//! These change rounding, so they apply to nothing else. `conv` stands for both ops below.

use egg::Id;
use graphshot_ir::Binary::{Add, Div, Mul, Sub};
use graphshot_ir::{Binary, DType, Op, Unary, broadcast_shapes};

use super::{Algebra, Form};
use crate::rewrite::magnitude::normal_range;

rules![scale_into_weights, negate_weights, subtract_bias, merge_biases, sum_contractions];

/// `(conv(x, w) + b) * c` = `conv(x, w * c) + b * c`, with or without `b`, and for `/` too
fn scale_into_weights(g: &mut Algebra, form: &Form) -> Option<Id> {
    let (op, (y, c)) =
        [Mul, Div].into_iter().find_map(|op| Some((op, form.with_constant(g, op)?)))?;
    let (product, bias) = biased(g, y, is_contraction)?;
    let bias = match bias {
        Some(bias) => Some(combine(g, op, bias, c)?),
        None => None,
    };
    let scaled = scale(g, op, product, c)?;
    bias.map_or(Some(scaled), |bias| g.binary(Add, scaled, bias))
}

/// `c - (conv(x, w) + b)` = `conv(x, -w) + (c - b)`, with or without `b`
fn negate_weights(g: &mut Algebra, form: &Form) -> Option<Id> {
    let (c, y) = form.binary(Sub).filter(|&(c, _)| g.is_constant(c))?;
    let (product, bias) = biased(g, y, is_contraction)?;
    let bias = bias.map_or(Some(c), |bias| combine(g, Sub, c, bias))?;
    let minus_one = g.scalar(g.dtype(y), -1.0)?;
    let negated = scale(g, Mul, product, minus_one)?;
    g.binary(Add, negated, bias)
}

/// `y - c` = `y + (-c)`, so that the other rules need know only one kind of bias
fn subtract_bias(g: &mut Algebra, form: &Form) -> Option<Id> {
    let (y, c) = form.with_constant(g, Sub)?;
    biased(g, y, is_sum_of_products)?;
    let negated = g.add(Op::Unary(Unary::Neg), &[c])?;
    g.binary(Add, y, negated)
}

/// `(conv + b) + c` = `conv + (b + c)`
fn merge_biases(g: &mut Algebra, form: &Form) -> Option<Id> {
    let (y, c) = form.with_constant(g, Add)?;
    let (product, bias) = biased(g, y, is_sum_of_products)?;
    let bias = combine(g, Add, bias?, c)?;
    g.binary(Add, product, bias)
}

/// `(conv1 + b1) + (conv2 + b2)` = `(conv1 + conv2) + (b1 + b2)`, with one bias or both.
/// With no other reader, the two can then share one accumulator.
fn sum_contractions(g: &mut Algebra, form: &Form) -> Option<Id> {
    let (left, right) = form.binary(Add)?;
    let (first, first_bias) = biased(g, left, is_contraction)?;
    let (second, second_bias) = biased(g, right, is_contraction)?;
    require!(g.shape(first) == g.shape(second));
    require!([left, right, first, second].iter().all(|&x| g.readers(x) <= 1));
    let bias = match (first_bias, second_bias) {
        (Some(a), Some(b)) => combine(g, Add, a, b)?,
        (a, b) => a.or(b)?,
    };
    let sum = g.binary(Add, first, second)?;
    g.binary(Add, sum, bias)
}

fn contracts(form: &Form) -> bool {
    matches!(*form.op, Op::Conv { .. } | Op::MatMul)
}

fn is_contraction(g: &Algebra, y: Id) -> bool {
    g.dtype(y).is_float() && !g.is_constant(y) && g.forms(y).any(|form| contracts(&form))
}

/// A contraction, or the sum of two.
fn is_sum_of_products(g: &Algebra, y: Id) -> bool {
    let mut sums = g.forms(y).filter_map(|form| form.binary(Add));
    is_contraction(g, y) || sums.any(|(a, b)| is_contraction(g, a) && is_contraction(g, b))
}

/// `y` as a value that `accepts` takes, and the constant, if any, that is added to it.
fn biased(g: &mut Algebra, y: Id, accepts: fn(&Algebra, Id) -> bool) -> Option<(Id, Option<Id>)> {
    if accepts(g, y) {
        return Some((y, None));
    }
    let (product, bias) =
        g.find(y, |g, form| form.with_constant(g, Add).filter(|&(x, _)| accepts(g, x)))?;
    Some((product, Some(bias)))
}

/// A bound on the magnitude of `a op b`, for constants.
fn peak_of(g: &Algebra, op: Binary, a: Id, b: Id) -> f64 {
    match op {
        Mul => g.peak(a) * g.peak(b),
        Div => g.peak(a) * g.reciprocal_peak(b),
        _ => g.peak(a) + g.peak(b),
    }
}

/// `a op b` for constants, if it is finite, and no larger a tensor than both of them are.
fn combine(g: &mut Algebra, op: Binary, a: Id, b: Id) -> Option<Id> {
    let elements: usize = broadcast_shapes(g.shape(a), g.shape(b))?.iter().product();
    require!(elements <= g.ty(a).elements().max(g.ty(b).elements()));
    let [_, most] = normal_range(g.dtype(a))?;
    require!(peak_of(g, op, a, b) <= most);
    g.binary(op, a, b)
}

/// The contraction `y` with `weights op c` for its weights, if `c` varies by output channel alone.
fn scale(g: &mut Algebra, op: Binary, y: Id, c: Id) -> Option<Id> {
    let (form, position, trailing) = g.find(y, |g, form| {
        let rank = g.shape(y).len();
        // Which operand is the weights, and the axes after the channels in the result and in them.
        let sides: &[_] = match *form.op {
            Op::Conv { .. } => &[(1, rank - 2, rank - 1)],
            Op::MatMul => &[(1, 0, 0), (0, 1, 1)],
            _ => &[],
        };
        let &(position, _, trailing) = sides.iter().find(|&&(position, after, _)| {
            let mut extents = g.shape(c).iter().rev().enumerate();
            g.is_constant(form.operands[position])
                && extents.all(|(axis, &extent)| {
                    extent == 1 || (axis == after && extent == g.shape(y)[rank - 1 - after])
                })
        })?;
        Some((form.clone(), position, trailing))
    })?;
    let weights = form.operands[position];

    // Weights of any type may end up in f16, the narrowest, where they must not overflow or vanish.
    let ([least, most], peak) = (normal_range(DType::F16)?, peak_of(g, op, weights, c));
    require!(peak == 0.0 || (least..=most).contains(&peak));

    let shape = [vec![g.ty(c).elements()], vec![1; trailing]].concat();
    let column = if g.shape(c).is_empty() || g.shape(c) == shape {
        c
    } else {
        g.add(Op::Reshape { shape }, &[c])?
    };
    let mut operands = form.operands;
    operands[position] = g.binary(op, weights, column)?;
    g.add(Op::clone(&form.op), &operands)
}
