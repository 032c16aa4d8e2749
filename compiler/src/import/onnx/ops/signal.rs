//! Fourier transforms, their windows, and the mel filters.

use std::f64::consts::TAU;

use graphshot_ir::{Binary, Composite, DType, Op, Unary};

use crate::onnx::error::{Lowered, invalid, require};
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};

/// A positive size that an input gives.
fn length(s: Site, index: usize) -> Lowered<Option<usize>> {
    if s.optional(index).is_none() {
        return Ok(None);
    }
    let length = s.known_int(index)?;
    require!(length > 0, "its input {} cannot be {length}", s.node.inputs[index]);
    size(length).map(Some)
}

/// The real and imaginary parts, which are on the last axis. That stays, with extent one.
fn parts(x: Val) -> Lowered<[Val; 2]> {
    let last = x.rank_from(2)? - 1;
    match x.extent(last)? {
        1 => Ok([x, x.like(0.0).broadcast_to(&x.sizes())?]),
        count => {
            require!(count == 2, "the last axis of {} must be 1 or 2", x.ty());
            Ok([x.slice(last, 0, 1, 1)?, x.slice(last, 1, 1, 1)?])
        }
    }
}

fn transform<'a>(x: Val<'a>, axis: usize, inverse: bool) -> Built<'a> {
    let [real, imaginary] = parts(x)?;
    let op = Op::Composite(Composite::Fourier { axes: vec![axis], inverse });
    let result = real.apply_many(op, &[imaginary])?;
    result[0].concat(x.rank() - 1, &result[1..])
}

fn forward(x: Val, axis: usize, is_one_sided: bool) -> Built {
    let spectrum = transform(x, axis, false)?;
    if is_one_sided { spectrum.fitted(axis, x.extent(axis)? / 2 + 1) } else { Ok(spectrum) }
}

/// The real signal of a spectrum's first half.
fn inverse_of_half(half: Val, axis: usize, length: usize) -> Built {
    // A bin's mirror image would add as much again to the real part. The ends have no image.
    let spectrum = half.fitted(axis, length / 2 + 1)?.fitted(axis, length)?;
    let has_image = spectrum.positions(axis)?.times(2.0)?.binary(Binary::Rem, length as f64)?;
    let doubled = has_image.binary(Binary::Ne, 0.0)?.select(spectrum.times(2.0)?, spectrum)?;
    transform(doubled, axis, true)?.slice(half.rank() - 1, 0, 1, 1)
}

pub fn dft<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let axis = match s.optional(2) {
        Some(_) => x.axis(s.known_int(2)?)?,
        None => s.axis(if s.opset < 20 { 1 } else { -2 })?,
    };
    require!(axis + 1 < x.rank(), "the last axis holds the parts of a number, and not a signal");
    let (is_inverse, is_one_sided) = (s.flag("inverse", false)?, s.flag("onesided", false)?);
    let extent = x.extent(axis)?;
    let whole = if is_inverse && is_one_sided { 2 * extent.saturating_sub(1) } else { extent };
    let length = length(s, 1)?.unwrap_or(whole);
    require!(length > 0, "{} leaves it no signal", x.ty());
    match (is_inverse, is_one_sided) {
        (true, true) => inverse_of_half(x, axis, length),
        (true, false) => transform(x.fitted(axis, length)?, axis, true),
        (false, _) => forward(x.fitted(axis, length)?, axis, is_one_sided),
    }
}

pub fn stft<'a>(s: Site<'a>, signal: Val<'a>) -> Built<'a> {
    // PyTorch's older exporter leaves out the last axis of a real signal.
    let signal = if signal.rank() == 2 { signal.reshape_axes(2..2, &[1])? } else { signal };
    let ([_, samples, _], window) = (signal.sized()?, s.optional(2));
    let step = length(s, 1)?.ok_or(invalid!("it needs its frame_step"))?;
    let width = length(s, 3)?.or(window.map(Val::elements)).map_or_else(|| samples.fixed(), Ok)?;
    let fits = width > 0 && (samples.varies() || width <= samples.capacity());
    require!(fits, "a frame of {width} does not fit {}", signal.ty());
    let slack = s.builder.at_least(&(samples - width), 0, "a frame does not fit its signal")?;
    let starts = s.builder.count_up(&(slack.over(&step.into()) + 1))?.reshape_axes(1..1, &[1])?;
    let places = starts.scaled(step as f64)?.plus(s.builder.positions(&[1, width], 1)?)?;
    let mut frames = signal.gather(1, places)?;
    if let Some(window) = window {
        frames = frames.times(window.widen()?.along(2, frames)?)?;
    }
    forward(frames, 2, s.flag("onesided", true)?)
}

fn to_output_type<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    x.cast(s.dtype("output_datatype")?.unwrap_or(DType::F32))
}

/// The window `a0 + a1 cos(t) + a2 cos(2t) ...` over one turn.
pub fn cosine_window<'a>(s: Site<'a>, coefficients: &[f64]) -> Built<'a> {
    let length = size(s.known_int(0)?)?;
    let period = length as f64 - if s.flag("periodic", true)? { 0.0 } else { 1.0 };
    let angles = s.builder.positions(&[length], 0)?.cast(DType::F64)?.times(TAU / period)?;
    let mut window = angles.like(coefficients[0]);
    for (order, &coefficient) in coefficients.iter().enumerate().skip(1) {
        window =
            window.plus(angles.scaled(order as f64)?.unary(Unary::Cos)?.times(coefficient)?)?;
    }
    to_output_type(s, window)
}

pub fn hamming_window(s: Site) -> Built {
    let (alpha, beta) = if s.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    cosine_window(s, &[s.float("alpha", alpha)?, -s.float("beta", beta)?])
}

/// A triangle for each band, with its corners on whole bins.
pub fn mel_weight_matrix(s: Site) -> Built {
    let (bands, length) = (size(s.known_int(0)?)?, size(s.known_int(1)?)?);
    let number = |index| s.input(index)?.reshape(&[])?.cast(DType::F64);
    // The mel scale's constant factor cancels out.
    let pitch = |index| number(index)?.over(700.0)?.unary(Unary::Log1p);
    let (lowest, shape) = (pitch(3)?, [length / 2 + 1, bands]);
    let step = pitch(4)?.minus(lowest)?.over(bands as f64 + 2.0)?;
    let positions = |axis| s.builder.positions(&shape, axis)?.cast(DType::F64);
    let corner = |which: f64| {
        let pitch = positions(1)?.plus(which)?.times(step)?.plus(lowest)?;
        let hertz = pitch.unary(Unary::Expm1)?.times(700.0)?;
        hertz.times(length as f64 + 1.0)?.over(number(2)?)?.unary(Unary::Floor)
    };
    let (bins, left, peak, right) = (positions(0)?, corner(0.0)?, corner(1.0)?, corner(2.0)?);
    let rise = bins.minus(left)?.over(peak.minus(left)?)?;
    let fall = right.minus(bins)?.over(right.minus(peak)?)?;
    let slopes = rise.binary(Binary::Min, fall)?.binary(Binary::Max, 0.0)?;
    to_output_type(s, bins.binary(Binary::Eq, peak)?.select(slopes.like(1.0), slopes)?)
}
