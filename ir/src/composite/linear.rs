//! Batches of small linear systems.
//!
//! Each step takes one column of every matrix at once. The steps are unrolled, so they slice at fixed
//! positions.

use super::{Expanded, common_shape, select_or};
use crate::Binary::{Div, Eq, Ge, Gt, Mul, Ne, Sub};
use crate::infer::require;
use crate::{DType, Graph, Op, Reduction, Unary, Value};

const MAX_ORDER: usize = 128;
/// The first entry of this share of the largest is the pivot. A test for equality could miss them
/// all, if a kernel computed an entry twice and rounded it in two ways.
const PIVOT_SHARE: f64 = 0.875;

/// The matrices in the last two axes of a tensor.
#[derive(Clone, Copy)]
struct Axes {
    rows: usize,
    columns: usize,
}

impl Axes {
    fn of(g: &Graph, x: Value) -> Self {
        let rank = g.shape(x).len();
        Self { rows: rank - 2, columns: rank - 1 }
    }
}

fn order(g: &Graph, a: Value) -> Expanded<usize> {
    let &[.., rows, columns] = g.shape(a) else {
        return Err(String::from("it takes matrices").into());
    };
    require!(rows == columns, "the matrices must be square");
    require!(rows <= MAX_ORDER, "a matrix has at most {MAX_ORDER} rows");
    Ok(rows)
}

fn at(g: &mut Graph, x: Value, axis: usize, position: usize) -> Expanded {
    Ok(g.slice_axis(x, axis, position, 1, 1)?)
}

fn from(g: &mut Graph, x: Value, axis: usize, start: usize) -> Expanded {
    Ok(g.slice_axis(x, axis, start, 1, g.shape(x)[axis] - start)?)
}

fn after_zeros(g: &mut Graph, x: Value, axis: usize, count: usize) -> Expanded {
    let (after, zero) = (vec![0; g.shape(x).len()], g.scalar(g.dtype(x), 0.0));
    let mut before = after.clone();
    before[axis] = count;
    Ok(g.add(Op::Pad { before, after }, &[x, zero])?)
}

fn minus_product(g: &mut Graph, x: Value, a: Value, b: Value) -> Expanded {
    let product = g.binary(Mul, a, b)?;
    Ok(g.binary(Sub, x, product)?)
}

/// The size up to which a pivot may be nothing but the roundings of terms as large as `scale`.
fn noise(g: &mut Graph, scale: Value, order: usize) -> Expanded {
    let epsilon = if g.dtype(scale) == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    Ok(g.binary_scalar(Mul, scale, 2.0 * order as f64 * epsilon)?)
}

/// It works in place, and takes the roots last. With one value a step, two steps share a kernel.
pub(super) fn cholesky(g: &mut Graph, a: Value) -> Expanded {
    let (order, shape) = (order(g, a)?, g.shape(a).to_vec());
    let (Axes { rows, columns }, mut work) = (Axes::of(g, a), a);
    let (down, across) = (g.positions(&shape, rows)?, g.positions(&shape, columns)?);
    let floors = diagonal(g, a).and_then(|given| noise(g, given, order))?;
    for step in 0..order.saturating_sub(1) {
        let column = at(g, work, columns, step)?;
        let (pivot, floor) = (at(g, column, rows, step)?, at(g, floors, columns, step)?);
        let pivot = above(g, pivot, floor)?;
        let factors = g.binary(Div, column, pivot)?;
        let row = g.reshape_axes(column, rows..columns + 1, &[1, order])?;
        let reduced = minus_product(g, work, factors, row)?;
        let is_later = g.binary_scalar(Gt, across, step as f64)?;
        work = g.select(is_later, reduced, work)?;
    }
    let pivots = diagonal(g, work).and_then(|pivots| above(g, pivots, floors))?;
    let roots = g.unary(Unary::Sqrt, pivots)?;
    let (factor, is_lower) = (g.binary(Div, work, roots)?, g.binary(Ge, down, across)?);
    select_or(g, is_lower, factor, 0.0)
}

/// As a row.
fn diagonal(g: &mut Graph, x: Value) -> Expanded {
    let Axes { rows, columns } = Axes::of(g, x);
    let order = g.shape(x)[rows];
    let flat = g.reshape_axes(x, rows..columns + 1, &[1, order * order])?;
    Ok(g.slice_axis(flat, columns, 0, order as isize + 1, order)?)
}

/// NaN where it is not above the floor.
fn above(g: &mut Graph, pivot: Value, floor: Value) -> Expanded {
    let is_sound = g.binary(Gt, pivot, floor)?;
    select_or(g, is_sound, pivot, f64::NAN)
}

/// Gives `method` matrices `a` and `b` with the same leading axes.
fn as_matrices(
    g: &mut Graph,
    a: Value,
    b: Value,
    method: impl FnOnce(&mut Graph, Value, Value) -> Expanded,
) -> Expanded {
    let (order, rank) = (order(g, a)?, g.shape(b).len());
    let has_vectors = rank == 1 || g.shape(b) == &g.shape(a)[..g.shape(a).len() - 1];
    let b = if has_vectors { g.reshape_axes(b, rank..rank, &[1])? } else { b };
    let (batch, count) = match g.shape(b) {
        [batch @ .., rows, count] if *rows == order => (batch, *count),
        _ => {
            return Err(format!(
                "the right side must be [..., {order}, K], or one vector for each matrix"
            )
            .into());
        }
    };
    let batch = common_shape([batch, &g.shape(a)[..g.shape(a).len() - 2]])?;
    let a = g.broadcast(a, &[&batch[..], &[order, order]].concat())?;
    let b = g.broadcast(b, &[&batch[..], &[order, count]].concat())?;
    let x = if g.ty(b).elements() == 0 { b } else { method(g, a, b)? };
    Ok(if has_vectors { g.reshape(x, &[&batch[..], &[order]].concat())? } else { x })
}

pub(super) fn solve_triangular(g: &mut Graph, a: Value, b: Value, lower: bool) -> Expanded {
    as_matrices(g, a, b, |g, a, b| {
        substitute(g, a, b, lower, |g, side, diagonal| {
            let is_sound = g.binary_scalar(Ne, diagonal, 0.0)?;
            let diagonal = select_or(g, is_sound, diagonal, f64::NAN)?;
            Ok(g.binary(Div, side, diagonal)?)
        })
    })
}

/// `divide` gives a row of the solution from what is left of its right side, and from the diagonal.
fn substitute(
    g: &mut Graph,
    a: Value,
    mut b: Value,
    lower: bool,
    divide: fn(&mut Graph, Value, Value) -> Expanded,
) -> Expanded {
    let Axes { rows, columns } = Axes::of(g, a);
    let order = g.shape(a)[rows];
    let mut solution = vec![b; order];
    for left in (0..order).rev() {
        let row = if lower { order - 1 - left } else { left };
        let column = at(g, a, columns, row)?;
        let (side, diagonal) =
            (at(g, b, rows, if lower { 0 } else { left })?, at(g, column, rows, row)?);
        solution[row] = divide(g, side, diagonal)?;
        let factors = g.slice_axis(column, rows, if lower { row + 1 } else { 0 }, 1, left)?;
        b = g.slice_axis(b, rows, lower.into(), 1, left)?;
        b = minus_product(g, b, factors, solution[row])?;
    }
    Ok(g.add(Op::Concat { axis: rows }, &solution)?)
}

/// Gaussian elimination, with scaled partial pivoting.
pub(super) fn solve(g: &mut Graph, a: Value, b: Value) -> Expanded {
    as_matrices(g, a, b, |g, a, b| {
        let Axes { rows, columns } = Axes::of(g, a);
        let (order, sizes) = (g.shape(a)[rows], g.unary(Unary::Abs, a)?);
        let (scales, both) = (
            g.reduce(Reduction::Max, sizes, &[columns])?,
            g.add(Op::Concat { axis: columns }, &[a, b])?,
        );
        let mut rest = g.binary(Div, both, scales)?;
        // Nothing has been subtracted from the first column, so it has no noise.
        let later = from(g, rest, columns, 1)?;
        let sizes = g.unary(Unary::Abs, later)?;
        let peaks = g.reduce(Reduction::Max, sizes, &[rows])?;
        let (floors, mut upper) = (noise(g, peaks, order)?, Vec::new());
        for step in 0..order {
            let floor = match step {
                0 => g.scalar(g.dtype(a), 0.0),
                _ => at(g, floors, columns, step - 1)?,
            };
            let row;
            (row, rest) = eliminate(g, rest, floor)?;
            upper.push(after_zeros(g, row, columns, step + 1)?);
        }
        let upper = g.add(Op::Concat { axis: rows }, &upper)?;
        let (matrix, sides) =
            (g.slice_axis(upper, columns, 0, 1, order)?, from(g, upper, columns, order)?);
        substitute(g, matrix, sides, false, |_, side, _| Ok(side))
    })
}

/// Takes out the first column. Returns the rest of the pivot's row over the pivot, and the rest of
/// the matrix, in which that row is zeros. Every reduction is over the same shape, so this is one kernel.
fn eliminate(g: &mut Graph, matrix: Value, floor: Value) -> Expanded<(Value, Value)> {
    let Axes { rows, columns } = Axes::of(g, matrix);
    let (column, rest) = (at(g, matrix, columns, 0)?, from(g, matrix, columns, 1)?);
    let shape = g.shape(rest).to_vec();
    let column = g.broadcast(column, &shape)?;
    let sizes = g.unary(Unary::Abs, column)?;
    let peak = g.reduce(Reduction::Max, sizes, &[rows])?;

    let enough = g.binary_scalar(Mul, peak, PIVOT_SHARE)?;
    let (is_large, positions) = (g.binary(Ge, sizes, enough)?, g.positions(&shape, rows)?);
    let positions = g.cast(positions, DType::I32)?;
    let candidates = select_or(g, is_large, positions, shape[rows] as f64)?;
    let chosen = g.reduce(Reduction::Min, candidates, &[rows])?;
    let (is_chosen, ratios) = (g.binary(Eq, positions, chosen)?, g.binary(Div, rest, column)?);
    let ratios = select_or(g, is_chosen, ratios, 0.0)?;
    let (row, is_sound) = (g.reduce(Reduction::Sum, ratios, &[rows])?, g.binary(Gt, peak, floor)?);
    let row = select_or(g, is_sound, row, f64::NAN)?;

    let (rest, zero) = (minus_product(g, rest, column, row)?, g.scalar(g.dtype(row), 0.0));
    Ok((row, g.select(is_chosen, zero, rest)?))
}
