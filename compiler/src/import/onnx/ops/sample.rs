//! Interpolation at positions that are known only at run time, and grids of such positions.

use graphshot_ir::resample::cubic_polynomials;
use graphshot_ir::{Binary, DType, Unary, row_major_strides};

use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::site::{Site, sizes};
use crate::onnx::val::{Built, Val};

pub const MAX_SPATIAL_RANK: usize = 3;

#[derive(Clone, Copy)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// One neighbour on one axis, for every point of the grid.
struct Tap<'a> {
    /// Its share of the position in the flattened image.
    offset: Val<'a>,
    weight: Val<'a>,
    /// Where padding is zero: whether it lies in the image.
    inside: Option<Val<'a>>,
}

impl<'a> Tap<'a> {
    fn new(
        pixel: Val<'a>,
        weight: Val<'a>,
        extent: usize,
        stride: usize,
        outside: Outside,
    ) -> Lowered<Self> {
        let nearest = pixel.clip(0.0, extent as f64 - 1.0)?;
        let inside = (outside == Outside::Zeros).then(|| nearest.binary(Binary::Eq, pixel));
        let offset = nearest.cast(DType::I64)?.scaled(stride as f64)?;
        Ok(Self { offset, weight, inside: inside.transpose()? })
    }
}

pub fn affine_grid<'a>(s: Site<'a>, matrices: Val<'a>) -> Built<'a> {
    let (image, [batch, rank, columns]) = (sizes(&s.known_ints(1)?)?, matrices.dims()?);
    let fits = image.len() == rank + 2 && image[0] == batch && columns == rank + 1;
    require!(fits, "{} does not fit an image of {image:?}", matrices.ty());
    let shape = [&[batch], &image[2..], &[rank]].concat();
    let column =
        |at| matrices.slice(2, at, 1, 1)?.squeeze(&[2])?.reshape_axes(1..1, &vec![1; rank]);
    let margin = if s.flag("align_corners", false)? { 0.0 } else { 0.5 };
    let mut grid = column(rank)?;
    for axis in 1..=rank {
        let span = (shape[axis] as f64 - 1.0 + 2.0 * margin).max(1.0);
        let pixels = s.builder.positions(&shape, axis)?.cast(matrices.dtype())?;
        let unit = pixels.plus(margin)?.times(2.0)?.over(span)?.minus(1.0)?;
        // The matrices list the fastest axis first.
        grid = grid.plus(unit.times(column(rank - axis)?)?)?;
    }
    Ok(grid)
}

pub fn grid_sample<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let (shape, grid) = (x.shape_from_rank(3)?, s.input(1)?.widen()?);
    let (extents, rank, grid_shape) = (&shape[2..], shape.len() - 2, grid.shape());
    let fits = grid.rank() == x.rank() && [grid_shape[0], grid_shape[rank + 1]] == [shape[0], rank];
    require!(fits, "the grid {} does not fit {}", grid.ty(), x.ty());
    if rank > MAX_SPATIAL_RANK {
        return Err(unsupported!("it takes at most {MAX_SPATIAL_RANK} spatial axes"));
    }
    let points = grid_shape[1..=rank].iter().product();
    let mut axes = Vec::new();
    for (axis, stride) in row_major_strides(extents).into_iter().enumerate() {
        // The grid lists the fastest axis first.
        let coordinate =
            grid.slice(rank + 1, rank - 1 - axis, 1, 1)?.reshape(&[shape[0], 1, points])?;
        axes.push(taps(s, coordinate, extents[axis], stride)?);
    }
    let image = x.reshape_axes(2..shape.len(), &[extents.iter().product()])?;
    blend(image, &axes, None)?.reshape_axes(2..3, &grid_shape[1..=rank])
}

/// `[N, C, points]` from `[N, C, ...]`: linear interpolation, with zeros around the image.
/// `positions` has `[N, 1, points]` for each spatial axis, in pixels.
pub fn interpolate<'a>(x: Val<'a>, positions: &[Val<'a>]) -> Built<'a> {
    let extents = x.shape().split_off(2);
    let mut axes = Vec::new();
    for (axis, stride) in row_major_strides(&extents).into_iter().enumerate() {
        let tap = |(pixel, weight)| Tap::new(pixel, weight, extents[axis], stride, Outside::Zeros);
        let around = neighbours(Mode::Linear, positions[axis])?;
        axes.push(around.into_iter().map(tap).collect::<Lowered<_>>()?);
    }
    blend(x.reshape_axes(2..x.rank(), &[extents.iter().product()])?, &axes, None)
}

/// The weighted sum over the first axis's taps, of the same over the other axes.
fn blend<'a>(image: Val<'a>, axes: &[Vec<Tap<'a>>], base: Option<Val<'a>>) -> Built<'a> {
    let term = |tap: &Tap<'a>| {
        let offset = base.map_or(Ok(tap.offset), |base| base.plus(tap.offset))?;
        let value = if axes.len() > 1 {
            blend(image, &axes[1..], Some(offset))?
        } else {
            let ([batch, channels, _], [_, _, points]) = (image.dims()?, offset.dims()?);
            image.gather_elements(2, offset.broadcast(&[batch, channels, points])?)?
        };
        let weighted = value.times(tap.weight.cast(image.dtype())?)?;
        tap.inside.map_or(Ok(weighted), |inside| inside.select(weighted, 0.0))
    };
    axes[0][1..].iter().try_fold(term(&axes[0][0])?, |sum, tap| sum.plus(term(tap)?))
}

fn taps<'a>(s: Site<'a>, unit: Val<'a>, extent: usize, stride: usize) -> Lowered<Vec<Tap<'a>>> {
    let paddings = [
        ("zeros", Outside::Zeros),
        ("border", Outside::Border),
        ("reflection", Outside::Reflection),
    ];
    let outside = s.choice("padding_mode", &paddings)?;
    // The grid's -1 and 1 are the image's edges: the outer pixels' centres, or their far sides.
    let margin = if s.flag("align_corners", false)? { 0.0 } else { 0.5 };
    let last = extent as f64 - 1.0;
    let span = last + 2.0 * margin;
    let position = unit.plus(1.0)?.times(span / 2.0)?.minus(margin)?;

    let tap = |(mut pixel, weight): (Val<'a>, Val<'a>)| {
        if outside == Outside::Reflection && extent > 1 {
            let phase = pixel.plus(margin)?.unary(Unary::Abs)?.binary(Binary::Rem, 2.0 * span)?;
            pixel =
                phase.binary(Binary::Min, phase.like(2.0 * span).minus(phase)?)?.minus(margin)?;
        }
        Tap::new(pixel, weight, extent, stride, outside)
    };
    let modes = [
        ("linear", Mode::Linear),
        ("bilinear", Mode::Linear),
        ("nearest", Mode::Nearest),
        ("cubic", Mode::Cubic),
        ("bicubic", Mode::Cubic),
    ];
    neighbours(s.choice("mode", &modes)?, position)?.into_iter().map(tap).collect()
}

/// The whole positions around `position`, each with its weight.
fn neighbours<'a>(mode: Mode, position: Val<'a>) -> Lowered<Vec<(Val<'a>, Val<'a>)>> {
    let below = position.unary(Unary::Floor)?;
    let past = position.minus(below)?;
    let short = past.like(1.0).minus(past)?;
    match mode {
        Mode::Nearest => Ok(vec![(position.unary(Unary::Round)?, position.like(1.0))]),
        Mode::Linear => Ok(vec![(below, short), (below.plus(1.0)?, past)]),
        Mode::Cubic => {
            let [inner, outer] = cubic_polynomials(-0.75);
            let weight = |[first, rest @ ..]: [f64; 4], distance: Val<'a>| {
                rest.iter().try_fold(distance.like(first), |sum, &c| sum.times(distance)?.plus(c))
            };
            Ok(vec![
                (below.minus(1.0)?, weight(outer, past.plus(1.0)?)?),
                (below, weight(inner, past)?),
                (below.plus(1.0)?, weight(inner, short)?),
                (below.plus(2.0)?, weight(outer, short.plus(1.0)?)?),
            ])
        }
    }
}
