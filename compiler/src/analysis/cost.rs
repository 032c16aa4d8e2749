//! What an op costs. Rewriting, constant folding, fusion and the roofline all count by these.

use graphshot_ir::{Binary, Graph, Node, Op, TensorType, Unary};

/// About how many instructions an element of the result takes, for each of its terms.
pub fn instructions(op: &Op, operands: usize) -> usize {
    match op {
        Op::Unary(Unary::Neg | Unary::Abs | Unary::Relu | Unary::Not) => 1,
        Op::Unary(Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round) => 2,
        Op::Unary(_) | Op::Binary(Binary::Pow | Binary::Rem) => 12,
        Op::Binary(Binary::Div) => 6,
        Op::Concat { .. } => operands,
        _ if op.is_view() => 0,
        _ => 1,
    }
}

/// How many elements of an operand go into one of the result, on average.
pub fn terms(op: &Op, operands: &[&TensorType], result: &TensorType) -> f64 {
    let count = |extents: &[usize]| extents.iter().map(|&extent| extent as f64).product();
    match op {
        Op::MatMul => count(&operands[0].shape[operands[0].rank() - 1..]),
        Op::Conv { .. } => count(&operands[1].shape[1..]),
        Op::SparseMatMul(pattern) => pattern.indices().len() as f64 / pattern.shape()[0] as f64,
        Op::Pool { size, .. } => count(size),
        Op::Reduce { .. } => count(&operands[0].shape) / count(&result.shape),
        _ => 1.0,
    }
}

pub fn terms_of(graph: &Graph, node: &Node) -> f64 {
    let operands = Vec::from_iter(node.operands.iter().map(|&operand| graph.ty(operand)));
    terms(&node.op, &operands, graph.ty(node.results[0]))
}

/// A kernel's expected time.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub microseconds: f64,
    /// If the cost model is fitted: each weight's name, the count that it multiplies, and its value.
    /// The products add up to the time. `bench/refit.py` fits the weights to measurements.
    pub terms: Vec<(&'static str, f64, f64)>,
}

impl Estimate {
    pub fn sum(terms: &[(&'static str, f64, f64)]) -> Self {
        let microseconds = terms.iter().map(|(_, count, weight)| count * weight).sum();
        Self { microseconds, terms: terms.into() }
    }
}

impl From<f64> for Estimate {
    fn from(microseconds: f64) -> Self {
        Self { microseconds, terms: Vec::new() }
    }
}
