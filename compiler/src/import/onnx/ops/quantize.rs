//! From floats to quantized elements and back.

use graphshot_ir::{Binary, DType, Reduction};

use super::Results;
use crate::onnx::error::{Lowered, invalid, require};
use crate::onnx::format::Format;
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};
use crate::onnx::weights;

/// An element `q` stands for `(q - zero) * scale`.
#[derive(Clone, Copy)]
pub struct Grid<'a> {
    pub scale: Val<'a>,
    pub zero: Option<Val<'a>>,
}

impl<'a> Grid<'a> {
    /// From the node's input `index`, and the optional one after it.
    pub fn at(s: Site<'a>, index: usize) -> Lowered<Self> {
        Ok(Self { scale: s.input(index)?, zero: s.optional(index + 1) })
    }

    /// Likewise, for a node that has one scale for a whole tensor.
    pub fn uniform(s: Site<'a>, index: usize) -> Lowered<Self> {
        Self::at(s, index)?.map(|parameter| parameter.reshape(&[]))
    }

    /// The 256 steps that just cover `x` and zero.
    pub fn covering(x: Val<'a>) -> Lowered<Self> {
        require!(x.dtype().is_float(), "it takes floats, not {}", x.ty());
        let (x, axes) = (x.widen()?, Vec::from_iter(0..x.rank()));
        let least = x.reduce(Reduction::Min, &axes)?.reshape(&[])?.binary(Binary::Min, 0.0)?;
        let most = x.reduce(Reduction::Max, &axes)?.reshape(&[])?.binary(Binary::Max, 0.0)?;
        let range = most.minus(least)?;
        let scale = range.binary(Binary::Ne, 0.0)?.select(range.over(255.0)?, 1.0)?;
        let zero = Format::U8.nearest(x.like(0.0).minus(least.over(scale)?)?, None, true)?;
        Ok(Self { scale, zero: Some(zero) })
    }

    pub fn map(self, change: impl Fn(Val<'a>) -> Built<'a>) -> Lowered<Self> {
        Ok(Self { scale: change(self.scale)?, zero: self.zero.map(change).transpose()? })
    }

    /// To the zero point's type, or with no zero point to `format`.
    pub fn quantize(self, x: Val<'a>, format: Format) -> Built<'a> {
        let format = self.zero.map_or(Ok(format), format_of)?;
        format.nearest(x.over(self.scale.cast(x.dtype())?)?, self.zero, true)
    }

    /// In f32.
    pub fn dequantize(self, q: Val<'a>) -> Built<'a> {
        let mut steps = q.cast(DType::F32)?;
        if let Some(zero) = self.zero {
            steps = steps.minus(zero.cast(DType::F32)?)?;
        }
        steps.times(self.scale.cast(DType::F32)?)
    }

    /// Applies `convert` to `x`, of which each `block` elements along `axis` have their own grid.
    pub fn in_blocks(
        self,
        x: Val<'a>,
        axis: usize,
        block: usize,
        convert: impl FnOnce(Self, Val<'a>) -> Built<'a>,
    ) -> Built<'a> {
        let mut shape = x.shape();
        let extent = shape[axis];
        let (count, block) = (extent.div_ceil(block), block.min(extent));
        shape[axis] = count;
        let grid = self.map(|parameter| {
            let fits = parameter.rank() == x.rank() && parameter.shape()[axis] == count;
            require!(fits, "{} must be {shape:?}, for the blocks of {}", parameter.ty(), x.ty());
            parameter.broadcast(&shape)?.reshape_axes(axis..axis + 1, &[count, 1])
        })?;
        let whole = x.pad_axis(axis, [0, count * block - extent], 0.0)?;
        let converted = convert(grid, whole.reshape_axes(axis..axis + 1, &[count, block])?)?;
        converted.reshape_axes(axis..axis + 2, &[count * block])?.slice(axis, 0, 1, extent)
    }
}

pub fn format_of(q: Val) -> Lowered<Format> {
    match (q.format(), q.dtype()) {
        (Some(format), _) => Ok(format),
        (_, DType::U8) => Ok(Format::U8),
        (_, DType::I8) => Ok(Format::I8),
        _ => Err(invalid!("{} is not of a quantized type", q.ty())),
    }
}

/// QuantizeLinear and DequantizeLinear take 16 bits too, which the integer products do not.
fn linear_format_of(q: Val) -> Lowered<Format> {
    match q.dtype() {
        DType::U16 => Ok(Format::U16),
        DType::I16 => Ok(Format::I16),
        _ => format_of(q),
    }
}

/// Shapes a scale or a zero point to broadcast against `x`. A vector goes along `axis`.
pub fn laid<'a>(parameter: Val<'a>, axis: i64, x: Val<'a>) -> Built<'a> {
    match parameter.rank() {
        _ if parameter.elements() == 1 => parameter.reshape(&[]),
        1 => parameter.along(x.axis(axis)?, x),
        _ => parameter.spreading_over(x),
    }
}

/// Applies `convert` with the node's grid, which is for a tensor, an axis or blocks.
fn on_grid<'a>(
    s: Site<'a>,
    x: Val<'a>,
    convert: impl FnOnce(Grid<'a>, Val<'a>) -> Built<'a>,
) -> Built<'a> {
    let (grid, axis, block) = (Grid::at(s, 1)?, s.int("axis", 1)?, size(s.int("block_size", 0)?)?);
    if block > 0 && grid.scale.elements() != 1 {
        return grid.in_blocks(x, x.axis(axis)?, block, convert);
    }
    convert(grid.map(|parameter| laid(parameter, axis, x))?, x)
}

/// The type that an attribute names. Zero names none.
fn named_type(s: Site, attribute: &str) -> Lowered<Option<i64>> {
    Ok(s.optional_int(attribute)?.filter(|&code| code != 0))
}

/// The type of float that an attribute names, or else the scale's.
fn float_type(s: Site, attribute: &str) -> Lowered<DType> {
    let dtype = named_type(s, attribute)?.map_or(Ok(s.input(1)?.dtype()), weights::dtype)?;
    Ok(if dtype.is_float() { dtype } else { DType::F32 })
}

pub fn quantize_linear(s: Site) -> Built {
    let format = match (s.optional(2), named_type(s, "output_dtype")?) {
        (Some(zero), _) => linear_format_of(zero)?,
        (None, None) => Format::U8,
        (None, Some(code)) => match Format::numbered(code) {
            Some(format) => format,
            None => linear_format_of(s.builder.scalar(weights::dtype(code)?, 0.0))?,
        },
    };
    let (precision, saturate) = (float_type(s, "precision")?, s.flag("saturate", true)?);
    let quantized = on_grid(s, s.input(0)?.cast(precision)?, |grid, x| {
        format.nearest(x.over(grid.scale.cast(precision)?)?, grid.zero, saturate)
    });
    Ok(format.mark(quantized?))
}

pub fn dequantize_linear(s: Site) -> Built {
    let q = s.input(0)?;
    if q.dtype() != DType::I32 {
        linear_format_of(q)?;
    }
    on_grid(s, q, Grid::dequantize)?.cast(float_type(s, "output_dtype")?)
}

pub fn dynamic_quantize_linear(s: Site) -> Results {
    let grid = Grid::covering(s.input(0)?)?;
    let quantized = grid.quantize(s.input(0)?.widen()?, Format::U8)?;
    Ok([quantized, grid.scale].into_iter().chain(grid.zero).collect())
}
