//! Weights that are packed into bytes, with a scale for each block.

use graphshot_ir::{Binary, DType};

use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::format::unpack;
use crate::onnx::ops::integer::with_bias;
use crate::onnx::ops::quantize::{Grid, format_of};
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};

fn bits(s: Site) -> Lowered<usize> {
    match s.int("bits", 4)? {
        bits @ (2 | 4 | 8) => Ok(bits as usize),
        bits => Err(unsupported!("it has {bits} bits. Quantize the model to 2, 4 or 8")),
    }
}

/// The zero points of packed weights, which are packed too, or absent and in mid-range.
fn zero_points<'a>(packed: Option<Val<'a>>, bits: usize, scale: Val<'a>) -> Built<'a> {
    let (mut shape, last) = (scale.shape(), scale.axis(-1)?);
    let Some(packed) = packed else {
        return scale.like(f64::from(1 << (bits - 1))).broadcast(&shape);
    };
    let blocks = shape[last];
    shape[last] = (blocks * bits).div_ceil(8);
    unpack(packed.reshape(&shape)?, bits, blocks)
}

pub fn matmul(s: Site) -> Built {
    let (x, bytes, bits) = (s.input(0)?, s.input(1)?, bits(s)?);
    if s.flag("weight_prepacked", false)? || bytes.elements() == 0 {
        return Err(unsupported!("its weights are prepacked or empty. Export them as usual"));
    }
    require!(bytes.dtype() == DType::U8, "its weights must be bytes, not {}", bytes.ty());
    let (depth, columns, block) = (s.count("K")?, s.count("N")?, s.count("block_size")?);
    let blocks = depth.div_ceil(block);
    let q = unpack(bytes.reshape(&[columns, blocks * block * bits / 8])?, bits, depth)?;
    let scale = s.input(2)?.reshape(&[columns, blocks])?;
    let zero = match s.optional(3) {
        Some(zero) if zero.dtype().is_float() => zero.reshape(&[columns, blocks])?,
        packed => zero_points(packed, bits, scale)?,
    };
    let grid = Grid { scale, zero: Some(zero) };
    let weights = match s.optional(4) {
        // Each position in the depth names its block.
        Some(named) => {
            named.dims::<1>()?;
            let named = named.slice(0, 0, 1, depth)?;
            grid.map(|parameter| parameter.gather(1, named))?.dequantize(q)?
        }
        None => grid.in_blocks(q, 1, block, Grid::dequantize)?,
    };
    with_bias(x.matmul(weights.cast(x.dtype())?.swap_axes(0, 1)?)?, s.optional(5))
}

pub fn gather(s: Site) -> Built {
    let (mut table, indices, grid) = (s.input(0)?, s.input(1)?, Grid::at(s, 2)?);
    format_of(table)?;
    require!(grid.scale.rank() == table.rank(), "{} does not fit {}", grid.scale.ty(), table.ty());
    let axis = table.axis(s.int("gather_axis", 0)?)?;
    let blocked = table.axis(s.int("quantize_axis", 1)?)?;
    let block = match size(s.int("block_size", 128)?)? {
        0 => usize::MAX,
        block => block,
    };
    let extent = table.shape()[axis];
    let wanted = indices.cast(DType::I64)?.reshape(&[indices.elements()])?;
    let valid = wanted.clip(-(extent as f64), extent as f64 - 1.0)?;

    let mut grid = grid.map(|parameter| {
        let mut shape = parameter.shape_from_rank(table.rank())?;
        if axis != blocked {
            shape[axis] = extent;
        }
        parameter.broadcast(&shape)
    })?;
    if table.format().is_none() {
        require!(axis != blocked, "it cannot gather bytes along their blocks");
        let is_packed = table.dtype() == DType::U8 && blocked + 1 == table.rank();
        require!(is_packed, "{} must be u8, with its blocks on the last axis", table.ty());
        let bits = bits(s)?;
        table = unpack(table, bits, table.shape()[blocked] * (8 / bits))?;
        grid.zero = Some(zero_points(grid.zero, bits, grid.scale)?);
    }
    // Kernels unpack only the rows that they read, and from the same codes as a tied product.
    let rows = grid.in_blocks(table, blocked, block, Grid::dequantize)?.gather(axis, valid)?;
    // Unlike Gather, this op is defined to give zeros for an index out of range.
    let rows = wanted.binary(Binary::Eq, valid)?.along(axis, rows)?.select(rows, 0.0)?;
    rows.reshape_axes(axis..axis + 1, &indices.shape())?.cast(grid.scale.dtype())
}
