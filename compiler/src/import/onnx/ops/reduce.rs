//! Reductions, scans and sorting.

use graphshot_ir::{Binary, Composite, DType, Op, Reduction, Unary};

use super::Results;
use crate::onnx::error::require;
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val, axes_among};

/// Reduces the given axes, and keeps them with extent one.
type Formula = for<'a> fn(Val<'a>, &[usize]) -> Built<'a>;

/// Applies a reduction to the axes that the node names.
pub fn over_axes<'a>(s: Site<'a>, reduce: impl Fn(Val<'a>, &[usize]) -> Built<'a>) -> Built<'a> {
    let x = s.input(0)?;
    let mut axes = axes_among(&s.list("axes", 1)?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() && !s.flag("noop_with_empty_axes", false)? {
        axes.extend(0..x.rank());
    }
    keep_or_drop(s, reduce(x, &axes)?, &axes)
}

fn keep_or_drop<'a>(s: Site<'a>, reduced: Val<'a>, axes: &[usize]) -> Built<'a> {
    if s.flag("keepdims", true)? { Ok(reduced) } else { reduced.squeeze(axes) }
}

pub fn plain(s: Site, kind: Reduction) -> Built {
    over_axes(s, |x, axes| x.reduce(kind, axes))
}

/// A reduction that needs floats, even for integers.
pub fn real(s: Site, formula: Formula) -> Built {
    over_axes(s, |x, axes| formula(to_real(x)?, axes)?.cast(x.dtype()))
}

/// A float in its arithmetic type, or an integer as f64.
pub fn to_real(x: Val) -> Built {
    if x.dtype().is_float() { x.widen() } else { x.cast(DType::F64) }
}

pub fn log_sum_exp<'a>(x: Val<'a>, axes: &[usize]) -> Built<'a> {
    let peak = x.reduce(Reduction::Max, axes)?;
    // Subtracting an infinite peak would make NaN.
    let shift = peak.unary(Unary::Abs)?.binary(Binary::Lt, f64::INFINITY)?.select(peak, 0.0)?;
    x.minus(shift)?.unary(Unary::Exp)?.sum(axes)?.unary(Unary::Log)?.plus(shift)
}

pub fn arg_extreme(s: Site, greatest: bool) -> Built {
    let (axis, last) = (s.axis(0)?, s.flag("select_last_index", false)?);
    let position = s.input(0)?.composite(Composite::ArgExtreme { axis, greatest, last }, &[])?;
    keep_or_drop(s, position, &[axis])
}

pub fn top_k(s: Site) -> Results {
    let counts = if s.opset < 10 { vec![s.required_int("k")?.into()] } else { s.known_sizes(1)? };
    require!(counts.len() == 1, "its k must be one number");
    s.input(0)?.top_k(s.axis(-1)?, &counts[0], s.flag("largest", true)?)
}

pub fn scan(s: Site, kind: Reduction) -> Built {
    let mut x = s.input(0)?;
    let (axis, backwards) = (x.axis(s.known_int(1)?)?, s.flag("reverse", false)?);
    let extent = x.size(axis);
    if backwards {
        x = x.reverse(axis)?;
    }
    if s.flag("exclusive", false)? {
        x = x.pad_axis(axis, [1, 0], kind.identity(x.dtype()))?.window(
            axis,
            &0.into(),
            1,
            &extent,
        )?;
    }
    let running = x.apply(Op::Scan { kind, axis }, &[])?;
    if backwards { running.reverse(axis) } else { Ok(running) }
}

/// Each step doubles the run that an element sums. No one shift would suit all of a row's prefixes.
pub fn log_cum_sum_exp<'a>(s: Site<'a>, mut x: Val<'a>) -> Built<'a> {
    let axis = s.axis(0)?;
    let extent = x.shape()[axis];
    for run in (0..usize::BITS).map(|step| 1 << step).take_while(|&run| run < extent) {
        let earlier =
            x.slice(axis, 0, 1, extent - run)?.pad_axis(axis, [run, 0], f64::NEG_INFINITY)?;
        let (high, low) = (x.binary(Binary::Max, earlier)?, x.binary(Binary::Min, earlier)?);
        let sum = high.plus(low.minus(high)?.unary(Unary::Exp)?.unary(Unary::Log1p)?)?;
        x = high.unary(Unary::Abs)?.binary(Binary::Lt, f64::INFINITY)?.select(sum, high)?;
    }
    Ok(x)
}
