//! Single elements of weights that are packed as lines, for those who read them besides their product.
//!
//! The layout is `[step][line][chunk]`, with the lines and chunks shuffled as `cuda/swizzle.cuh` says.

use graphshot_ir::{Binary, DType, Value};

use super::{CHUNK_BYTES, COLUMN_GROUP, Evaluator, Expr, LINE_BYTES, Scalar, Source};
use crate::analysis::Product;
use crate::fuse::Multiplier;
use crate::index::{Condition, Index, maps};

impl Evaluator<'_> {
    /// A weight of the matrix product that has this result.
    pub(super) fn packed_weight(&mut self, result: Value, term: &Index, column: &Index) -> Scalar {
        let product = Product::of(self.graph, result).expect("it has weights");
        let multiplier = Multiplier::of_weights(self.cx.piece, result);
        let (lanes, chunks) = (CHUNK_BYTES / multiplier.dtype().size(), LINE_BYTES / CHUNK_BYTES);
        let ((step, chunk), lane) = (term.div_rem(lanes).0.div_rem(chunks), term.div_rem(lanes).1);
        let groups = product.columns.div_ceil(COLUMN_GROUP);
        let line = maps::dot(&maps::unravel(column, &[groups, 4, 4, 2]), &[COLUMN_GROUP, 2, 8, 1]);

        let [a, b] = [chunk.clone(), line.div_rem(chunks).1]
            .map(|index| self.dag.add(Expr::Position(index), DType::I32));
        let swizzled = Index::data(self.dag.binary(Binary::Xor, a, b).0, chunk, chunks);
        let at = ((step * (groups * COLUMN_GROUP) + line) * chunks + swizzled) * lanes + lane;
        let source = Source::Packed { product: result, depth: product.depth(), multiplier };
        self.dag.load(source, at, Condition::ALWAYS)
    }
}
