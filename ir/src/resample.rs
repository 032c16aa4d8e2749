//! Resampling, one axis at a time. Positions and weights are worked out here, into small tables.

use crate::build::Built;
use crate::{Binary, DType, Graph, Op, Reduction, Tensor, TypeError, Unary, Value};

/// Up to this many taps are summed one by one, which fuses. More become a reduction.
const MAX_UNROLLED: usize = 4;
const MAX_TABLE: usize = 1 << 24;

/// How one axis changes.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub axis: usize,
    pub from: usize,
    pub to: usize,
    /// The scale as a fraction, so that whole positions stay whole.
    pub scale: [f64; 2],
    /// The part of the axis to sample, where the whole is 0 to 1.
    pub region: [f64; 2],
}

impl Stretch {
    pub fn unscale(&self, position: f64) -> f64 {
        position * self.scale[1] / self.scale[0]
    }

    pub fn half_pixel(&self, position: f64) -> f64 {
        self.unscale(position + 0.5) - 0.5
    }

    pub fn align_corners(&self, position: f64) -> f64 {
        if self.to > 1 { position * self.last() / (self.to - 1) as f64 } else { 0.0 }
    }

    pub fn last(&self) -> f64 {
        self.from as f64 - 1.0
    }

    pub fn changes_anything(&self) -> bool {
        self.scale[0] != self.scale[1] || self.region != [0.0, 1.0]
    }
}

/// From one position along an axis to another.
pub type Mapping = fn(&Stretch, f64) -> f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Nearest,
    Linear,
    Cubic,
}

impl Filter {
    pub const NAMED: [(&str, Self); 3] =
        [("nearest", Self::Nearest), ("linear", Self::Linear), ("cubic", Self::Cubic)];
}

pub struct Sampling {
    pub filter: Filter,
    /// From the result to the input. It should divide once, so that a position that is whole or
    /// halfway comes out exact, and rounds to the right element.
    pub mapping: Mapping,
    /// To a whole position, for [`Filter::Nearest`].
    pub rounding: Mapping,
    /// The `a` of [`cubic_polynomials`].
    pub sharpness: f64,
    /// Widens the filter where an axis shrinks.
    pub antialias: bool,
    /// Whether taps beyond the input are left out. Otherwise they repeat its edge.
    pub excludes_outside: bool,
    /// The result where the mapping leaves the input.
    pub fill: Option<f64>,
}

/// Keys's cubic as `(inner, outer)` polynomials of the distance, with the highest power first.
pub fn cubic_polynomials(a: f64) -> [[f64; 4]; 2] {
    [[a + 2.0, -(a + 3.0), 0.0, 1.0], [a, -5.0 * a, 8.0 * a, -4.0 * a]]
}

impl Sampling {
    /// Fails if the tables for an axis would be too large.
    pub fn check_size(&self, stretch: &Stretch) -> Result<(), String> {
        match self.taps(stretch).saturating_mul(stretch.to.max(1)) {
            ..=MAX_TABLE => Ok(()),
            _ => Err(format!("it reads an axis at over {MAX_TABLE} positions")),
        }
    }

    fn width(&self, stretch: &Stretch) -> f64 {
        if self.antialias { stretch.unscale(1.0).max(1.0) } else { 1.0 }
    }

    fn taps(&self, stretch: &Stretch) -> usize {
        let radius = match self.filter {
            Filter::Nearest => return 1,
            Filter::Linear => 1.0,
            Filter::Cubic => 2.0,
        };
        (2.0 * (radius * self.width(stretch)).ceil()) as usize
    }

    fn weight(&self, distance: f64) -> f64 {
        match self.filter {
            Filter::Linear if distance < 1.0 => 1.0 - distance,
            Filter::Cubic if distance < 2.0 => {
                let polynomial = cubic_polynomials(self.sharpness)[usize::from(distance > 1.0)];
                polynomial.iter().fold(0.0, |sum, coefficient| sum * distance + coefficient)
            }
            _ => 0.0,
        }
    }

    /// Integers are interpolated as floats, and rounded.
    pub fn apply(&self, g: &mut Graph, input: Value, stretches: &[Stretch]) -> Built {
        let (ty, mut x, mut inside) = (g.ty(input).clone(), input, Vec::new());
        let refuse = |reason| TypeError::new("resize", &[&ty], reason);
        for stretch in stretches.iter().filter(|stretch| stretch.changes_anything()) {
            if stretch.from == 0 && stretch.to > 0 {
                return Err(refuse(format!("axis {} is empty", stretch.axis)));
            }
            self.check_size(stretch).map_err(refuse)?;
            let sources: Vec<_> =
                (0..stretch.to).map(|at| (self.mapping)(stretch, at as f64)).collect();
            x = match self.filter {
                Filter::Nearest => self.nearest(g, x, stretch, &sources)?,
                _ => self.interpolate(g, x, stretch, &sources)?,
            };
            if let Some(fill) = self.fill {
                let flags = sources.iter().map(|at| (0.0..=stretch.last()).contains(at));
                inside.push((stretch.axis, Tensor::vector(flags.collect()), fill));
            }
        }
        for (axis, flags, fill) in inside {
            let flags = g.constant(flags);
            let (is_inside, fill) = (g.along(flags, axis, ty.rank())?, g.scalar(g.dtype(x), fill));
            x = g.select(is_inside, x, fill)?;
        }
        if g.dtype(x).is_float() && !ty.dtype.is_float() {
            x = g.unary(Unary::Round, x)?;
        }
        g.cast(x, ty.dtype)
    }

    fn nearest(&self, g: &mut Graph, x: Value, stretch: &Stretch, sources: &[f64]) -> Built {
        let pick = |&at: &f64| (self.rounding)(stretch, at).min(stretch.last()).max(0.0) as i64;
        let picks: Vec<_> = sources.iter().map(pick).collect();
        let factor = stretch.to.checked_div(stretch.from).unwrap_or(0);
        let repeats = (0..stretch.from as i64).flat_map(|at| std::iter::repeat_n(at, factor));
        if factor > 0 && picks.iter().copied().eq(repeats) {
            return g.repeat(x, stretch.axis, stretch.axis + 1, factor);
        }
        take(g, x, stretch.axis, picks)
    }

    fn interpolate(&self, g: &mut Graph, x: Value, stretch: &Stretch, sources: &[f64]) -> Built {
        let (axis, taps, width) = (stretch.axis, self.taps(stretch), self.width(stretch));
        let (mut picks, mut weights) = (Vec::new(), Vec::new());
        for &source in sources {
            let positions =
                (0..taps).map(|tap| source.floor() - (taps / 2) as f64 + 1.0 + tap as f64);
            let weight =
                |at: f64| match self.excludes_outside && !(0.0..=stretch.last()).contains(&at) {
                    true => 0.0,
                    false => self.weight((at - source).abs() / width),
                };
            let total: f64 = positions.clone().map(weight).sum();
            weights.extend(
                positions.clone().map(|at| if total == 0.0 { 0.0 } else { weight(at) / total }),
            );
            picks.extend(positions.map(|at| at.min(stretch.last()).max(0.0) as i64));
        }

        let dtype = match g.dtype(x) {
            DType::F64 | DType::I64 | DType::I32 | DType::U64 | DType::U32 => DType::F64,
            _ => DType::F32,
        };
        let x = g.cast(x, dtype)?;
        if taps > MAX_UNROLLED {
            let terms = weighted(g, x, axis, picks, weights)?;
            let terms = g.reshape_axes(terms, axis..axis + 1, &[stretch.to, taps])?;
            let sums = g.reduce(Reduction::Sum, terms, &[axis + 1])?;
            return g.reshape_axes(sums, axis + 1..axis + 2, &[]);
        }
        let term = |g: &mut Graph, tap| {
            weighted(g, x, axis, column(&picks, tap, taps), column(&weights, tap, taps))
        };
        (1..taps).try_fold(term(g, 0)?, |sum, tap| {
            term(g, tap).and_then(|term| g.binary(Binary::Add, sum, term))
        })
    }
}

fn take(g: &mut Graph, x: Value, axis: usize, positions: Vec<i64>) -> Built {
    g.evenly_spaced(x, axis, &positions).unwrap_or_else(|| {
        let table = g.constant(Tensor::vector(positions));
        g.add(Op::Gather { axis }, &[x, table])
    })
}

fn weighted(g: &mut Graph, x: Value, axis: usize, picks: Vec<i64>, weights: Vec<f64>) -> Built {
    let picked = take(g, x, axis, picks)?;
    let table = g.constant(match g.dtype(x) {
        DType::F64 => Tensor::vector(weights),
        _ => Tensor::vector(weights.into_iter().map(|weight| weight as f32).collect()),
    });
    let table = g.along(table, axis, g.shape(x).len())?;
    g.binary(Binary::Mul, picked, table)
}

fn column<T: Copy>(table: &[T], index: usize, width: usize) -> Vec<T> {
    table.iter().copied().skip(index).step_by(width).collect()
}
