//! Resize, one axis at a time. Positions and weights are worked out here, into small tables.

use graphshot_ir::{Binary, DType, Tensor, Unary};

use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::fold::MAX_COMPUTED;
use crate::onnx::site::{Site, size, sizes};
use crate::onnx::val::{Built, Val, axes_among};

/// Up to this many taps are summed one by one, which fuses. More become a reduction.
const MAX_UNROLLED: usize = 4;

/// How one axis changes.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    /// The scale as a fraction, so that whole positions stay whole.
    scale: [f64; 2],
    /// The part of the axis to sample, where the whole is 0 to 1.
    region: [f64; 2],
}

impl Stretch {
    fn unscale(&self, position: f64) -> f64 {
        position * self.scale[1] / self.scale[0]
    }

    fn half_pixel(&self, position: f64) -> f64 {
        self.unscale(position + 0.5) - 0.5
    }

    fn last(&self) -> f64 {
        self.from as f64 - 1.0
    }
}

/// From a position in the result to one in the input. Each divides once, so that a position that
/// is whole or halfway comes out exact, and rounds to the right element.
type Mapping = fn(&Stretch, f64) -> f64;

const ASYMMETRIC: Mapping = Stretch::unscale;
const CROP: &str = "tf_crop_and_resize";
const MAPPINGS: &[(&str, Mapping)] = &[
    ("half_pixel", Stretch::half_pixel),
    ("asymmetric", ASYMMETRIC),
    ("pytorch_half_pixel", |s, at| if s.to > 1 { s.half_pixel(at) } else { 0.0 }),
    ("align_corners", |s, at| if s.to > 1 { at * s.last() / (s.to - 1) as f64 } else { 0.0 }),
    ("half_pixel_symmetric", |s, at| s.last() / 2.0 + s.unscale(at + 0.5 - s.to as f64 / 2.0)),
    ("tf_half_pixel_for_nn", |s, at| s.unscale(at + 0.5)),
    (CROP, |s, at| {
        let (at, steps) = if s.to > 1 { (at, (s.to - 1) as f64) } else { (0.5, 1.0) };
        (s.region[0] * (steps - at) + s.region[1] * at) * s.last() / steps
    }),
];

type Rounding = fn(f64) -> f64;

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("round_prefer_floor", |at| (at - 0.5).ceil()),
    ("round_prefer_ceil", |at| (at + 0.5).floor()),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
];

#[derive(Clone, Copy)]
enum Filter {
    Linear,
    Cubic,
}

/// Keys's cubic as `(inner, outer)` polynomials of the distance, with the highest power first.
pub fn cubic_polynomials(a: f64) -> [[f64; 4]; 2] {
    [[a + 2.0, -(a + 3.0), 0.0, 1.0], [a, -5.0 * a, 8.0 * a, -4.0 * a]]
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Linear => 1.0,
            Self::Cubic => 2.0,
        }
    }

    fn weight(self, distance: f64, sharpness: f64) -> f64 {
        match self {
            _ if distance >= self.radius() => 0.0,
            Self::Linear => 1.0 - distance,
            Self::Cubic => {
                let polynomial = cubic_polynomials(sharpness)[usize::from(distance > 1.0)];
                polynomial.iter().fold(0.0, |sum, coefficient| sum * distance + coefficient)
            }
        }
    }
}

/// Also imports Upsample, which is what Resize was before opset 11.
pub fn resize(s: Site) -> Built {
    let input = s.input(0)?;
    let filters =
        [("nearest", None), ("linear", Some(Filter::Linear)), ("cubic", Some(Filter::Cubic))];
    let filter = s.choice("mode", &filters)?;
    let mapping = match s.opset {
        ..=10 => ASYMMETRIC,
        _ => s.choice("coordinate_transformation_mode", MAPPINGS)?,
    };
    let crops = s.text("coordinate_transformation_mode")? == Some(CROP);
    let (mut x, mut inside) = (input, Vec::new());
    for stretch in stretches(s, crops)? {
        let unchanged = stretch.scale[0] == stretch.scale[1] && stretch.region == [0.0, 1.0];
        if unchanged {
            continue;
        }
        require!(stretch.from > 0 || stretch.to == 0, "axis {} is empty", stretch.axis);
        check_table(stretch.to)?;
        let sources: Vec<_> = (0..stretch.to).map(|at| mapping(&stretch, at as f64)).collect();
        x = match filter {
            None => nearest(s, x, &stretch, &sources)?,
            Some(filter) => interpolate(s, to_float(x)?, &stretch, &sources, filter)?,
        };
        if crops {
            let flags = sources.iter().map(|at| (0.0..=stretch.last()).contains(at));
            inside.push((stretch.axis, Tensor::vector(flags.collect())));
        }
    }
    for (axis, flags) in inside {
        let is_inside = s.builder.constant(flags).along(axis, x)?;
        x = is_inside.select(x, s.float("extrapolation_value", 0.0)?)?;
    }
    if x.dtype().is_float() && !input.dtype().is_float() {
        x = x.unary(Unary::Round)?;
    }
    x.cast(input.dtype())
}

fn to_float(x: Val) -> Built {
    if x.dtype().size() == 1 { x.cast(DType::F32) } else { super::reduce::to_real(x) }
}

fn check_table(entries: usize) -> Lowered<()> {
    match entries {
        ..=MAX_COMPUTED => Ok(()),
        _ => Err(unsupported!("it reads an axis at over {MAX_COMPUTED} positions")),
    }
}

fn stretches(s: Site, crops: bool) -> Lowered<Vec<Stretch>> {
    let shape = s.input(0)?.shape();
    let axes = s.ints("axes")?.unwrap_or_else(|| (0..shape.len() as i64).collect());
    let axes = axes_among(&axes, shape.len())?;
    let extents: Vec<_> = axes.iter().map(|&axis| shape[axis]).collect();
    let targets = match s.optional(3).filter(|given| given.elements() > 0) {
        Some(_) => by_sizes(s, &extents)?,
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

fn by_sizes(s: Site, extents: &[usize]) -> Lowered<Vec<Target>> {
    let wanted = sizes(&s.known_ints(3)?)?;
    require!(wanted.len() == extents.len(), "it needs {} sizes", extents.len());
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

fn nearest<'a>(s: Site<'a>, x: Val<'a>, stretch: &Stretch, sources: &[f64]) -> Built<'a> {
    let round: Rounding = match s.opset {
        ..=10 if stretch.to < stretch.from => f64::ceil,
        ..=10 => f64::floor,
        _ => s.choice("nearest_mode", ROUNDINGS)?,
    };
    let pick = |&at: &f64| round(at).min(stretch.last()).max(0.0) as i64;
    let picks: Vec<_> = sources.iter().map(pick).collect();
    let factor = stretch.to.checked_div(stretch.from).unwrap_or(0);
    let repeats = (0..stretch.from as i64).flat_map(|at| std::iter::repeat_n(at, factor));
    if factor > 0 && picks.iter().copied().eq(repeats) {
        return x.stretch(stretch.axis, factor);
    }
    x.take(stretch.axis, picks)
}

fn interpolate<'a>(
    s: Site<'a>,
    x: Val<'a>,
    stretch: &Stretch,
    sources: &[f64],
    filter: Filter,
) -> Built<'a> {
    let (sharpness, excludes) =
        (s.float("cubic_coeff_a", -0.75)?, s.flag("exclude_outside", false)?);
    let width = if s.flag("antialias", false)? { stretch.unscale(1.0).max(1.0) } else { 1.0 };
    let half = (filter.radius() * width).ceil();
    let (axis, taps) = (stretch.axis, (2.0 * half) as usize);
    check_table(taps.saturating_mul(stretch.to.max(1)))?;

    let (mut picks, mut weights) = (Vec::new(), Vec::new());
    for &source in sources {
        let positions = (0..taps).map(|tap| source.floor() - half + 1.0 + tap as f64);
        let weight = |at: f64| match excludes && !(0.0..=stretch.last()).contains(&at) {
            true => 0.0,
            false => filter.weight((at - source).abs() / width, sharpness),
        };
        let total: f64 = positions.clone().map(weight).sum();
        weights.extend(
            positions.clone().map(|at| if total == 0.0 { 0.0 } else { weight(at) / total }),
        );
        picks.extend(positions.map(|at| at.min(stretch.last()).max(0.0) as i64));
    }
    let table = |weights: Vec<f64>| match x.dtype() {
        DType::F64 => s.builder.constant(Tensor::vector(weights)),
        _ => s.builder.constant(Tensor::vector(weights.into_iter().map(|w| w as f32).collect())),
    };
    let weighted = |picks, weights| {
        let picked = x.take(axis, picks)?;
        picked.times(table(weights).along(axis, picked)?)
    };
    if taps > MAX_UNROLLED {
        let terms = weighted(picks, weights)?.reshape_axes(axis..axis + 1, &[stretch.to, taps])?;
        return terms.sum(&[axis + 1])?.squeeze(&[axis + 1]);
    }
    let term = |tap| weighted(column(&picks, tap, taps), column(&weights, tap, taps));
    (1..taps).try_fold(term(0)?, |sum, tap| sum.binary(Binary::Add, term(tap)?))
}

fn column<T: Copy>(table: &[T], index: usize, width: usize) -> Vec<T> {
    table.iter().copied().skip(index).step_by(width).collect()
}
