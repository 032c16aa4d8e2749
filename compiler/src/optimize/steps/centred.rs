//! The second sum of a norm or a softmax, in the same pass over memory as the first.
//!
//! Its terms are centred on a mean or a peak `m`, which is known only after the first pass. So each
//! piece `p` of `n` terms centres them on its own `mₚ`, and the second step corrects for that:
//!
//! ```text
//! Σ (x - m)²   = Σₚ [ Σ (x - mₚ)² + n (mₚ - m)² ]
//! Σ exp(x - m) = Σₚ [ Σ exp(x - mₚ) · exp(mₚ - m) ]
//! ```

use graphshot_ir::Binary::{Add, Div, Lt, Max, Mul, Sub};
use graphshot_ir::{DType, Graph, Node, Op, Reduction, TensorType, Unary, Value};

use super::Built;
use super::reduce::{Split, Splitter};

pub struct CentredSum {
    /// The sum that gives the mean, or the maximum.
    pub first_reduction: Value,
    first_kind: Reduction,
    pub centre: Value,
}

/// The reduction as one of the two sums above, if it is.
pub fn find(graph: &Graph, reduction: &Node) -> Option<CentredSum> {
    let Op::Reduce { kind: Reduction::Sum, axes } = &reduction.op else { return None };
    let terms = graph.producer(unwidened(graph, reduction.operands[0]))?;
    let first_kind = match (&terms.op, &terms.operands[..]) {
        (Op::Binary(Mul), [a, b]) if a == b => Reduction::Sum,
        (Op::Unary(Unary::Exp), _) => Reduction::Max,
        _ => return None,
    };
    let difference = graph.producer(unwidened(graph, terms.operands[0]))?;
    let (Op::Binary(Sub), &[x, centre]) = (&difference.op, &difference.operands[..]) else {
        return None;
    };
    // The identities hold for any centre, but an infinite term must make NaN, as it does with these.
    let passes_on = |node: &Node| match node.op {
        Op::Cast(dtype) => dtype.is_float(),
        Op::Binary(Mul | Div) => first_kind == Reduction::Sum,
        _ => false,
    };
    let mut first = graph.producer(centre)?;
    while passes_on(first) {
        first = graph.producer(first.operands[0])?;
    }
    let fits = first.op == Op::Reduce { kind: first_kind, axes: axes.clone() }
        && unwidened(graph, first.operands[0]) == unwidened(graph, x)
        && graph.dtype(x).is_float()
        && [centre, first.results[0]].map(|value| graph.shape(value))
            == [graph.shape(reduction.results[0]); 2];
    fits.then_some(CentredSum { first_reduction: first.results[0], first_kind, centre })
}

/// The 16-bit value that `value` is a cast of, or else itself.
fn unwidened(graph: &Graph, value: Value) -> Value {
    let cast = graph.producer(value).filter(|node| node.op == Op::Cast(DType::F32));
    let narrow = cast.map(|node| node.operands[0]);
    narrow.filter(|&x| graph.dtype(x).arithmetic() == DType::F32).unwrap_or(value)
}

impl CentredSum {
    /// `split` is of the first reduction, `centre` is in `g`, and the result has the type `ty`.
    pub fn in_one_pass(
        &self,
        g: &mut Graph,
        split: &Split,
        centre: Value,
        ty: &TensorType,
        splitter: &Splitter,
    ) -> Built {
        let mut shape = g.shape(split.partial).to_vec();
        split.second_axes.iter().for_each(|&axis| shape[axis] = 1);
        let centre = g.cast(centre, g.dtype(split.partial))?;
        let centre = g.reshape(centre, &shape)?;
        let partial = match self.first_kind {
            Reduction::Sum => squares_of_pieces(g, split, centre)?,
            _ => powers_of_pieces(g, split, centre)?,
        };
        splitter.finish(g, Reduction::Sum, partial, split, ty)
    }
}

fn squares_of_pieces(g: &mut Graph, split: &Split, mean: Value) -> Built {
    let Split { cut, first_axes, terms, partial, .. } = split;
    let (dtype, shape) = (g.dtype(*terms), g.shape(*terms).to_vec());
    let full: usize = first_axes.iter().map(|&axis| shape[axis]).product();
    let mut counts = g.scalar(dtype, full as f64);
    let mut is_real = None;
    if cut.overhang() > 0 {
        let (piece, within) = (g.positions(&shape, cut.axis)?, g.positions(&shape, cut.axis + 1)?);
        let is_full = g.binary_scalar(Lt, piece, (cut.pieces - 1) as f64)?;
        let rest = cut.length - cut.overhang();
        let is_early = g.binary_scalar(Lt, within, rest as f64)?;
        let in_last = g.scalar(dtype, (full / cut.length * rest) as f64);
        counts = g.select(is_full, counts, in_last)?;
        is_real = Some((is_full, is_early));
    }
    let means = g.binary(Div, *partial, counts)?;
    let mut centred = g.binary(Sub, *terms, means)?;
    if let Some((is_full, is_early)) = is_real {
        let zero = g.scalar(dtype, 0.0);
        let in_last = g.select(is_early, centred, zero)?;
        centred = g.select(is_full, centred, in_last)?;
    }
    let squares = g.binary(Mul, centred, centred)?;
    let within_pieces = g.reduce(Reduction::Sum, squares, first_axes)?;

    let apart = g.binary(Sub, means, mean)?;
    let squared = g.binary(Mul, apart, apart)?;
    let between_pieces = g.binary(Mul, squared, counts)?;
    g.binary(Add, within_pieces, between_pieces)
}

fn powers_of_pieces(g: &mut Graph, split: &Split, peak: Value) -> Built {
    // A piece that is all -inf must give zeros, and not NaN.
    let lowest = if g.dtype(split.terms) == DType::F64 { f64::MIN } else { f32::MIN.into() };
    let peaks = g.binary_scalar(Max, split.partial, lowest)?;
    let centred = g.binary(Sub, split.terms, peaks)?;
    let powers = g.unary(Unary::Exp, centred)?;
    let sums = g.reduce(Reduction::Sum, powers, &split.first_axes)?;

    let apart = g.binary(Sub, peaks, peak)?;
    let scales = g.unary(Unary::Exp, apart)?;
    g.binary(Mul, sums, scales)
}
