//! Average pooling and transposed convolution.

use super::Expanded;
use crate::infer::require;
use crate::{Binary, Element, Graph, Op, Reduction, Tensor, Value, Window, with_element};

/// The most window positions that a table of divisors is built for.
const MAX_TABLE: usize = 1 << 26;

pub(super) fn average_pool(
    g: &mut Graph,
    x: Value,
    size: &[usize],
    window: &Window,
    count_padding: bool,
) -> Expanded {
    let pool = Op::Pool { kind: Reduction::Sum, size: size.into(), window: window.clone() };
    let sums = g.add(pool, &[x])?;
    if count_padding || window.before.iter().chain(&window.after).all(|&pad| pad == 0) {
        let count = size.iter().map(|&taps| taps as f64).product();
        return Ok(g.binary_scalar(Binary::Div, sums, count)?);
    }
    let positions = &g.shape(sums)[2..];
    let table_fits = positions.iter().product::<usize>() <= MAX_TABLE;
    require!(table_fits, "with padding left uncounted, it takes at most {MAX_TABLE} positions");
    let mut counts = vec![1.0];
    for (axis, &extent) in g.shape(x)[2..].iter().enumerate() {
        let taps_inside = |position: usize| {
            let taps_before = |edge: usize| {
                let distance = edge.saturating_sub(position * window.strides[axis]);
                distance.div_ceil(window.dilations[axis]).min(size[axis])
            };
            (taps_before(window.before[axis] + extent) - taps_before(window.before[axis])) as f64
        };
        let row = |count: f64| (0..positions[axis]).map(move |at| count * taps_inside(at));
        counts = counts.into_iter().flat_map(row).collect();
    }
    let table = with_element!(g.dtype(x), T => {
        Tensor::new(positions, counts.into_iter().map(<T as Element>::from_f64).collect())
    });
    let table = g.constant(table.expect("there is a count for each position"));
    Ok(g.binary(Binary::Div, sums, table)?)
}

/// One spatial axis of a transposed convolution, seen as `phases` interleaved convolutions:
/// element `q * phases + p` of the uncut result is the sum over `j` of `x[q - j] * w[j * phases + p]`.
struct Phased {
    phases: usize,
    /// The dilation that is written into the weights, as zeros.
    spread: usize,
    /// The dilation that is left to the convolution.
    dilation: usize,
    taps: usize,
    padding: [usize; 2],
    /// The part of the interleaved phases that is the result.
    start: usize,
    length: usize,
}

impl Phased {
    fn new(
        axis: usize,
        extent: usize,
        size: usize,
        window: &Window,
        extra: usize,
    ) -> Expanded<Self> {
        let (phases, dilation) = (window.strides[axis], window.dilations[axis]);
        let (before, after) = (window.before[axis], window.after[axis]);
        let factors = [size, phases, dilation];
        require!(extent > 0, "axis {} is empty", axis + 2);
        require!(!factors.contains(&0), "sizes, strides and dilations must be positive");
        let is_small = |n: &usize| *n <= i32::MAX as usize;
        let all_small = factors.iter().chain(&[extent, before, after, extra]).all(is_small);
        require!(all_small, "the window is too large");

        let uncut = (extent - 1) * phases + (size - 1) * dilation + 1 + extra;
        require!(before + after < uncut, "the padding leaves nothing of an extent of {uncut}");
        let (spread, dilation) = if phases == 1 { (1, dilation) } else { (dilation, 1) };
        let taps = ((size - 1) * spread + 1).div_ceil(phases);
        let overhang = (taps - 1) * dilation;
        let first = (before / phases).min(overhang);
        let padding = [overhang - first, (uncut - after).div_ceil(phases).saturating_sub(extent)];
        let (start, length) = (before - first * phases, uncut - before - after);
        Ok(Self { phases, spread, dilation, taps, padding, start, length })
    }
}

/// One convolution of stride one makes every phase, so that none of its work is on inserted zeros.
pub(super) fn conv_transpose(
    g: &mut Graph,
    x: Value,
    weights: Value,
    window: &Window,
    groups: usize,
    extra: &[usize],
) -> Expanded {
    let (input, filter) = (g.shape(x).to_vec(), g.shape(weights).to_vec());
    require!(input.len() >= 3 && filter.len() == input.len(), "both need the same rank, 3 or more");
    let (channels, rank) = (input[1], input.len() - 2);
    require!(filter[0] == channels, "the weights take {} channels, not {channels}", filter[0]);
    require!(
        (1..=channels).contains(&groups) && channels.is_multiple_of(groups),
        "{groups} groups do not divide {channels} channels"
    );
    let lists = [&window.strides, &window.dilations, &window.before, &window.after, extra];
    require!(
        lists.iter().all(|list| list.len() == rank),
        "the window must have {rank} spatial axes"
    );
    let axes = (0..rank).map(|a| Phased::new(a, input[a + 2], filter[a + 2], window, extra[a]));
    let axes = axes.collect::<Expanded<Vec<_>>>()?;

    let filters = phase_filters(g, weights, groups, &axes)?;
    let window = Window {
        strides: vec![1; rank],
        dilations: each(&axes, |axis| axis.dilation),
        before: each(&axes, |axis| axis.padding[0]),
        after: each(&axes, |axis| axis.padding[1]),
    };
    let phases = g.add(Op::Conv { window, groups }, &[x, filters])?;
    let mut result = interleave(g, phases, [groups, filter[1]], &axes)?;
    for (index, axis) in axes.iter().enumerate() {
        result = g.slice_axis(result, index + 2, axis.start, 1, axis.length)?;
    }
    Ok(result)
}

fn each(axes: &[Phased], field: fn(&Phased) -> usize) -> Vec<usize> {
    axes.iter().map(field).collect()
}

/// From `[(group, c), k, size...]` to `[(group, phase..., k), c, tap...]`, with the taps reversed.
fn phase_filters(g: &mut Graph, mut weights: Value, groups: usize, axes: &[Phased]) -> Expanded {
    let (depth, outputs) = (g.shape(weights)[0] / groups, g.shape(weights)[1]);
    let mut split = vec![groups, depth, outputs];
    for (index, axis) in axes.iter().enumerate() {
        weights = dilate(g, weights, index + 2, axis.spread)?;
        weights = resize(g, weights, index + 2, axis.taps * axis.phases)?;
        split.extend([axis.taps, axis.phases]);
    }
    let tap_axes = (3..split.len()).step_by(2);
    let phase_axes = tap_axes.clone().map(|tap| tap + 1);
    let order = Vec::from_iter([0].into_iter().chain(phase_axes).chain([2, 1]).chain(tap_axes));
    weights = g.reshape(weights, &split)?;
    weights = g.transpose(weights, &order)?;
    let filters = groups * outputs * axes.iter().map(|axis| axis.phases).product::<usize>();
    weights = g.reshape(weights, &[vec![filters, depth], each(axes, |axis| axis.taps)].concat())?;
    for (index, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.taps > 1) {
        weights = g.slice_axis(weights, index + 2, axis.taps - 1, -1, axis.taps)?;
    }
    Ok(weights)
}

/// From `[n, (group, phase..., k), q...]` to `[n, (group, k), (q, phase)...]`.
fn interleave(g: &mut Graph, x: Value, [groups, outputs]: [usize; 2], axes: &[Phased]) -> Expanded {
    if axes.iter().all(|axis| axis.phases == 1) {
        return Ok(x);
    }
    let (shape, rank, phases) = (g.shape(x).to_vec(), axes.len(), each(axes, |axis| axis.phases));
    let split =
        g.reshape(x, &[&[shape[0], groups], &phases[..], &[outputs], &shape[2..]].concat())?;
    let (mut order, mut merged) = (vec![0, 1, rank + 2], vec![shape[0], groups * outputs]);
    for axis in 0..rank {
        order.extend([rank + 3 + axis, 2 + axis]);
        merged.push(shape[axis + 2] * phases[axis]);
    }
    let paired = g.transpose(split, &order)?;
    Ok(g.reshape(paired, &merged)?)
}

/// Follows each element of an axis with `spread - 1` zeros.
fn dilate(g: &mut Graph, x: Value, axis: usize, spread: usize) -> Expanded {
    if spread == 1 {
        return Ok(x);
    }
    let mut shape = g.shape(x).to_vec();
    let column = g.reshape(x, &[&shape[..=axis], &[1], &shape[axis + 1..]].concat())?;
    let padded = resize(g, column, axis + 1, spread)?;
    shape[axis] *= spread;
    Ok(g.reshape(padded, &shape)?)
}

/// Cuts the end off an axis, or extends it with zeros.
fn resize(g: &mut Graph, x: Value, axis: usize, length: usize) -> Expanded {
    let (rank, extent) = (g.shape(x).len(), g.shape(x)[axis]);
    if length <= extent {
        return Ok(g.slice_axis(x, axis, 0, 1, length)?);
    }
    let mut after = vec![0; rank];
    after[axis] = length - extent;
    let zero = g.scalar(g.dtype(x), 0.0);
    Ok(g.add(Op::Pad { before: vec![0; rank], after }, &[x, zero])?)
}
