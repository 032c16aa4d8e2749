//! Elementwise identities. None loses a NaN, an infinity or the sign of a zero.

use egg::Id;
use graphshot_ir::Binary::{Div, Mul, Pow};
use graphshot_ir::{DType, Op};

use super::{Algebra, Form};
use crate::rewrite::magnitude::normal_range;

rules![
    unit_operand,
    small_power,
    exact_reciprocal,
    identity_cast,
    identity_cast_to_f32,
    lossless_cast_pair
];

/// `x * 1` = `x / 1` = `pow(x, 1)` = `x`
fn unit_operand(g: &mut Algebra, form: &Form) -> Option<Id> {
    let (x, c) = [Mul, Div, Pow].into_iter().find_map(|op| form.with_constant(g, op))?;
    (g.uniform(c)? == 1.0).then_some(x)
}

/// `pow(x, 2)` = `x * x`, `pow(x, 3)` = `x * x * x`, and `pow(x, -1)` = `1 / x`
fn small_power(g: &mut Algebra, form: &Form) -> Option<Id> {
    let (x, exponent) = form.with_constant(g, Pow)?;
    match g.uniform(exponent)? {
        2.0 => g.binary(Mul, x, x),
        3.0 => g.binary(Mul, x, x).and_then(|square| g.binary(Mul, square, x)),
        -1.0 => g.scalar(g.dtype(x), 1.0).and_then(|one| g.binary(Div, one, x)),
        _ => None,
    }
}

/// `x / c` = `x * (1 / c)`, where `1 / c` is a normal power of two, and so exact
fn exact_reciprocal(g: &mut Algebra, form: &Form) -> Option<Id> {
    let (x, c) = form.with_constant(g, Div)?;
    let [least, most] = normal_range(g.dtype(x))?;
    let is_power_of_two = |c: f64| c.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1;
    let is_exact = |c: f64| is_power_of_two(c) && (least..=most).contains(&c.abs().recip());
    require!(g.elements(c)?.into_iter().all(is_exact));
    let one = g.scalar(g.dtype(x), 1.0)?;
    let reciprocal = g.binary(Div, one, c)?;
    g.binary(Mul, x, reciprocal)
}

/// `cast(x, T)` = `x`, where `x` is of type `T`, and that is not f32
fn identity_cast(g: &mut Algebra, form: &Form) -> Option<Id> {
    let Op::Cast(dtype) = *form.op else { return None };
    Some(form.operands[0]).filter(|&x| g.dtype(x) == dtype && dtype != DType::F32)
}

/// `cast(x, f32)` = `x`, where `x` is f32
fn identity_cast_to_f32(g: &mut Algebra, form: &Form) -> Option<Id> {
    require!(*form.op == Op::Cast(DType::F32));
    Some(form.operands[0]).filter(|&x| g.dtype(x) == DType::F32)
}

/// `cast(cast(x, U), T)` = `x`, where `x` is of type `T`, and `U` holds every value of `T`
fn lossless_cast_pair(g: &mut Algebra, form: &Form) -> Option<Id> {
    let Op::Cast(dtype) = *form.op else { return None };
    g.find(form.operands[0], |g, inner| {
        let Op::Cast(wide) = *inner.op else { return None };
        Some(inner.operands[0]).filter(|&x| g.dtype(x) == dtype && holds(wide, dtype))
    })
}

fn holds(wide: DType, narrow: DType) -> bool {
    use DType::*;
    match narrow {
        Bool => true,
        I8 | U8 => matches!(wide, I32 | I64) || wide.is_float(),
        I32 => matches!(wide, I64 | F64),
        F16 | BF16 => matches!(wide, F32 | F64),
        F32 => wide == F64,
        _ => false,
    }
}
