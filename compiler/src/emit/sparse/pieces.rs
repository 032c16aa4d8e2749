//! The kernel that sums the pieces of long rows.

use graphshot_ir::DType;

use super::{SparseProduct, print_each};
use crate::element::{Evaluator, Write};
use crate::emit::operators::type_name;
use crate::emit::{Kernel, Printer};
use crate::index::Index;
use crate::machine::WARP;
use crate::select::Launch;
use crate::select::sparse::{BATCH, Tables};

const MAX_WARPS: usize = 32;

impl SparseProduct<'_> {
    /// A warp takes slice after slice of its block's, and one thread or a few sum each piece.
    pub(super) fn pieces_kernel(&self) -> Kernel {
        let Tables { first_slices, slice_starts, slice_parts, piece_numbers, .. } = self.tables;
        let most_slices = first_slices.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(1);
        let warps = (most_slices as usize).min(MAX_WARPS);
        let slots = WARP / self.share.threads_in_a_row();
        let place = self.place(first_slices.len() - 1, warps * WARP);
        let (warp, slot) = place.slot.div_rem(slots);

        let mut eval = Evaluator::new(self.cx);
        let terms = self.terms(&mut eval, &place);
        let piece = eval.dag.named("piece".into(), DType::I32).0;
        let piece = Index::data(piece, Index::ZERO, self.tables.pieces());
        let sums = Write { value: self.node.results[0], view: self.sums.clone() };
        let store = |(lane, channel): (usize, &Index)| {
            let sum = eval.dag.named(format!("sum[{lane}]"), self.sums.dtype);
            eval.stored_at(&sums, &[piece.clone(), channel.clone()], sum, &place.has_channels)
        };
        let stored = Vec::from_iter(place.channels.iter().enumerate().map(store));

        let (mut out, ty) = (Printer::new(&eval), type_name(self.sums.dtype));
        let tables = [
            ("first_slices", first_slices),
            ("slice_starts", slice_starts),
            ("slice_parts", slice_parts),
            ("piece_numbers", piece_numbers),
        ];
        self.declare_tables(&mut out, &tables);
        let [stretch, warp, slot] = [&place.stretch, &warp, &slot].map(|x| out.index(x));
        out.line(format!("const int first_slice = first_slices[{stretch}], slot = {slot};"));
        out.line(format!("const int end_slice = first_slices[{stretch} + 1];"));
        out.wait(&[], 0);
        out.open(format!(
            "for (int slice = first_slice + {warp}; slice < end_slice; slice += {warps})"
        ));
        out.line(
            "const unsigned start = slice_starts[slice] + slot, end = slice_starts[slice + 1];",
        );
        out.line(format!("const int piece = __ldcs(piece_numbers + slice * {slots} + slot);"));
        out.line("const int parts = slice_parts[slice];");
        out.line(format!("{ty} sum[{}] = {{}};", terms.len()));
        out.code.body += "#pragma unroll 1\n";
        out.open(format!("for (unsigned batch = start; batch < end; batch += {})", slots * BATCH));
        out.open_loop(BATCH, BATCH);
        out.line(format!("const unsigned entry = batch + step * {slots};"));
        out.line("const int column = __ldcs(columns + entry);");
        print_each(&mut out, &terms, |lane, term| format!("sum[{lane}] += {term};"));
        out.close("");
        out.close("");
        out.open("for (int apart = 1; apart < parts; apart *= 2)");
        for lane in 0..terms.len() {
            let distance = format!("apart * {}", self.share.threads_in_a_row());
            out.line(format!("sum[{lane}] += __shfl_xor_sync(~0u, sum[{lane}], {distance});"));
        }
        out.close("");
        out.open("if ((slot & (parts - 1)) == 0)");
        out.store(&stored);
        out.close("");
        out.close("");
        let launch = Launch::new(place.blocks, warps * WARP);
        Kernel::new(&[self.cx], "long rows of", launch, out)
    }
}
