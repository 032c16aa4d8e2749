//! The verifier: what each stage owes the next. It runs in builds with debug assertions, as tests are.

use std::collections::HashSet;

use graphshot_ir::Op;

use crate::element::Buffer;
use crate::emit::{Emitted, Kernel};
use crate::fuse::{Fused, Group};
use crate::layout::Placed;
use crate::optimize::Piece;
use crate::select::Selected;

/// Panics with every broken promise.
pub fn stages(selected: &[Selected], emitted: &[Emitted]) {
    let pieces = selected.iter().map(|selected| selected.placed).zip(emitted);
    for (placed, emitted) in pieces.filter(|_| cfg!(debug_assertions)) {
        let broken =
            [prepared(placed.fused.piece), fused(placed.fused), kernels(placed, emitted)].concat();
        assert!(broken.is_empty(), "{}\nin\n{:#}", broken.join("\n"), placed.fused.piece.graph);
    }
}

/// A piece has core ops alone, each with one result.
fn prepared(Piece { graph, .. }: &Piece) -> Vec<String> {
    let is_foreign =
        |op: &Op| op.is_control() || matches!(op, Op::Composite(_) | Op::Narrow { .. });
    let foreign = graph.nodes().iter().filter(|node| is_foreign(&node.op));
    let foreign = foreign.map(|node| format!("`{}` is left in a piece", node.op.name()));
    foreign.chain(graph.verify().err().map(|error| error.to_string())).collect()
}

/// A group loads only what an earlier one stores.
fn fused(fused: &Fused) -> Vec<String> {
    let Piece { graph, constants, .. } = fused.piece;
    let mut stored: HashSet<_> =
        graph.inputs().iter().map(|port| &port.value).chain(fused.concats.keys()).collect();
    let mut broken = Vec::new();
    for &number in fused.kernels.iter().flatten() {
        let Group { reads, stores, .. } = &fused.groups[number];
        let missing = reads.iter().filter(|&x| !constants.contains(*x) && !stored.contains(x));
        broken.extend(missing.map(|x| format!("group {number} loads {x:?}, which nothing stored")));
        stored.extend(stores.iter().map(|store| &store.value));
    }
    broken
}

/// Kernels make every write of the layout, stay within their buffers, and fit the machine.
fn kernels(placed: &Placed, emitted: &Emitted) -> Vec<String> {
    let (mut written, mut broken) = (HashSet::new(), Vec::new());
    let machine = placed.fused.piece.machine;
    for Kernel { label, launch, reads, writes, .. } in &emitted.kernels {
        written.extend(writes.iter().map(|view| view.buffer));
        for view in reads.iter().chain(writes) {
            let Buffer::Temporary(index) = view.buffer else { continue };
            if !written.contains(&view.buffer)
                || view.span() * view.dtype.size() > emitted.temporaries[index]
            {
                broken.push(format!("`{label}` touches {view:?}, which is unwritten or too small"));
            }
        }
        if launch.threads > 1024 || launch.shared_bytes > machine.block_shared_bytes {
            broken.push(format!("a block of `{label}` does not fit a multiprocessor"));
        }
    }
    let planned = placed.kernels.iter().flat_map(|kernel| &kernel.writes);
    let skipped = planned.filter(|write| !written.contains(&write.view.buffer));
    broken.extend(skipped.map(|write| format!("no kernel makes {write:?}")));
    broken
}
