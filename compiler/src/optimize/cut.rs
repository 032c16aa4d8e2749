//! Cutting an axis into pieces that blocks can take.

use std::collections::HashMap;

use graphshot_ir::{Graph, Op, TypeError, Value};

use crate::index::gcd;

/// Unless its terms are neighbours in memory, a block needs so many lines that are.
pub const LINES_SIDE_BY_SIDE: usize = 16;

/// One axis of a shape as two: its pieces, and the positions in a piece. The last may overhang.
pub struct Cut {
    pub shape: Vec<usize>,
    pub axis: usize,
    pub pieces: usize,
    pub length: usize,
}

impl Cut {
    /// Into about `wanted` pieces. Down to half as many will do, if none then overhangs.
    pub fn new(shape: &[usize], axis: usize, wanted: usize) -> Self {
        let extent = shape[axis];
        let wanted = wanted.clamp(1, extent);
        let least = extent.div_ceil(wanted);
        let exact = (least..=extent / wanted.div_ceil(2)).filter(|&n| extent.is_multiple_of(n));
        let widest_vectors = exact.rev().max_by_key(|&length| gcd(length, 4));
        let length = widest_vectors.unwrap_or(least.next_multiple_of(8));
        Self { shape: shape.into(), axis, pieces: extent.div_ceil(length), length }
    }

    pub fn overhang(&self) -> usize {
        self.pieces * self.length - self.shape[self.axis]
    }

    /// `x` has as many elements as the shape. Where the last piece overhangs, it holds `fill`.
    pub fn apply(&self, g: &mut Graph, x: Value, fill: f64) -> Result<Value, TypeError> {
        let Self { ref shape, axis, pieces, length } = *self;
        let mut whole = g.reshape(x, shape)?;
        if self.overhang() > 0 {
            let (before, mut after) = (vec![0; shape.len()], vec![0; shape.len()]);
            after[axis] = self.overhang();
            let fill = g.scalar(g.dtype(x), fill);
            whole = g.add(Op::Pad { before, after }, &[whole, fill])?;
        }
        g.reshape(whole, &[&shape[..axis], &[pieces, length], &shape[axis + 1..]].concat())
    }

    /// The way back from [`apply`](Self::apply).
    pub fn undo(&self, g: &mut Graph, x: Value) -> Result<Value, TypeError> {
        let mut padded = self.shape.clone();
        padded[self.axis] += self.overhang();
        let whole = g.reshape(x, &padded)?;
        g.slice_axis(whole, self.axis, 0, 1, self.shape[self.axis])
    }
}

/// The values that are likely to be stored channels-last, however they are reshaped, each with the
/// pixels of a channel. Layouts are decided later, so this is only a guess.
pub fn pixels_of_images(graph: &Graph) -> HashMap<Value, usize> {
    let mut pixels = HashMap::new();
    for node in graph.nodes() {
        let ty = graph.ty(node.results[0]);
        let mut images = node.operands.iter().filter_map(|x| Some((graph.ty(*x), *pixels.get(x)?)));
        let found = match &node.op {
            Op::Conv { .. } => (ty.shape[1] > 1).then(|| ty.shape[2..].iter().product()),
            Op::Pool { .. } => images.next().map(|_| ty.shape[2..].iter().product()),
            Op::Concat { axis: 0 | 1 } => images.next().map(|(_, count)| count),
            op if op.is_elementwise() || matches!(op, Op::Reshape { .. }) => {
                images.find(|(image, _)| image.elements() == ty.elements()).map(|(_, count)| count)
            }
            _ => None,
        };
        pixels.extend(found.filter(|&count| count > 1).map(|count| (node.results[0], count)));
    }
    pixels
}
