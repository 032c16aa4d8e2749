//! Products on tensor cores.

mod hopper;
mod loader;
mod tile;
mod tma;
mod weights;

use graphshot_ir::DType;

use super::Context;
use super::evaluate::{Evaluator, Stored, THREAD};
use super::kernel::Kernel;
use super::tiles::Corner;
use crate::Precision;
use crate::index::{Condition, Index};
use crate::layout::{Pool, Write};
use crate::product::{DepthOrder, Product};

const SWIZZLE: &str = include_str!("../cuda/swizzle.cuh");
/// One step of the depth takes this much of each row of the left operand, and column of the right.
const LINE_BYTES: usize = 128;
const CHUNK_BYTES: usize = 16;
/// One instruction multiplies this much of a line.
const SLICE_BYTES: usize = 32;
/// Tiles are as wide as some number of these groups of columns.
const COLUMN_GROUP: usize = 32;

pub fn applies(cx: Context) -> bool {
    let is_taken = match operand_type(cx) {
        DType::F16 | DType::BF16 => true,
        dtype => dtype == DType::F32 && cx.precision == Precision::TF32,
    };
    is_taken && cx.arch.has_wgmma()
}

pub fn generate(cx: Context, writes: &[Write], pool: &mut Pool) -> Kernel {
    hopper::generate(cx, writes, pool)
}

/// F32 stands for TF32.
fn operand_type(cx: Context) -> DType {
    cx.operand_type(cx.products()[0].right)
}

/// The order of the depth for a left operand that threads load, in chunks of `chunk` elements.
fn loaded_order(product: &Product, chunk: usize) -> DepthOrder {
    match product.filter_width() {
        _ if !product.has_few_channels() => product.dense_order(),
        width if width < chunk => DepthOrder::FilterRows { pitch: width.next_power_of_two() },
        width => DepthOrder::FilterRows { pitch: width.next_multiple_of(chunk) },
    }
}

/// The epilogue of warps that each hold the sums of 16 rows, as tensor cores leave them.
fn store_sums(
    eval: &mut Evaluator,
    corner: &Corner,
    writes: &[Write],
    [rows, columns]: [usize; 2],
) -> Vec<Stored> {
    let (warp, lane) = Index::named(THREAD, 2 * rows).div_rem(32);
    let (row, run) = lane.div_rem(4);
    let mut stored = Vec::new();
    for lower in 0..2 {
        let row = warp.clone() * 16usize + &row + 8 * lower;
        for own in 0..columns / 4 {
            let column = run.clone() * 8usize + own / 8 * COLUMN_GROUP + own % 8;
            let sum = format!("sums[{}]", own / 2 * 4 + 2 * lower + own % 2);
            stored.extend(corner.stored(eval, writes, [&row, &column], sum, &Condition::ALWAYS));
        }
    }
    stored
}
