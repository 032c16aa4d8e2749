//! Ops that take an image apart into its windows' taps, or put it together from them.

use graphshot_ir::{Binary, DType, TensorType};

use super::sample::{MAX_SPATIAL_RANK, interpolate};
use super::window::Geometry;
use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::site::{Site, sizes};
use crate::onnx::val::{Built, Val};

/// It saturates, and so fits no tensor if it is too large.
fn product(extents: &[usize]) -> usize {
    TensorType::new(DType::U8, extents).elements()
}

pub fn deform_conv<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let (weights, offsets) = (s.input(1)?.widen()?, s.input(2)?.widen()?);
    let geometry = Geometry::read(s, Some(weights))?;
    let (Geometry { extents, size, window, .. }, places) = (&geometry, geometry.places()?);
    let (rank, batch, channels) = (extents.len(), x.shape()[0], x.shape()[1]);
    if rank > MAX_SPATIAL_RANK {
        return Err(unsupported!("it takes at most {MAX_SPATIAL_RANK} spatial axes"));
    }
    let (groups, bundles) = (s.count_or("group", 1)?, s.count_or("offset_group", 1)?);
    let (filters, depth) = (weights.shape()[0], weights.shape()[1]);
    let fits = product(&[depth, groups]) == channels && filters.is_multiple_of(groups);
    require!(fits, "the weights {} do not fit {} in {groups} groups", weights.ty(), x.ty());
    require!(channels.is_multiple_of(bundles), "its offset_group must divide {channels} channels");
    let (taps, points) = (product(size), product(&places));
    let per_tap = |given: Val<'a>, count: usize| {
        let wanted = [&[batch, product(&[bundles, taps, count])], &places[..]].concat();
        require!(given.shape() == wanted, "{} must have the shape {wanted:?}", given.ty());
        given.reshape(&[batch * bundles, taps, count, points])
    };
    let (offsets, grid) = (per_tap(offsets, rank)?, [&size[..], &places].concat());
    let flat = [batch * bundles, 1, taps * points];
    let position = |axis: usize| {
        let step = |at, by: usize| s.builder.positions(&grid, at)?.scaled(by as f64);
        let regular = step(axis, window.dilations[axis])?
            .plus(step(rank + axis, window.strides[axis])?)?
            .minus(window.before[axis] as f64)?;
        let regular = regular.cast(x.dtype())?.broadcast(&grid)?.reshape(&flat[2..])?;
        offsets.slice(2, axis, 1, 1)?.reshape(&flat)?.plus(regular)
    };
    let positions = (0..rank).map(position).collect::<Lowered<Vec<_>>>()?;
    let images = x.reshape_axes(0..2, &[batch * bundles, channels / bundles])?;
    let mut columns = interpolate(images, &positions)?;
    if let Some(mask) = s.optional(4) {
        columns = columns.times(per_tap(mask.widen()?, 1)?.reshape(&flat)?)?;
    }
    let rows = weights.reshape(&[groups, filters / groups, product(&[depth, taps])])?;
    let result = rows.matmul(columns.reshape(&[batch, groups, depth * taps, points])?)?;
    let result = result.reshape(&[&[batch, filters], &places[..]].concat())?;
    s.optional(3).map_or(Ok(result), |bias| result.plus(bias.widen()?.along(1, result)?))
}

/// Each pixel gathers the taps that fall on it, one axis after another.
pub fn col_to_im(s: Site) -> Built {
    let (input, extents, size) = (s.input(0)?, sizes(&s.known_ints(1)?)?, s.known_ints(2)?);
    let geometry = Geometry::new(s, extents, sizes(&size)?)?;
    let (Geometry { extents, size, window, .. }, places) = (&geometry, geometry.places()?);
    let ([batch, rows, columns], rank) = (input.dims()?, extents.len());
    let fits = rows.is_multiple_of(product(size)) && columns == product(&places);
    require!(fits, "{} does not hold blocks of {size:?} at {places:?} places", input.ty());
    let leading = [batch, rows / product(size)];
    let paired = [0, 1].into_iter().chain((2..2 + rank).flat_map(|axis| [axis, axis + rank]));
    let mut x = input.widen()?.reshape(&[&leading[..], size, &places].concat())?;
    x = x.transpose(&Vec::from_iter(paired))?;
    for axis in 0..rank {
        let (stride, dilation) = (window.strides[axis] as f64, window.dilations[axis] as f64);
        // Without dilation, only every stride-th tap can fall on a pixel.
        let skip = if dilation == 1.0 { window.strides[axis] } else { 1 };
        let table = [extents[axis], size[axis].div_ceil(skip)];
        let pixel = s.builder.positions(&table, 0)?.plus(window.before[axis] as f64)?;
        let later = s.builder.positions(&table, 1)?.scaled(skip as f64)?;
        let tap = pixel.binary(Binary::Rem, skip as f64)?.plus(later)?;
        let tap_in_block = tap.binary(Binary::Min, size[axis] as f64 - 1.0)?;
        let start = pixel.minus(tap.scaled(dilation)?)?;
        let place = start.over(stride)?.clip(0.0, places[axis] as f64 - 1.0)?;
        let falls = place.scaled(stride)?.binary(Binary::Eq, start)?;
        let falls = falls.binary(Binary::And, tap.binary(Binary::Eq, tap_in_block)?)?;

        let (at, offsets) = (2 + axis, tap_in_block.scaled(places[axis] as f64)?.plus(place)?);
        let terms =
            x.reshape_axes(at..at + 2, &[size[axis] * places[axis]])?.gather(at, offsets)?;
        let falls = falls.reshape_axes(2..2, &vec![1; terms.rank() - at - 2])?;
        x = falls.select(terms, 0.0)?.sum(&[at + 1])?.squeeze(&[at + 1])?;
    }
    x.cast(input.dtype())
}
