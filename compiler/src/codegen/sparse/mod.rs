//! Sparse products. Every sum has a fixed order.
//!
//! A block takes some neighbouring rows. Its threads share their entries evenly, whatever the rows'
//! lengths, and leave the products in shared memory. Then a thread adds up each row, and goes on
//! with the epilogue. Long rows are summed beforehand, piece by piece, by a kernel of their own.

mod tables;

use graphshot_ir::sparse::Pattern;
use graphshot_ir::{Binary, Node, Op};

use super::evaluate::{BLOCK, Evaluator, THREAD};
use super::kernel::{Frame, Kernel, Launch};
use super::loops::COMBINE;
use super::operators::{self, type_name};
use super::print::Printer;
use super::scalar::{Expr, Phase, Scalar, Source};
use super::{Context, effort, overwrite};
use crate::constants::without_repeats;
use crate::fuse::block_terms;
use crate::index::{Condition, Index};
use crate::layout::{Buffer, Pool, View, Write};
use crate::sparse::{Share, THREADS};
use tables::Tables;

/// The products that a thread computes at a time. Their loads are all in flight at once.
const BATCH: usize = 8;
/// For the epilogue's operands, which are on their way while the rows are summed.
const EARLY_REGISTERS: usize = 12;
/// About how many entries of a piece a thread takes.
const PIECE_STEPS: usize = 16;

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
    let tables = Tables::new(pattern, PIECE_STEPS * parts_of_a_piece(share));
    let dtype = cx.graph.dtype(group.root());
    let sums = View::dense(spare, dtype, &[tables.pieces(), channels], &[0, 1]);
    let plan = Plan { cx, node, pattern, tables, share, channels, sums };
    let long_rows = (plan.tables.pieces() > 0).then(|| plan.pieces_kernel(pool));
    let mut kernels = Vec::from_iter(long_rows.into_iter().chain([plan.rows_kernel(writes, pool)]));
    if let [pieces, rows] = &mut kernels[..] {
        pieces.effort = effort::split_off(&mut rows.effort, plan.tables.share_of_long_rows());
    }
    (kernels, plan.sums.elements() * dtype.size())
}

/// The threads that share a piece, for each channel.
fn parts_of_a_piece(share: Share) -> usize {
    (16 / share.channels).max(4)
}

/// Where a thread is, in a kernel whose blocks each take some rows or pieces, and some channels.
struct Place {
    blocks: usize,
    /// Which of the stretches of rows or pieces its block takes.
    stretch: Index,
    /// Its number among the block's threads of one channel.
    slot: Index,
    lane: Index,
    channel: Index,
    has_channel: Condition,
}

impl Plan<'_> {
    fn place(&self, stretches: usize) -> Place {
        let groups = self.channels.div_ceil(self.share.channels);
        let (stretch, group) = Index::named(BLOCK, stretches * groups).div_rem(groups);
        let (slot, lane) = Index::named(THREAD, THREADS).div_rem(self.share.channels);
        let channel = group * self.share.channels + &lane;
        let has_channel = Condition::below(&channel, self.channels);
        let channel = channel.clamped(self.channels);
        Place { blocks: stretches * groups, stretch, slot, lane, channel, has_channel }
    }

    fn point(&self, row: Index, channel: &Index) -> Vec<Index> {
        [row, channel.clone()][..self.cx.group().domain.len()].to_vec()
    }

    /// Whether the values must be found through the table of positions.
    fn needs_positions(&self) -> bool {
        let (values, constants) = (self.node.operands[1], self.cx.constants);
        let is_uniform = constants.contains(values)
            && without_repeats(constants.get(values)).ty().elements() == 1;
        self.tables.pieces() > 0 && !is_uniform
    }

    /// The product for the kernel's variable `entry`.
    fn term(&self, eval: &mut Evaluator, channel: &Index) -> Scalar {
        let mut index = |text: &str, extent| {
            Index::data(
                eval.dag.named(text.into(), graphshot_ir::DType::I32).0,
                Index::ZERO,
                extent,
            )
        };
        let column = index("column", self.pattern.shape()[1]);
        let position = if self.needs_positions() { "positions[entry]" } else { "entry" };
        let position = index(position, self.pattern.indices().len());
        let x = eval.element(self.node.operands[0], &self.point(column, channel));
        let value = eval.element(self.node.operands[1], &[position]);
        eval.dag.binary(Binary::Mul, value, x)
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

    fn pieces_kernel(&self, pool: &mut Pool) -> Kernel {
        let (pieces, parts) = (self.tables.pieces(), parts_of_a_piece(self.share));
        let in_a_block = THREADS / (parts * self.share.channels);
        let place = self.place(pieces.div_ceil(in_a_block));
        let (within, part) = place.slot.div_rem(parts);
        let piece = place.stretch * in_a_block + within;
        let mask = Condition::below(&piece, pieces)
            .and(&Condition::below(&part, 1))
            .and(&place.has_channel);
        let piece = piece.clamped(pieces);

        let mut eval = Evaluator::new(self.cx);
        let term = self.term(&mut eval, &place.channel);
        let sum = eval.dag.named("sum[0]".into(), self.sums.dtype);
        let stored = eval.stored_at(&self.sums, &[piece.clone(), place.channel], sum, &mask);

        let (mut out, ty) = (Printer::new(&eval.dag), type_name(self.sums.dtype));
        self.declare_tables(&mut out, &[("piece_starts", &self.tables.piece_starts)], pool);
        let (piece, part) = (out.index(&piece), out.index(&part));
        out.line(format!(
            "const int start = piece_starts[{piece}], end = piece_starts[{piece} + 1];"
        ));
        out.wait(&[], 0);
        out.line(format!("{ty} sum[] = {{0}};"));
        // Where many threads share a piece, the shortest pieces have few entries for each.
        let batch = if parts > 4 { BATCH / 2 } else { BATCH };
        out.open(format!(
            "for (int batch = start + {part}; batch < end; batch += {})",
            parts * batch
        ));
        out.open_loop(batch, batch);
        out.line(format!("const int entry = min(batch + step * {parts}, end - 1), column = __ldcs(columns + entry);"));
        let term = out.name(term);
        out.line(format!("sum[0] += batch + step * {parts} < end ? {term} : 0;"));
        out.close("");
        out.close("");
        let lanes = self.share.channels;
        out.line(format!("combine_parts<{THREADS}, {parts}, {lanes}>(sum, []({ty} a, {ty} b) {{ return a + b; }});"));
        out.store(&[stored]);
        let frame = Frame {
            kind: "long rows of",
            support: COMBINE.into(),
            launch: Launch::new(place.blocks, THREADS),
        };
        Kernel::new(self.cx, frame, out, pool)
    }

    fn rows_kernel(&self, writes: &[Write], pool: &mut Pool) -> Kernel {
        let (graph, group, rows) = (self.cx.graph, self.cx.group(), self.pattern.shape()[0]);
        let place = self.place(rows.div_ceil(self.share.rows));
        let first_row = place.stretch.clone() * self.share.rows;
        let row = (first_row.clone() + place.slot.clamped(self.share.rows)).clamped(rows);
        let is_inside = Condition::below(&(first_row + &place.slot), rows)
            .and(&Condition::below(&place.slot, self.share.rows))
            .and(&place.has_channel);

        let mut eval = Evaluator::new(self.cx);
        let term = self.term(&mut eval, &place.channel);
        let mut anchors = vec![(group.root(), eval.dag.named("sum".into(), self.sums.dtype))];
        let (point, mut reductions) = (self.point(row.clone(), &place.channel), Vec::new());
        eval.enter(&point, &anchors);
        for node in group.computes.iter().filter_map(|&value| graph.producer(value)) {
            let (&Op::Reduce { kind, .. }, Some(terms)) = (&node.op, block_terms(graph, node))
            else {
                continue;
            };
            let (name, dtype) = (format!("total{}", reductions.len()), graph.dtype(terms));
            let (term, identity) = (eval.element(terms, &point), eval.identity(kind, dtype));
            anchors.push((node.results[0], eval.dag.named(format!("{name}[0]"), dtype)));
            reductions.push((name, kind, eval.dag.select_where(&is_inside, term, identity)));
        }
        eval.enter(&point, &anchors);
        let is_per_term = |write: &&Write| group.member(write.value).is_some_and(|m| m.per_term);
        let (per_term, per_block): (Vec<_>, Vec<_>) = writes.iter().partition(is_per_term);
        let is_first = Condition::below(&place.slot, 1).and(&place.has_channel);
        let terms = Vec::from_iter(per_term.iter().map(|write| eval.stored(write, &is_inside)));
        let totals = Vec::from_iter(per_block.iter().map(|write| eval.stored(write, &is_first)));
        let channel = eval.dag.add(Expr::Position(place.channel.clone()), graphshot_ir::DType::I64);

        let mut out = Printer::new(&eval.dag);
        let epilogue =
            reductions.iter().map(|each| each.2).chain(terms.iter().map(|each| each.scalar));
        let mut roots = Vec::from_iter(epilogue);
        self.find_rows(&mut out, &place, &row, pool);
        out.wait(&roots, EARLY_REGISTERS);
        out.prefetch(&roots, Phase::AfterWait, EARLY_REGISTERS);
        self.sum_short_rows(&mut out, &place, term);
        if self.tables.pieces() > 0 {
            let (sums, channel) =
                (out.signature.read(&Source::Stored(self.sums.clone())), out.name(channel));
            out.text += "#pragma unroll 4\n";
            out.open("for (i64 piece = first_piece; piece < end_piece; piece++)");
            out.line(format!("sum += {sums}[piece * {} + {channel}];", self.channels));
            out.close("");
        }
        out.define(&roots);
        out.store(&terms);
        for (name, kind, term) in &reductions {
            let (dtype, lanes) = (eval.dag.dtype(*term), self.share.channels);
            let (ty, term, parts) = (type_name(dtype), out.name(*term), THREADS / lanes);
            let combined = operators::binary(kind.binary(), dtype, "a", "b");
            out.line(format!("{ty} {name}[] = {{{term}}};"));
            out.line(format!("combine_parts<{THREADS}, {parts}, {lanes}>({name}, []({ty} a, {ty} b) {{ return {combined}; }});"));
        }
        out.store(&totals);

        roots.push(term);
        let may_overwrite = overwrite::pairs(&eval.dag, &roots, &terms);
        let frame =
            Frame { kind: "", support: COMBINE.into(), launch: Launch::new(place.blocks, THREADS) };
        Kernel { may_overwrite, ..Kernel::new(self.cx, frame, out, pool) }
    }

    /// Declares where the entries of the block's rows lie, and those of the thread's own.
    fn find_rows(&self, out: &mut Printer, place: &Place, row: &Index, pool: &mut Pool) {
        let Self { tables, share: Share { rows, .. }, .. } = self;
        let all_rows = self.pattern.shape()[0];
        let own = [("row_starts", &tables.row_starts), ("first_pieces", &tables.first_pieces)];
        self.declare_tables(out, &own[..1 + usize::from(tables.pieces() > 0)], pool);
        let [stretch, slot, row] = [&place.stretch, &place.slot, row].map(|x| out.index(x));
        out.line(format!(
            "const int first_row = ({stretch}) * {rows}, slot = {slot}, row = {row};"
        ));
        out.line(format!("const int start = row_starts[first_row], end = row_starts[min(first_row + {rows}, {all_rows})];"));
        out.line(format!("const int own_start = row_starts[row], own_end = slot < {rows} ? row_starts[row + 1] : 0;"));
        if tables.pieces() > 0 {
            out.line(
                "const int first_piece = first_pieces[row], end_piece = first_pieces[row + 1];",
            );
        }
    }

    /// Leaves the sum of the thread's row in `sum`.
    fn sum_short_rows(&self, out: &mut Printer, place: &Place, term: Scalar) {
        let (ty, channels) = (type_name(self.sums.dtype), self.share.channels);
        let (slots, lane) = (THREADS / channels, out.index(&place.lane));
        out.line(format!("__shared__ {ty} products[{}][{channels}];", slots * BATCH));
        out.line(format!("{ty} sum = 0;"));
        out.open(format!("for (int batch = start; batch < end; batch += {})", slots * BATCH));
        out.open_loop(BATCH, BATCH);
        out.line(format!("const int entry = min(batch + step * {slots} + slot, end - 1), column = __ldcs(columns + entry);"));
        let term = out.name(term);
        out.line(format!("products[step * {slots} + slot][{lane}] = {term};"));
        out.close("");
        out.line("__syncthreads();");
        out.line(format!("const int last = min(own_end - batch, {});", slots * BATCH));
        out.line(format!(
            "for (int at = max(own_start - batch, 0); at < last; at++) sum += products[at][{lane}];"
        ));
        out.line("__syncthreads();");
        out.close("");
    }
}
