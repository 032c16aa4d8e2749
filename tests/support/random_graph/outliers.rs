//! Programs like a trained network's layers, on values of the sizes that such a network meets: a
//! few channels from 1e3 to 1e5, and others near 1e-6. Their products are large enough to be narrowed.

use graphshot_ir::{Binary, Composite, DType, Op, Tensor, TensorType, Unary, Value, Window};

use super::steps::{Theme, activation, with_scalar};
use super::{Case, Generator, MAX_ELEMENTS, tensor_of};
use crate::support::rng::Rng;

/// f32 holds a sum of the squares of such values.
const MAX_MAGNITUDE: f64 = 1e15;
const WIDTHS: [usize; 5] = [32, 40, 48, 64, 96];

const THEMES: [Theme; 2] = [
    Theme {
        first: tokens,
        steps: &[
            &[linear, linear, residual, residual, gated, attention],
            &[norm, scale, activation, linear],
        ],
    },
    Theme { first: image, steps: &[&[linear, linear, residual], &[norm, scale, activation]] },
];

impl Case {
    /// Every value is f32.
    pub fn with_outliers(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let theme = THEMES[usize::from(rng.one_in(4))];
        let mut g = Generator::new(&format!("outliers_{seed}"), rng, theme, MAX_ELEMENTS);
        g.max_magnitude = MAX_MAGNITUDE;
        let (_, shape) = (theme.first)(&mut g);
        let channels = channel_axis(&shape);
        let tensor = uneven(&mut g.rng, &shape, channels, 1.0, 2);
        let first = g.input_of(tensor);
        g.live.push(first);
        g.grow(1..=3);
        // As a network ends: a norm brings the small channels back into view, and a product mixes them.
        let last = *g.live.last().unwrap();
        let last = g.rng.one_in(2).then(|| scale(&mut g, last)).flatten().unwrap_or(last);
        let head =
            linear(&mut g, last).and_then(|x| norm(&mut g, x)).and_then(|x| linear(&mut g, x));
        g.live.extend(head);
        g.finish()
    }
}

fn tokens(g: &mut Generator) -> (DType, Vec<usize>) {
    let shape = [g.rng.pick(&[1, 2]), g.rng.pick(&[8, 9, 16, 17, 32]), g.rng.pick(&WIDTHS)];
    (DType::F32, shape[g.rng.below(2)..].to_vec())
}

fn image(g: &mut Generator) -> (DType, Vec<usize>) {
    (DType::F32, vec![1, g.rng.pick(&WIDTHS[..3]), g.rng.within(3..=5), g.rng.within(3..=5)])
}

fn channel_axis(shape: &[usize]) -> usize {
    if shape.len() == 4 { 1 } else { shape.len() - 1 }
}

/// Elements of about the size `usual`. One time in `odds` they are not all so: single elements or
/// whole channels are outliers, or some channels or all of them are tiny.
fn uneven(rng: &mut Rng, shape: &[usize], channels: usize, usual: f64, odds: usize) -> Tensor {
    let (extent, inner) = (shape[channels], shape[channels + 1..].iter().product::<usize>());
    let elements: usize = shape.iter().product();
    let outlier = rng.pick(&[1e3, 4e3, 2e4, 5e4, 8e4, 1e5]) * rng.pick(&[-1.0, 1.0]);
    let (kind, channel, element) = (rng.below(5 * odds), rng.below(extent), rng.below(elements));
    let mut places = 0..;
    tensor_of(&TensorType::new(DType::F32, shape), || {
        let (place, unit) = (places.next().unwrap(), rng.below(2001) as f64 / 1000.0 - 1.0);
        let is_in_channel = place / inner % extent == channel;
        match kind {
            0 | 1 if is_in_channel => outlier * usual * (0.9 + 0.1 * unit),
            2 if place == element => outlier,
            3 if place / inner % 2 == 0 => 1e-6 * unit,
            4 => 2e-6 * unit,
            _ => 2.0 * usual * unit,
        }
    })
}

/// Mostly a constant, and sometimes an input.
fn parameter(g: &mut Generator, shape: &[usize], channels: usize, usual: f64) -> Option<Value> {
    let tensor = uneven(&mut g.rng, shape, channels, usual, 4);
    if g.rng.one_in(6) { Some(g.input_of(tensor)) } else { g.constant_of(tensor) }
}

/// Adds to each channel, or multiplies it.
fn by_channel(g: &mut Generator, op: Binary, x: Value) -> Option<Value> {
    let mut shape = g.shape(x);
    shape.drain(..channel_axis(&shape));
    shape[1..].fill(1);
    let other = parameter(g, &shape, 0, 1.0)?;
    g.add(Op::Binary(op), &[x, other])
}

fn scale(g: &mut Generator, x: Value) -> Option<Value> {
    if g.rng.one_in(2) {
        return by_channel(g, Binary::Mul, x);
    }
    let factor = g.rng.pick(&[1e-6, 1e-3, 400.0, 3e3, 1e5]);
    with_scalar(g, Binary::Mul, x, factor)
}

/// A matrix product, or for an image a convolution, with or without a bias.
fn project(g: &mut Generator, x: Value, width: usize) -> Option<Value> {
    let shape = g.shape(x);
    let depth = shape[channel_axis(&shape)];
    let product = if shape.len() == 4 {
        let side = if depth * width * 9 <= MAX_ELEMENTS { g.rng.pick(&[1, 3]) } else { 1 };
        let usual = ((depth * side * side) as f64).sqrt().recip();
        let (filters, pads) =
            (parameter(g, &[width, depth, side, side], 0, usual)?, vec![side / 2; 2]);
        let window = Window { before: pads.clone(), after: pads, ..Window::unit(2) };
        g.add(Op::Conv { window, groups: 1 }, &[x, filters])?
    } else {
        let weights = parameter(g, &[depth, width], 1, (depth as f64).sqrt().recip())?;
        g.add(Op::MatMul, &[x, weights])?
    };
    if g.rng.one_in(2) { Some(product) } else { by_channel(g, Binary::Add, product) }
}

fn linear(g: &mut Generator, x: Value) -> Option<Value> {
    let width = g.rng.pick(&WIDTHS);
    project(g, x, width)
}

fn residual(g: &mut Generator, x: Value) -> Option<Value> {
    let (shape, normed) = (g.shape(x), norm(g, x)?);
    let branch = project(g, normed, shape[channel_axis(&shape)])?;
    g.add(Op::Binary(Binary::Add), &[x, branch])
}

fn gated(g: &mut Generator, x: Value) -> Option<Value> {
    let (normed, width) = (norm(g, x)?, g.rng.pick(&WIDTHS));
    let [gate, signal] = [project(g, normed, width)?, project(g, normed, width)?];
    let gate = g.add(Op::Composite(Composite::Silu), &[gate])?;
    g.add(Op::Binary(Binary::Mul), &[gate, signal])
}

/// Only its values have outliers. Among huge scores, any rounding could pick another key.
fn attention(g: &mut Generator, x: Value) -> Option<Value> {
    let (last, width) = (g.shape(x).len() - 1, g.rng.pick(&[32, 64]));
    let [queries, keys] = [(); 2].map(|()| project(g, x, width).and_then(|x| unit_rows(g, x)));
    let order = (0..last - 1).chain([last, last - 1]).collect();
    let keys = g.add(Op::Transpose { order }, &[keys?])?;
    let scores = g.add(Op::MatMul, &[queries?, keys])?;
    let scores = with_scalar(g, Binary::Mul, scores, 0.125)?;
    let weights = g.add(Op::Composite(Composite::Softmax { axis: last }), &[scores])?;
    let values = project(g, x, width)?;
    g.add(Op::MatMul, &[weights, values])
}

/// An RMS norm, or a LayerNorm that is spelled out or is one op.
fn norm(g: &mut Generator, x: Value) -> Option<Value> {
    let shape = g.shape(x);
    let axis = channel_axis(&shape);
    let normed = match g.rng.below(3) {
        0 if axis + 1 == shape.len() => {
            let [gain, shift] = [(); 2].map(|()| parameter(g, &shape[axis..], 0, 1.0));
            let op = Composite::LayerNorm { axis, epsilon: g.rng.pick(&[1e-5, 1e-6]) };
            return g.add(Op::Composite(op), &[x, gain?, shift?]);
        }
        1 => {
            let mean = g.add(Op::Composite(Composite::Mean { axes: vec![axis] }), &[x])?;
            let centred = g.add(Op::Binary(Binary::Sub), &[x, mean])?;
            unit_rows(g, centred)?
        }
        _ => unit_rows(g, x)?,
    };
    by_channel(g, Binary::Mul, normed)
}

fn unit_rows(g: &mut Generator, x: Value) -> Option<Value> {
    let squares = match g.rng.one_in(2) {
        true => g.add(Op::Binary(Binary::Mul), &[x, x])?,
        false => with_scalar(g, Binary::Pow, x, 2.0)?,
    };
    let (axes, epsilon) = (vec![channel_axis(&g.shape(x))], g.rng.pick(&[1e-5, 1e-6]));
    let mean = g.add(Op::Composite(Composite::Mean { axes }), &[squares])?;
    let padded = with_scalar(g, Binary::Add, mean, epsilon)?;
    let root = g.add(Op::Unary(Unary::Sqrt), &[padded])?;
    g.add(Op::Binary(Binary::Div), &[x, root])
}
