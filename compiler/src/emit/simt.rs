//! A SIMT GEMM, with no tensor cores: tiles in shared memory, and sums at the operands' full precision.

use super::operators::type_name;
use super::{Kernel, Printer};
use crate::element::{
    BLOCK, Context, Corner, Depth, Evaluator, STEP, Side, THREAD, Write, lies_along_depth,
};
use crate::index::{Condition, Index};
use crate::select::Launch;

const SUPPORT: &str = include_str!("cuda/simt.cuh");
const SIDE: usize = 64;
const DEPTH: usize = 16;
/// A thread sums a square of this side, and loads so many factors of each operand a step.
const SQUARE: usize = 4;
const THREADS: usize = SIDE * DEPTH / SQUARE;

pub fn emit(cx: Context, writes: &[Write]) -> Kernel {
    let (depth, product) =
        (Depth::new(cx.products(), DEPTH, |product| product.dense_order()), cx.products()[0]);
    let blocks = Corner::count(&product, [SIDE; 2]);
    let corner = Corner::of(&product, [SIDE; 2], &Index::named(BLOCK, blocks), false);
    let (mut eval, thread) = (Evaluator::new(cx), Index::named(THREAD, THREADS));

    let mut factors = Vec::new();
    for (side, array) in [(Side::Left, "left"), (Side::Right, "right")] {
        let (line, run) = if lies_along_depth(cx, &product, side) {
            thread.div_rem(DEPTH / SQUARE)
        } else {
            let (run, line) = thread.div_rem(SIDE);
            (line, run)
        };
        for within in (0..SQUARE).map(|i| run.clone() * SQUARE + i) {
            let position = Index::named(STEP, depth.steps()) * DEPTH + &within;
            let factor = depth.factor(&mut eval, side, &corner, &line, &position);
            factors.push((array, within, line.clone(), factor));
        }
    }
    let (row, column) = thread.div_rem(SIDE / SQUARE);
    let (row, column) = (row * SQUARE, column * SQUARE);
    let mut stored = Vec::new();
    for (i, j) in (0..SQUARE).flat_map(|i| (0..SQUARE).map(move |j| (i, j))) {
        let (at, sum) = ([&(row.clone() + i), &(column.clone() + j)], format!("sums[{i}][{j}]"));
        stored.extend(corner.stored(&mut eval, writes, at, sum, &Condition::ALWAYS));
    }

    let mut out = Printer::new(&eval);
    let ty = type_name(cx.graph.dtype(product.result).arithmetic());
    out.line(format!("__shared__ Slice<{ty}, {SIDE}, {DEPTH}> slice;"));
    out.line(format!("{ty} sums[{SQUARE}][{SQUARE}] = {{}};"));
    out.wait(&[], 0);
    out.open_loop(depth.steps(), 1);
    out.define(&Vec::from_iter(factors.iter().map(|factor| factor.3)));
    for (array, within, line, factor) in &factors {
        let (within, line, factor) = (out.index(within), out.index(line), out.name(*factor));
        out.line(format!("slice.{array}[{within}][{line}] = {factor};"));
    }
    let (row, column) = (out.index(&row), out.index(&column));
    out.line(format!("slice.multiply(sums, {row}, {column});"));
    // At each depth it loads two vectors, and multiplies them.
    out.tally.add_instructions(DEPTH * (2 + SQUARE * SQUARE));
    out.close("");
    out.store(&stored);

    out.code.definitions = SUPPORT.into();
    Kernel::new(&[cx], "tiled", Launch::new(blocks, THREADS), out)
}
