//! How the rows of a sparse product are shared among blocks. Fusion and code generation agree on it.

use graphshot_ir::{Element, Graph, Node, Op, Tensor, Value, with_element};

use crate::machine::Machine;

pub const SPARSE_THREADS: usize = 256;
const MAX_CHANNELS: usize = 8;

/// A block has so many rows and channels of the result, and a thread `lanes` channels of one row.
#[derive(Clone, Copy)]
pub struct RowShare {
    pub rows: usize,
    pub channels: usize,
    pub lanes: usize,
}

impl RowShare {
    /// For a result of this shape.
    pub fn of(shape: &[usize], machine: &Machine) -> Self {
        let all = shape.get(1).copied().unwrap_or(1);
        let channels = all.next_power_of_two().min(MAX_CHANNELS);
        let lanes = if all.is_multiple_of(2) { 2 } else { 1 };
        let spread = shape[0].div_ceil(2 * machine.multiprocessors).next_power_of_two();
        Self { rows: spread.max(32).min(SPARSE_THREADS * lanes / channels), channels, lanes }
    }

    pub fn threads_in_a_row(self) -> usize {
        self.channels / self.lanes
    }

    /// The terms of a reduction that takes the rows of a result block by block, before they were
    /// padded to whole blocks. It is `reduce(reshape(pad(terms), [blocks, rows, ...]), axis 1)`.
    pub fn block_terms(graph: &Graph, node: &Node, machine: &Machine) -> Option<Value> {
        let Op::Reduce { kind, axes } = &node.op else { return None };
        let cut = graph.producer(node.operands[0])?;
        let pad = graph.producer(*cut.operands.first()?)?;
        let (Op::Reshape { shape: blocks }, Op::Pad { before, .. }) = (&cut.op, &pad.op) else {
            return None;
        };
        let Op::Constant(fill) = &graph.producer(pad.operands[1])?.op else { return None };
        let (terms, shape) = (pad.operands[0], graph.shape(pad.operands[0]));
        let (&all_rows, others) = shape.split_first()?;
        let (rows, dtype) = (Self::of(shape, machine).rows, graph.dtype(terms));
        let identity = with_element!(dtype, T => Tensor::scalar(T::from_f64(kind.identity(dtype))));
        let is_by_blocks = axes == &[1]
            && *blocks == [&[all_rows.div_ceil(rows), rows], others].concat()
            && graph.shape(cut.operands[0])[1..] == *others
            && before.iter().all(|&count| count == 0)
            && fill.tensor == identity;
        is_by_blocks.then_some(terms)
    }
}
