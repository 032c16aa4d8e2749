//! Smooth activations.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::Expanded;
use crate::Binary::{Add, Mul};
use crate::{Graph, Unary, Value};

pub(super) fn gelu(g: &mut Graph, x: Value, tanh: bool) -> Expanded {
    let step = if tanh {
        let square = g.binary(Mul, x, x)?;
        let cube = g.binary(Mul, square, x)?;
        let correction = g.binary_scalar(Mul, cube, 0.044715)?;
        let corrected = g.binary(Add, x, correction)?;
        let scaled = g.binary_scalar(Mul, corrected, FRAC_2_PI.sqrt())?;
        g.unary(Unary::Tanh, scaled)?
    } else {
        let scaled = g.binary_scalar(Mul, x, FRAC_1_SQRT_2)?;
        g.unary(Unary::Erf, scaled)?
    };
    let gate = g.binary_scalar(Add, step, 1.0)?;
    let half = g.binary_scalar(Mul, x, 0.5)?;
    Ok(g.binary(Mul, half, gate)?)
}

pub(super) fn silu(g: &mut Graph, x: Value) -> Expanded {
    let gate = g.unary(Unary::Sigmoid, x)?;
    Ok(g.binary(Mul, x, gate)?)
}
