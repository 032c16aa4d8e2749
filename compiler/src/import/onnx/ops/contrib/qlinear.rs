//! Ops that dequantize their operands, apply a standard op, and quantize its result.

use graphshot_ir::Binary;

use crate::onnx::error::{Lowered, require};
use crate::onnx::ops::quantize::{Grid, format_of};
use crate::onnx::ops::{activation, window};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

/// An input in f32. Its scale and its zero point follow it.
fn operand(s: Site, index: usize) -> Built {
    format_of(s.input(index)?)?;
    Grid::uniform(s, index + 1)?.dequantize(s.input(index)?)
}

/// Quantizes by the grid at the input `grid`, to the type of the input `like`.
fn result<'a>(s: Site<'a>, x: Val<'a>, grid: usize, like: usize) -> Built<'a> {
    Grid::uniform(s, grid)?.quantize(x, format_of(s.input(like)?)?)
}

pub fn unary<'a>(s: Site<'a>, op: impl FnOnce(Val<'a>) -> Built<'a>) -> Built<'a> {
    result(s, op(operand(s, 0)?)?, 3, 0)
}

pub fn binary(s: Site, op: Binary) -> Built {
    result(s, operand(s, 0)?.binary(op, operand(s, 3)?)?, 6, 0)
}

pub fn select(s: Site) -> Built {
    result(s, s.input(0)?.select(operand(s, 1)?, operand(s, 4)?)?, 7, 1)
}

pub fn concat(s: Site) -> Built {
    require!(s.inputs.len() % 3 == 2, "each tensor needs a scale and a zero point");
    let (first, rest) = (operand(s, 2)?, (5..s.inputs.len()).step_by(3));
    let rest = rest.map(|index| operand(s, index)).collect::<Lowered<Vec<_>>>()?;
    result(s, first.concat(first.axis(s.required_int("axis")?)?, &rest)?, 0, 2)
}

pub fn leaky_relu(s: Site) -> Built {
    unary(s, |x| activation::leaky(x, x.like(s.float("alpha", 0.01)?)))
}

pub fn softmax(s: Site) -> Built {
    let standard = Site { opset: s.required_int("opset")?, ..s };
    unary(s, |x| standard.as_if(&[x], |s| activation::over_classes(s, activation::softmax)))
}

pub fn average_pool(s: Site) -> Built {
    unary(s, |x| window::channels_first(s, x, |x| s.as_if(&[x], window::average_pool)))
}

pub fn global_average_pool(s: Site) -> Built {
    unary(s, |x| window::channels_first(s, x, |x| window::global(x, Val::mean)))
}
