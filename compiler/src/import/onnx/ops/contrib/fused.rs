//! Short runs of standard ops, which onnxruntime's optimizers replace by one node.

use graphshot_ir::{Binary, Composite, DType, Reduction, Unary};

use crate::onnx::ops::integer::with_bias;
use crate::onnx::ops::quantize::Grid;
use crate::onnx::ops::{Results, norm};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

const EPSILON: f32 = 1e-12;

pub fn biased_gelu<'a>(s: Site<'a>, x: Val<'a>, tanh: bool) -> Built<'a> {
    let bias = s.optional(1).map(Val::widen).transpose()?;
    with_bias(x, bias)?.composite(Composite::Gelu { tanh }, &[])
}

pub fn quick_gelu<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    x.times(x.scaled(s.float("alpha", 1.702)?)?.unary(Unary::Sigmoid)?)
}

pub fn matmul(s: Site) -> Built {
    let operand = |index, batch_attribute, attribute| {
        let x = s.input(index)?;
        let mut order = Vec::from_iter(0..x.rank());
        if let Some(rows) = x.rank().checked_sub(2) {
            // Here the rows are on the first axis, before the batch.
            order[..=rows].rotate_left(s.flag(batch_attribute, false)?.into());
            order[rows..].rotate_left(s.flag(attribute, false)?.into());
        }
        x.transpose(&order)
    };
    let product =
        operand(0, "transBatchA", "transA")?.matmul(operand(1, "transBatchB", "transB")?)?;
    product.widened(|product| product.scaled(s.float("alpha", 1.0)?))
}

fn normalise<'a>(s: Site<'a>, x: Val<'a>, scale: Val<'a>, shift: Option<Val<'a>>) -> Results<'a> {
    norm::layer_with_statistics(x, x.axis(-1)?, scale, shift, s.float("epsilon", EPSILON)?)
}

/// The sum of the first two inputs and the bias, in f32 at least.
fn skip_sum(s: Site, bias: usize) -> Built {
    let bias = s.optional(bias).map(Val::widen).transpose()?;
    with_bias(s.input(0)?.widen()?.plus(s.input(1)?.widen()?)?, bias)
}

pub fn skip_layer_norm(s: Site) -> Results {
    let (x, sum) = (s.input(0)?, skip_sum(s, 4)?);
    let normal = normalise(s, sum, s.input(2)?, s.optional(3))?;
    Ok(vec![normal[0].cast(x.dtype())?, normal[1], normal[2], sum.cast(x.dtype())?])
}

pub fn skip_root_mean_square(s: Site) -> Results {
    s.refuse_unknown(4, "epsilon")?;
    let (dtype, sum, epsilon) =
        (s.input(0)?.dtype(), skip_sum(s, 3)?, s.float("epsilon", EPSILON)?);
    let [normal, inverse] =
        norm::root_mean_square_with_inverse(sum, sum.axis(-1)?, s.input(2)?, epsilon)?;
    let no_mean = inverse.like(0.0).broadcast_to(&inverse.sizes())?;
    Ok(vec![normal.cast(dtype)?, no_mean, inverse, sum.cast(dtype)?])
}

pub fn embed_layer_norm(s: Site) -> Results {
    embed(s, s.optional(8), s.input(2)?.dtype(), |_, x| x.widen())
}

pub fn quantized_embed_layer_norm(s: Site) -> Results {
    embed(s, None, DType::F32, |index, q| {
        let grid = Grid { scale: s.input(index + 6)?, zero: s.optional(index + 11) };
        grid.map(|parameter| parameter.reshape(&[]))?.dequantize(q)
    })
}

/// `to_floats` takes the index of one of the node's weights, and elements of that.
fn embed<'a>(
    s: Site<'a>,
    positions: Option<Val<'a>>,
    dtype: DType,
    to_floats: impl Fn(usize, Val<'a>) -> Built<'a>,
) -> Results<'a> {
    let words = s.input(0)?;
    let ([batch, tokens], in_order) = (words.sized()?, words.positions(1)?);
    let look_up = |table, ids| to_floats(table, s.input(table)?.gather(0, ids)?);
    let mut sum = look_up(2, words)?.plus(look_up(3, positions.unwrap_or(in_order))?)?;
    if let Some(segments) = s.optional(1) {
        sum = sum.plus(look_up(4, segments)?)?;
    }
    let lengths = match s.optional(7) {
        Some(mask) => {
            let is_padding = mask.reshape_to(&words.sizes())?.binary(Binary::Eq, 0.0)?;
            let ends = is_padding.select(in_order, s.builder.value_of(&tokens)?)?;
            ends.cast(DType::I32)?.reduce(Reduction::Min, &[1])?.squeeze(&[1])?
        }
        None => s.builder.scalar(DType::I32, 0.0).broadcast_to(&[batch])?,
    };
    let (scale, shift) = (to_floats(5, s.input(5)?)?, to_floats(6, s.input(6)?)?);
    Ok(vec![normalise(s, sum, scale, Some(shift))?[0].cast(dtype)?, lengths, sum.cast(dtype)?])
}
