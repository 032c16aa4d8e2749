//! Resize: what its inputs and attributes ask of [`Sampling`].

use graphshot_ir::resample::{Filter, Mapping, Sampling, Stretch};
use graphshot_ir::{Binary, DType};

use crate::onnx::counts::{Size, lost_count};
use crate::onnx::error::{Lowered, Refusal, invalid, require};
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val, axes_among};

const ASYMMETRIC: Mapping = Stretch::unscale;
const CROP: &str = "tf_crop_and_resize";
const MAPPINGS: &[(&str, Mapping)] = &[
    ("half_pixel", Stretch::half_pixel),
    ("asymmetric", ASYMMETRIC),
    ("pytorch_half_pixel", |s, at| if s.to > 1 { s.half_pixel(at) } else { 0.0 }),
    ("align_corners", Stretch::align_corners),
    ("half_pixel_symmetric", |s, at| s.last() / 2.0 + s.unscale(at + 0.5 - s.to as f64 / 2.0)),
    ("tf_half_pixel_for_nn", |s, at| s.unscale(at + 0.5)),
    (CROP, |s, at| {
        let (at, steps) = if s.to > 1 { (at, (s.to - 1) as f64) } else { (0.5, 1.0) };
        (s.region[0] * (steps - at) + s.region[1] * at) * s.last() / steps
    }),
];

const ROUNDINGS: &[(&str, Mapping)] = &[
    ("round_prefer_floor", |_, at| (at - 0.5).ceil()),
    ("round_prefer_ceil", |_, at| (at + 0.5).floor()),
    ("floor", |_, at| at.floor()),
    ("ceil", |_, at| at.ceil()),
];
const OLD_ROUNDING: Mapping = |s, at| if s.to < s.from { at.ceil() } else { at.floor() };

/// Also imports Upsample, which is what Resize was before opset 11.
pub fn resize(s: Site) -> Built {
    let (input, filter) = (s.input(0)?, s.choice("mode", &Filter::NAMED)?);
    let mapping = match s.opset {
        ..=10 => ASYMMETRIC,
        _ => s.choice("coordinate_transformation_mode", MAPPINGS)?,
    };
    let reads_rounding = s.opset > 10 && filter == Filter::Nearest;
    let crops = s.text("coordinate_transformation_mode")? == Some(CROP);
    let sampling = Sampling {
        filter,
        mapping,
        rounding: if reads_rounding { s.choice("nearest_mode", ROUNDINGS)? } else { OLD_ROUNDING },
        sharpness: s.float("cubic_coeff_a", -0.75)?,
        antialias: s.flag("antialias", false)?,
        excludes_outside: s.flag("exclude_outside", false)?,
        fill: crops.then(|| s.float("extrapolation_value", 0.0)).transpose()?,
    };
    let (mut x, mut sizes) = (input, input.sizes());
    let (mut tabled, mut followed) = (Vec::new(), Vec::new());
    for (Target { size, scale }, axis, region) in targets(s, crops)? {
        let (from, to) = (input.capacities()[axis], size.capacity());
        let stretch = scale.map(|scale| Stretch { axis, from, to, scale, region });
        match stretch {
            Some(stretch) if !stretch.changes_anything() => continue,
            Some(stretch) if !sizes[axis].varies() => tabled.push(stretch),
            Some(stretch) if suits_any_count(s, &size)? => {
                x = x.edged(axis)?;
                tabled.push(stretch);
            }
            _ => {
                followed.push((axis, size));
                continue;
            }
        }
        sizes[axis] = size;
    }
    tabled.iter().try_for_each(|x| sampling.check_size(x)).map_err(Refusal::Unsupported)?;
    x = s.builder.counted(&sizes, || s.builder.build(|g| sampling.apply(g, x.value, &tabled)))?;
    followed.iter().try_fold(x, |x, (axis, size)| at_run_time(s, &sampling, x, *axis, size))
}

fn mapping_name(s: Site<'_>) -> Lowered<&str> {
    Ok(s.text("coordinate_transformation_mode")?.unwrap_or("half_pixel"))
}

/// Whether the mapping needs no more than the scale, so that a table for the capacity serves.
fn suits_any_count(s: Site, result: &Size) -> Lowered<bool> {
    let mapping = mapping_name(s)?;
    if mapping == "pytorch_half_pixel" {
        s.builder.require_at_most(&2.into(), result, "it leaves under two elements")?;
    }
    let is_plain = ["half_pixel", "asymmetric", "pytorch_half_pixel"].contains(&mapping);
    Ok(is_plain && !s.flag("exclude_outside", false)?)
}

/// Resizes one axis by positions that each run works out, as fractions of integers.
fn at_run_time<'a>(
    s: Site<'a>,
    sampling: &Sampling,
    x: Val<'a>,
    axis: usize,
    to: &Size,
) -> Built<'a> {
    let (builder, from) = (s.builder, x.size(axis));
    let is_linear = sampling.filter == Filter::Linear && x.dtype().is_float();
    if sampling.antialias
        || sampling.excludes_outside
        || !(is_linear || sampling.filter == Filter::Nearest)
    {
        return Err(lost_count());
    }
    builder.require_at_most(&to.min(&1.into()), &from, "its axis is empty")?;
    let (last, shift) = (from.clone() - 1, from.clone() - to.clone());
    // The source of a position is `(position * slope + offset) / divisor`.
    let [slope, offset, divisor] = match mapping_name(s)? {
        "asymmetric" => [from, 0.into(), to.clone()],
        "half_pixel" => [from * 2, shift, to.clone() * 2],
        "pytorch_half_pixel" => [from * 2, shift * (to.clone() - 1).min(&1.into()), to.clone() * 2],
        "align_corners" => [last.clone(), 0.into(), to.clone() - 1],
        _ => return Err(lost_count()),
    };
    let (last, divisor) = (builder.value_of(&last)?, builder.value_of(&divisor.max(&1.into()))?);
    builder.counted(&x.sizes_with(axis, to.clone()), || {
        let sloped = builder.positions(&[to.capacity()], 0)?.times(builder.value_of(&slope)?)?;
        let source = sloped.plus(builder.value_of(&offset)?)?.binary(Binary::Max, 0.0)?;
        let (below, excess) = (source.over(divisor)?, source.binary(Binary::Rem, divisor)?);
        let take = |x: Val<'a>, at: Val<'a>| x.gather_nearest(axis, at.binary(Binary::Min, last)?);
        if !is_linear {
            let goes_up = match s.text("nearest_mode")? {
                Some("floor") => return take(x, below),
                Some("ceil") => excess.binary(Binary::Gt, 0.0),
                Some("round_prefer_ceil") => excess.times(2.0)?.binary(Binary::Ge, divisor),
                _ => excess.times(2.0)?.binary(Binary::Gt, divisor),
            };
            return take(x, below.plus(goes_up?.cast(DType::I64)?)?);
        }
        x.widened(|x| {
            let [low, high] = [take(x, below)?, take(x, below.plus(1.0)?)?];
            let share = excess.cast(x.dtype())?.over(divisor.cast(x.dtype())?)?.along(axis, low)?;
            low.times(share.like(1.0).minus(share)?)?.plus(high.times(share)?)
        })
    })
}

/// An axis's new size, and its scale as a fraction, unless that varies.
struct Target {
    size: Size,
    scale: Option<[f64; 2]>,
}

/// Each with its axis, and the part of that to sample.
fn targets(s: Site, crops: bool) -> Lowered<Vec<(Target, usize, [f64; 2])>> {
    let x = s.input(0)?;
    let axes = s.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    let axes = axes_among(&axes, x.rank())?;
    let sizes = Vec::from_iter(axes.iter().map(|&axis| x.size(axis)));
    let targets = match s.optional(3).filter(|given| !given.capacities().contains(&0)) {
        Some(_) => by_sizes(s, &sizes)?,
        None => by_scales(s, &sizes)?,
    };
    let count = axes.len();
    let regions =
        if crops { s.known_floats(1)? } else { [vec![0.0; count], vec![1.0; count]].concat() };
    require!(regions.len() == 2 * count, "its roi must be {} numbers", 2 * count);
    let placed = |(at, target)| (target, axes[at], [regions[at], regions[count + at]]);
    Ok(targets.into_iter().enumerate().map(placed).collect())
}

fn by_scales(s: Site, sizes: &[Size]) -> Lowered<Vec<Target>> {
    let scales = match s.floats("scales")? {
        Some(scales) => scales.iter().map(|&scale| scale.into()).collect(),
        None => s.known_floats(if s.opset <= 10 { 1 } else { 2 })?,
    };
    require!(scales.len() == sizes.len(), "it needs {} scales or sizes", sizes.len());
    let target = |(from, scale): (&Size, f64)| {
        require!(scale > 0.0, "a scale cannot be {scale}");
        Ok(Target { size: scaled(s, from, scale)?, scale: Some(fraction(scale)) })
    };
    sizes.iter().zip(scales).map(target).collect()
}

/// The product is in f32: 10 times the f32 nearest to 0.7 is 7 only so.
fn scaled(s: Site, from: &Size, scale: f64) -> Lowered<Size> {
    let (is_whole, [above, below]) = (scale.fract() == 0.0, fraction(scale));
    let product = |extent: i64| match extent as f64 * scale {
        exact if is_whole => exact as i64,
        exact => exact as f32 as i64,
    };
    let (least, most) = (from.least().max(0), from.most());
    let greatest = size(product(most))?;
    if !from.varies() {
        return Ok(greatest.into());
    }
    // A fraction keeps the size a formula, which later ops can reason with.
    let agrees = |extent: i64| (extent as f64 * above / below) as i64 == product(extent);
    if is_whole || (above.fract() == 0.0 && (least..=most).all(agrees)) {
        return Ok((from.clone() * above as i64).over(&(below as i64).into()));
    }
    let exact = s.builder.value_of(from)?.cast(DType::F64)?.times(scale)?;
    let found = exact.cast(DType::F32)?.cast(DType::I64)?;
    Ok(Size::computed(found.value, product(least), greatest as i64))
}

/// The simple fraction that an f32 stands for. Taken exactly, 0.6 would put position 3 just short
/// of 5, and `floor` would pick the wrong element.
fn fraction(scale: f64) -> [f64; 2] {
    let mut candidates = (1..=1000).map(f64::from).map(|below| [(scale * below).round(), below]);
    candidates.find(|[above, below]| (above / below) as f32 == scale as f32).unwrap_or([scale, 1.0])
}

fn by_sizes(s: Site, sizes: &[Size]) -> Lowered<Vec<Target>> {
    let given = s.known_sizes(3)?;
    require!(given.len() == sizes.len(), "it needs {} sizes", sizes.len());
    let target = |(to, from): (&Size, &Size)| {
        let size = s.builder.count(to)?;
        let factor = size.over(from);
        let scale = match (size.constant(), from.constant(), factor.constant()) {
            (Some(to), Some(from), _) => Some([to as f64, from as f64]),
            (.., Some(whole @ 1..)) if from.clone() * whole == size => Some([whole as f64, 1.0]),
            _ => None,
        };
        Ok(Target { size, scale })
    };
    let targets = given.iter().zip(sizes).map(target).collect::<Lowered<Vec<_>>>()?;
    let policy = s.text("keep_aspect_ratio_policy")?.unwrap_or("stretch");
    if policy == "stretch" {
        return Ok(targets);
    }
    let extents = sizes.iter().map(Size::fixed).collect::<Lowered<Vec<_>>>()?;
    let scales = targets.iter().map(|target| target.scale.ok_or_else(lost_count));
    let scales = scales.collect::<Lowered<Vec<_>>>()?.into_iter();
    let by_ratio = |a: &[f64; 2], b: &[f64; 2]| (a[0] / a[1]).total_cmp(&(b[0] / b[1]));
    let common = match policy {
        "not_larger" => scales.min_by(by_ratio),
        "not_smaller" => scales.max_by(by_ratio),
        other => return Err(invalid!("{other:?} is not a keep_aspect_ratio_policy")),
    };
    let scale = common.unwrap_or([1.0; 2]);
    let target = |extent: usize| {
        let size = size((extent as f64 * scale[0] / scale[1] + 0.5) as i64)?.into();
        Ok(Target { size, scale: Some(scale) })
    };
    extents.into_iter().map(target).collect()
}
