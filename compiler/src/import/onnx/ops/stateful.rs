//! Layers that carry a state of fixed size from each call to the next, in place of a growing cache.

use graphshot_ir::{Composite, Op, Unary, Window};

use super::Results;
use crate::onnx::error::{Lowered, invalid, require};
use crate::onnx::regions::Loop;
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};

/// The state that an input gives, or else zeros like the first input.
fn past<'a>(s: Site<'a>, index: usize, shape: &[usize]) -> Built<'a> {
    let Some(past) = s.optional(index) else { return s.input(0)?.like(0.0).broadcast(shape) };
    require!(past.shape() == shape, "its past_state {} must have the shape {shape:?}", past.ty());
    Ok(past)
}

pub fn causal_conv(s: Site) -> Results {
    let (x, weights, dilation) = (s.input(0)?, s.input(1)?, s.count_or("dilation", 1)?);
    let ([batch, channels, length], [filters, depth, taps]) = (x.dims()?, weights.dims()?);
    let fits = filters == channels && depth == 1 && taps > 0;
    require!(fits, "the weights {} do not fit {}", weights.ty(), x.ty());
    let history = (taps - 1).saturating_mul(dilation);
    let whole = past(s, 3, &[batch, channels, history])?.concat(2, &[x])?;
    let present = whole.slice(2, if history == 0 { 0 } else { length }, 1, history)?;
    let has_silu = s.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    if x.elements() == 0 {
        return Ok(vec![x, present]);
    }
    let window = Window { dilations: vec![dilation], ..Window::unit(1) };
    let mut y = whole.apply(Op::Conv { window, groups: channels }, &[weights])?;
    if let Some(bias) = s.optional(2) {
        y = y.plus(bias.along(1, y)?)?;
    }
    Ok(vec![if has_silu { y.composite(Composite::Silu, &[])? } else { y }, present])
}

/// LinearAttention's inputs, as `[batch, tokens, heads, rows, columns]` of each head's state.
struct Tokens<'a> {
    /// A row for each head of queries that reads the state.
    queries: Val<'a>,
    keys: Val<'a>,
    values: Val<'a>,
    decays: Option<Val<'a>>,
    rates: Option<Val<'a>>,
}

impl<'a> Tokens<'a> {
    fn read(s: Site<'a>) -> Lowered<Self> {
        let [batch, length, _] = s.input(0)?.dims()?;
        let split = |index: usize, heads: usize| {
            let x = s.input(index)?;
            let [.., packed] = x.dims::<3>()?;
            let fits = x.shape()[..2] == [batch, length] && packed > 0 && packed % heads == 0;
            require!(fits, "{} must be [{batch}, {length}, a multiple of {heads}]", x.ty());
            x.widen()?.reshape(&[batch, length, heads, packed / heads, 1])
        };
        let (query_heads, key_heads) = (s.count("q_num_heads")?, s.count("kv_num_heads")?);
        let heads = match size(s.int("v_num_heads", 0)?)? {
            0 => key_heads,
            heads => {
                require!(query_heads == key_heads, "with v_num_heads, the other counts must agree");
                heads
            }
        };
        let divides = query_heads % key_heads == 0 && heads % key_heads == 0;
        require!(divides, "its kv_num_heads must divide its other counts of heads");
        let (keys, queries) = (split(1, key_heads)?, split(0, query_heads)?);
        let width = keys.shape()[3];
        require!(queries.shape()[3] == width, "its queries and keys differ in width");
        let queries = queries.reshape_axes(2..5, &[key_heads, query_heads / key_heads, width])?;

        let rules = [
            ("gated_delta", [true, true]),
            ("linear", [false, false]),
            ("gated", [true, false]),
            ("delta", [false, true]),
        ];
        let given = [s.optional(4).is_some(), s.optional(5).is_some()];
        let fits = s.choice("update_rule", &rules)? == given;
        require!(
            fits,
            "it needs a decay just if its rule is gated, and a beta just if it is delta"
        );
        let decays = s.optional(4).map(|_| split(4, heads)?.unary(Unary::Exp)).transpose()?;
        let rates = s.optional(5).map(|_| split(5, 1)?.swap_axes(2, 3)).transpose()?;
        let is_one_or = |x: Option<Val>, axis: usize, extent: usize| {
            x.is_none_or(|x| [1, extent].contains(&x.shape()[axis]))
        };
        if !is_one_or(decays, 3, width) || !is_one_or(rates, 2, heads) {
            return Err(invalid!("its decay or its beta does not fit {heads} heads of {width}"));
        }
        Ok(Self {
            queries: queries.stretch(2, heads / key_heads)?,
            keys: keys.stretch(2, heads / key_heads)?,
            values: split(2, heads)?.swap_axes(3, 4)?,
            decays,
            rates,
        })
    }

    /// The next state and the unscaled output, for the token that `pick` takes from each input.
    fn step(&self, state: Val<'a>, pick: impl Fn(Val<'a>) -> Built<'a>) -> Lowered<[Val<'a>; 2]> {
        let kept = self.decays.map_or(Ok(state), |decays| state.times(pick(decays)?))?;
        let (key, mut value) = (pick(self.keys)?, pick(self.values)?);
        if let Some(rates) = self.rates {
            value = value.minus(kept.times(key)?.sum(&[2])?)?.times(pick(rates)?)?;
        }
        let next = kept.plus(key.times(value)?)?;
        let queries = pick(self.queries)?.reshape_axes(4..4, &[1])?;
        Ok([next, queries.times(next.reshape_axes(2..2, &[1])?)?.sum(&[3])?])
    }
}

pub fn linear_attention(s: Site) -> Results {
    let (tokens, dtype) = (Tokens::read(s)?, s.input(0)?.dtype());
    let [batch, length, heads, readers, width] = tokens.queries.dims()?;
    let value_width = tokens.values.shape()[4];
    let past = past(s, 3, &[batch, heads, width, value_width])?;
    let (start, wants_states) = (past.cast(tokens.keys.dtype())?, s.wants_output(2));
    let results = match length {
        0 => vec![start, start.like(0.0).broadcast(&[0, 0])?, start.like(0.0).broadcast(&[0, 0])?],
        1 => {
            let [next, output] = tokens.step(start, |x| x.squeeze(&[1]))?;
            vec![next, output.reshape_axes(0..0, &[1])?, next.reshape_axes(0..0, &[1])?]
        }
        _ => {
            let (repeated, carried) = Loop::new(s.builder, &[start])?;
            let trip = repeated.trip;
            let [next, output] = tokens.step(carried[0], |x| x.gather(1, trip))?;
            let slices = [(output, trip), (next, trip)];
            repeated.scan(&length.into(), &[next], &slices[..1 + usize::from(wants_states)])?
        }
    };
    let scale = Some(s.float("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let output = results[1].scaled(scale.unwrap_or(1.0 / (width as f64).sqrt()))?;
    let packed = [batch, length, (heads * readers).saturating_mul(value_width)];
    let output = output.swap_axes(0, 1)?.reshape(&packed)?;
    let mut outputs = vec![output.cast(dtype)?, results[0].cast(past.dtype())?];
    if wants_states {
        let states = results[2].swap_axes(0, 1)?.cast(past.dtype())?;
        outputs.push(states.reshape(&[batch, length, heads, width, value_width])?);
    }
    Ok(outputs)
}
