//! Elementwise ops that are more than one core op.

use graphshot_ir::{Binary, Composite, DType, Op, Unary};

use crate::onnx::error::invalid;
use crate::onnx::site::Site;
use crate::onnx::val::Built;

pub fn cast(s: Site) -> Built {
    let (x, to) = (s.input(0)?, s.dtype("to")?.ok_or(invalid!("it needs the attribute to"))?);
    // Even a cast of f32 to f32 means something: `--precision` does not narrow what it reads.
    // And a value that stands for a narrower format cannot also be the result.
    if to == DType::F32 || x.format().is_some() { x.apply(Op::Cast(to), &[]) } else { x.cast(to) }
}

pub fn variadic(s: Site, op: Binary) -> Built {
    let (first, rest) = (s.input(0)?, s.rest()?);
    if op == Binary::Add && rest.len() > 1 {
        return first.widened(|x| rest.iter().try_fold(x, |sum, term| sum.plus(term.widen()?)));
    }
    rest.into_iter().try_fold(first, |a, b| a.binary(op, b))
}

pub fn mean(s: Site) -> Built {
    s.input(0)?.widened(|first| {
        let sum = s.rest()?.iter().try_fold(first, |sum, term| sum.plus(term.widen()?))?;
        sum.over(s.inputs.len() as f64)
    })
}

pub fn modulo(s: Site) -> Built {
    let (x, divisor) = (s.input(0)?, s.input(1)?);
    match s.flag("fmod", false)? {
        true => x.binary(Binary::Rem, divisor),
        false => x.composite(Composite::Mod, &[divisor]),
    }
}

/// The exponent may have a type of its own.
pub fn pow(s: Site) -> Built {
    let (base, exponent) = (s.input(0)?, s.input(1)?);
    let common = match (base.dtype(), exponent.dtype()) {
        (a, b) if a == b => a,
        // A square needs no casts, which would hide a norm's terms from `widen_statistics`.
        (DType::F16 | DType::BF16, _) if s.known_float(1).is_ok_and(|y| y == 2.0) => base.dtype(),
        (a, b) if a.is_integer() && b.is_integer() => DType::I64,
        (a, b) if a.is_integer() || b == DType::F64 => DType::F64,
        (a, _) => a.arithmetic(),
    };
    base.cast(common)?.binary(Binary::Pow, exponent.cast(common)?)?.cast(base.dtype())
}

pub fn shift(s: Site) -> Built {
    let op = s.choice("direction", &[("LEFT", Binary::Shl), ("RIGHT", Binary::Shr)])?;
    s.input(0)?.binary(op, s.input(1)?)
}

pub fn is_infinite(s: Site) -> Built {
    let x = s.input(0)?;
    match (s.flag("detect_negative", true)?, s.flag("detect_positive", true)?) {
        (true, true) => x.unary(Unary::Abs)?.binary(Binary::Eq, f64::INFINITY),
        (false, true) => x.binary(Binary::Eq, f64::INFINITY),
        (true, false) => x.binary(Binary::Eq, f64::NEG_INFINITY),
        (false, false) => s.builder.scalar(DType::Bool, 0.0).broadcast_to(&x.sizes()),
    }
}
