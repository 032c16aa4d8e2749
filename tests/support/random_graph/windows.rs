//! The steps on images: tensors with a batch axis, a channel axis and spatial axes.

use graphshot_ir::{Binary, Composite, DType, Op, Value, Window};

use super::steps::{KINDS, at_least};
use super::{Generator, MAX_ELEMENTS};

const CHANNELS: [usize; 14] = [1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 24, 32, 64, 72];

pub fn image(g: &mut Generator) -> (DType, Vec<usize>) {
    loop {
        let mut shape = vec![g.rng.pick(&[1, 1, 1, 2, 3]), g.rng.pick(&CHANNELS)];
        for _ in 0..g.rng.pick(&[1, 2, 2, 2, 2, 2, 2, 3]) {
            shape.push(g.rng.pick(&[1, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9, 14, 17]));
        }
        if shape.iter().product::<usize>() <= MAX_ELEMENTS / 4 {
            return (g.float_dtype(), shape);
        }
    }
}

pub fn large_image(g: &mut Generator) -> (DType, Vec<usize>) {
    let (channels, side) =
        g.rng.pick(&[(32, 56), (96, 28), (20, 75), (3, 101), (384, 14), (960, 7), (6, 130)]);
    (g.float_dtype(), vec![g.rng.within(1..=2), channels, side, side + g.rng.pick(&[0, 0, 2])])
}

/// A filter's size and movement: half the time the usual square one, and else anything.
fn window(g: &mut Generator, x: Value) -> Option<(Vec<usize>, Window)> {
    let rank = g.shape(x).len().checked_sub(2).filter(|rank| (1..=3).contains(rank))?;
    if g.rng.one_in(2) {
        let (size, stride) = (g.rng.pick(&[1, 1, 3, 3, 5]), g.rng.pick(&[1, 1, 1, 2]));
        let (strides, pads) = (vec![stride; rank], vec![size / 2; rank]);
        let window = Window { strides, before: pads.clone(), after: pads, ..Window::unit(rank) };
        return Some((vec![size; rank], window));
    }
    let mut each = |options: &[usize]| Vec::from_iter((0..rank).map(|_| g.rng.pick(options)));
    let (size, strides, dilations) =
        (each(&[1, 2, 3, 4]), each(&[1, 1, 2, 3]), each(&[1, 1, 2, 3]));
    Some((
        size,
        Window { strides, dilations, before: each(&[0, 1, 3]), after: each(&[0, 0, 1, 2]) },
    ))
}

/// The number of groups, and of filters in each.
fn grouping(g: &mut Generator, channels: usize) -> (usize, usize) {
    let divisors = Vec::from_iter((1..=channels.max(1)).filter(|&n| channels.is_multiple_of(n)));
    match g.rng.below(6) {
        0 => (channels.max(1), g.rng.pick(&[1, 1, 1, 2])),
        1 => (g.rng.pick(&divisors), g.rng.pick(&[1, 2, 3, 4, 8])),
        2 | 3 => (1, channels),
        _ => (1, g.rng.pick(&CHANNELS)),
    }
}

/// Sometimes the sum of two, as a residual block with a projection has.
pub fn conv(g: &mut Generator, x: Value) -> Option<Value> {
    let channels = *g.shape(x).get(1)?;
    let (groups, filters) = grouping(g, channels);
    let first = conv_into(g, x, groups, filters)?;
    if !g.rng.one_in(4) {
        return Some(first);
    }
    let other = g.rng.pick(&g.live);
    let second = conv_into(g, other, 1, groups * filters);
    second.and_then(|second| g.add(Op::Binary(Binary::Add), &[first, second])).or(Some(first))
}

pub fn depthwise(g: &mut Generator, x: Value) -> Option<Value> {
    conv_into(g, x, *g.shape(x).get(1)?, 1)
}

fn conv_into(g: &mut Generator, x: Value, groups: usize, filters: usize) -> Option<Value> {
    let (size, window) = window(g, x)?;
    let shape = [vec![groups * filters, g.shape(x)[1] / groups], size].concat();
    let weights = g.weights(g.dtype(x), &shape, shape[1..].iter().product())?;
    g.add(Op::Conv { window, groups }, &[x, weights])
}

/// A convolution that keeps the size of the image, so that its results can be joined.
pub fn layer(g: &mut Generator, x: Value) -> Option<Value> {
    let (shape, size) = (g.shape(x), g.rng.pick(&[1, 1, 3]));
    let (rank, filters) = (shape.len().checked_sub(2)?, g.rng.pick(&[3, 4, 8, shape[1]]));
    let pads = vec![size / 2; rank];
    let window = Window { before: pads.clone(), after: pads, ..Window::unit(rank) };
    let shape = [vec![filters, shape[1]], vec![size; rank]].concat();
    let weights = g.weights(g.dtype(x), &shape, shape[1..].iter().product())?;
    g.add(Op::Conv { window, groups: 1 }, &[x, weights])
}

/// Adds channels to an image, as a dense block does.
pub fn grow(g: &mut Generator, x: Value) -> Option<Value> {
    let new = layer(g, x)?;
    g.live.push(new);
    g.add(Op::Concat { axis: 1 }, &[x, new])
}

pub fn conv_transpose(g: &mut Generator, x: Value) -> Option<Value> {
    let (size, window) = window(g, x)?;
    let channels = g.shape(x)[1];
    let (groups, filters) = grouping(g, channels);
    let extra = window.strides.iter().map(|&stride| g.rng.below(stride)).collect();
    let weights = g.weights(g.dtype(x), &[vec![channels, filters], size].concat(), channels)?;
    g.add(Op::Composite(Composite::ConvTranspose { window, groups, extra }), &[x, weights])
}

pub fn pool(g: &mut Generator, x: Value) -> Option<Value> {
    let (mut size, mut window) = window(g, x)?;
    if g.rng.one_in(5) {
        (size, window) = (g.shape(x).split_off(2), Window::unit(size.len()));
    }
    let op = match g.rng.below(3) {
        0 => Op::Composite(Composite::AveragePool { size, window, count_padding: g.rng.one_in(2) }),
        _ => Op::Pool { kind: g.rng.pick(&KINDS), size, window },
    };
    g.add(op, &[x])
}

/// Repeats each element twice along every spatial axis, by views alone.
pub fn upsample(g: &mut Generator, x: Value) -> Option<Value> {
    let shape = g.shape(x);
    let (outer, spatial) = shape.split_at_checked(2)?;
    let each = |axes: &dyn Fn(usize) -> Vec<usize>| {
        Vec::from_iter(outer.iter().copied().chain(spatial.iter().flat_map(|&n| axes(n))))
    };
    let spaced = g.add(Op::Reshape { shape: each(&|n| vec![n, 1]) }, &[x])?;
    let repeated = g.add(Op::Broadcast { shape: each(&|n| vec![n, 2]) }, &[spaced])?;
    g.add(Op::Reshape { shape: each(&|n| vec![2 * n]) }, &[repeated])
}

pub fn batch_norm(g: &mut Generator, x: Value) -> Option<Value> {
    let (dtype, channels) = (g.dtype(x), *g.shape(x).get(1)?);
    let [scale, shift, mean, spread] = [(); 4].map(|()| g.weights(dtype, &[channels], 1));
    let operands = [x, scale?, shift?, mean?, at_least(g, spread?, 0.5)?];
    g.add(Op::Composite(Composite::BatchNorm { epsilon: 1e-5 }), &operands)
}
