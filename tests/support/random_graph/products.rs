//! The steps that multiply matrices: dense, sparse, and in attention.

use graphshot_ir::sparse::Pattern;
use graphshot_ir::{Binary, Composite, DType, Op, Value};

use super::Generator;
use super::steps::with_scalar;

pub fn matmul(g: &mut Generator, x: Value) -> Option<Value> {
    let (shape, dtype, free) = (g.shape(x), g.dtype(x), g.extent());
    let [ref batch @ .., rows, columns] = shape[..] else { return None };
    if g.rng.one_in(6) {
        return gram(g, x);
    }
    let batch = &batch[if g.rng.one_in(2) { batch.len() } else { g.rng.within(0..=batch.len()) }..];
    let batch = Vec::from_iter(batch.iter().map(|&n| if g.rng.one_in(3) { 1 } else { n }));
    let operands = if g.rng.one_in(4) {
        [g.weights(dtype, &[&batch[..], &[free, rows]].concat(), rows)?, x]
    } else {
        [x, g.weights(dtype, &[&batch[..], &[columns, free]].concat(), columns)?]
    };
    g.add(Op::MatMul, &operands)
}

/// `x` times the transpose of another matrix of its shape.
fn gram(g: &mut Generator, x: Value) -> Option<Value> {
    let shape = g.shape(x);
    let leading = shape.len().checked_sub(2)?;
    let order = (0..leading).chain([leading + 1, leading]).collect();
    let other = g.value(g.dtype(x), &shape)?;
    let transposed = g.add(Op::Transpose { order }, &[other])?;
    g.add(Op::MatMul, &[x, transposed])
}

pub fn attention(g: &mut Generator, x: Value) -> Option<Value> {
    let scores = gram(g, x)?;
    let (dtype, shape) = (g.dtype(x), g.shape(x));
    let mut scores = with_scalar(g, Binary::Mul, scores, 0.125)?;
    if g.rng.one_in(2) {
        let bias = g.value(dtype, &shape[shape.len() - 2..][..1])?;
        scores = g.add(Op::Binary(Binary::Add), &[scores, bias])?;
    }
    let weights = g.add(Op::Composite(Composite::Softmax { axis: shape.len() - 1 }), &[scores])?;
    let values = g.value(dtype, &shape)?;
    g.add(Op::MatMul, &[weights, values])
}

/// What a sparse matrix can multiply.
pub fn vectors(g: &mut Generator) -> (DType, Vec<usize>) {
    let mut shape = vec![g.rng.pick(&[1, 2, 7, 33, 64, 257, 600])];
    shape.extend((g.rng.one_in(2)).then(|| g.rng.pick(&[1, 2, 3, 4, 8, 9, 33])));
    (g.rng.pick(&[DType::F32, DType::F64]), shape)
}

/// Most rows are short. Some are empty, and some are long enough to be summed in pieces.
pub fn sparse(g: &mut Generator, x: Value) -> Option<Value> {
    let columns = *g.shape(x).first().filter(|&&columns| (1..=2000).contains(&columns))?;
    let rows = if g.rng.one_in(2) { columns } else { g.extent() };
    let (mut offsets, mut indices) = (vec![0], Vec::new());
    for _ in 0..rows {
        let lengths = if g.rng.one_in(40) { [32, 33, 70, 300] } else { [0, 1, 3, 6] };
        let length = g.rng.pick(&lengths);
        indices.extend((0..length).map(|_| g.rng.below(columns) as i64));
        offsets.push(indices.len() as i64);
    }
    let values = if g.rng.one_in(3) {
        let each = g.scalar(g.dtype(x), 0.25)?;
        g.add(Op::Broadcast { shape: vec![indices.len()] }, &[each])?
    } else {
        g.weights(g.dtype(x), &[indices.len()], 4)?
    };
    let pattern = Pattern::new([rows, columns], &offsets, &indices).unwrap();
    g.add(Op::SparseMatMul(pattern.into()), &[x, values])
}
