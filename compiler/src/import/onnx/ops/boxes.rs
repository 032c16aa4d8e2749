//! RoiAlign: pools a grid of bins in each box, from samples between the pixels.

use graphshot_ir::{Binary, DEFAULT_TRIP_LIMIT, DType, Op, Reduction, Unary};

use crate::onnx::error::{Lowered, require};
use crate::onnx::regions::Loop;
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};

/// The boxes along one axis of the image. Values broadcast to `[boxes, rows, columns, samples]`.
struct Side<'a> {
    extent: usize,
    bin_starts: Val<'a>,
    bin_size: Val<'a>,
    /// How many samples cross a bin.
    samples: Val<'a>,
}

struct Boxes<'a> {
    /// `[images * height * width, channels]`, so that a sample reads whole rows.
    pixels: Val<'a>,
    first_pixels: Val<'a>,
    sides: [Side<'a>; 2],
    kind: Reduction,
}

/// The two pixels around each sample on one axis, with their weights.
struct Neighbours<'a> {
    taps: [(Val<'a>, Val<'a>); 2],
    is_inside: Val<'a>,
}

impl<'a> Side<'a> {
    /// `axis` is 1 for the rows, and 2 for the columns.
    fn new(s: Site<'a>, corners: Val<'a>, axis: usize, ratio: usize) -> Lowered<Self> {
        let modes = [("half_pixel", true), ("output_half_pixel", false)];
        let is_centred = s.opset >= 16 && s.choice("coordinate_transformation_mode", &modes)?;
        let corner = |at| {
            let scaled = corners.slice(3, at, 1, 1)?.scaled(s.float("spatial_scale", 1.0)?)?;
            if is_centred { scaled.minus(0.5) } else { Ok(scaled) }
        };
        let start = corner(2 - axis)?;
        let mut length = corner(4 - axis)?.minus(start)?;
        if !is_centred {
            length = length.binary(Binary::Max, 1.0)?;
        }
        let bins = s.count_or(["output_height", "output_width"][axis - 1], 1)?;
        let bin_size = length.over(bins as f64)?;
        let steps = s.builder.positions(&[1, bins, bins, 1], axis)?.cast(start.dtype())?;
        let samples = match ratio {
            0 => bin_size.unary(Unary::Ceil)?.binary(Binary::Max, 0.0)?,
            _ => start.like(ratio as f64),
        };
        let (extent, bin_starts) =
            (s.input(0)?.shape()[axis + 1], start.plus(steps.times(bin_size)?)?);
        Ok(Self { extent, bin_starts, bin_size, samples })
    }

    fn neighbours(&self, sample: Val<'a>) -> Lowered<Neighbours<'a>> {
        let within = sample.cast(self.bin_size.dtype())?.plus(0.5)?.times(self.bin_size)?;
        let position = self.bin_starts.plus(within.over(self.samples)?)?;
        let last = self.extent as f64 - 1.0;
        let is_inside = position.clip(-1.0, last + 1.0)?.binary(Binary::Eq, position)?;
        let position = position.clip(0.0, last)?;
        let below = position.unary(Unary::Floor)?;
        let (past, pixel) = (position.minus(below)?, below.cast(DType::I64)?);
        let next = pixel.plus(1.0)?.binary(Binary::Min, last)?;
        Ok(Neighbours { taps: [(pixel, past.like(1.0).minus(past)?), (next, past)], is_inside })
    }
}

impl<'a> Boxes<'a> {
    /// The samples with these numbers in each bin: `[boxes, rows, columns, samples, channels]`.
    /// As the standard has it, the mode `max` also takes the greatest of a sample's four terms.
    fn sample(&self, number: Val<'a>) -> Built<'a> {
        let across = self.sides[1].samples.cast(DType::I64)?.binary(Binary::Max, 1.0)?;
        let rows = self.sides[0].neighbours(number.over(across)?)?;
        let columns = self.sides[1].neighbours(number.binary(Binary::Rem, across)?)?;
        let term = |corner: usize| {
            let ((row, high), (column, wide)) = (rows.taps[corner / 2], columns.taps[corner % 2]);
            let offset = row.scaled(self.sides[1].extent as f64)?.plus(column)?;
            let pixel = self.pixels.gather(0, self.first_pixels.plus(offset)?)?;
            pixel.times(for_channels(high.times(wide)?)?)
        };
        let value = (1..4).try_fold(term(0)?, |x, at| x.binary(self.kind.binary(), term(at)?))?;
        for_channels(rows.is_inside.binary(Binary::And, columns.is_inside)?)?.select(value, 0.0)
    }

    /// Takes a trip for each sample of the box that has the most.
    fn pool_in_turn(&self, counts: Val<'a>, shape: &[usize]) -> Built<'a> {
        let counts = counts.cast(DType::I64)?;
        let most = counts.reduce(Reduction::Max, &[0])?.reshape(&[])?;
        let zeros = self.pixels.like(0.0).broadcast(shape)?;
        let starts = most.binary(Binary::Gt, 0.0)?;
        let (repeated, carried) = Loop::new(counts.builder, &[zeros])?;
        let (trip, so_far) = (repeated.trip, carried[0]);
        let sample = self.sample(trip)?;
        let pooled = so_far.binary(self.kind.binary(), sample)?;
        let pooled = trip.binary(Binary::Eq, 0.0)?.select(sample, pooled)?;
        let next = for_channels(trip.binary(Binary::Lt, counts)?)?.select(pooled, so_far)?;
        let goes_on = trip.plus(1.0)?.binary(Binary::Lt, most)?;
        Ok(repeated.finish([starts, goes_on], &[next], DEFAULT_TRIP_LIMIT)?[0])
    }
}

fn for_channels(x: Val) -> Built {
    x.reshape_axes(x.rank()..x.rank(), &[1])
}

pub fn roi_align<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let ([images, channels, height, width], corners) = (x.dims()?, s.input(1)?.widen()?);
    let ([count, numbers], owners) = (corners.dims()?, s.input(2)?);
    let fits = numbers == 4 && owners.shape() == [count];
    require!(fits, "its boxes {} and indices {} must be [N, 4] and [N]", corners.ty(), owners.ty());
    require!(height > 0 && width > 0, "{} has no pixels", x.ty());
    let (corners, ratio) = (corners.reshape(&[count, 1, 1, 4])?, s.int("sampling_ratio", 0)?);
    require!((0..=i32::MAX.into()).contains(&ratio), "its sampling_ratio cannot be {ratio}");
    let owners = owners.apply(Op::WrapIndex { extent: images }, &[])?.reshape(&[count, 1, 1, 1])?;
    let boxes = Boxes {
        pixels: x.transpose(&[0, 2, 3, 1])?.reshape(&[images * height * width, channels])?,
        first_pixels: owners.scaled((height * width) as f64)?,
        sides: [Side::new(s, corners, 1, size(ratio)?)?, Side::new(s, corners, 2, size(ratio)?)?],
        kind: s.choice("mode", &[("avg", Reduction::Sum), ("max", Reduction::Max)])?,
    };
    let counts = boxes.sides[0].samples.times(boxes.sides[1].samples)?;
    let mut pooled = if ratio == 0 {
        let [rows, columns] = [1, 2].map(|axis| boxes.sides[axis - 1].bin_starts.shape()[axis]);
        boxes.pool_in_turn(counts, &[count, rows, columns, 1, channels])?
    } else {
        let numbers = s.builder.positions(&[1, 1, 1, size(ratio * ratio)?], 3)?;
        boxes.sample(numbers)?.reduce(boxes.kind, &[3])?
    };
    if boxes.kind == Reduction::Sum {
        pooled = pooled.over(for_channels(counts.binary(Binary::Max, 1.0)?)?)?;
    }
    pooled.squeeze(&[3])?.transpose(&[0, 3, 1, 2])
}
