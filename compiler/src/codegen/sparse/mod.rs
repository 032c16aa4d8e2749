//! Sparse products. Every sum has a fixed order.
//!
//! Long rows are summed first, piece by piece, by a kernel of their own.

mod pieces;
mod rows;
mod tables;

use graphshot_ir::sparse::Pattern;
use graphshot_ir::{Binary, DType, Node, Op};

use super::evaluate::{BLOCK, Evaluator, THREAD};
use super::kernel::Kernel;
use super::print::Printer;
use super::scalar::Scalar;
use super::{Context, effort};
use crate::WARP;
use crate::index::{Condition, Index};
use crate::layout::{Buffer, Pool, View, Write};
use crate::sparse::Share;
use tables::Tables;

pub const PIECES: &str = include_str!("../cuda/pieces.cuh");

/// The terms that a thread computes at a time. Their loads are all in flight at once.
const BATCH: usize = 8;

/// A product, with all that its two kernels agree on.
struct Plan<'c> {
    cx: Context<'c>,
    node: &'c Node,
    pattern: &'c Pattern,
    tables: Tables,
    share: Share,
    channels: usize,
    /// The sum of each piece, for each channel.
    sums: View,
}

/// Also returns how many bytes it needs of `spare`.
pub fn generate(
    cx: Context,
    writes: &[Write],
    spare: Buffer,
    pool: &mut Pool,
) -> (Vec<Kernel>, usize) {
    let group = cx.group();
    let node = cx.graph.producer(group.root()).expect("an anchor is no input");
    let Op::SparseMatMul(pattern) = &node.op else {
        unreachable!("the anchor is a sparse product")
    };
    let (share, channels) = (Share::of(&group.domain), group.domain.get(1).copied().unwrap_or(1));
    let dtype = cx.graph.dtype(group.root());
    let tables = Tables::new(pattern, WARP / share.threads_in_a_row(), channels * dtype.size());
    let sums = View::dense(spare, dtype, &[tables.pieces(), channels], &[0, 1]);
    let plan = Plan { cx, node, pattern, tables, share, channels, sums };
    let long_rows = (plan.tables.pieces() > 0).then(|| plan.pieces_kernel(pool));
    let mut kernels = Vec::from_iter(long_rows.into_iter().chain([plan.rows_kernel(writes, pool)]));
    if let [pieces, rows] = &mut kernels[..] {
        pieces.effort = effort::split_off(&mut rows.effort, plan.tables.share_of_long_rows());
    }
    (kernels, plan.sums.elements() * dtype.size())
}

/// Where a thread is, in a kernel whose blocks each take some rows or pieces, and some channels.
struct Place {
    blocks: usize,
    /// Which of the stretches of rows or pieces its block takes.
    stretch: Index,
    /// Its number among the block's threads of one channel.
    slot: Index,
    /// Its first channel among the block's, and each of its channels among all.
    lane: Index,
    channels: Vec<Index>,
    has_channels: Condition,
}

impl Plan<'_> {
    fn place(&self, stretches: usize, threads: usize) -> Place {
        let groups = self.channels.div_ceil(self.share.channels);
        let (stretch, group) = Index::named(BLOCK, stretches * groups).div_rem(groups);
        let (slot, within) = Index::named(THREAD, threads).div_rem(self.share.threads_in_a_row());
        let lane = within * self.share.lanes;
        let first = group * self.share.channels + &lane;
        let has_channels = Condition::below(&first, self.channels);
        let channels = (0..self.share.lanes).map(|i| (first.clone() + i).confined(self.channels));
        let channels = channels.collect();
        Place { blocks: stretches * groups, stretch, slot, lane, channels, has_channels }
    }

    fn point(&self, row: Index, channel: &Index) -> Vec<Index> {
        [row, channel.clone()][..self.cx.group().domain.len()].to_vec()
    }

    /// Whether the values must be found through the table of positions.
    fn needs_positions(&self) -> bool {
        let (values, constants) = (self.node.operands[1], self.cx.constants);
        let is_uniform = constants.contains(values)
            && constants.get(values).without_repeats().ty().elements() == 1;
        self.tables.pieces() > 0 && !is_uniform
    }

    /// The thread's products for the kernel's variable `entry`.
    fn terms(&self, eval: &mut Evaluator, place: &Place) -> Vec<Scalar> {
        let mut index = |text: &str, extent| {
            Index::data(eval.dag.named(text.into(), DType::I32).0, Index::ZERO, extent)
        };
        let column = index("column", self.pattern.shape()[1]);
        let position = if self.needs_positions() { "positions[entry]" } else { "entry" };
        let position = index(position, self.pattern.indices().len());
        let value = eval.element(self.node.operands[1], &[position]);
        let term = |channel| {
            let x = eval.element(self.node.operands[0], &self.point(column.clone(), channel));
            eval.dag.binary(Binary::Mul, value, x)
        };
        place.channels.iter().map(term).collect()
    }

    fn declare_tables(&self, out: &mut Printer, own: &[(&str, &Vec<u32>)], pool: &mut Pool) {
        let positions = self.needs_positions().then_some(("positions", &self.tables.positions));
        for (name, table) in
            own.iter().copied().chain([("columns", &self.tables.columns)]).chain(positions)
        {
            let bytes = out.signature.packed(pool.add(bytemuck::cast_slice(table)));
            out.line(format!("const int* {name} = reinterpret_cast<const int*>({bytes});"));
        }
    }
}

/// Prints a statement for each of a thread's lanes.
fn print_each(out: &mut Printer, terms: &[Scalar], statement: impl Fn(usize, String) -> String) {
    out.define(terms);
    for (lane, &term) in terms.iter().enumerate() {
        let term = out.name(term);
        out.line(statement(lane, term));
    }
}
