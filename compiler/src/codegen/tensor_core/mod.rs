//! Products on tensor cores.

mod ampere;
mod estimate;
mod halo;
mod hopper;
pub mod instructions;
mod loader;
mod moments;
mod tile;
mod tma;
mod weights;

use graphshot_ir::DType;

use super::Context;
use super::kernel::Kernel;
use crate::Precision;
use crate::layout::{Pool, Write};
use crate::product::{DepthOrder, Product};
pub use loader::print_fills;

/// A Hopper multiprocessor's shared memory. It keeps one KiB for each block.
pub const SHARED_BYTES: usize = 228 << 10;
/// One step of the depth takes this much of each row of the left operand, and column of the right.
pub const LINE_BYTES: usize = 128;
const CHUNK_BYTES: usize = 16;
/// One instruction multiplies this much of a line.
const SLICE_BYTES: usize = 32;
/// Tiles are as wide as some number of these groups of columns.
const COLUMN_GROUP: usize = 32;

pub fn applies(cx: Context) -> bool {
    let is_taken = match operand_type(cx) {
        DType::F16 | DType::BF16 => true,
        DType::F32 => cx.precisions.of_product(cx.products()[0].result) == Precision::TF32,
        _ => false,
    };
    is_taken && cx.options.tensor_cores
}

pub fn generate(cx: Context, writes: &[Write], is_backwards: bool, pool: &mut Pool) -> Kernel {
    let generate = if cx.arch.has_wgmma() { hopper::generate } else { ampere::generate };
    generate(cx, writes, is_backwards, pool)
}

/// F32 stands for TF32.
fn operand_type(cx: Context) -> DType {
    cx.factor_type(&cx.products()[0])
}

/// The order of the depth for a left operand that threads load, in chunks of `chunk` elements.
fn loaded_order(product: &Product, chunk: usize) -> DepthOrder {
    match product.filter_width() {
        _ if !product.has_few_channels() => product.dense_order(),
        width if width < chunk => DepthOrder::FilterRows { pitch: width.next_power_of_two() },
        width => DepthOrder::FilterRows { pitch: width.next_multiple_of(chunk) },
    }
}
