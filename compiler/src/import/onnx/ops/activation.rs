//! Activations.

use graphshot_ir::{Binary, Composite, DType, Reduction, Unary};

use super::Results;
use crate::onnx::counts::Size;
use crate::onnx::error::{require, unsupported};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

pub fn clip(s: Site) -> Built {
    let x = s.input(0)?;
    let bound = |name, index| match s.optional(index) {
        Some(bound) => bound.reshape(&[]).map(Some),
        None => Ok(s.optional_float(name)?.map(|bound| x.like(bound))),
    };
    match (bound("min", 1)?, bound("max", 2)?) {
        (Some(low), Some(high)) => x.clip(low, high),
        (Some(low), None) => x.binary(Binary::Max, low),
        (None, Some(high)) => x.binary(Binary::Min, high),
        (None, None) => Ok(x),
    }
}

pub fn dropout(s: Site) -> Results {
    let is_training = s.optional(2).is_some() && s.known_float(2)? != 0.0;
    if is_training && (s.optional(1).is_none() || s.known_float(1)? != 0.0) {
        return Err(unsupported!("it is in training mode. Export the model in eval mode"));
    }
    let x = s.input(0)?;
    let mask = if s.opset < 10 { x.dtype() } else { DType::Bool };
    Ok(vec![x, s.builder.scalar(mask, 1.0).broadcast_to(&x.sizes())?])
}

pub fn leaky<'a>(x: Val<'a>, slope: Val<'a>) -> Built<'a> {
    x.binary(Binary::Lt, 0.0)?.select(x.times(slope)?, x)
}

pub fn elu(x: Val, alpha: f64) -> Built {
    x.binary(Binary::Lt, 0.0)?.select(x.unary(Unary::Expm1)?.scaled(alpha)?, x)
}

pub fn selu<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let (alpha, gamma) = if s.opset < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    elu(x, s.float("alpha", alpha)?)?.scaled(s.float("gamma", gamma)?)
}

pub fn celu<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let alpha = s.float("alpha", 1.0)?;
    x.binary(Binary::Lt, 0.0)?.select(x.over(alpha)?.unary(Unary::Expm1)?.scaled(alpha)?, x)
}

pub fn gelu<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let tanh = s.choice("approximate", &[("none", false), ("tanh", true)])?;
    x.composite(Composite::Gelu { tanh }, &[])
}

pub fn hard_sigmoid<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    x.times(s.float("alpha", 0.2)?)?.plus(s.float("beta", 0.5)?)?.clip(0.0, 1.0)
}

pub fn swish<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    x.times(x.scaled(s.float("alpha", 1.0)?)?.unary(Unary::Sigmoid)?)
}

/// `max(x, 0) + log(1 + exp(-|x|))`, which cannot overflow.
pub fn softplus(x: Val) -> Built {
    // Written so, `-|x|` has the slope 1 at zero. With `abs` the whole would have none there.
    let negative = x.binary(Binary::Min, x.unary(Unary::Neg)?)?;
    let tail = negative.unary(Unary::Exp)?.unary(Unary::Log1p)?;
    x.unary(Unary::Relu)?.plus(tail)
}

pub fn shrink(s: Site) -> Built {
    let (input, bias, limit) = (s.input(0)?, s.float("bias", 0.0)?, s.float("lambd", 0.5)?);
    let x = super::reduce::to_real(input)?;
    let above = x.binary(Binary::Gt, limit)?.select(x.minus(bias)?, 0.0)?;
    x.binary(Binary::Lt, -limit)?.select(x.plus(bias)?, above)?.cast(input.dtype())
}

/// Before opset 13, the classes are on the given axis and all after it, as one.
pub fn over_classes(s: Site, op: fn(Val, usize) -> Built) -> Built {
    let x = s.input(0)?;
    if s.opset >= 13 {
        return op(x, s.axis(-1)?);
    }
    let (axis, shape) = (s.axis(1)?, x.sizes());
    let rows = x.reshape_axes_to(axis..shape.len(), &[Size::product(&shape[axis..])])?;
    op(rows, axis)?.reshape_to(&shape)
}

pub fn softmax(x: Val, axis: usize) -> Built {
    x.composite(Composite::Softmax { axis }, &[])
}

/// A peak's term is exactly one. Summed apart from the others, it cannot round them away.
pub fn log_softmax(x: Val, axis: usize) -> Built {
    require!(x.dtype().is_float(), "it takes floats, not {}", x.ty());
    x.widened(|x| {
        let shifted = x.minus(x.reduce(Reduction::Max, &[axis])?)?;
        let is_peak = shifted.binary(Binary::Eq, 0.0)?;
        let others = is_peak.select(x.like(0.0), shifted.unary(Unary::Exp)?)?.sum(&[axis])?;
        let ties = is_peak.cast(x.dtype())?.sum(&[axis])?.minus(1.0)?;
        shifted.minus(others.plus(ties)?.unary(Unary::Log1p)?)
    })
}

pub fn hardmax(x: Val, axis: usize) -> Built {
    let winner = x.composite(Composite::ArgExtreme { axis, greatest: true, last: false }, &[])?;
    x.positions(axis)?.binary(Binary::Eq, winner)?.cast(x.dtype())
}
