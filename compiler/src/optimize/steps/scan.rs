//! A scan that is too long for a block: reduce pieces, scan their totals, and scan each piece on from there.

use graphshot_ir::{Graph, Op, Reduction, TensorType, Value};

use super::Built;
use crate::optimize::cut::{Cut, LINES_SIDE_BY_SIDE};

/// The most terms that a block scans, over all its lines.
const MOST_FOR_A_BLOCK: usize = 1 << 13;
const FOR_A_PIECE: usize = 1 << 11;

pub fn in_blocks(g: &mut Graph, kind: Reduction, x: Value, axis: usize, is_image: bool) -> Built {
    let TensorType { dtype, shape } = g.ty(x).clone();
    let (extent, after) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let side_by_side = if is_image && axis > 1 { shape[1] * after } else { after };
    let terms = extent * side_by_side.min(LINES_SIDE_BY_SIDE);
    if terms <= MOST_FOR_A_BLOCK {
        return g.add(Op::Scan { kind, axis }, &[x]);
    }

    let wanted = terms.div_ceil(FOR_A_PIECE);
    let cut = match shape.len() {
        TensorType::MAX_RANK => {
            Cut::new(&[shape[..axis].iter().product(), extent, after], 1, wanted)
        }
        _ => Cut::new(&shape, axis, wanted),
    };
    let wide = g.cast(x, dtype.arithmetic())?;
    let pieces = cut.apply(g, wide, kind.identity(dtype))?;
    let totals = g.reduce(kind, pieces, &[cut.axis + 1])?;
    let so_far = in_blocks(g, kind, totals, cut.axis, false)?;

    // Each piece starts from the total of those before it.
    let (mut before, after) = (vec![0; cut.shape.len() + 1], vec![0; cut.shape.len() + 1]);
    before[cut.axis] = 1;
    let identity = g.scalar(g.dtype(wide), kind.identity(dtype));
    let shifted = g.add(Op::Pad { before, after }, &[so_far, identity])?;
    let starts = g.slice_axis(shifted, cut.axis, 0, 1, cut.pieces)?;
    let within = g.add(Op::Scan { kind, axis: cut.axis + 1 }, &[pieces])?;
    let running = g.binary(kind.binary(), starts, within)?;
    let running = g.cast(running, dtype)?;
    let whole = cut.undo(g, running)?;
    g.reshape(whole, &shape)
}
