//! Means, norms and softmax.

use super::{Expanded, cast_float, extent, reciprocal};
use crate::Binary::{Add, Div, Mul, Sub};
use crate::infer::require;
use crate::{DType, Graph, Reduction, Unary, Value};

pub(super) fn mean(g: &mut Graph, x: Value, axes: &[usize]) -> Expanded {
    let dtype = g.dtype(x);
    // A narrow integer type may hold neither the sum nor the count.
    let wide = g.cast(
        x,
        if dtype.is_integer() && dtype != DType::U64 { DType::I64 } else { dtype.arithmetic() },
    )?;
    let sum = g.reduce(Reduction::Sum, wide, axes)?;
    let count: usize = axes.iter().map(|&axis| g.shape(x)[axis]).product();
    let mean = g.binary_scalar(Div, sum, count as f64)?;
    Ok(g.cast(mean, dtype)?)
}

/// One multiplication and one addition on `x`, so that both can fold into a convolution.
pub(super) fn batch_norm(
    g: &mut Graph,
    x: Value,
    parameters: [Value; 4],
    epsilon: f64,
) -> Expanded {
    let (dtype, channels) = (g.dtype(x), extent(g, x, 1)?);
    require!(dtype.is_float(), "it takes floats, not {dtype}");
    let all_fit = parameters.iter().all(|&parameter| g.shape(parameter) == [channels]);
    require!(all_fit, "scale, shift, mean and variance must each have the shape [{channels}]");
    let any_f64 = parameters.iter().any(|&parameter| g.dtype(parameter) == DType::F64);
    let wide = if any_f64 { DType::F64 } else { dtype.arithmetic() };
    let [scale, shift, mean, variance] = parameters.map(|p| cast_float(g, p, wide));

    let deviation = deviation(g, variance?, epsilon)?;
    let scale = g.binary(Div, scale?, deviation)?;
    let scaled_mean = g.binary(Mul, mean?, scale)?;
    let shift = g.binary(Sub, shift?, scaled_mean)?;

    let mut column = vec![1; g.shape(x).len() - 1];
    column[0] = channels;
    let [scale, shift] =
        [scale, shift].map(|p| g.cast(p, dtype).and_then(|p| g.reshape(p, &column)));
    let scaled = g.binary(Mul, x, scale?)?;
    Ok(g.binary(Add, scaled, shift?)?)
}

pub(super) fn layer_norm(
    g: &mut Graph,
    x: Value,
    parameters: [Value; 2],
    axis: usize,
    epsilon: f64,
) -> Expanded {
    extent(g, x, axis)?;
    let (axes, dtype) = (Vec::from_iter(axis..g.shape(x).len()), g.dtype(x));
    let centre = mean(g, x, &axes)?;
    let centred = g.binary(Sub, x, centre)?;
    let squares = g.binary(Mul, centred, centred)?;
    let variance = mean(g, squares, &axes)?;
    let deviation = deviation(g, variance, epsilon)?;
    let normalised = times_reciprocal(g, centred, deviation)?;

    let [scale, shift] = parameters.map(|parameter| cast_float(g, parameter, dtype));
    let scaled = g.binary(Mul, normalised, scale?)?;
    let result = g.binary(Add, scaled, shift?)?;
    require!(g.shape(result) == g.shape(x), "scale and shift must broadcast to {:?}", g.shape(x));
    Ok(result)
}

pub(super) fn softmax(g: &mut Graph, x: Value, axis: usize) -> Expanded {
    let shifted = below_peak(g, x, axis)?;
    let powers = g.unary(Unary::Exp, shifted)?;
    let total = g.reduce(Reduction::Sum, powers, &[axis])?;
    times_reciprocal(g, powers, total)
}

pub(super) fn log_softmax(g: &mut Graph, x: Value, axis: usize) -> Expanded {
    let shifted = below_peak(g, x, axis)?;
    let powers = g.unary(Unary::Exp, shifted)?;
    let total = g.reduce(Reduction::Sum, powers, &[axis])?;
    let log_total = g.unary(Unary::Log, total)?;
    Ok(g.binary(Sub, shifted, log_total)?)
}

fn below_peak(g: &mut Graph, x: Value, axis: usize) -> Expanded {
    let peak = g.reduce(Reduction::Max, x, &[axis])?;
    Ok(g.binary(Sub, x, peak)?)
}

fn deviation(g: &mut Graph, variance: Value, epsilon: f64) -> Expanded {
    let padded = g.binary_scalar(Add, variance, epsilon)?;
    Ok(g.unary(Unary::Sqrt, padded)?)
}

/// Divides once for each row, and not for each element.
fn times_reciprocal(g: &mut Graph, x: Value, divisor: Value) -> Expanded {
    let reciprocal = reciprocal(g, divisor)?;
    Ok(g.binary(Mul, x, reciprocal)?)
}
