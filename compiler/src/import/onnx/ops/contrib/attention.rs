//! Self-attention with its projections, as onnxruntime fuses BERT's and GPT-2's.

use graphshot_ir::{Binary, DType};

use crate::onnx::error::{invalid, require, unsupported};
use crate::onnx::ops::Results;
use crate::onnx::ops::activation::softmax;
use crate::onnx::ops::integer::{Factor, with_bias};
use crate::onnx::ops::quantize::Grid;
use crate::onnx::site::{Site, sizes};
use crate::onnx::val::{Built, Val};

pub fn attention(s: Site) -> Results {
    attend(s, s.input(0)?.matmul(s.input(1)?)?, [3, 4, 5].map(|index| s.optional(index)))
}

pub fn quantized(s: Site) -> Results {
    let grid = |index| s.input(index).map(|scale| Grid { scale, zero: s.optional(index + 3) });
    let product =
        Factor::left(s.input(0)?, grid(3)?)?.matmul(Factor::right(s.input(1)?, grid(4)?)?)?;
    attend(s, product.cast(s.input(3)?.dtype())?, [s.optional(5), s.optional(8), None])
}

/// `projected` has the queries, the keys and the values side by side, without their bias.
fn attend<'a>(
    s: Site<'a>,
    projected: Val<'a>,
    [mask, past, score_bias]: [Option<Val<'a>>; 3],
) -> Results<'a> {
    if s.flag("do_rotary", false)? || s.flag("past_present_share_buffer", false)? {
        return Err(unsupported!(
            "it has do_rotary or past_present_share_buffer. Export the model with standard ops"
        ));
    }
    let projected = with_bias(projected, s.optional(2))?;
    let ([batch, tokens, width], heads) = (projected.dims()?, s.count("num_heads")?);
    let widths =
        s.ints("qkv_hidden_sizes")?.map_or(Ok(vec![width / 3; 3]), |given| sizes(&given))?;
    let fits = widths.len() == 3 && widths.iter().sum::<usize>() == width;
    require!(fits, "{} is not queries, keys and values of the widths {widths:?}", projected.ty());
    let part = |at: usize| {
        let part = projected.slice(2, widths[..at].iter().sum(), 1, widths[at])?;
        part.reshape(&[batch, tokens, heads, widths[at] / heads])?.swap_axes(1, 2)
    };
    let with_past = |at: usize| match past {
        Some(past) => {
            require!(past.dims::<5>()?[0] == 2, "its past {} is not keys and values", past.ty());
            past.slice(0, at - 1, 1, 1)?.squeeze(&[0])?.concat(2, &[part(at)?])
        }
        None => part(at),
    };
    let (keys, values) = (with_past(1)?, with_past(2)?);

    let scale = s.optional_float("scale")?.filter(|&scale| scale != 0.0);
    let scale = scale.unwrap_or(1.0 / ((widths[0] / heads) as f64).sqrt());
    let mut scores = part(0)?.scaled(scale)?.matmul(keys.swap_axes(2, 3)?)?.widen()?;
    scores = with_bias(scores, score_bias.map(Val::widen).transpose()?)?;
    if let Some(mask) = mask {
        let penalty = s.float("mask_filter_value", -10_000.0)?;
        scores =
            with_bias(scores, Some(visible(mask, scores)?.select(scores.like(0.0), penalty)?))?;
    }
    if s.flag("unidirectional", false)? {
        let latest = scores.positions(2)?.plus((keys.shape()[2] - tokens) as f64)?;
        scores =
            scores.positions(3)?.binary(Binary::Le, latest)?.select(scores, f64::NEG_INFINITY)?;
    }
    let mixed = softmax(scores, 3)?.cast(values.dtype())?.matmul(values)?;
    let mut results = vec![mixed.swap_axes(1, 2)?.reshape(&[batch, tokens, widths[2]])?];
    if s.wants_output(1) {
        results
            .push(keys.reshape_axes(0..0, &[1])?.concat(0, &[values.reshape_axes(0..0, &[1])?])?);
    }
    Ok(results)
}

/// Which keys the mask leaves, shaped to broadcast against the scores.
fn visible<'a>(mask: Val<'a>, scores: Val<'a>) -> Built<'a> {
    let (batch, key) = (scores.shape()[0], scores.positions(3)?);
    // A vector has each sequence's end, and may go on with each one's start.
    let bound = |at| mask.slice(0, at, 1, batch)?.cast(DType::I64)?.reshape(&[batch, 1, 1, 1]);
    match mask.shape()[..] {
        [count] if count == batch => key.binary(Binary::Lt, bound(0)?),
        [count] if count == 2 * batch => key
            .binary(Binary::Lt, bound(0)?)?
            .binary(Binary::And, key.binary(Binary::Ge, bound(batch)?)?),
        [_, _] => mask.reshape_axes(1..1, &[1, 1])?.binary(Binary::Gt, 0.0),
        [_, _, _] => mask.reshape_axes(1..1, &[1])?.binary(Binary::Gt, 0.0),
        [_, _, _, _] => Err(unsupported!("its mask has four axes. Export the model with fewer")),
        _ => Err(invalid!("the mask {} does not fit the scores {}", mask.ty(), scores.ty())),
    }
}
