//! Finding the greatest and least elements.

use super::{Expanded, extent};
use crate::infer::require;
use crate::{Binary, DType, Graph, Op, Reduction, Value};

/// The first NaN, or the last, wins over every number.
pub(super) fn arg_extreme(
    g: &mut Graph,
    x: Value,
    axis: usize,
    greatest: bool,
    last: bool,
) -> Expanded {
    let extent = extent(g, x, axis)?;
    require!(extent > 0, "axis {axis} is empty");
    let toward = |high| if high { Reduction::Max } else { Reduction::Min };
    let extreme = g.reduce(toward(greatest), x, &[axis])?;
    let mut found = g.binary(Binary::Eq, x, extreme)?;
    if g.dtype(x).is_float() {
        let is_nan = g.binary(Binary::Ne, x, x)?;
        found = g.binary(Binary::Or, found, is_nan)?;
    }
    let shape = g.shape(x).to_vec();
    let positions = g.positions(&shape, axis)?;
    let outside = g.scalar(DType::I64, if last { -1.0 } else { extent as f64 });
    let candidates = g.select(found, positions, outside)?;
    Ok(g.reduce(toward(last), candidates, &[axis])?)
}

pub(super) fn top_k(
    g: &mut Graph,
    x: Value,
    axis: usize,
    count: usize,
    greatest: bool,
) -> Expanded<Vec<Value>> {
    let extent = extent(g, x, axis)?;
    require!(count <= extent, "axis {axis} has {extent} elements, fewer than {count}");
    let order = g.add(Op::ArgSort { axis, descending: greatest }, &[x])?;
    let positions = g.slice_axis(order, axis, 0, 1, count)?;
    Ok(vec![g.gather_elements(x, positions, axis)?, positions])
}
