//! Split-K across kernels: a matrix product of few results and a great depth is summed in pieces.

use graphshot_ir::{Binary, DType, Graph, Op, Reduction, TensorType, TypeError, Value};

use super::reduce::Splitter;
use crate::analysis::Product;
use crate::optimize::cut::Cut;

const LEAST_DEPTH: usize = 1 << 12;
const LEAST_FOR_A_PIECE: usize = 1 << 8;
/// With no more results, a thin product is a plain reduction.
const FEW_RESULTS: usize = 64;
const TILE_SIDE: usize = 64;

/// The product of `operands`, if it is better in pieces. `product` is the same in another graph.
pub fn in_pieces(
    g: &mut Graph,
    product: &Product,
    [left, right]: [Value; 2],
    ty: &TensorType,
    splitter: &Splitter,
) -> Result<Option<Value>, TypeError> {
    let (depth, rank, machine) = (product.depth(), ty.rank(), splitter.machine);
    if depth < LEAST_DEPTH || rank + 1 >= TensorType::MAX_RANK {
        return Ok(None);
    }
    let tiles =
        product.batch * product.rows.div_ceil(TILE_SIDE) * product.columns.div_ceil(TILE_SIDE);
    // A cluster splits the depth within one kernel.
    let blocks = tiles * if machine.has_wgmma && ty.dtype != DType::F64 { 8 } else { 2 };
    let [left_shape, right_shape] = [left, right].map(|x| g.shape(x).to_vec());
    let terms = if product.is_thin() && ty.elements() <= FEW_RESULTS && depth > 4 * LEAST_DEPTH {
        let (leading, matrix) = right_shape.split_at(right_shape.len() - 2);
        let left = g.reshape(left, &[&left_shape[..], &[1]].concat())?;
        let right = g.reshape(right, &[leading, &[1], matrix].concat())?;
        let [left, right] = [left, right].map(|x| g.cast(x, ty.dtype.arithmetic()));
        (g.binary(Binary::Mul, left?, right?)?, rank - 1)
    } else if !product.is_thin()
        && 2 * blocks <= machine.multiprocessors
        // The pieces' sums must not be rounded to 16 bits.
        && ty.dtype == ty.dtype.arithmetic()
    {
        let wanted = (machine.multiprocessors / tiles).min(depth / LEAST_FOR_A_PIECE);
        let last = left_shape.len() - 1;
        let left = Cut::new(&left_shape, last, wanted).apply(g, left, 0.0)?;
        let left =
            g.transpose(left, &Vec::from_iter((0..last - 1).chain([last, last - 1, last + 1])))?;
        let right = Cut::new(&right_shape, right_shape.len() - 2, wanted).apply(g, right, 0.0)?;
        (g.add(Op::MatMul, &[left, right])?, rank - 2)
    } else {
        return Ok(None);
    };
    let (total, _) = splitter.reduce(g, Reduction::Sum, terms.0, &[terms.1], None)?;
    let total = g.reshape(total, &ty.shape)?;
    g.cast(total, ty.dtype).map(Some)
}
