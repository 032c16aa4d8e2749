//! Steps for the ops of numerical programs: stencils, transforms, small systems and boxes.

use graphshot_ir::resample::Filter;
use graphshot_ir::{Binary, Border, Composite, DType, Op, TensorType, Unary, Value};

use super::steps::{Theme, activation, at_least, with_scalar};
use super::{Generator, tensor_of};

pub const THEME: Theme = Theme {
    first: small,
    steps: &[
        &[rsqrt, atan2, modulo, activation],
        &[stack, roll, extend, extend, resize],
        &[einsum, fourier, fourier, nms],
        &[solve, solve, cholesky],
    ],
};

fn small(g: &mut Generator) -> (DType, Vec<usize>) {
    let dtype = if g.rng.one_in(6) { g.any_dtype() } else { g.float_dtype() };
    let mut shape = Vec::from_iter((0..g.rng.below(3)).map(|_| g.rng.within(1..=7)));
    shape.insert(g.rng.within(0..=shape.len()), if g.rng.one_in(30) { 0 } else { g.extent() });
    (dtype, shape)
}

fn add(g: &mut Generator, op: Composite, operands: &[Value]) -> Option<Value> {
    g.add(Op::Composite(op), operands)
}

fn like(g: &mut Generator, x: Value) -> Option<Value> {
    g.value(g.dtype(x), &g.shape(x))
}

fn rsqrt(g: &mut Generator, x: Value) -> Option<Value> {
    let x = at_least(g, x, 0.5)?;
    add(g, Composite::Rsqrt, &[x])
}

/// It stays off the origin, and off the line where the angle jumps.
fn atan2(g: &mut Generator, x: Value) -> Option<Value> {
    let other = like(g, x)?;
    let mut operands = [x, at_least(g, other, 0.5)?];
    g.rng.shuffle(&mut operands);
    add(g, Composite::Atan2, &operands)
}

fn modulo(g: &mut Generator, x: Value) -> Option<Value> {
    let mut divisor = like(g, x)?;
    if g.dtype(x).is_float() {
        divisor = with_scalar(g, Binary::Add, divisor, 0.125)?;
    }
    add(g, Composite::Mod, &[x, divisor])
}

fn stack(g: &mut Generator, x: Value) -> Option<Value> {
    let mut parts = vec![x, like(g, x)?, g.value(g.dtype(x), &[])?];
    g.rng.shuffle(&mut parts);
    let axis = g.rng.within(0..=g.shape(x).len());
    (g.shape(x).len() < 5).then(|| add(g, Composite::Stack { axis }, &parts))?
}

fn roll(g: &mut Generator, x: Value) -> Option<Value> {
    let op = Composite::Roll { shift: g.rng.below(41) as isize - 20, axis: g.axis(x)? };
    add(g, op, &[x])
}

fn extend(g: &mut Generator, x: Value) -> Option<Value> {
    let (rank, border) =
        (g.shape(x).len(), g.rng.pick(&[Border::Edge, Border::Wrap, Border::Reflect]));
    let mut widths = || Vec::from_iter((0..rank).map(|_| g.rng.pick(&[0, 0, 0, 1, 1, 2, 8])));
    let op = Composite::Extend { border, before: widths(), after: widths() };
    add(g, op, &[x])
}

fn resize(g: &mut Generator, x: Value) -> Option<Value> {
    // Rounding to an integer would hang on the weights' own rounding.
    let filter = if g.dtype(x).is_float() { g.rng.pick(&Filter::NAMED).1 } else { Filter::Nearest };
    let size = (0..g.rng.within(1..=2)).map(|_| g.extent()).collect();
    let op = Composite::Resize {
        size,
        filter,
        align_corners: g.rng.one_in(3),
        antialias: g.rng.one_in(3),
    };
    add(g, op, &[x])
}

fn einsum(g: &mut Generator, x: Value) -> Option<Value> {
    let (last, other) = (*g.shape(x).last()?, g.extent());
    let (equation, shape) = g.rng.pick(&[
        ("...i,ji->j...", vec![other, last]),
        ("...i,...i", g.shape(x)),
        ("...i,jii->...ij", vec![2, last, last]),
    ]);
    let weights = g.weights(g.dtype(x), &shape, last)?;
    add(g, Composite::Einsum { equation: equation.into() }, &[x, weights])
}

fn fourier(g: &mut Generator, x: Value) -> Option<Value> {
    let mut axes = vec![g.axis(x)?, g.axis(x)?];
    axes.dedup();
    let imaginary = if g.rng.one_in(3) { g.scalar(g.dtype(x), 0.0) } else { like(g, x) }?;
    let op = Composite::Fourier { axes, inverse: g.rng.one_in(2) };
    add(g, op, &[x, imaginary])
}

/// The corners are few and round, so that the areas are exact in any type.
fn nms(g: &mut Generator, x: Value) -> Option<Value> {
    let ty = TensorType::new(g.dtype(x), [*g.shape(x).last()?, 4]);
    let corners = tensor_of(&ty, || g.rng.below(6) as f64);
    let (boxes, threshold) = (g.input_of(corners), g.rng.pick(&[f64::NEG_INFINITY, 0.5]));
    let op = Composite::Nms { count: g.rng.below(7), overlap: g.rng.pick(&[0.25, 0.5]), threshold };
    add(g, op, &[boxes, x])
}

/// Matrices whose diagonals outweigh the rest of each row and column.
fn dominant(g: &mut Generator, dtype: DType, batch: &[usize], order: usize) -> Option<Value> {
    let entries = g.value(dtype, &[batch, &[order, order]].concat())?;
    let bounded = g.add(Op::Unary(Unary::Tanh), &[entries])?;
    let mut is_diagonal = (0..).map(|at| at % (order + 1) == 0);
    let diagonal = tensor_of(&TensorType::new(dtype, [order, order]), || {
        f64::from(is_diagonal.next().unwrap()) * (order + 2) as f64
    });
    let diagonal = g.constant_of(diagonal)?;
    g.add(Op::Binary(Binary::Add), &[bounded, diagonal])
}

fn solve(g: &mut Generator, x: Value) -> Option<Value> {
    let shape = g.shape(x);
    let rows = shape.len().checked_sub(g.rng.within(1..=2)).filter(|&rows| shape[rows] <= 9)?;
    let mut matrices = dominant(g, g.dtype(x), &shape[..rows], shape[rows])?;
    if g.rng.one_in(2) {
        let lower = g.rng.one_in(2);
        return add(g, Composite::SolveTriangular { lower }, &[matrices, x]);
    }
    // Then the pivots are off the diagonal.
    matrices = add(g, Composite::Roll { shift: 1, axis: rows }, &[matrices])?;
    add(g, Composite::Solve, &[matrices, x])
}

fn cholesky(g: &mut Generator, x: Value) -> Option<Value> {
    let shape = g.shape(x);
    let (&order, batch) = shape.split_last().filter(|(order, _)| **order <= 9)?;
    let matrices = dominant(g, g.dtype(x), batch, order)?;
    let factor = add(g, Composite::Cholesky, &[matrices])?;
    add(g, Composite::SolveTriangular { lower: true }, &[factor, x])
}
