//! Resize: what its inputs and attributes ask of [`Sampling`].

use graphshot_ir::resample::{Filter, Mapping, Sampling, Stretch};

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
    let stretches = stretches(s, crops)?;
    let mut changes = stretches.iter().filter(|stretch| stretch.changes_anything());
    changes.try_for_each(|stretch| sampling.check_size(stretch)).map_err(Refusal::Unsupported)?;
    let (input, sizes) = counted(s, input, &stretches)?;
    s.builder.counted(&sizes, || s.builder.build(|g| sampling.apply(g, input.value, &stretches)))
}

/// The input with its real edges repeated, and the result's sizes. A counted axis can change only by a
/// mapping that needs no more than the scale.
fn counted<'a>(
    s: Site<'a>,
    mut x: Val<'a>,
    stretches: &[Stretch],
) -> Lowered<(Val<'a>, Vec<Size>)> {
    let mut sizes = x.sizes();
    for &Stretch { axis, to, scale, .. } in stretches.iter().filter(|x| x.changes_anything()) {
        if !sizes[axis].varies() {
            sizes[axis] = to.into();
            continue;
        }
        let mapping = s.text("coordinate_transformation_mode")?.unwrap_or("half_pixel");
        let is_plain = ["half_pixel", "asymmetric", "pytorch_half_pixel"].contains(&mapping);
        if !is_plain || s.flag("exclude_outside", false)? || scale[0].fract() != 0.0 {
            return Err(lost_count());
        }
        sizes[axis] = (x.size(axis) * scale[0] as i64).over(&(scale[1] as i64).into());
        if mapping == "pytorch_half_pixel" {
            s.builder.require_at_most(&2.into(), &sizes[axis], "it leaves under two elements")?;
        }
        x = x.edged(axis)?;
    }
    Ok((x, sizes))
}

fn stretches(s: Site, crops: bool) -> Lowered<Vec<Stretch>> {
    let shape = s.input(0)?.capacities();
    let axes = s.ints("axes")?.unwrap_or_else(|| (0..shape.len() as i64).collect());
    let axes = axes_among(&axes, shape.len())?;
    let extents: Vec<_> = axes.iter().map(|&axis| shape[axis]).collect();
    let targets = match s.optional(3).filter(|given| !given.capacities().contains(&0)) {
        Some(_) => by_sizes(s, &axes, &extents)?,
        None => by_scales(s, &extents)?,
    };
    let count = axes.len();
    let regions =
        if crops { s.known_floats(1)? } else { [vec![0.0; count], vec![1.0; count]].concat() };
    require!(regions.len() == 2 * count, "its roi must be {} numbers", 2 * count);
    let stretch = |(at, (to, scale)): (usize, Target)| {
        let region = [regions[at], regions[count + at]];
        Stretch { axis: axes[at], from: extents[at], to, scale, region }
    };
    Ok(targets.into_iter().enumerate().map(stretch).collect())
}

/// An axis's new extent, and its scale.
type Target = (usize, [f64; 2]);

fn by_scales(s: Site, extents: &[usize]) -> Lowered<Vec<Target>> {
    let scales = match s.floats("scales")? {
        Some(scales) => scales.iter().map(|&scale| scale.into()).collect(),
        None => s.known_floats(if s.opset <= 10 { 1 } else { 2 })?,
    };
    require!(scales.len() == extents.len(), "it needs {} scales or sizes", extents.len());
    let target = |(&extent, scale): (&usize, f64)| {
        require!(scale > 0.0, "a scale cannot be {scale}");
        // 10 times the f32 nearest to 0.7 is 7 only in f32.
        let exact = extent as f64 * scale;
        let product = if scale.fract() == 0.0 { exact } else { (exact as f32).into() };
        Ok((size(product as i64)?, fraction(scale)))
    };
    extents.iter().zip(scales).map(target).collect()
}

/// The simple fraction that an f32 stands for. Taken exactly, 0.6 would put position 3 just short
/// of 5, and `floor` would pick the wrong element.
fn fraction(scale: f64) -> [f64; 2] {
    let mut candidates = (1..=1000).map(f64::from).map(|below| [(scale * below).round(), below]);
    candidates.find(|[above, below]| (above / below) as f32 == scale as f32).unwrap_or([scale, 1.0])
}

fn by_sizes(s: Site, axes: &[usize], extents: &[usize]) -> Lowered<Vec<Target>> {
    let (x, given) = (s.input(0)?, s.known_sizes(3)?);
    require!(given.len() == extents.len(), "it needs {} sizes", extents.len());
    // A counted axis must grow by a whole factor, which then holds for its capacity too.
    let at_capacity = |((to, &axis), &from): ((&Size, &usize), &usize)| match x.size(axis) {
        count if !count.varies() => to.fixed(),
        count
            if to.over(&count) * count.clone() == *to
                && s.text("keep_aspect_ratio_policy")?.is_none_or(|policy| policy == "stretch") =>
        {
            Ok(to.over(&count).fixed()? * from)
        }
        _ => Err(lost_count()),
    };
    let wanted =
        given.iter().zip(axes).zip(extents).map(at_capacity).collect::<Lowered<Vec<_>>>()?;
    let scales = wanted.iter().zip(extents).map(|(&to, &from)| [to as f64, from as f64]);
    let by_ratio = |a: &[f64; 2], b: &[f64; 2]| (a[0] / a[1]).total_cmp(&(b[0] / b[1]));
    let common = match s.text("keep_aspect_ratio_policy")?.unwrap_or("stretch") {
        "stretch" => return Ok(wanted.iter().copied().zip(scales).collect()),
        "not_larger" => scales.min_by(by_ratio),
        "not_smaller" => scales.max_by(by_ratio),
        other => return Err(invalid!("{other:?} is not a keep_aspect_ratio_policy")),
    };
    let scale = common.unwrap_or([1.0; 2]);
    let target = |&extent: &usize| size((extent as f64 * scale[0] / scale[1] + 0.5) as i64);
    extents.iter().map(|extent| Ok((target(extent)?, scale))).collect()
}
