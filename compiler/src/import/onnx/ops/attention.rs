//! Attention and rotary embeddings, in plain ops.

use graphshot_ir::{Binary, DType, Reduction, Unary};

use super::Results;
use super::activation::softmax;
use crate::onnx::error::{Lowered, invalid, require};
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};

/// From `[batch, tokens, hidden]` to `[batch, heads, tokens, size]`, unless it is that already.
fn split_heads<'a>(s: Site<'a>, x: Val<'a>, attribute: &str) -> Built<'a> {
    if x.rank() == 3 { into_heads(x, s.count(attribute)?) } else { x.sized::<4>().map(|_| x) }
}

pub fn into_heads(x: Val, heads: usize) -> Built {
    let hidden = x.sized::<3>()?[2].fixed()?;
    require!(heads > 0 && hidden.is_multiple_of(heads), "{heads} heads do not divide {}", x.ty());
    x.reshape_axes(2..3, &[heads, hidden / heads])?.swap_axes(1, 2)
}

/// Undoes `split_heads` of a value with the rank of `original`.
pub fn merge_heads<'a>(x: Val<'a>, original: Val) -> Built<'a> {
    let [batch, heads, tokens, size] = x.sized()?;
    if original.rank() == 4 {
        Ok(x)
    } else {
        x.swap_axes(1, 2)?.reshape_to(&[batch, tokens, heads * size])
    }
}

pub fn attention(s: Site) -> Results {
    let queries = split_heads(s, s.input(0)?, "q_num_heads")?;
    let with_past = |new: usize, past: usize| {
        let new = split_heads(s, s.input(new)?, "kv_num_heads")?;
        s.optional(past).map_or(Ok(new), |past| past.concat(2, &[new]))
    };
    let (keys, values) = (with_past(1, 4)?, with_past(2, 5)?);
    let product = scores(queries, keys, s.optional_float("scale")?)?;
    let capped = capped(s, product)?;
    let bias = bias(s, product)?;
    let biased = bias.map_or(Ok(capped), |bias| capped.plus(bias))?;
    require!(biased.may_have(&product.sizes()), "the mask must broadcast to {}", product.ty());
    let wants_f64 = s.dtype("softmax_precision")? == Some(DType::F64);
    let mut weights = softmax(if wants_f64 { biased.cast(DType::F64)? } else { biased }, 3)?;
    let mut mixed = mix(weights, values)?;
    // A query with no key to attend to gives zeros. That is settled after the product, which can then be
    // fused. Causality alone leaves each query its first key.
    let may_hide_all =
        s.optional(3).or(s.optional(6)).is_some() || s.int("left_window_size", -1)? >= 0;
    if let Some(bias) = bias.filter(|_| may_hide_all) {
        let best = bias.reduce(Reduction::Max, &[bias.rank() - 1])?;
        let has_key = best.binary(Binary::Ne, f64::NEG_INFINITY)?;
        (weights, mixed) = (has_key.select(weights, 0.0)?, has_key.select(mixed, 0.0)?);
    }

    let stages = [product, capped, biased, weights];
    let shown = stages.get(size(s.int("qk_matmul_output_mode", 0)?)?);
    let shown = shown.ok_or(invalid!("its qk_matmul_output_mode must be 0 to 3"))?;
    let dtype = queries.dtype();
    Ok(vec![merge_heads(mixed, s.input(0)?)?.cast(dtype)?, keys, values, shown.cast(dtype)?])
}

/// Repeats each head of keys or values for the heads of `queries` that share it.
fn shared<'a>(x: Val<'a>, queries: Val) -> Built<'a> {
    let (heads, key_heads) = (queries.sized::<4>()?[1].fixed()?, x.sized::<4>()?[1].fixed()?);
    require!(
        key_heads > 0 && heads.is_multiple_of(key_heads),
        "{key_heads} heads of keys do not divide {heads} heads of queries"
    );
    x.stretch(1, heads / key_heads)
}

/// The scaled product, in f32 at least.
pub fn scores<'a>(queries: Val<'a>, keys: Val<'a>, scale: Option<f64>) -> Built<'a> {
    // Both factors take a share of the scale, which keeps a product of 16-bit floats in range.
    let scale = scale.unwrap_or(1.0 / (queries.sized::<4>()?[3].fixed()? as f64).sqrt());
    let share = scale.abs().sqrt();
    let keys = shared(keys, queries)?.swap_axes(2, 3)?.scaled(share)?;
    queries.scaled(share.copysign(scale))?.matmul(keys)?.widen()
}

pub fn capped<'a>(s: Site<'a>, scores: Val<'a>) -> Built<'a> {
    match s.float("softcap", 0.0)? {
        cap if cap > 0.0 => scores.over(cap)?.unary(Unary::Tanh)?.times(cap),
        _ => Ok(scores),
    }
}

pub fn mix<'a>(weights: Val<'a>, values: Val<'a>) -> Built<'a> {
    weights.cast(values.dtype())?.matmul(shared(values, weights)?)
}

/// What is added to the scores: the mask, and -inf wherever a query may not look.
fn bias<'a>(s: Site<'a>, scores: Val<'a>) -> Lowered<Option<Val<'a>>> {
    let (mut bias, mut allowed) = (None, visibility(s, scores)?);
    if let Some(mask) = s.optional(3) {
        let last = mask.axis(-1)?;
        // From opset 24 on a short mask hides the keys after it, even if it could broadcast.
        let width = mask.size(last);
        let broadcasts = width.is(1) && s.opset < 24;
        let missing = if broadcasts { 0.into() } else { (scores.size(3) - width).max(&0.into()) };
        let padded = |x: Val<'a>, fill| match missing.varies() {
            true => x.padded(last, [&0.into(), &missing], Ok(x.like(fill)))?.window(
                last,
                &0.into(),
                1,
                &scores.size(3),
            ),
            false => x.pad_axis(last, [0, missing.capacity()], fill),
        };
        if mask.dtype() == DType::Bool {
            allowed.push(padded(mask, 0.0)?);
        } else {
            bias = Some(padded(mask.cast(scores.dtype())?, f64::NEG_INFINITY)?);
        }
    }
    for condition in allowed {
        bias = Some(condition.select(bias.unwrap_or(scores.like(0.0)), f64::NEG_INFINITY)?);
    }
    Ok(bias)
}

/// The conditions that causality, a sliding window and padded keys set.
fn visibility<'a>(s: Site<'a>, scores: Val<'a>) -> Results<'a> {
    let [batch, _, tokens, _] = scores.sized()?;
    let column = [batch, 1.into(), 1.into(), 1.into()];
    let (mut query, key, mut conditions) = (scores.positions(2)?, scores.positions(3)?, Vec::new());
    if let Some(past) = s.optional(4) {
        query = query.plus(s.builder.value_of(&past.sized::<4>()?[2])?)?;
    } else if let Some(lengths) = s.optional(6) {
        query = query.plus(lengths.reshape_to(&column)?.minus(s.builder.value_of(&tokens)?)?)?;
    }
    if let Some(lengths) = s.optional(6) {
        conditions.push(key.binary(Binary::Lt, lengths.reshape_to(&column)?)?);
    }
    let ahead = if s.flag("is_causal", false)? { 0 } else { s.int("right_window_size", -1)? };
    for (distance, limit) in [([key, query], ahead), ([query, key], s.int("left_window_size", -1)?)]
    {
        if limit >= 0 {
            conditions.push(distance[0].minus(distance[1])?.binary(Binary::Le, limit as f64)?);
        }
    }
    Ok(conditions)
}

pub fn rotary_embedding<'a>(s: Site<'a>, input: Val<'a>) -> Built<'a> {
    let x = split_heads(s, input, "num_heads")?;
    let rotated = rotated_width(s, x)?;
    let table = |index| {
        let table = s.input(index)?;
        let rows = s.optional(3).map_or(Ok(table), |positions| table.gather(0, positions))?;
        require!(
            2 * rows.sized::<3>()?[2].fixed()? == rotated,
            "{} cannot rotate {rotated}",
            table.ty()
        );
        Ok(rows)
    };
    merge_heads(rotate(x, [table(1)?, table(2)?], s.flag("interleaved", false)?)?, input)
}

pub fn rotated_width(s: Site, x: Val) -> Lowered<usize> {
    let (depth, given) = (x.sized::<4>()?[3].fixed()?, size(s.int("rotary_embedding_dim", 0)?)?);
    Ok(if given == 0 { depth } else { given })
}

/// Turns the first pairs of each head by the angles whose cosines and sines are given, as
/// `[batch, tokens, pairs]`.
pub fn rotate<'a>(x: Val<'a>, [cos, sin]: [Val<'a>; 2], interleaved: bool) -> Built<'a> {
    let ([.., depth], [batch, tokens, half]) = (x.sized::<4>()?, cos.sized()?);
    let (depth, half, shape) = (depth.fixed()?, half.fixed()?, [batch, 1.into(), tokens, half]);
    let rotated = 2 * half;
    require!(rotated <= depth, "it cannot pair {rotated} of {depth}");
    let for_heads = |table: Val<'a>| table.reshape_to(&shape)?.widen();
    let (cos, sin) = (for_heads(cos)?, for_heads(sin)?);
    let (second, step) = if interleaved { (1, 2) } else { (half, 1) };
    let (a, b) = (x.slice(3, 0, step, half)?, x.slice(3, second, step, half)?);
    let real = a.times(cos)?.minus(b.times(sin)?)?;
    let imaginary = a.times(sin)?.plus(b.times(cos)?)?;
    let mut result = if interleaved {
        let [real, imaginary] = [real, imaginary].map(|part| part.reshape_axes(4..4, &[1]));
        real?.concat(4, &[imaginary?])?.reshape_axes(3..5, &[rotated])?
    } else {
        real.concat(3, &[imaginary])?
    };
    if rotated < depth {
        result = result.concat(3, &[x.slice(3, rotated, 1, depth - rotated)?])?;
    }
    require!(result.may_have(&x.sizes()), "its angles {} do not fit {}", cos.ty(), x.ty());
    Ok(result)
}
