//! Operands that threads compute, and put in shared memory chunk by chunk.

use graphshot_ir::DType;

use super::{Printer, Recipe};
use crate::element::{
    CHUNK_BYTES, COLUMN_GROUP, Corner, Depth, Evaluator, Expr, LINE_BYTES, Scalar, Side,
    lies_along_depth,
};
use crate::fuse::Multiplier;
use crate::index::{Condition, Index};

const CHUNKS: usize = LINE_BYTES / CHUNK_BYTES;

/// One operand of a tile, and the threads that load it.
pub struct Loader<'a> {
    pub side: Side,
    pub depth: &'a Depth<'a>,
    pub corner: &'a Corner,
    pub multiplier: Multiplier,
    /// The rows or the columns of the tile.
    pub lines: usize,
    /// Which of the loading threads this is.
    pub thread: Index,
}

pub struct Chunk {
    side: Side,
    line: Index,
    place: Index,
    pub lanes: Vec<Scalar>,
}

impl Loader<'_> {
    /// What the thread loads in one step.
    pub fn chunks(&self, eval: &mut Evaluator, step: &Index) -> Vec<Chunk> {
        let at_once = (self.thread.bounds().1 as usize + 1) / CHUNKS;
        let (line, place) = if lies_along_depth(eval.cx, &self.depth.segments[0].product, self.side)
        {
            self.thread.div_rem(CHUNKS)
        } else {
            let (place, line) = self.thread.div_rem(at_once);
            (line, place)
        };
        let operands = Vec::from_iter(self.depth.segments.iter().map(|s| self.side.of(&s.product)));
        let width = self.depth.step / CHUNKS;
        let start = step.clone() * self.depth.step + place.clone() * width;
        let chunk = |first: usize| {
            let line = line.clone() + first;
            let lane = |lane: usize| {
                let factor =
                    self.depth.factor(eval, self.side, self.corner, &line, &(start.clone() + lane));
                // wgmma would truncate. The other path rounds as it multiplies.
                if self.multiplier == Multiplier::Tf32 && eval.cx.machine.has_wgmma {
                    return eval.dag.add(Expr::Call("to_tf32", factor), DType::F32);
                }
                eval.narrow(factor, &operands, self.multiplier.dtype())
            };
            let lanes = (0..width).map(lane).collect();
            Chunk { side: self.side, line, place: place.clone(), lanes }
        };
        (0..self.lines).step_by(at_once).map(chunk).collect()
    }
}

impl Chunk {
    /// Where it goes, given the addresses of the stage's two operands.
    pub fn address(&self, out: &mut Printer, [left, right]: [&str; 2]) -> String {
        let (line, place) = (out.index(&self.line), out.index(&self.place));
        match self.side {
            Side::Left => format!("{left} + chunk_offset({line}, {place})"),
            Side::Right => format!("{right} + chunk_offset(line_of_column({line}), {place})"),
        }
    }

    pub fn print_put(&self, out: &mut Printer, operands: [&str; 2]) {
        let (address, bits) =
            (self.address(out, operands), out.bits(&self.lanes, &Condition::ALWAYS));
        out.line(format!("put_chunk({address}, {bits});"));
    }
}

/// Fills chunks of shared memory, each given by its address, when it is needed, and its elements.
/// Chunks that lie in global memory as they are, or are zeros by one flag, go by asynchronous copies, and
/// so do scattered elements of four bytes or more.
pub fn print_fills(out: &mut Printer, chunks: &[(String, Condition, &[Scalar])]) {
    let mut computed = Vec::new();
    for chunk @ (address, guard, lanes) in chunks {
        let size = CHUNK_BYTES / lanes.len();
        if let Some((from, mask)) = out.as_one_load(lanes) {
            out.line_if(guard, format!("copy_chunk({address}, {from}, {mask});"));
        } else if let Some((flag, loads)) = out.as_loads_or_zeros(lanes)
            && let Some((from, mask)) = out.as_one_load(&loads)
        {
            out.define(&[flag]);
            let flag = out.name(flag);
            out.line_if(guard, format!("copy_chunk({address}, {from}, {flag} && ({mask}));"));
        } else if size >= 4 && lanes.iter().all(|&lane| out.global_load(lane).is_some()) {
            for (place, &lane) in lanes.iter().enumerate() {
                let (from, mask) = out.as_one_load(&[lane]).expect("it is a load");
                let to = format!("{address} + {}", place * size);
                out.line_if(guard, format!("copy_element({to}, {from}, {mask});"));
            }
        } else {
            computed.push(chunk);
        }
    }
    out.define_runs(&Vec::from_iter(computed.iter().map(|chunk| chunk.2.to_vec())));
    for (address, guard, lanes) in computed {
        let bits = out.bits(lanes, guard);
        out.line_if(guard, format!("put_chunk({address}, {bits});"));
    }
    out.check_overflows();
}

/// The parameter that has the products' constant right operands, packed as lines.
pub fn packed_weights(out: &mut Printer, depth: &Depth, multiplier: Multiplier) -> String {
    let products = depth.segments.iter().map(|segment| (segment.product.result, segment.order));
    out.signature.packed(Recipe::Lines { products: products.collect(), multiplier })
}

/// The offset and the length in bytes of a tile's weights for one step.
pub fn weights_of_tile(
    depth: &Depth,
    corner: &Corner,
    columns: usize,
    step: &Index,
) -> (Index, Index) {
    let padded = depth.segments[0].product.columns.next_multiple_of(COLUMN_GROUP);
    let first = (corner.batch.clone() * depth.steps() + step) * padded + &corner.column;
    // The last tile may be wider than the weights that are left.
    let width = (Index::from(padded) - &corner.column).clamped(columns + 1);
    (first * LINE_BYTES, width * LINE_BYTES)
}
