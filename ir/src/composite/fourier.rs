//! The discrete Fourier transform, as a few products with small constant matrices.
//!
//! A length is split into factors, and each factor is one pass of Stockham's form of Cooley-Tukey. A
//! complex tensor has its real and imaginary parts on a first axis of two, so a pass is one real product.

use std::f64::consts::TAU;

use super::{Expanded, extent, movement, select_or};
use crate::Binary::{Add, Div, Eq, Lt, Min, Mul, Rem, Sub};
use crate::infer::require;
use crate::{DType, Graph, Op, Unary, Value};

/// With its two parts, it fills the tile of a product.
const BEST_RADIX: usize = 32;
/// A length with a greater prime factor is transformed as a convolution.
const MAX_RADIX: usize = 256;
/// The square of a position must fit i64.
const MAX_LENGTH: usize = 1 << 30;

pub(super) fn fourier(
    g: &mut Graph,
    parts: [Value; 2],
    axes: &[usize],
    inverse: bool,
) -> Expanded<Vec<Value>> {
    let mut z = movement::stack(g, &parts, 0)?;
    let (shape, sign) = (g.shape(z)[1..].to_vec(), if inverse { 1.0 } else { -1.0 });
    let (first, mut count) = (part(g, z, 0)?, 1.0);
    for (at, &axis) in axes.iter().enumerate() {
        let length = extent(g, first, axis)?;
        require!(!axes[..at].contains(&axis), "it names axis {axis} twice");
        require!(length <= MAX_LENGTH, "an axis has at most 2^30 elements");
        if !shape.contains(&0) {
            let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|x| x.iter().product());
            z = g.reshape(z, &[2, outer, length, inner])?;
            z = transform(g, z, sign)?;
            count *= length as f64;
        }
    }
    if inverse {
        z = g.binary_scalar(Mul, z, 1.0 / count)?;
    }
    z = g.reshape(z, &[&[2], &shape[..]].concat())?;
    Ok(vec![part(g, z, 0)?, part(g, z, 1)?])
}

fn part(g: &mut Graph, z: Value, which: usize) -> Expanded {
    let layer = g.slice_axis(z, 0, which, 1, 1)?;
    Ok(g.reshape_axes(layer, 0..1, &[])?)
}

/// Along `length` in `[2, outer, length, inner]`.
fn transform(g: &mut Graph, mut z: Value, sign: f64) -> Expanded {
    let Some(radices) = radices(g.shape(z)[2]) else { return convolve(g, z, sign) };
    let mut done = 1;
    for radix in radices {
        z = pass(g, z, done, radix, sign)?;
        done *= radix;
    }
    Ok(z)
}

/// Few factors of like size, unless a prime is too large.
fn radices(mut length: usize) -> Option<Vec<usize>> {
    let mut primes = Vec::new();
    for prime in 2..=MAX_RADIX {
        while length.is_multiple_of(prime) {
            primes.push(prime);
            length /= prime;
        }
    }
    let share = |count| {
        let mut radices = vec![1; count];
        for &prime in primes.iter().rev() {
            let least = radices.iter_mut().min()?;
            *least = Some(*least * prime).filter(|&radix| radix <= BEST_RADIX.max(prime))?;
        }
        Some(radices)
    };
    (0..=primes.len()).find_map(share).filter(|_| length == 1)
}

/// From interleaved transforms of length `done` to those of `done * radix`.
fn pass(g: &mut Graph, z: Value, done: usize, radix: usize, sign: f64) -> Expanded {
    let (shape, dtype) = (g.shape(z).to_vec(), g.dtype(z));
    let (outer, inner) = (shape[1], shape[2] / (done * radix) * shape[3]);
    let mut z = g.reshape(z, &[2, outer, done, radix, inner])?;
    if done > 1 {
        let (rows, columns) = (g.positions(&[done, 1, 1], 0)?, g.positions(&[radix, 1], 0)?);
        let steps = g.binary(Mul, rows, columns)?;
        let twiddles = roots(g, steps, done * radix, sign, dtype)?;
        z = multiply(g, z, twiddles)?;
    }
    let (rows, columns) = (g.positions(&[radix, 1], 0)?, g.positions(&[radix], 0)?);
    let steps = g.binary(Mul, rows, columns)?;
    let [cos, sin] = roots(g, steps, radix, sign, dtype)?;
    let negated = g.unary(Unary::Neg, sin)?;
    let top = g.add(Op::Concat { axis: 1 }, &[cos, sin])?;
    let bottom = g.add(Op::Concat { axis: 1 }, &[negated, cos])?;
    let matrix = g.add(Op::Concat { axis: 0 }, &[top, bottom])?;

    z = g.transpose(z, &[1, 2, 4, 0, 3])?;
    z = g.reshape(z, &[outer * done * inner, 2 * radix])?;
    z = g.matmul(z, matrix)?;
    z = g.reshape(z, &[outer, done, inner, 2, radix])?;
    z = g.transpose(z, &[3, 0, 4, 1, 2])?;
    Ok(g.reshape(z, &shape)?)
}

/// The parts of `exp(sign * 2 pi i * steps / period)`. They are worked out in f64, and are exact at
/// quarter turns.
fn roots(
    g: &mut Graph,
    steps: Value,
    period: usize,
    sign: f64,
    dtype: DType,
) -> Expanded<[Value; 2]> {
    let steps = g.binary_scalar(Rem, steps, period as f64)?;
    let steps = g.cast(steps, DType::F64)?;
    let turns = g.binary_scalar(Div, steps, period as f64)?;
    let (angles, phases) =
        (g.binary_scalar(Mul, turns, sign * TAU)?, g.binary_scalar(Rem, turns, 0.5)?);
    let mut wave = |op, zero_at| -> Expanded {
        let (values, is_zero) = (g.unary(op, angles)?, g.binary_scalar(Eq, phases, zero_at)?);
        let zero = g.scalar(DType::F64, 0.0);
        let values = g.select(is_zero, zero, values)?;
        Ok(g.cast(values, dtype)?)
    };
    Ok([wave(Unary::Cos, 0.25)?, wave(Unary::Sin, 0.0)?])
}

/// It reads `z` only through slices, so the kernel before it stores nothing more for it.
fn multiply(g: &mut Graph, z: Value, [real, imaginary]: [Value; 2]) -> Expanded {
    let negated = g.unary(Unary::Neg, imaginary)?;
    let ones = vec![1; g.shape(z).len() - 1 - g.shape(real).len()];
    let mut term = |which, factors: [Value; 2]| -> Expanded {
        let (layer, factors) = (part(g, z, which)?, movement::stack(g, &factors, 0)?);
        let factors = g.reshape_axes(factors, 1..1, &ones)?;
        Ok(g.binary(Mul, layer, factors)?)
    };
    let (first, second) = (term(0, [real, imaginary])?, term(1, [negated, real])?);
    Ok(g.binary(Add, first, second)?)
}

/// Bluestein's method: `jk = (j² + k² - (k - j)²) / 2` makes the transform a convolution with a
/// chirp, which may be padded to a power of two.
fn convolve(g: &mut Graph, z: Value, sign: f64) -> Expanded {
    let (length, dtype) = (g.shape(z)[2], g.dtype(z));
    let padded = (2 * length - 1).next_power_of_two();
    let (positions, end) = (g.positions(&[padded, 1], 0)?, g.scalar(DType::I64, padded as f64));
    let backward = g.binary(Sub, end, positions)?;
    let distances = g.binary(Min, positions, backward)?;
    let (squares, is_near) =
        (g.binary(Mul, distances, distances)?, g.binary_scalar(Lt, distances, length as f64)?);
    let own = g.slice_axis(squares, 0, 0, 1, length)?;
    let chirp = roots(g, own, 2 * length, sign, dtype)?;

    let filter = roots(g, squares, 2 * length, -sign, DType::F64)?;
    let filter = movement::stack(g, &filter, 0)?;
    let filter = select_or(g, is_near, filter, 0.0)?;
    let filter = g.reshape(filter, &[2, 1, padded, 1])?;
    let filter = transform(g, filter, -1.0)?;
    let filter = g.binary_scalar(Div, filter, padded as f64)?;
    let filter = g.cast(filter, dtype)?;
    let filter = [part(g, filter, 0)?, part(g, filter, 1)?];

    let (mut z, zero) = (multiply(g, z, chirp)?, g.scalar(dtype, 0.0));
    z = g.add(Op::Pad { before: vec![0; 4], after: vec![0, 0, padded - length, 0] }, &[z, zero])?;
    z = transform(g, z, -1.0)?;
    z = multiply(g, z, filter)?;
    z = transform(g, z, 1.0)?;
    z = g.slice_axis(z, 2, 0, 1, length)?;
    multiply(g, z, chirp)
}
