//! Sparse products. Every sum has a fixed order.
//!
//! Long rows are summed first, piece by piece, by a kernel of their own.

mod pieces;
mod rows;

use graphshot_ir::sparse::Pattern;
use graphshot_ir::{Binary, DType, Node, Op};

use super::kernel::Kernel;
use super::print::Printer;
use super::signature::Recipe;
use super::{Scratch, effort};
use crate::analysis::RowShare;
use crate::element::{BLOCK, Context, Evaluator, Scalar, THREAD, View, Write};
use crate::index::{Condition, Index};
use crate::select::sparse::Tables;

/// A product, with all that its two kernels agree on.
pub struct SparseProduct<'c> {
    cx: Context<'c>,
    node: &'c Node,
    pattern: &'c Pattern,
    tables: &'c Tables,
    share: RowShare,
    channels: usize,
    /// The sum of each piece, for each channel.
    sums: View,
}

pub fn emit(cx: Context, tables: &Tables, writes: &[Write], scratch: Scratch) -> Vec<Kernel> {
    let group = cx.group();
    let node = cx.graph.producer(group.root()).expect("an anchor is no input");
    let Op::SparseMatMul(pattern) = &node.op else {
        unreachable!("the anchor is a sparse product")
    };
    let (share, channels) =
        (RowShare::of(&group.domain, cx.machine), group.domain.get(1).copied().unwrap_or(1));
    let dtype = cx.graph.dtype(group.root());
    let sums = scratch(dtype, &[tables.pieces(), channels]);
    let plan = SparseProduct { cx, node, pattern, tables, share, channels, sums };
    let long_rows = (plan.tables.pieces() > 0).then(|| plan.pieces_kernel());
    let mut kernels = Vec::from_iter(long_rows.into_iter().chain([plan.rows_kernel(writes)]));
    if let [pieces, rows] = &mut kernels[..] {
        pieces.effort = effort::split_off(&mut rows.effort, plan.tables.share_of_long_rows());
    }
    kernels
}

/// Where a thread is, in a kernel whose blocks each take some rows or pieces, and some channels.
pub struct Place {
    blocks: usize,
    /// Which of the stretches of rows or pieces its block takes.
    stretch: Index,
    /// The thread's number among the block's threads of one channel.
    slot: Index,
    /// The thread's first channel among the block's, and each of its channels among all.
    lane: Index,
    channels: Vec<Index>,
    has_channels: Condition,
}

impl SparseProduct<'_> {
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
        let is_uniform = constants.contains(values) && constants.facts(values).scalar.is_some();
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

    fn declare_tables(&self, out: &mut Printer, tables: &[(&str, &Vec<u32>)]) {
        let positions = self.needs_positions().then_some(("positions", &self.tables.positions));
        let columns = ("columns", &self.tables.columns);
        for (name, table) in tables.iter().copied().chain([columns]).chain(positions) {
            let bytes = out.signature.packed(Recipe::Table(table[..].into()));
            out.line(format!("const int* {name} = reinterpret_cast<const int*>({bytes});"));
        }
    }
}

/// Prints a statement for each of a thread's lanes.
pub fn print_each(out: &mut Printer, terms: &[Scalar], line: impl Fn(usize, String) -> String) {
    out.define(terms);
    for (lane, &term) in terms.iter().enumerate() {
        let term = out.name(term);
        out.line(line(lane, term));
    }
}
