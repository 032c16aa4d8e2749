//! Fourier transforms of lines that fit a block, as butterflies that are written out.
//!
//! Each axis becomes a loop of one trip, which can be [resident](super::resident): a thread then takes
//! a butterfly, and the passes of Stockham's method meet in shared memory.

use std::f64::consts::TAU;

use graphshot_ir::Binary::{Add, Mul, Sub};
use graphshot_ir::{Composite, DType, Graph, Op, Tensor, TypeError, Unary, Value};

use crate::analysis::constant_values;
use crate::graphs::{repeat, translate};

/// A shorter line is one small product, which fuses with its neighbours.
const LEAST_LENGTH: usize = 33;
const MOST_LINE_BYTES: usize = 16 << 10;
const RADICES: [usize; 7] = [8, 7, 6, 5, 4, 3, 2];

/// The real and the imaginary part.
type Complex = [Value; 2];
type Built<T = Complex> = Result<T, TypeError>;

pub fn write_out(old: &Graph) -> Graph {
    let is_constant = constant_values(old);
    translate(old, |new, node, operands| {
        let Op::Composite(Composite::Fourier { axes, inverse }) = &node.op else {
            return new.add_node(node.op.map_regions(write_out), operands);
        };
        let ty = old.ty(node.results[0]);
        let suits = |&axis: &usize| {
            let length = ty.shape[axis];
            length >= LEAST_LENGTH
                && 2 * length * ty.dtype.size() <= MOST_LINE_BYTES
                && radices(length).is_some()
        };
        let is_plain = matches!(ty.dtype, DType::F32 | DType::F64)
            && ty.elements() > 0
            && !is_constant[node.results[0].index()];
        let (short, others): (Vec<_>, Vec<_>) =
            axes.iter().partition(|axis| is_plain && suits(axis));
        let mut z = operands.to_vec();
        if short.is_empty() || !others.is_empty() {
            z = new.add_node(
                Op::Composite(Composite::Fourier { axes: others, inverse: *inverse }),
                &z,
            )?;
        }
        for axis in short {
            // With one axis on each side of the lines, a team can have any few of them.
            let (before, after) = (&ty.shape[..axis], &ty.shape[axis + 1..]);
            let lines = [before.iter().product(), ty.shape[axis], after.iter().product()];
            let whole = each([z[0], z[1]], |x| {
                new.broadcast(x, &ty.shape).and_then(|x| new.reshape(x, &lines))
            })?;
            let done =
                repeat(new, 1, &whole, &|g, z| Ok(transform(g, [z[0], z[1]], *inverse)?.into()))?;
            z = each([done[0], done[1]], |x| new.reshape(x, &ty.shape))?.into();
        }
        Ok(z)
    })
}

fn radices(mut length: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    while length > 1 {
        length /=
            *radices.push_mut(RADICES.into_iter().find(|&radix| length.is_multiple_of(radix))?);
    }
    Some(radices)
}

fn each(z: Complex, mut part: impl FnMut(Value) -> Built<Value>) -> Built {
    Ok([part(z[0])?, part(z[1])?])
}

/// Along the middle one of three axes.
fn transform(g: &mut Graph, mut z: Complex, inverse: bool) -> Built {
    let (shape, sign) = (g.shape(z[0]).to_vec(), if inverse { 1.0 } else { -1.0 });
    let (length, mut done) = (shape[1], 1);
    for radix in radices(length).expect("it suits") {
        // From interleaved transforms of length `done` to those of `done * radix`.
        let rest = length / (done * radix);
        let split = each(z, |x| g.reshape_axes(x, 1..2, &[done, radix, rest]))?;
        let mut legs = Vec::new();
        for leg in 0..radix {
            let x = each(split, |x| g.slice_axis(x, 2, leg, 1, 1))?;
            let turns = (0..done).map(|at| sign * (at * leg) as f64 / (done * radix) as f64);
            legs.push(if done * leg > leg {
                twiddled(g, x, 1, &Vec::from_iter(turns))?
            } else {
                x
            });
        }
        let legs = butterfly(g, &legs, sign)?;
        // With the legs first, each thread has all its own butterfly's results.
        for (which, part) in z.iter_mut().enumerate() {
            let layers = legs
                .iter()
                .map(|leg| g.reshape_axes(leg[which], 0..0, &[1]))
                .collect::<Built<Vec<_>>>()?;
            let stacked = g.add(Op::Concat { axis: 0 }, &layers)?;
            let moved = g.transpose(stacked, &[1, 0, 2, 3, 4, 5])?;
            *part = g.reshape(moved, &shape)?;
        }
        done *= radix;
    }
    if inverse { each(z, |x| g.binary_scalar(Mul, x, 1.0 / length as f64)) } else { Ok(z) }
}

/// The transform across these values, by Cooley and Tukey's method while their count is even.
fn butterfly(g: &mut Graph, legs: &[Complex], sign: f64) -> Built<Vec<Complex>> {
    let count = legs.len();
    let turned = |g: &mut Graph, z, steps: usize| {
        rotated(g, z, sign * (steps % count) as f64 / count as f64)
    };
    let combined = |g: &mut Graph, op, a: Complex, b: Complex| -> Built {
        Ok([g.binary(op, a[0], b[0])?, g.binary(op, a[1], b[1])?])
    };
    if count % 2 == 1 {
        let result = |at: usize| {
            (1..count).try_fold(legs[0], |sum, leg| {
                turned(g, legs[leg], at * leg).and_then(|x| combined(g, Add, sum, x))
            })
        };
        return (0..count).map(result).collect();
    }
    let half = |first: usize| Vec::from_iter(legs.iter().copied().skip(first).step_by(2));
    let (mut low, mut high) = (butterfly(g, &half(0), sign)?, butterfly(g, &half(1), sign)?);
    for (at, (even, odd)) in low.iter_mut().zip(&mut high).enumerate() {
        let term = turned(g, *odd, at)?;
        (*even, *odd) = (combined(g, Add, *even, term)?, combined(g, Sub, *even, term)?);
    }
    Ok([low, high].concat())
}

/// Times `exp(2 pi i * turns)`.
fn rotated(g: &mut Graph, z: Complex, turns: f64) -> Built {
    match turns {
        0.0 => Ok(z),
        0.25 => Ok([g.unary(Unary::Neg, z[1])?, z[0]]),
        -0.25 => Ok([z[1], g.unary(Unary::Neg, z[0])?]),
        _ => twiddled(g, z, 0, &[turns]),
    }
}

/// The same, with other turns at each position of an axis.
fn twiddled(g: &mut Graph, [real, imaginary]: Complex, axis: usize, turns: &[f64]) -> Built {
    let (mut shape, dtype) = (vec![1; g.ty(real).rank() - axis], g.dtype(real));
    shape[0] = turns.len();
    let mut wave = |function: fn(f64) -> f64| {
        // At a quarter turn, the rounding of pi would leave a trace.
        let values = turns
            .iter()
            .map(|turn| function(TAU * turn))
            .map(|x| if x.abs() < 1e-15 { 0.0 } else { x });
        let table = g.constant(Tensor::new(&shape, values.collect()).expect("it has that shape"));
        g.cast(table, dtype)
    };
    let (cos, sin) = (wave(f64::cos)?, wave(f64::sin)?);
    let mut part = |op, a, b| {
        let (a, b) = (g.binary(Mul, a, cos)?, g.binary(Mul, b, sin)?);
        g.binary(op, a, b)
    };
    Ok([part(Sub, real, imaginary)?, part(Add, imaginary, real)?])
}
