//! GroupQueryAttention: causal attention over a cache, which it writes the new tokens to.

use graphshot_ir::{Binary, DType, Op};

use super::rotary::{angles, unwrapped};
use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::ops::activation::softmax;
use crate::onnx::ops::attention::{capped, into_heads, merge_heads, mix, rotate, scores};
use crate::onnx::ops::{Results, norm};
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};

const PAST_KEY: usize = 3;
const PAST_VALUE: usize = 4;
const SEQLENS_K: usize = 5;
const TOTAL_SEQUENCE_LENGTH: usize = 6;
const COS_CACHE: usize = 7;
const ATTENTION_BIAS: usize = 10;
const Q_NORM_WEIGHT: usize = 14;
const K_NORM_WEIGHT: usize = 15;
const QUERY_SEQLENS: usize = 16;

pub fn attention(s: Site) -> Results {
    refuse_other_forms(s)?;
    let [mut queries, mut keys, values] = operands(s)?;
    let capacity = capacity(s, keys.shape()[2])?;
    let positions = positions(s, queries, capacity)?;
    if s.optional(Q_NORM_WEIGHT).or(s.optional(K_NORM_WEIGHT)).is_some() {
        queries = normalise(s, queries, Q_NORM_WEIGHT, "q_norm_epsilon")?;
        keys = normalise(s, keys, K_NORM_WEIGHT, "k_norm_epsilon")?;
    }
    if s.flag("do_rotary", false)? {
        let angles = angles(s, COS_CACHE, positions.squeeze(&[1, 3])?)?;
        let interleaved = s.flag("rotary_interleaved", false)?;
        queries = queries.widened(|x| rotate(x, angles, interleaved))?;
        keys = keys.widened(|x| rotate(x, angles, interleaved))?;
    }
    let keys = write(s.optional(PAST_KEY), keys, positions, capacity)?;
    let values = write(s.optional(PAST_VALUE), values, positions, capacity)?;

    let scale = s.optional_float("scale")?.filter(|&scale| scale != 0.0);
    let scores = capped(s, scores(queries, keys, scale)?)?;
    let mixed = mix(softmax(masked(s, scores, positions)?, 3)?, values)?;
    Ok(vec![merge_heads(mixed, s.input(0)?)?, keys, values])
}

fn refuse_other_forms(s: Site) -> Lowered<()> {
    s.refuse_inputs(&[(9, "position_ids"), (11, "head_sink"), (12, "k_scale"), (13, "v_scale")])?;
    s.refuse_unless(&[("causal", 1), ("qk_output", 0), ("sliding_window_cache", 0)])?;
    // Exporters write both 0 and -1 for none.
    if s.int("smooth_softmax", 0)? > 0 {
        return Err(unsupported!("it has smooth_softmax. Export the model with standard ops"));
    }
    for name in ["k_quant_type", "v_quant_type"] {
        if s.text(name)?.is_some_and(|kind| kind != "NONE") {
            return Err(unsupported!("it has {name}. Export the model with a cache of floats"));
        }
    }
    let known = "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads \
        local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved \
        scale sliding_window_cache smooth_softmax softcap v_quant_type";
    s.refuse_unknown(QUERY_SEQLENS + 1, known)
}

/// The new tokens' queries, keys and values, each as `[batch, heads, tokens, size]`.
fn operands(s: Site<'_>) -> Lowered<[Val<'_>; 3]> {
    let (first, heads, key_heads) = (s.input(0)?, s.count("num_heads")?, s.count("kv_num_heads")?);
    require!(first.dtype().is_float(), "it takes floats, not {}", first.ty());
    if s.optional(1).or(s.optional(2)).is_none() {
        let packed = into_heads(first, heads + 2 * key_heads)?;
        let part = |start, count| packed.slice(1, start, 1, count);
        return Ok([part(0, heads)?, part(heads, key_heads)?, part(heads + key_heads, key_heads)?]);
    }
    let (keys, values) = (s.input(1)?, s.input(2)?);
    require!(
        keys.ty() == values.ty(),
        "its keys are {}, but its values {}",
        keys.ty(),
        values.ty()
    );
    if keys.dims::<3>()?[..2] != first.dims::<3>()?[..2] {
        return Err(unsupported!(
            "its key {} is not for the tokens of its query {}. Export the model with standard ops",
            keys.ty(),
            first.ty()
        ));
    }
    Ok([into_heads(first, heads)?, into_heads(keys, key_heads)?, into_heads(values, key_heads)?])
}

/// The length of the present. It is the past's, unless a larger total is known at compile time.
fn capacity(s: Site, tokens: usize) -> Lowered<usize> {
    let past = s.optional(PAST_KEY).map(Val::dims::<4>).transpose()?.map_or(tokens, |dims| dims[2]);
    let capacity = match s.input(TOTAL_SEQUENCE_LENGTH)?.is_constant() {
        true => past.max(size(s.known_int(TOTAL_SEQUENCE_LENGTH)?)?),
        false => past,
    };
    require!(tokens <= capacity, "{tokens} tokens do not fit a cache of {capacity}");
    Ok(capacity)
}

/// Each new token's place in its sequence, as `[batch, 1, tokens, 1]`. Lengths that make no sense
/// give places outside the cache, so that the run fails.
fn positions<'a>(s: Site<'a>, queries: Val<'a>, capacity: usize) -> Built<'a> {
    let [batch, _, tokens, _] = queries.dims()?;
    let column = |x: Val<'a>| x.cast(DType::I64)?.reshape(&[batch, 1, 1, 1]);
    let total = column(s.input(SEQLENS_K)?)?.plus(1.0)?;
    // The rest of the new tokens are padding.
    let real =
        s.optional(QUERY_SEQLENS).map_or(total.binary(Binary::Min, tokens as f64), column)?;
    let is_count = real.clip(0.0, tokens as f64)?.binary(Binary::Eq, real)?;
    let start = is_count.select(total.minus(real)?, -1.0)?;
    unwrapped(start, capacity)?.plus(queries.positions(2)?)
}

fn normalise<'a>(s: Site<'a>, x: Val<'a>, weight: usize, epsilon: &str) -> Built<'a> {
    let epsilon = s.optional_float(epsilon)?.unwrap_or(s.float("qk_norm_epsilon", 1e-6)?);
    x.widened(|x| Ok(norm::root_mean_square_with_inverse(x, 3, s.input(weight)?, epsilon)?[0]))
}

/// The cache with the new rows in it. One scatter into a state is done in place.
fn write<'a>(
    past: Option<Val<'a>>,
    new: Val<'a>,
    positions: Val<'a>,
    capacity: usize,
) -> Built<'a> {
    let [batch, heads, _, depth] = new.dims()?;
    let shape = [batch, heads, capacity, depth];
    let cache = match past {
        Some(past) => past.pad_axis(2, [0, capacity.saturating_sub(past.dims::<4>()?[2])], 0.0)?,
        None => new.like(0.0).broadcast(&shape)?,
    };
    let fits = cache.shape() == shape && cache.dtype() == new.dtype();
    require!(fits, "its cache {} must be {}{shape:?}", cache.ty(), new.dtype());
    cache.apply(Op::Scatter { axis: 2, combine: None }, &[positions.broadcast(&new.shape())?, new])
}

/// Every token sees itself, padding too, so no row is all hidden and none puts NaN in a later cache.
fn masked<'a>(s: Site<'a>, mut scores: Val<'a>, positions: Val<'a>) -> Built<'a> {
    let (shape, key) = (scores.shape(), scores.positions(3)?);
    if let Some(bias) = s.optional(ATTENTION_BIAS) {
        let missing = shape[3].saturating_sub(bias.dims::<4>()?[3]);
        scores = scores.plus(bias.widen()?.pad_axis(3, [0, missing], 0.0)?)?;
        require!(scores.shape() == shape, "its attention_bias must broadcast to {shape:?}");
    }
    let mut visible = key.binary(Binary::Le, positions)?;
    if s.int("local_window_size", -1)? != -1 {
        let too_old = positions.minus(s.count("local_window_size")? as f64)?;
        visible = visible.binary(Binary::And, key.binary(Binary::Gt, too_old)?)?;
    }
    visible.select(scores, f64::NEG_INFINITY)
}
