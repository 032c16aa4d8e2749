//! Single elements of packed weights, for kernels that do not take them as they lie.

use graphshot_ir::{Binary, DType, Value};

use super::{CHUNK_BYTES, COLUMN_GROUP, Dag, Evaluator, Expr, LINE_BYTES, Scalar, Source};
use crate::analysis::{
    CELL_LINES, CELL_TERMS, Code, PLANE_BYTES, Packing, Parts, Product, Quantized, Zero,
};
use crate::fuse::Multiplier;
use crate::index::{Condition, Index, maps};

impl Evaluator<'_> {
    /// A weight of the matrix product that has this result. The layout is `[step][line][chunk]`, with
    /// the lines and chunks shuffled as `cuda/swizzle.cuh` says.
    pub(super) fn packed_weight(&mut self, result: Value, term: &Index, column: &Index) -> Scalar {
        let product = Product::of(self.graph, result).expect("it has weights");
        let multiplier = Multiplier::of_weights(self.cx.piece, result);
        let (lanes, chunks) = (CHUNK_BYTES / multiplier.dtype().size(), LINE_BYTES / CHUNK_BYTES);
        let ((step, chunk), lane) = (term.div_rem(lanes).0.div_rem(chunks), term.div_rem(lanes).1);
        let groups = product.columns.div_ceil(COLUMN_GROUP);
        let line = line_of_column(column, groups);

        let [a, b] = [chunk.clone(), line.div_rem(chunks).1]
            .map(|index| self.dag.add(Expr::Position(index), DType::I32));
        let swizzled = Index::data(self.dag.binary(Binary::Xor, a, b).0, chunk, chunks);
        let at = ((step * (groups * COLUMN_GROUP) + line) * chunks + swizzled) * lanes + lane;
        let source = Source::Packed { product: result, depth: product.depth(), multiplier };
        self.dag.load(source, at, Condition::ALWAYS)
    }

    /// An element of quantized weights.
    pub(super) fn dequantized(
        &mut self,
        value: Value,
        weights: &Quantized,
        point: &[Index],
    ) -> Scalar {
        let Parts { codes, code, zero, scale, ref runs } = weights.parts;
        let (number, zero, scale) = match &weights.packing {
            Some(packing) => self.in_cells(value, packing, point),
            None => {
                let run =
                    Vec::from_iter(point.iter().zip(runs).map(|(at, &run)| at.div_rem(run).0));
                let [zero, scale] = [zero, scale].map(|x| {
                    x.map(|x| self.element(x, &maps::broadcast(&run, self.graph.shape(x))))
                });
                let byte = self.element(codes, point);
                let number = match code {
                    Code::Fp8 => self.dag.add(Expr::Call("from_fp8", byte), DType::F32),
                    _ => self.dag.convert(byte, DType::F32),
                };
                (number, zero, scale)
            }
        };
        let steps = zero.map_or(number, |zero| self.dag.binary(Binary::Sub, number, zero));
        let weight = scale.map_or(steps, |scale| self.dag.binary(Binary::Mul, steps, scale));
        self.dag.convert(weight, self.graph.dtype(value).arithmetic())
    }

    /// An element's code, zero and scale.
    fn in_cells(
        &mut self,
        weights: Value,
        packing: &Packing,
        point: &[Index],
    ) -> (Scalar, Option<Scalar>, Option<Scalar>) {
        let (shape, axis) = (self.graph.shape(weights), packing.depth_axis);
        let groups = shape[1 - axis].div_ceil(COLUMN_GROUP);
        let (tile, line) = line_of_column(&point[1 - axis], groups).div_rem(CELL_LINES);
        let steps = shape[axis].div_ceil(CELL_TERMS) / packing.cells;
        let [step, cell, half, word, pair, odd] =
            &maps::unravel(&point[axis], &[steps, packing.cells, 2, 4, 4, 2])[..]
        else {
            unreachable!("there are six axes")
        };
        let cell =
            (step.clone() * (groups * COLUMN_GROUP / CELL_LINES) + tile) * packing.cells + cell;
        let (side, line) = line.div_rem(8);
        let load = |dag: &mut Dag, start: usize, place: &Index, dtype: DType| {
            let at =
                cell.clone() * (packing.cell_bytes() / dtype.size()) + start / dtype.size() + place;
            dag.load(Source::Cells { weights, dtype }, at, Condition::ALWAYS)
        };

        let dag = &mut self.dag;
        let word =
            maps::dot(&[line.clone(), word.clone(), half.clone(), side.clone()], &[16, 4, 2, 1]);
        let (plane, pair) = pair.div_rem(4 / packing.planes);
        let bits = load(dag, 0, &(word + plane * (PLANE_BYTES / 4)), DType::I32);
        let shift = dag
            .add(Expr::Position(pair * (4 * packing.planes) + odd.clone() * 16usize), DType::I32);
        let mask = dag.number(DType::I32, f64::from((1 << (4 * packing.planes)) - 1));
        let shifted = dag.binary(Binary::Shr, bits, shift);
        let code = dag.binary(Binary::And, shifted, mask);

        let place = half.clone() * ((packing.blocks - 1) * CELL_LINES) + line * 2usize + side;
        let zero = match packing.zero {
            Zero::Uniform(zero) => dag.number(DType::F32, zero.into()),
            Zero::Stored(dtype) => load(dag, packing.zeros_start(), &place, dtype),
        };
        let scale = load(dag, packing.scales_start(), &place, packing.scale);
        (dag.convert(code, DType::F32), Some(dag.convert(zero, DType::F32)), Some(scale))
    }
}

fn line_of_column(column: &Index, groups: usize) -> Index {
    maps::dot(&maps::unravel(column, &[groups, 4, 4, 2]), &[COLUMN_GROUP, 2, 8, 1])
}
