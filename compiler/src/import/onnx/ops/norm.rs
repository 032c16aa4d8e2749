//! Normalisation.

use graphshot_ir::{Binary, Composite, DType, Op, Reduction, Unary, Window};

use super::Results;
use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val, axes_among};

fn epsilon(s: Site) -> Lowered<f64> {
    s.float("epsilon", 1e-5)
}

/// `x` in the type that the node wants its statistics in, and in f32 at least.
fn stashed<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    if s.dtype("stash_type")? == Some(DType::F64) { x.cast(DType::F64) } else { x.widen() }
}

/// `1 / sqrt(mean(x²) + epsilon)`.
fn inverse_deviation<'a>(x: Val<'a>, axes: &[usize], epsilon: f64) -> Built<'a> {
    x.squared()?.mean(axes)?.plus(epsilon)?.unary(Unary::Sqrt)?.reciprocal()
}

/// Gives `x` mean zero and deviation one over `first` and the axes after it.
fn standardise<'a>(s: Site<'a>, x: Val<'a>, first: usize) -> Built<'a> {
    let axes = Vec::from_iter(first..x.rank());
    let centred = x.minus(x.mean(&axes)?)?;
    centred.times(inverse_deviation(centred, &axes, epsilon(s)?)?)
}

/// Applies the node's scale and shift along axis 1.
fn affine<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let parameter = |index| s.input(index)?.cast(x.dtype())?.along(1, x);
    x.times(parameter(1)?)?.plus(parameter(2)?)
}

pub fn batch(s: Site) -> Built {
    if s.flag("training_mode", false)? || s.wants_output(1) {
        return Err(unsupported!("it is in training mode. Export the model in eval mode"));
    }
    let (x, mut parameters) = (s.input(0)?, s.rest()?);
    let op = Composite::BatchNorm { epsilon: epsilon(s)? };
    if x.rank_from(1)? > 1 && s.flag("spatial", true)? {
        return x.composite(op, &parameters);
    }
    // Each element of a sample is a channel of its own.
    let shape = x.shape();
    let channels = shape[1..].iter().product();
    for parameter in &mut parameters {
        *parameter = parameter.reshape(&[channels])?;
    }
    x.reshape(&[shape[0], channels])?.composite(op, &parameters)?.reshape(&shape)
}

/// The normalised `x`, its mean, and its inverse deviation.
pub fn layer_with_statistics<'a>(
    x: Val<'a>,
    axis: usize,
    scale: Val<'a>,
    shift: Option<Val<'a>>,
    epsilon: f64,
) -> Results<'a> {
    // Adding -0.0 changes no float.
    let shift = shift.unwrap_or_else(|| scale.like(-0.0));
    let result = x.composite(Composite::LayerNorm { axis, epsilon }, &[scale, shift])?;
    let axes = Vec::from_iter(axis..x.rank());
    let mean = x.mean(&axes)?;
    Ok(vec![result, mean, inverse_deviation(x.minus(mean)?, &axes, epsilon)?])
}

pub fn layer(s: Site) -> Results {
    let (x, scale, axis) = (s.input(0)?, s.input(1)?, s.axis(-1)?);
    let results = layer_with_statistics(stashed(s, x)?, axis, scale, s.optional(2), epsilon(s)?)?;
    let stash = s.dtype("stash_type")?.unwrap_or(DType::F32);
    results.iter().zip([x.dtype(), stash, stash]).map(|(x, dtype)| x.cast(dtype)).collect()
}

/// The normalised `x`, and the inverse of its root mean square.
pub fn root_mean_square_with_inverse<'a>(
    x: Val<'a>,
    axis: usize,
    scale: Val<'a>,
    epsilon: f64,
) -> Lowered<[Val<'a>; 2]> {
    let inverse = inverse_deviation(x, &Vec::from_iter(axis..x.rank()), epsilon)?;
    let result = x.times(inverse)?.times(scale.cast(x.dtype())?)?;
    require!(result.may_have(&x.sizes()), "its scale {} must broadcast to {}", scale.ty(), x.ty());
    Ok([result, inverse])
}

/// Only onnxruntime's SimplifiedLayerNormalization has the second result.
pub fn root_mean_square(s: Site) -> Results {
    let (x, scale) = (stashed(s, s.input(0)?)?, s.input(1)?);
    let [result, inverse] = root_mean_square_with_inverse(x, s.axis(-1)?, scale, epsilon(s)?)?;
    Ok(vec![
        result.cast(scale.dtype())?,
        inverse.cast(s.dtype("stash_type")?.unwrap_or(DType::F32))?,
    ])
}

pub fn instance<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    x.rank_from(2)?;
    affine(s, standardise(s, x, 2)?)
}

pub fn group<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    x.rank_from(2)?;
    let (shape, channels, groups) = (x.sizes(), x.extent(1)?, s.count("num_groups")?);
    require!(channels.is_multiple_of(groups), "{groups} groups do not divide {channels} channels");
    let grouped = stashed(s, x)?.reshape_axes(1..2, &[groups, channels / groups])?;
    let grouped = standardise(s, grouped, 2)?.cast(x.dtype())?;
    // Before opset 21 there was one scale for each group, and not for each channel.
    if s.opset < 21 && s.input(1)?.shape() == [groups] {
        return affine(s, grouped)?.reshape_to(&shape);
    }
    affine(s, grouped.reshape_to(&shape)?)
}

pub fn mean_variance<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let mut axes = axes_among(&s.ints("axes")?.unwrap_or(vec![0, 2, 3]), x.rank())?;
    if axes.is_empty() {
        axes.extend(0..x.rank());
    }
    let centred = x.minus(x.mean(&axes)?)?;
    let deviation = centred.squared()?.mean(&axes)?.unary(Unary::Sqrt)?;
    centred.over(deviation.plus(s.float("epsilon", 1e-9)?)?)
}

pub fn lp<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let axes = [s.axis(-1)?];
    let norm = match s.int("p", 2)? {
        1 => x.unary(Unary::Abs)?.sum(&axes)?,
        2 => x.squared()?.sum(&axes)?.unary(Unary::Sqrt)?,
        other => return Err(invalid!("its p must be 1 or 2, not {other}")),
    };
    norm.binary(Binary::Ne, 0.0)?.select(x.over(norm)?, 0.0)
}

pub fn local_response<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let (shape, taps) = (x.shape_from_rank(2)?, s.count("size")?);
    // The window slides over the channels, so they become a spatial axis.
    let rows = x.squared()?.reshape(&[shape[0], 1, shape[1], shape[2..].iter().product()])?;
    let (before, after) = (vec![(taps - 1) / 2, 0], vec![taps / 2, 0]);
    let window = Window { before, after, ..Window::unit(2) };
    let sums = rows.apply(Op::Pool { kind: Reduction::Sum, size: vec![taps, 1], window }, &[])?;
    let energy = sums.reshape(&shape)?.times(s.float("alpha", 1e-4)? / taps as f64)?;
    x.over(energy.plus(s.float("bias", 1.0)?)?.binary(Binary::Pow, s.float("beta", 0.75)?)?)
}
