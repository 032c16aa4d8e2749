//! What each scalar op means, on floats and on integers.
//!
//! Integer results are cut to their own width when they are stored, which makes them wrap.

use super::lanes::Lane;
use crate::{Binary, DType, Element, Reduction, Unary, with_element};

/// A lane that arithmetic is done in. Type inference keeps from it the ops that it does not have.
pub(super) trait Number: Lane + PartialOrd {
    fn unary(op: Unary, dtype: DType, x: &mut [Self]);
    /// A comparison gives zero or one.
    fn binary(op: Binary) -> fn(Self, Self) -> Self;
    /// `a = a op b`, for each pair.
    fn binary_block(op: Binary, a: &mut [Self], b: &[Self]) {
        zip(a, b, Self::binary(op));
    }
    fn from_count(count: usize) -> Self;

    fn identity(kind: Reduction, dtype: DType) -> Self {
        with_element!(dtype, T => Self::load(<T as Element>::from_f64(kind.identity(dtype))))
    }
}

fn map<L: Copy>(x: &mut [L], op: impl Fn(L) -> L) {
    for x in x {
        *x = op(*x);
    }
}

fn zip<L: Copy>(a: &mut [L], b: &[L], op: impl Fn(L, L) -> L) {
    for (a, &b) in a.iter_mut().zip(b) {
        *a = op(*a, b);
    }
}

fn comparison<L: PartialOrd + From<bool>>(op: Binary) -> fn(L, L) -> L {
    match op {
        Binary::Eq => |a, b| (a == b).into(),
        Binary::Ne => |a, b| (a != b).into(),
        Binary::Lt => |a, b| (a < b).into(),
        Binary::Le => |a, b| (a <= b).into(),
        Binary::Gt => |a, b| (a > b).into(),
        Binary::Ge => |a, b| (a >= b).into(),
        _ => unreachable!("{} is not defined on this type", op.name()),
    }
}

impl Number for f64 {
    fn unary(op: Unary, _: DType, x: &mut [f64]) {
        let function: fn(f64) -> f64 = match op {
            Unary::Relu => return map(x, |x| if x <= 0.0 { 0.0 } else { x }),
            Unary::Neg => |x| -x,
            Unary::Abs => f64::abs,
            Unary::Sign => |x| if x == 0.0 { x } else { x.signum() },
            Unary::Floor => f64::floor,
            Unary::Ceil => f64::ceil,
            Unary::Round => f64::round_ties_even,
            Unary::Sqrt => f64::sqrt,
            // These come from libm, and not from the system, so that every machine folds alike.
            Unary::Exp => libm::exp,
            Unary::Expm1 => libm::expm1,
            Unary::Log => libm::log,
            Unary::Log1p => libm::log1p,
            Unary::Erf => libm::erf,
            Unary::Sigmoid => |x| 1.0 / (1.0 + libm::exp(-x)),
            Unary::Sin => libm::sin,
            Unary::Cos => libm::cos,
            Unary::Tan => libm::tan,
            Unary::Asin => libm::asin,
            Unary::Acos => libm::acos,
            Unary::Atan => libm::atan,
            Unary::Sinh => libm::sinh,
            Unary::Cosh => libm::cosh,
            Unary::Tanh => libm::tanh,
            Unary::Asinh => libm::asinh,
            Unary::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
            Unary::Atanh => libm::atanh,
            Unary::Not => unreachable!("not is not defined on floats"),
        };
        map(x, function);
    }

    fn binary(op: Binary) -> fn(f64, f64) -> f64 {
        match op {
            Binary::Add => |a, b| a + b,
            Binary::Sub => |a, b| a - b,
            Binary::Mul => |a, b| a * b,
            Binary::Div => |a, b| a / b,
            Binary::Rem => |a, b| a % b,
            Binary::Pow => libm::pow,
            Binary::Min => |a, b| pick(a, b, a.total_cmp(&b).is_le()),
            Binary::Max => |a, b| pick(a, b, a.total_cmp(&b).is_ge()),
            _ => comparison(op),
        }
    }

    /// The common ops get loops of their own, which the optimizer can vectorize.
    fn binary_block(op: Binary, a: &mut [f64], b: &[f64]) {
        match op {
            Binary::Add => zip(a, b, |a, b| a + b),
            Binary::Sub => zip(a, b, |a, b| a - b),
            Binary::Mul => zip(a, b, |a, b| a * b),
            _ => zip(a, b, Self::binary(op)),
        }
    }

    fn from_count(count: usize) -> f64 {
        count as f64
    }
}

/// One of two floats, where NaN always wins.
fn pick(a: f64, b: f64, first: bool) -> f64 {
    if a.is_nan() || (first && !b.is_nan()) { a } else { b }
}

impl Number for i64 {
    fn unary(op: Unary, dtype: DType, x: &mut [i64]) {
        let function: fn(i64) -> i64 = match op {
            Unary::Neg => i64::wrapping_neg,
            Unary::Abs => i64::wrapping_abs,
            Unary::Sign => i64::signum,
            Unary::Relu => |x| x.max(0),
            Unary::Not if dtype == DType::Bool => |x| x ^ 1,
            Unary::Not => |x| !x,
            _ => unreachable!("{} is not defined on integers", op.name()),
        };
        map(x, function);
    }

    fn binary(op: Binary) -> fn(i64, i64) -> i64 {
        match op {
            Binary::Add => i64::wrapping_add,
            Binary::Sub => i64::wrapping_sub,
            Binary::Mul => i64::wrapping_mul,
            Binary::Div => |a, b| if b == 0 { 0 } else { a.wrapping_div(b) },
            Binary::Rem => |a, b| a.checked_rem(b).unwrap_or(0),
            Binary::Pow => integer_power,
            Binary::Min => i64::min,
            Binary::Max => i64::max,
            Binary::And => |a, b| a & b,
            Binary::Or => |a, b| a | b,
            Binary::Xor => |a, b| a ^ b,
            Binary::Shl => |a, b| a.unbounded_shl(u32::try_from(b).unwrap_or(u32::MAX)),
            Binary::Shr => |a, b| a.unbounded_shr(u32::try_from(b).unwrap_or(u32::MAX)),
            _ => comparison(op),
        }
    }

    fn from_count(count: usize) -> i64 {
        count as i64
    }
}

impl Number for u64 {
    fn unary(op: Unary, _: DType, x: &mut [u64]) {
        let function: fn(u64) -> u64 = match op {
            Unary::Neg => u64::wrapping_neg,
            Unary::Abs | Unary::Relu => |x| x,
            Unary::Sign => |x| x.min(1),
            Unary::Not => |x| !x,
            _ => unreachable!("{} is not defined on integers", op.name()),
        };
        map(x, function);
    }

    fn binary(op: Binary) -> fn(u64, u64) -> u64 {
        match op {
            Binary::Add => u64::wrapping_add,
            Binary::Sub => u64::wrapping_sub,
            Binary::Mul => u64::wrapping_mul,
            Binary::Div => |a, b| a.checked_div(b).unwrap_or(0),
            Binary::Rem => |a, b| a.checked_rem(b).unwrap_or(0),
            Binary::Pow => |a, b| wrapping_power(a as i64, b) as u64,
            Binary::Min => u64::min,
            Binary::Max => u64::max,
            Binary::And => |a, b| a & b,
            Binary::Or => |a, b| a | b,
            Binary::Xor => |a, b| a ^ b,
            Binary::Shl => |a, b| a.unbounded_shl(b.min(64) as u32),
            Binary::Shr => |a, b| a.unbounded_shr(b.min(64) as u32),
            _ => comparison(op),
        }
    }

    fn from_count(count: usize) -> u64 {
        count as u64
    }
}

fn integer_power(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    wrapping_power(base, exponent.unsigned_abs())
}

fn wrapping_power(mut base: i64, mut bits: u64) -> i64 {
    let mut power = 1i64;
    while bits > 0 {
        if bits & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    power
}
