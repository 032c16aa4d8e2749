//! Functions of elements that have no instruction of their own.

use std::f64::consts::{FRAC_PI_2, PI};

use super::{Expanded, reciprocal, select_or};
use crate::Binary::{Add, And, Div, Eq, Gt, Lt, Or, Rem, Sub, Xor};
use crate::{Graph, Unary, Value};

pub(super) fn rsqrt(g: &mut Graph, x: Value) -> Expanded {
    let root = g.unary(Unary::Sqrt, x)?;
    reciprocal(g, root)
}

/// The result takes the divisor's sign, even where it is zero.
pub(super) fn modulo(g: &mut Graph, x: Value, divisor: Value) -> Expanded {
    let remainder = g.binary(Rem, x, divisor)?;
    if g.dtype(x).is_unsigned() {
        return Ok(remainder);
    }
    let is_negative = g.binary_scalar(Lt, divisor, 0.0)?;
    let is_left_negative = g.binary_scalar(Lt, remainder, 0.0)?;
    let differs = g.binary(Xor, is_left_negative, is_negative)?;
    let raised = g.binary(Add, remainder, divisor)?;
    let moved = g.select(differs, raised, remainder)?;
    let mut zero = remainder;
    if g.dtype(x).is_float() {
        // These zeros keep the remainder's derivative, which constants would lose.
        let flipped = g.unary(Unary::Neg, remainder)?;
        let (below, above) =
            (g.binary_scalar(Add, flipped, 0.0)?, g.binary_scalar(Add, remainder, 0.0)?);
        let below = g.unary(Unary::Neg, below)?;
        zero = g.select(is_negative, below, above)?;
    }
    let is_zero = g.binary_scalar(Eq, remainder, 0.0)?;
    Ok(g.select(is_zero, zero, moved)?)
}

/// As in C, at zeros and infinities too. The smaller operand is divided by the greater, so the
/// derivative is finite on both axes.
pub(super) fn atan2(g: &mut Graph, y: Value, x: Value) -> Expanded {
    let (height, width) = (g.unary(Unary::Abs, y)?, g.unary(Unary::Abs, x)?);
    let (is_down, is_left) = (has_minus(g, y)?, has_minus(g, x)?);
    let is_steep = g.binary(Gt, height, width)?;
    let (smaller, greater) = (g.select(is_steep, x, y)?, g.select(is_steep, y, x)?);
    let mut ratio = g.binary(Div, smaller, greater)?;
    let (is_tie, is_mixed) = (g.binary(Eq, height, width)?, g.binary(Xor, is_down, is_left)?);
    for (size, slope) in [(0.0, 0.0), (f64::INFINITY, 1.0)] {
        let has_size = g.binary_scalar(Eq, width, size)?;
        let (is_undefined, slope) =
            (g.binary(And, is_tie, has_size)?, signed(g, is_mixed, slope, x)?);
        ratio = g.select(is_undefined, slope, ratio)?;
    }
    let angle = g.unary(Unary::Atan, ratio)?;
    let (quarter, half) = (signed(g, is_down, FRAC_PI_2, x)?, signed(g, is_down, PI, x)?);
    let (steep, left) = (g.binary(Sub, quarter, angle)?, g.binary(Add, half, angle)?);
    let shallow = g.select(is_left, left, angle)?;
    Ok(g.select(is_steep, steep, shallow)?)
}

/// True of -0.0 too.
fn has_minus(g: &mut Graph, x: Value) -> Expanded {
    let inverse = reciprocal(g, x)?;
    let (own, inverted) = (g.binary_scalar(Lt, x, 0.0)?, g.binary_scalar(Lt, inverse, 0.0)?);
    Ok(g.binary(Or, own, inverted)?)
}

fn signed(g: &mut Graph, is_negative: Value, magnitude: f64, like: Value) -> Expanded {
    let negative = g.scalar(g.dtype(like), -magnitude);
    select_or(g, is_negative, negative, magnitude)
}
