//! Products of 8-bit integers. Their sums are exact, and are scaled afterwards.

use graphshot_ir::DType;

use super::quantize::{Grid, format_of, laid};
use super::window;
use crate::onnx::error::{Lowered, require};
use crate::onnx::format::Format;
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

const ROWS: i64 = -2;
const COLUMNS: i64 = -1;

/// A quantized operand of a product.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    /// The elements less their zero point, in i32.
    pub steps: Val<'a>,
    /// In f32. It broadcasts against the steps.
    pub scale: Val<'a>,
}

/// `q - zero` in i32. A vector of zero points goes along `axis`.
fn centred<'a>(q: Val<'a>, zero: Option<Val<'a>>, axis: i64) -> Built<'a> {
    format_of(q)?;
    let wide = q.cast(DType::I32)?;
    let Some(zero) = zero else { return Ok(wide) };
    require!(zero.dtype() == q.dtype(), "{} is no zero point for {}", zero.ty(), q.ty());
    wide.minus(laid(zero, axis, q)?.cast(DType::I32)?)
}

impl<'a> Factor<'a> {
    fn new(q: Val<'a>, grid: Grid<'a>, axis: i64) -> Lowered<Self> {
        let scale = laid(grid.scale, axis, q)?.cast(DType::F32)?;
        Ok(Self { steps: centred(q, grid.zero, axis)?, scale })
    }

    /// A left operand, which may have a grid for each row.
    pub fn left(q: Val<'a>, grid: Grid<'a>) -> Lowered<Self> {
        Self::new(q, grid, ROWS)
    }

    /// A right operand, which may have a grid for each column.
    pub fn right(q: Val<'a>, grid: Grid<'a>) -> Lowered<Self> {
        Self::new(q, grid, COLUMNS)
    }

    /// Floats, quantized as DynamicQuantizeLinear does it.
    pub fn dynamic(x: Val<'a>) -> Lowered<Self> {
        let grid = Grid::covering(x)?;
        Self::left(grid.quantize(x.widen()?, Format::U8)?, grid)
    }

    /// The product in f32.
    pub fn matmul(self, right: Self) -> Built<'a> {
        scaled(self.steps.matmul(right.steps)?, self.scale.times(right.scale)?)
    }
}

fn scaled<'a>(sums: Val<'a>, scale: Val<'a>) -> Built<'a> {
    let result = sums.cast(DType::F32)?.times(scale)?;
    require!(result.may_have(&sums.sizes()), "the scales {} do not fit {}", scale.ty(), sums.ty());
    Ok(result)
}

/// Takes sums, which count steps of `scale`, to the grid at the node's input `index`.
fn requantized<'a>(s: Site<'a>, index: usize, sums: Val<'a>, scale: Val<'a>) -> Built<'a> {
    let grid = Grid::at(s, index)?.map(|parameter| laid(parameter, ROWS, sums))?;
    let steps = scaled(sums, scale.over(grid.scale.cast(DType::F32)?)?)?;
    format_of(grid.zero.unwrap_or(s.input(0)?))?.nearest(steps, grid.zero, true)
}

pub fn with_bias<'a>(x: Val<'a>, bias: Option<Val<'a>>) -> Built<'a> {
    let Some(bias) = bias else { return Ok(x) };
    x.plus(bias.spreading_over(x)?)
}

pub fn matmul_integer(s: Site) -> Built {
    let left = centred(s.input(0)?, s.optional(2), ROWS)?;
    left.matmul(centred(s.input(1)?, s.optional(3), COLUMNS)?)
}

pub fn matmul_integer_to_float(s: Site) -> Built {
    let grid = |index| s.input(index).map(|scale| Grid { scale, zero: s.optional(index + 2) });
    let (a, b) = (Factor::left(s.input(0)?, grid(2)?)?, Factor::right(s.input(1)?, grid(3)?)?);
    with_bias(a.matmul(b)?.cast(s.input(2)?.dtype())?, s.optional(6))
}

pub fn dynamic_quantize_matmul(s: Site) -> Built {
    let (a, b) = (Factor::dynamic(s.input(0)?)?, Factor::right(s.input(1)?, Grid::at(s, 2)?)?);
    with_bias(a.matmul(b)?, s.optional(4))
}

pub fn qlinear_matmul(s: Site) -> Built {
    let a = Factor::left(s.input(0)?, Grid::at(s, 1)?)?;
    let b = Factor::right(s.input(3)?, Grid::at(s, 4)?)?;
    requantized(s, 6, a.steps.matmul(b.steps)?, a.scale.times(b.scale)?)
}

pub fn qgemm(s: Site) -> Built {
    let matrix = |index, attribute| {
        let q = s.input(index)?;
        q.sized::<2>()?;
        if s.flag(attribute, false)? { q.swap_axes(0, 1) } else { Ok(q) }
    };
    let a = Factor::left(matrix(0, "transA")?, Grid::at(s, 1)?)?;
    let b = Factor::right(matrix(3, "transB")?, Grid::at(s, 4)?)?;
    let sums = with_bias(a.steps.matmul(b.steps)?, s.optional(6))?;
    let scale = a.scale.scaled(s.float("alpha", 1.0)?)?.times(b.scale)?;
    if s.optional(7).is_some() { requantized(s, 7, sums, scale) } else { scaled(sums, scale) }
}

/// The IR convolves only floats. In f64 these sums are exact, and `--precision` leaves them so.
fn convolve<'a>(s: Site<'a>, x: Val<'a>, weights: Val<'a>) -> Built<'a> {
    s.as_if(&[x.cast(DType::F64)?, weights.cast(DType::F64)?], window::conv)?.cast(DType::I32)
}

pub fn conv_integer(s: Site) -> Built {
    let zero = s.optional(2).map(|zero| zero.reshape(&[])).transpose()?;
    convolve(s, centred(s.input(0)?, zero, 1)?, centred(s.input(1)?, s.optional(3), 0)?)
}

pub fn qlinear_conv(s: Site) -> Built {
    window::channels_first(s, s.input(0)?, |x| {
        let x = Factor::new(x, Grid::uniform(s, 1)?, 1)?;
        let mut sums = convolve(s, x.steps, centred(s.input(3)?, s.optional(5), 0)?)?;
        if let Some(bias) = s.optional(8) {
            sums = sums.plus(bias.along(1, sums)?)?;
        }
        requantized(s, 6, sums, x.scale.times(laid(s.input(4)?, 1, sums)?.cast(DType::F32)?)?)
    })
}
