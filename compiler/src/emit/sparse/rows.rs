//! The kernel that finishes each row.
//!
//! A block takes some neighbouring rows. Its threads share their entries evenly, whatever the rows'
//! lengths, and leave the products in shared memory. Then a thread adds up each row and its pieces,
//! and goes on with the epilogue.

use graphshot_ir::{DType, Op};

use super::{Place, SparseProduct, print_each};
use crate::analysis::{RowShare, SPARSE_THREADS};
use crate::element::{Evaluator, Expr, Phase, Scalar, Source, Write};
use crate::emit::direct::combine_parts;
use crate::emit::operators::type_name;
use crate::emit::{Header, Kernel, Printer, overwrite};
use crate::index::{Condition, Index};
use crate::machine::WARP;
use crate::select::Launch;
use crate::select::sparse::BATCH;

/// For the epilogue's operands, which are on their way while the rows are summed.
const EARLY_REGISTERS: usize = 24;

impl SparseProduct<'_> {
    pub(super) fn rows_kernel(&self, writes: &[Write]) -> Kernel {
        let (group, rows) = (self.cx.group(), self.pattern.shape()[0]);
        let place = self.place(rows.div_ceil(self.share.rows), SPARSE_THREADS);
        let first_row = place.stretch.clone() * self.share.rows;
        let row = (first_row.clone() + place.slot.clamped(self.share.rows)).clamped(rows);
        let is_inside = Condition::below(&(first_row + &place.slot), rows)
            .and(&Condition::below(&place.slot, self.share.rows))
            .and(&place.has_channels);
        let is_first = Condition::below(&place.slot, 1).and(&place.has_channels);
        let (per_term, per_block): (Vec<_>, Vec<_>) =
            writes.iter().partition(|write| group.is_per_term(write.value));

        let mut eval = Evaluator::new(self.cx);
        let products = self.terms(&mut eval, &place);
        let firsts = self.cx.nodes().filter_map(|node| match node.op {
            Op::Reduce { kind, .. } => {
                Some((node, kind, RowShare::block_terms(self.cx.graph, node, self.cx.machine)?))
            }
            _ => None,
        });
        let mut reductions = Vec::from_iter(firsts.map(|first| (first, Vec::new())));
        let (mut terms, mut totals) = (Vec::new(), Vec::new());
        for (lane, channel) in place.channels.iter().enumerate() {
            let sum = eval.dag.named(format!("sum[{lane}]"), self.sums.dtype);
            let (point, mut anchors) =
                (self.point(row.clone(), channel), vec![(group.root(), sum)]);
            eval.enter(&point, &anchors);
            for (number, &mut ((node, kind, x), ref mut parts)) in reductions.iter_mut().enumerate()
            {
                let dtype = self.cx.graph.dtype(x);
                let (term, identity) = (eval.element(x, &point), eval.identity(kind, dtype));
                parts.push(eval.dag.select_where(&is_inside, term, identity));
                let total = eval.dag.named(format!("total{number}[{lane}]"), dtype);
                anchors.push((node.results[0], total));
            }
            eval.enter(&point, &anchors);
            terms.extend(per_term.iter().map(|write| eval.stored(write, &is_inside)));
            totals.extend(per_block.iter().map(|write| eval.stored(write, &is_first)));
        }
        let channel = eval.dag.add(Expr::Position(place.channels[0].clone()), DType::I64);

        let mut out = Printer::new(&eval);
        let reduced = reductions.iter().flat_map(|each| each.1.iter().copied());
        let mut roots = Vec::from_iter(reduced.chain(terms.iter().map(|each| each.scalar)));
        self.find_rows(&mut out, &place, &row);
        out.wait(&roots, EARLY_REGISTERS);
        out.prefetch(&roots, Phase::AfterWait, EARLY_REGISTERS);
        self.sum_short_rows(&mut out, &place, &products);
        let apart = self.share.threads_in_a_row();
        if self.tables.pieces() > 0 {
            let sums = out.signature.read(&Source::Stored(self.sums.clone()));
            let (slots, channels, channel) = (WARP / apart, self.channels, out.name(channel));
            out.line(format!(
                "add_pieces<{slots}, {channels}>(sum, {sums} + {channel}, first_piece, end_piece);"
            ));
        }
        out.define(&roots);
        out.store(&terms);
        for (number, ((_, kind, _), parts)) in reductions.iter().enumerate() {
            let (name, dtype) = (format!("total{number}"), eval.dag.dtype(parts[0]));
            let parts = Vec::from_iter(parts.iter().map(|&term| out.name(term))).join(", ");
            out.line(format!("{} {name}[] = {{{parts}}};", type_name(dtype)));
            let sharing = [SPARSE_THREADS, SPARSE_THREADS / apart, apart];
            out.line(combine_parts(&name, *kind, dtype, sharing));
        }
        out.store(&totals);

        roots.extend(products);
        let may_overwrite = overwrite::pairs(&eval.dag, &roots, &terms);
        let launch = Launch::new(place.blocks, SPARSE_THREADS);
        out.code.headers.extend([Header::Combine, Header::Pieces]);
        Kernel { may_overwrite, ..Kernel::new(&[self.cx], "", launch, out) }
    }

    /// Declares where the entries of the block's rows lie, and those of the thread's own.
    fn find_rows(&self, out: &mut Printer, place: &Place, row: &Index) {
        let Self { tables, share: RowShare { rows, .. }, .. } = self;
        let all_rows = self.pattern.shape()[0];
        let starts = [("row_starts", &tables.row_starts), ("first_pieces", &tables.first_pieces)];
        self.declare_tables(out, &starts[..1 + usize::from(tables.pieces() > 0)]);
        let [stretch, slot, row] = [&place.stretch, &place.slot, row].map(|x| out.index(x));
        out.line(format!(
            "const int first_row = ({stretch}) * {rows}, slot = {slot}, row = {row};"
        ));
        out.line(format!("const int start = row_starts[first_row], end = row_starts[min(first_row + {rows}, {all_rows})];"));
        out.line(format!("const int own_start = row_starts[row], own_end = slot < {rows} ? row_starts[row + 1] : 0;"));
        if tables.pieces() > 0 {
            out.line("const int first_piece = first_pieces[row];");
            out.line(format!("const int end_piece = slot < {rows} ? first_pieces[row + 1] : 0;"));
        }
    }

    /// Leaves the sums of the thread's row in `sum`.
    fn sum_short_rows(&self, out: &mut Printer, place: &Place, terms: &[Scalar]) {
        let (ty, channels) = (type_name(self.sums.dtype), self.share.channels);
        let (slots, lane) =
            (SPARSE_THREADS / self.share.threads_in_a_row(), out.index(&place.lane));
        let batch = BATCH / terms.len();
        let at_once = slots * batch;
        out.line(format!("__shared__ __align__(16) {ty} products[{at_once}][{channels}];"));
        out.line(format!("{ty} sum[{}] = {{}};", terms.len()));
        out.open(format!("for (int batch = start; batch < end; batch += {at_once})"));
        out.open_loop(batch, batch);
        out.line(format!(
            "const int place = step * {slots} + slot, entry = min(batch + place, end - 1);"
        ));
        out.line("const int column = __ldcs(columns + entry);");
        print_each(out, terms, |nth, term| format!("products[place][{lane} + {nth}] = {term};"));
        out.close("");
        out.line("__syncthreads();");
        out.line(format!("const int last = min(own_end - batch, {at_once});"));
        out.open("for (int at = max(own_start - batch, 0); at < last; at++)");
        (0..terms.len())
            .for_each(|nth| out.line(format!("sum[{nth}] += products[at][{lane} + {nth}];")));
        out.close("");
        out.line("__syncthreads();");
        out.close("");
    }
}
