//! BitCast. The IR cannot see a float's bits, so they are worked out from its value, and back.

use std::f64::consts::LOG2_E;
use std::iter::successors;

use graphshot_ir::{Binary, DType, Tensor, Unary};

use crate::onnx::error::{invalid, require};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

/// The fields of a float, under its sign.
#[derive(Clone, Copy)]
struct Fields {
    exponent_bits: u32,
    fraction_bits: u32,
}

pub fn bit_cast(s: Site) -> Built {
    let (x, to) = (s.input(0)?, s.dtype("to")?.ok_or(invalid!("it needs the attribute to"))?);
    require!(x.dtype().size() == to.size(), "{} and {to} differ in width", x.dtype());
    if x.dtype() == to {
        return Ok(x);
    }
    let word = Fields::of(x.dtype()).map_or(Ok(x), |fields| fields.encode(x))?;
    Fields::of(to).map_or(Ok(word), |fields| fields.decode(word))?.cast(to)
}

/// An i64 that an f64 may not hold.
fn integer(beside: Val, number: i64) -> Val {
    beside.builder.constant(Tensor::scalar(number))
}

impl Fields {
    fn of(dtype: DType) -> Option<Self> {
        let (exponent_bits, fraction_bits) = match dtype {
            DType::F64 => (11, 52),
            DType::F32 => (8, 23),
            DType::F16 => (5, 10),
            DType::BF16 => (8, 7),
            _ => return None,
        };
        Some(Self { exponent_bits, fraction_bits })
    }

    /// The stored exponent of the infinities and the NaNs.
    fn top(self) -> i64 {
        (1 << self.exponent_bits) - 1
    }

    /// The distance between the numbers with this stored exponent, from 1. A table keeps it exact.
    fn step(self, exponent: Val) -> Built {
        let halvings = self.top() / 2 + i64::from(self.fraction_bits);
        let least = (1..halvings).fold(1.0, |step: f64, _| step / 2.0);
        let steps = successors(Some(least), |step| Some(step * 2.0)).take(self.top() as usize);
        exponent.builder.constant(Tensor::vector(steps.collect())).gather(0, exponent.minus(1.0)?)
    }

    /// The bits, as a signed i64.
    fn encode(self, x: Val) -> Built {
        let (x, one, top) = (x.cast(DType::F64)?, 1i64 << self.fraction_bits, self.top());
        let (size, highest) = (x.unary(Unary::Abs)?, top as f64 - 1.0);
        let guess = size.unary(Unary::Log)?.times(LOG2_E)?.plus((top / 2) as f64 - 0.5)?;
        // The logarithm is inexact, so this is the exponent or one less.
        let guess = guess.cast(DType::I64)?.clip(1.0, highest)?;
        let is_short = size.over(self.step(guess)?)?.binary(Binary::Ge, 2.0 * one as f64)?;
        let exponent = guess.plus(is_short.cast(DType::I64)?)?;
        let steps = size.over(self.step(exponent)?)?.cast(DType::I64)?;
        let finite = exponent.minus(1.0)?.times(one as f64)?.plus(steps)?;
        let [infinity, nan] = [top * one, top * one + one / 2].map(|bits| integer(x, bits));
        let special = x.binary(Binary::Eq, x)?.select(infinity, nan)?;
        let word = size.binary(Binary::Lt, f64::INFINITY)?.select(finite, special)?;
        // The reciprocal shows the sign of a zero.
        let is_negative = x.binary(Binary::Min, x.reciprocal()?)?.binary(Binary::Lt, 0.0)?;
        let sign = integer(x, -1 << (self.exponent_bits + self.fraction_bits));
        is_negative.select(word.binary(Binary::Or, sign)?, word)
    }

    /// The f64 that an integer's bits stand for.
    fn decode(self, word: Val) -> Built {
        let (word, one) = (word.cast(DType::I64)?, (1i64 << self.fraction_bits) as f64);
        let fraction = word.binary(Binary::And, one - 1.0)?;
        let exponent = word.binary(Binary::Shr, f64::from(self.fraction_bits))?;
        let exponent = exponent.binary(Binary::And, self.top() as f64)?;
        let steps = exponent.binary(Binary::Eq, 0.0)?.select(fraction, fraction.plus(one)?)?;
        let finite =
            steps.cast(DType::F64)?.times(self.step(exponent.binary(Binary::Max, 1.0)?)?)?;
        let special =
            fraction.binary(Binary::Eq, 0.0)?.select(finite.like(f64::INFINITY), f64::NAN)?;
        let size = exponent.binary(Binary::Eq, self.top() as f64)?.select(special, finite)?;
        let sign = integer(word, 1 << (self.exponent_bits + self.fraction_bits));
        word.binary(Binary::And, sign)?
            .binary(Binary::Ne, 0.0)?
            .select(size.unary(Unary::Neg)?, size)
    }
}
