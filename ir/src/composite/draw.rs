//! Counter-based random numbers: each is a function of a seed, a stream and its own position.
//!
//! The function is that of SplitMix64 (Steele, Lea and Flood, 2014), whose state is a counter.

use std::f64::consts::TAU;

use super::Expanded;
use crate::infer::require;
use crate::{Binary, DType, Graph, Op, Tensor, TensorType, Unary, Value};

/// What [`Composite::Draw`](super::Composite::Draw) gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Any i64.
    Bits,
    /// Floats between 0 and 1, and never either.
    Uniform,
    Normal,
}

pub(super) fn draw(
    g: &mut Graph,
    keys: [Value; 2],
    kind: Distribution,
    ty: &TensorType,
) -> Expanded {
    let is_key = |&x: &Value| g.dtype(x) == DType::I64 && g.ty(x).elements() == 1;
    require!(keys.iter().all(is_key), "the seed and the stream are one i64 each");
    match kind {
        Distribution::Bits => require!(ty.dtype == DType::I64, "it gives i64"),
        _ => require!(matches!(ty.dtype, DType::F32 | DType::F64), "it gives f32 or f64"),
    }
    let (seed, stream) = (g.reshape(keys[0], &[])?, g.reshape(keys[1], &[])?);
    let zero = g.scalar(DType::I64, 0.0);
    let streams = output(g, seed, zero)?;
    let key = output(g, streams, stream)?;
    let positions = g.add(Op::Iota { length: ty.elements() }, &[])?;
    let positions = g.reshape(positions, &ty.shape)?;
    match kind {
        Distribution::Bits => output(g, key, positions),
        Distribution::Uniform => uniform(g, key, positions, ty.dtype),
        // The Box-Muller transform.
        Distribution::Normal => {
            let even = with(g, Binary::Mul, positions, 2)?;
            let odd = with(g, Binary::Add, even, 1)?;
            let (a, b) = (uniform(g, key, even, ty.dtype)?, uniform(g, key, odd, ty.dtype)?);
            let log = g.unary(Unary::Log, a)?;
            let square = g.binary_scalar(Binary::Mul, log, -2.0)?;
            let angle = g.binary_scalar(Binary::Mul, b, TAU)?;
            let (radius, cosine) = (g.unary(Unary::Sqrt, square)?, g.unary(Unary::Cos, angle)?);
            Ok(g.binary(Binary::Mul, radius, cosine)?)
        }
    }
}

/// The middle of one of 2^bits equal steps. No operation in it rounds.
fn uniform(g: &mut Graph, key: Value, counter: Value, dtype: DType) -> Expanded {
    let bits = if dtype == DType::F64 { 52 } else { 23 };
    let word = output(g, key, counter)?;
    let step = high_bits(g, word, bits)?;
    let step = g.cast(step, dtype)?;
    let middle = g.binary_scalar(Binary::Add, step, 0.5)?;
    Ok(g.binary_scalar(Binary::Mul, middle, 1.0 / (1u64 << bits) as f64)?)
}

/// What a generator that is seeded with `key` gives after `counter` earlier numbers.
fn output(g: &mut Graph, key: Value, counter: Value) -> Expanded {
    let steps = with(g, Binary::Add, counter, 1)?;
    let distance = with(g, Binary::Mul, steps, 0x9e37_79b9_7f4a_7c15)?;
    let mut word = g.binary(Binary::Add, key, distance)?;
    for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
        let shifted = high_bits(g, word, 64 - shift)?;
        word = g.binary(Binary::Xor, word, shifted)?;
        if factor != 1 {
            word = with(g, Binary::Mul, word, factor)?;
        }
    }
    Ok(word)
}

fn high_bits(g: &mut Graph, word: Value, count: u64) -> Expanded {
    let signed = with(g, Binary::Shr, word, 64 - count)?;
    with(g, Binary::And, signed, (1 << count) - 1)
}

fn with(g: &mut Graph, op: Binary, x: Value, number: u64) -> Expanded {
    let number = g.constant(Tensor::scalar(number as i64));
    Ok(g.binary(op, x, number)?)
}
