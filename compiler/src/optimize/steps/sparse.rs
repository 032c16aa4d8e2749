//! Splits a reduction over the rows of a sparse product so that the product's kernel can begin it.

use std::collections::HashMap;

use graphshot_ir::{Graph, Node, Op, Reduction, Value};

use super::Built;
use super::reduce::Splitter;
use crate::analysis::RowShare;

/// The values that depend on the latest sparse product, and whether each is in its epilogue.
#[derive(Default)]
pub struct Followers {
    shape: Vec<usize>,
    is_epilogue: HashMap<Value, bool>,
}

impl Followers {
    /// Takes each node in turn. Returns whether it is a reduction to [split](by_blocks).
    pub fn note(&mut self, graph: &Graph, node: &Node) -> bool {
        let (result, shape) = (node.results[0], graph.shape(node.results[0]));
        if matches!(node.op, Op::SparseMatMul(_)) {
            *self = Self { shape: shape.to_vec(), is_epilogue: [(result, true)].into() };
            return false;
        }
        let followers = node.operands.iter().filter_map(|operand| self.is_epilogue.get(operand));
        let Some(reads_epilogue) = followers.copied().reduce(|a, b| a && b) else { return false };
        let is_epilogue = reads_epilogue && node.op.is_elementwise() && shape == self.shape;
        self.is_epilogue.insert(result, is_epilogue);
        let dtype = graph.dtype(result);
        reads_epilogue
            && dtype == dtype.arithmetic()
            && matches!(&node.op, Op::Reduce { axes, .. } if axes.contains(&0))
    }
}

pub(super) fn by_blocks(
    g: &mut Graph,
    (kind, axes): (Reduction, &[usize]),
    x: Value,
    splitter: &Splitter,
) -> Built {
    let shape = g.shape(x).to_vec();
    let rows = RowShare::of(&shape, splitter.machine).rows;
    let blocks = shape[0].div_ceil(rows);
    let fill = g.scalar(g.dtype(x), kind.identity(g.dtype(x)));
    let (before, mut after) = (vec![0; shape.len()], vec![0; shape.len()]);
    after[0] = blocks * rows - shape[0];
    let padded = g.add(Op::Pad { before, after }, &[x, fill])?;
    let cut = g.add(Op::Reshape { shape: [&[blocks, rows], &shape[1..]].concat() }, &[padded])?;

    let partial = g.add(Op::Reduce { kind, axes: vec![1] }, &[cut])?;
    let rest: Vec<_> = axes.iter().map(|&axis| axis + usize::from(axis > 0)).collect();
    let (total, _) = splitter.reduce(g, kind, partial, &rest, None)?;
    let kept = (0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] });
    g.reshape(total, &Vec::from_iter(kept))
}
