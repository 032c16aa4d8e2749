//! Convolution and pooling.

use graphshot_ir::{Binary, Composite, DType, Op, Reduction, Unary, Window, row_major_strides};

use super::Results;
use crate::onnx::counts::lost_count;
use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::site::{Site, size, sizes};
use crate::onnx::val::{Built, Val};

/// The largest window that MaxPool gives indices for: each tap is a few nodes.
const MAX_INDEXED_TAPS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Given,
    SameUpper,
    SameLower,
}

/// A window's attributes, checked against the input.
pub struct Geometry {
    pub extents: Vec<usize>,
    pub size: Vec<usize>,
    pub window: Window,
    padding: Padding,
}

/// An attribute with `length` small numbers, none under `least`, which is also their default.
fn per_axis(s: Site, name: &str, length: usize, least: i64) -> Lowered<Vec<usize>> {
    let numbers = s.ints(name)?.unwrap_or(vec![least; length]);
    require!(numbers.len() == length, "its {name} {numbers:?} must be {length} numbers");
    let all_fit = numbers.iter().all(|number| (least..=i32::MAX.into()).contains(number));
    require!(all_fit, "its {name} cannot be {numbers:?}");
    sizes(&numbers)
}

impl Geometry {
    /// The window as it is written, before any padding is worked out.
    pub fn read(s: Site, weights: Option<Val>) -> Lowered<Self> {
        let x = s.input(0)?;
        x.rank_from(3)?;
        let extents = x.capacities().split_off(2);
        let rank = extents.len();
        let size = match weights {
            Some(weights) => weights.shape_from_rank(3)?.split_off(2),
            None if s.ints("kernel_shape")?.is_none() => Err(invalid!("it needs a kernel_shape"))?,
            None => per_axis(s, "kernel_shape", rank, 1)?,
        };
        require!(size.len() == rank, "a window of {size:?} does not fit {}", x.ty());
        Self::new(s, extents, size)
    }

    /// A window of this size over these extents, which moves as the node's attributes say.
    pub fn new(s: Site, extents: Vec<usize>, size: Vec<usize>) -> Lowered<Self> {
        let rank = extents.len();
        require!(size.len() == rank, "a window of {size:?} does not fit {extents:?}");
        let is_small = |&number: &usize| number <= i32::MAX as usize;
        require!(!size.contains(&0) && size.iter().all(is_small), "the window cannot be {size:?}");
        if !extents.iter().all(is_small) {
            return Err(unsupported!("an axis of {extents:?} is longer than 2^31"));
        }
        let mut before = per_axis(s, "pads", 2 * rank, 0)?;
        let after = before.split_off(rank);
        let strides = per_axis(s, "strides", rank, 1)?;
        let window =
            Window { strides, dilations: per_axis(s, "dilations", rank, 1)?, before, after };
        let paddings = [
            ("NOTSET", Padding::Given),
            ("VALID", Padding::Given),
            ("SAME_UPPER", Padding::SameUpper),
            ("SAME_LOWER", Padding::SameLower),
        ];
        Ok(Self { extents, size, window, padding: s.choice("auto_pad", &paddings)? })
    }

    /// The window of a convolution or a pool, and the input that it slides over. Padding that depends
    /// on a count is added to the input, which takes a `fill`.
    fn sliding<'a>(
        s: Site<'a>,
        weights: Option<Val>,
        fill: Option<f64>,
    ) -> Lowered<(Self, Val<'a>)> {
        let (mut geometry, mut x) = (Self::read(s, weights)?, s.input(0)?);
        if geometry.padding == Padding::Given {
            return Ok((geometry, x));
        }
        for axis in 0..geometry.extents.len() {
            let (extent, stride) = (geometry.extents[axis], geometry.window.strides[axis]);
            let mut total = geometry.span(axis, extent.div_ceil(stride)).saturating_sub(extent);
            if stride > 1 && x.size(axis + 2).varies() {
                (x, total) = (geometry.padded_to_same(x, axis, fill.ok_or_else(lost_count)?)?, 0);
            }
            geometry.share_padding(axis, total);
        }
        Ok((geometry, x))
    }

    fn padded_to_same<'a>(&self, x: Val<'a>, axis: usize, fill: f64) -> Built<'a> {
        let (size, stride) = (x.size(axis + 2), self.window.strides[axis]);
        let reach = self.span(axis, 1);
        let covered = (size.over_rounding_up(stride as i64) - 1) * stride + reach;
        let total = covered - size;
        let before = match self.padding {
            Padding::SameUpper => total.max(&0.into()).over(&2.into()),
            _ => total.max(&0.into()).over_rounding_up(2),
        };
        // The end is cut where no window reaches it. The length then shows how many windows it has.
        let after = total - before.clone();
        x.padded(axis + 2, [&before, &after], Ok(x.like(fill)))
    }

    /// How many elements a number of window positions cover.
    fn span(&self, axis: usize, positions: usize) -> usize {
        let reach = (self.size[axis] - 1) * self.window.dilations[axis] + 1;
        positions.saturating_sub(1) * self.window.strides[axis] + reach
    }

    /// How many places the window has on each axis.
    pub fn places(&self) -> Lowered<Vec<usize>> {
        let Self { extents, size, window, .. } = self;
        let count = |axis: usize| {
            let padded = window.before[axis] + extents[axis] + window.after[axis];
            Some(padded.checked_sub(self.span(axis, 1))? / window.strides[axis] + 1)
        };
        let counts: Option<_> = (0..extents.len()).map(count).collect();
        counts.ok_or_else(|| invalid!("a window of {size:?} does not fit {extents:?}"))
    }

    fn share_padding(&mut self, axis: usize, total: usize) {
        let before = if self.padding == Padding::SameUpper { total / 2 } else { total.div_ceil(2) };
        (self.window.before[axis], self.window.after[axis]) = (before, total - before);
    }

    /// The window, with the padding at the end that `ceil_mode` implies.
    fn pool_window(&self, s: Site) -> Lowered<Window> {
        let mut window = self.window.clone();
        if !s.flag("ceil_mode", false)? || self.padding != Padding::Given {
            return Ok(window);
        }
        for (axis, &extent) in self.extents.iter().enumerate() {
            let (stride, end) = (window.strides[axis], window.before[axis] + extent);
            if s.input(0)?.size(axis + 2).varies() {
                // At any count, this admits the last window that starts before the end.
                window.after[axis] = (window.after[axis] + stride).min(self.span(axis, 1)) - 1;
                continue;
            }
            let slack = (end + window.after[axis]) as i64 - self.span(axis, 1) as i64;
            let Ok(rounded_up) = usize::try_from(slack + stride as i64 - 1) else { continue };
            let mut positions = rounded_up / stride + 1;
            // No window may start in the padding at the end.
            if (positions - 1) * stride >= end {
                positions -= 1;
            }
            if positions as i64 != slack.div_euclid(stride as i64) + 1 {
                window.after[axis] = self.span(axis, positions).saturating_sub(end);
            }
        }
        Ok(window)
    }
}

/// Pads the spatial axes.
fn pad_spatial<'a>(x: Val<'a>, before: &[usize], after: &[usize], fill: f64) -> Built<'a> {
    x.pad([&[0, 0], before].concat(), [&[0, 0], after].concat(), fill)
}

fn with_bias<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    s.optional(2).map_or(Ok(x), |bias| x.plus(bias.along(1, x)?))
}

/// Applies `op` with the channels on axis 1, where onnxruntime's ops may have them last.
pub fn channels_first<'a>(
    s: Site<'a>,
    x: Val<'a>,
    op: impl FnOnce(Val<'a>) -> Built<'a>,
) -> Built<'a> {
    if !s.flag("channels_last", false)? {
        return op(x);
    }
    let last = x.rank_from(2)? - 1;
    let first = x.transpose(&Vec::from_iter([0, last].into_iter().chain(1..last)))?;
    op(first)?.transpose(&Vec::from_iter([0].into_iter().chain(2..=last).chain([1])))
}

pub fn conv(s: Site) -> Built {
    let (weights, groups) = (s.input(1)?, size(s.int("group", 1)?)?);
    let (Geometry { window, .. }, x) = Geometry::sliding(s, Some(weights), Some(0.0))?;
    with_bias(s, x.apply(Op::Conv { window, groups }, &[weights])?)
}

pub fn conv_transpose(s: Site) -> Built {
    let (x, weights) = (s.input(0)?, s.input(1)?);
    let mut geometry = Geometry::read(s, Some(weights))?;
    let rank = geometry.extents.len();
    let mut extra = per_axis(s, "output_padding", rank, 0)?;
    let same = geometry.extents.iter().zip(&geometry.window.strides).map(|(n, stride)| n * stride);
    let wanted = match s.ints("output_shape")? {
        Some(shape) if shape.len() == rank || shape.len() == rank + 2 => {
            sizes(&shape[shape.len() - rank..])?
        }
        Some(shape) => return Err(invalid!("its output_shape {shape:?} must be {rank} numbers")),
        None if geometry.padding == Padding::Given => Vec::new(),
        None => same.collect(),
    };
    for (axis, wanted) in wanted.into_iter().enumerate() {
        if s.ints("output_shape")?.is_some() {
            x.extent(axis + 2)?;
        }
        let uncut = geometry.span(axis, geometry.extents[axis]) + extra[axis];
        geometry.share_padding(axis, uncut.saturating_sub(wanted));
        extra[axis] += wanted.saturating_sub(uncut);
    }
    let (window, groups) = (geometry.window, size(s.int("group", 1)?)?);
    with_bias(s, x.composite(Composite::ConvTranspose { window, groups, extra }, &[weights])?)
}

pub fn average_pool(s: Site) -> Built {
    let (geometry, mut x) = Geometry::sliding(s, None, None)?;
    let (mut window, given) = (geometry.pool_window(s)?, &geometry.window);
    let mut count_padding = s.flag("count_include_pad", false)?;
    if count_padding && window != *given {
        if window.dilations.iter().any(|&dilation| dilation > 1) {
            return Err(unsupported!(
                "runtimes disagree on the divisor of a dilated window that ceil_mode lets overhang. \
                 Pad the input, and turn ceil_mode off"
            ));
        }
        // The padding that was asked for counts, and that which ceil_mode adds does not.
        let counted: Vec<_> =
            window.after.iter().zip(&given.after).map(|(a, b)| *a.min(b)).collect();
        x = pad_spatial(x, &window.before, &counted, 0.0)?;
        window.before.fill(0);
        window.after.iter_mut().zip(counted).for_each(|(after, counted)| *after -= counted);
        count_padding = false;
    }
    x.composite(Composite::AveragePool { size: geometry.size, window, count_padding }, &[])
}

/// The p-norm, where `sum` adds up the powers.
fn lp_norm<'a>(s: Site<'a>, x: Val<'a>, sum: impl FnOnce(Val<'a>) -> Built<'a>) -> Built<'a> {
    match s.int("p", 2)? {
        2 => sum(x.squared()?)?.unary(Unary::Sqrt),
        p @ 1.. => {
            let powers = x.unary(Unary::Abs)?.binary(Binary::Pow, p as f64)?;
            sum(powers)?.binary(Binary::Pow, 1.0 / p as f64)
        }
        p => Err(invalid!("its p cannot be {p}")),
    }
}

pub fn lp_pool<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let (geometry, _) = Geometry::sliding(s, None, None)?;
    let (window, size) = (geometry.pool_window(s)?, geometry.size);
    lp_norm(s, x, |powers| powers.apply(Op::Pool { kind: Reduction::Sum, size, window }, &[]))
}

pub fn global<'a>(x: Val<'a>, reduce: impl Fn(Val<'a>, &[usize]) -> Built<'a>) -> Built<'a> {
    reduce(x, &Vec::from_iter(2..x.rank_from(2)?))
}

pub fn global_lp_pool<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    lp_norm(s, x, |powers| global(powers, Val::sum))
}

pub fn max_pool(s: Site) -> Results {
    let least = Reduction::Max.identity(s.input(0)?.dtype());
    let (geometry, x) = Geometry::sliding(s, None, Some(least))?;
    let (window, size) = (geometry.pool_window(s)?, geometry.size);
    let op = Op::Pool { kind: Reduction::Max, size: size.clone(), window: window.clone() };
    let maxima = x.apply(op, &[])?;
    if !s.wants_output(1) {
        return Ok(vec![maxima]);
    }
    let taps = size.iter().fold(1, |taps: usize, &extent| taps.saturating_mul(extent));
    if taps > MAX_INDEXED_TAPS {
        return Err(unsupported!("it gives indices for at most {MAX_INDEXED_TAPS} taps a window"));
    }
    let padded = |value, fill| pad_spatial(value, &window.before, &window.after, fill);
    let (values, offsets) = (padded(x, 0.0)?, padded(flat_offsets(s, x)?, -1.0)?);
    let (tap_strides, shape) = (row_major_strides(&size), maxima.shape());
    let mut found = offsets.like(-1.0);
    // Backwards, so that the first of equal taps wins.
    for tap in (0..taps).rev() {
        let under_tap = |whole| {
            (0..size.len()).try_fold(whole, |part: Val, axis| {
                let start = tap / tap_strides[axis] % size[axis] * window.dilations[axis];
                part.slice(axis + 2, start, window.strides[axis] as isize, shape[axis + 2])
            })
        };
        let (value, offset) = (under_tap(values)?, under_tap(offsets)?);
        let is_nan = value.binary(Binary::Ne, value)?;
        let wins = value.binary(Binary::Eq, maxima)?.binary(Binary::Or, is_nan)?;
        found = wins.binary(Binary::And, offset.binary(Binary::Ge, 0.0)?)?.select(offset, found)?;
    }
    Ok(vec![maxima, found])
}

/// Each element's position in the flattened `x`, in the node's storage order.
fn flat_offsets<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let (mut shape, mut order) = (x.shape(), Vec::from_iter(0..x.rank()));
    if s.flag("storage_order", false)? {
        shape[2..].reverse();
        order[2..].reverse();
    }
    s.builder.positions(&[x.elements()], 0)?.reshape(&shape)?.transpose(&order)
}

pub fn max_unpool(s: Site) -> Built {
    let (x, geometry) = (s.input(0)?, Geometry::read(s, None)?);
    let mut shape = x.shape();
    for (axis, &extent) in geometry.extents.iter().enumerate() {
        let padding = geometry.window.before[axis] + geometry.window.after[axis];
        shape[axis + 2] = geometry.span(axis, extent).saturating_sub(padding);
    }
    if s.optional(2).is_some() && sizes(&s.known_ints(2)?)? != shape {
        // The standard's examples and onnxruntime disagree on which shape the indices are for.
        return Err(unsupported!("its output_shape is not {shape:?}. Pad its result instead"));
    }
    let zeros = x.like(0.0).broadcast(&shape)?;
    let offsets = s.input(1)?.cast(DType::I64)?.reshape(&[x.elements()])?;
    let scatter = Op::Scatter { axis: 0, combine: None };
    let flat = zeros.reshape(&[zeros.elements()])?;
    flat.apply(scatter, &[offsets, x.reshape(&[x.elements()])?])?.reshape(&shape)
}
