//! Attention as onnxruntime fuses BERT's and GPT-2's, with its projections or after them.

use graphshot_ir::{Binary, DType};

use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::ops::Results;
use crate::onnx::ops::activation::softmax;
use crate::onnx::ops::attention::{into_heads, mix, scores};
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
    s.refuse_unless(&[("do_rotary", 0), ("past_present_share_buffer", 0)])?;
    let projected = with_bias(projected, s.optional(2))?;
    let (width, heads) = (projected.sized::<3>()?[2].fixed()?, s.count("num_heads")?);
    let widths =
        s.ints("qkv_hidden_sizes")?.map_or(Ok(vec![width / 3; 3]), |given| sizes(&given))?;
    let fits = widths.len() == 3 && widths.iter().sum::<usize>() == width;
    require!(fits, "{} is not queries, keys and values of the widths {widths:?}", projected.ty());
    let part = |at: usize| {
        into_heads(projected.slice(2, widths[..at].iter().sum(), 1, widths[at])?, heads)
    };
    let with_past = |at: usize| match past {
        Some(past) => {
            require!(past.sized::<5>()?[0].is(2), "its past {} is not keys and values", past.ty());
            past.slice(0, at - 1, 1, 1)?.squeeze(&[0])?.concat(2, &[part(at)?])
        }
        None => part(at),
    };
    let (keys, values) = (with_past(1)?, with_past(2)?);
    let mut results = vec![masked_attention(s, [part(0)?, keys, values], mask, score_bias)?];
    if s.wants_output(1) {
        results
            .push(keys.reshape_axes(0..0, &[1])?.concat(0, &[values.reshape_axes(0..0, &[1])?])?);
    }
    Ok(results)
}

pub fn multi_head(s: Site) -> Results {
    s.refuse_inputs(&[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    s.refuse_unknown(10, "mask_filter_value num_heads scale unidirectional")?;
    if s.wants_output(3) {
        return Err(unsupported!("it has the output qk. Export the model without it"));
    }
    let [queries, keys, values] = multi_head_operands(s)?;
    if s.flag("unidirectional", false)? && queries.size(2) != keys.size(2) {
        return Err(unsupported!(
            "it is unidirectional, but has not one new key for each query. Export the model with a mask"
        ));
    }
    let with_past = |new, past| s.optional(past).map_or(Ok(new), |past| past.concat(2, &[new]));
    let (keys, values) = (with_past(keys, 6)?, with_past(values, 7)?);
    Ok(vec![
        masked_attention(s, [queries, keys, values], s.optional(4), s.optional(5))?,
        keys,
        values,
    ])
}

/// The queries, keys and values with their bias, each as `[batch, heads, tokens, size]`.
fn multi_head_operands(s: Site<'_>) -> Lowered<[Val<'_>; 3]> {
    let heads = s.count("num_heads")?;
    let unpacked = |input, at| {
        let packed = s.input(input)?;
        let [batch, tokens, _, parts, depth] = packed.sized()?;
        require!(parts.fixed()? == 3 - input, "{} must pack {} tensors", packed.ty(), 3 - input);
        packed.slice(3, at, 1, 1)?.reshape_to(&[batch, tokens, depth * heads as i64])
    };
    let mut parts = match (s.optional(1), s.optional(2)) {
        (None, None) => [unpacked(0, 0)?, unpacked(0, 1)?, unpacked(0, 2)?],
        (_, None) => [s.input(0)?, unpacked(1, 0)?, unpacked(1, 1)?],
        _ => [s.input(0)?, s.input(1)?, s.input(2)?],
    };
    let mut start = 0;
    for part in &mut parts {
        // Keys and values that are in heads already come from an earlier call, and have their bias.
        if part.rank() != 4 {
            let width = part.sized::<3>()?[2].fixed()?;
            let bias = s
                .optional(3)
                .map(|bias| bias.reshape(&[bias.elements()])?.slice(0, start, 1, width));
            *part = into_heads(with_bias(*part, bias.transpose()?)?, heads)?;
            start += width;
        }
    }
    Ok(parts)
}

/// The operands are in heads, and the result has its heads side by side.
fn masked_attention<'a>(
    s: Site<'a>,
    [queries, keys, values]: [Val<'a>; 3],
    mask: Option<Val<'a>>,
    score_bias: Option<Val<'a>>,
) -> Built<'a> {
    let scale = s.optional_float("scale")?.filter(|&scale| scale != 0.0);
    let mut scores =
        with_bias(scores(queries, keys, scale)?, score_bias.map(Val::widen).transpose()?)?;
    if let Some(mask) = mask {
        let penalty = s.float("mask_filter_value", -10_000.0)?;
        scores =
            with_bias(scores, Some(visible(mask, scores)?.select(scores.like(0.0), penalty)?))?;
    }
    let [batch, heads, tokens, length] = scores.sized()?;
    if s.flag("unidirectional", false)? {
        let latest = scores.positions(2)?.plus(s.builder.value_of(&(length - tokens.clone()))?)?;
        scores =
            scores.positions(3)?.binary(Binary::Le, latest)?.select(scores, f64::NEG_INFINITY)?;
    }
    let mixed = mix(softmax(scores, 3)?, values)?;
    mixed.swap_axes(1, 2)?.reshape_to(&[batch, tokens, heads * mixed.size(3)])
}

/// Which keys the mask leaves, shaped to broadcast against the scores.
fn visible<'a>(mask: Val<'a>, scores: Val<'a>) -> Built<'a> {
    let (batch, key) = (scores.size(0), scores.positions(3)?);
    // A vector has each sequence's end, and may go on with each one's start.
    let bound =
        |at| mask.window(0, at, 1, &batch)?.cast(DType::I64)?.reshape_axes(1..1, &[1, 1, 1]);
    let first = 0.into();
    match &mask.sizes()[..] {
        [count] if *count == batch => key.binary(Binary::Lt, bound(&first)?),
        [count] if *count == batch.clone() * 2 => key
            .binary(Binary::Lt, bound(&first)?)?
            .binary(Binary::And, key.binary(Binary::Ge, bound(&batch)?)?),
        [count] if *count == batch.clone() * 3 + 2 => Err(unsupported!(
            "its mask has the starts of packed sequences. Export the model with a mask of two axes"
        )),
        [_, _] => mask.reshape_axes(1..1, &[1, 1])?.binary(Binary::Gt, 0.0),
        [_, _, _] => mask.reshape_axes(1..1, &[1])?.binary(Binary::Gt, 0.0),
        [_, _, _, _] => Err(unsupported!("its mask has four axes. Export the model with fewer")),
        _ => Err(invalid!("the mask {} does not fit the scores {}", mask.ty(), scores.ty())),
    }
}
