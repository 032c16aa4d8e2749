//! A sparse pattern, arranged for SpMV and SpMM: CSR for short rows, and sliced ELL for long ones.
//!
//! A long row is cut into pieces of equal length, and what is left of it counts as a short row. The
//! entries of the short rows come first, row by row. The pieces follow in slices, one for each turn
//! of a warp, whose pieces are interleaved.

use std::cmp::Reverse;

use graphshot_ir::Op;
use graphshot_ir::sparse::Pattern;

use crate::analysis::RowShare;
use crate::element::Context;
use crate::machine::WARP;

/// The terms that a thread computes at a time. Their loads are all in flight at once.
pub const BATCH: usize = 8;
/// The most entries of a short row.
const SHORT: usize = 64;
const SHORTEST_PIECE: usize = 2 * BATCH;
/// A thread takes one batch of a piece, or two where a whole warp shares it. More would hold its
/// block up.
const MAX_TERMS_OF_A_THREAD: usize = 2 * BATCH;
/// A row with more pieces has longer ones. With fewer, each would span too many columns to cache.
const PIECES_IN_A_ROW: usize = 128;
/// The most of the dense operand that one block's pieces are centred in. Each then finds many of its
/// factors in the L1 cache, and the blocks that run together stay within the L2 cache.
const WINDOW_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Tables {
    /// For each entry, its column, and its position in the pattern.
    pub columns: Vec<u32>,
    pub positions: Vec<u32>,
    /// Where each row's entries start, and where the last ends.
    pub row_starts: Vec<u32>,
    /// Likewise for the pieces of each row, the slices of each block, and the entries of each slice.
    pub first_pieces: Vec<u32>,
    pub first_slices: Vec<u32>,
    pub slice_starts: Vec<u32>,
    /// For each slice, the threads that share one of its pieces.
    pub slice_parts: Vec<u32>,
    /// The number of each piece of each slice. A slice that is not full repeats its last.
    pub piece_numbers: Vec<u32>,
}

struct RowPiece {
    number: u32,
    start: usize,
    length: usize,
}

impl Tables {
    pub fn of(cx: Context) -> Self {
        let (root, domain) = (cx.group().root(), &cx.group().domain);
        let Some(Op::SparseMatMul(pattern)) = cx.graph.producer(root).map(|node| &node.op) else {
            unreachable!("the anchor is a sparse product")
        };
        // A slice has `slots` pieces, and a row of the dense operand `row_bytes`.
        let slots = WARP / RowShare::of(domain, cx.machine).threads_in_a_row();
        let row_bytes = domain.get(1).unwrap_or(&1) * cx.graph.dtype(root).size();
        let (mut tables, mut pieces) = (Self::default(), Vec::new());
        for mut row in (0..pattern.shape()[0]).map(|row| pattern.row(row)) {
            tables.row_starts.push(tables.positions.len() as u32);
            tables.first_pieces.push(pieces.len() as u32);
            let length = (row.len() / PIECES_IN_A_ROW).next_power_of_two();
            let length = length.clamp(SHORTEST_PIECE, slots * MAX_TERMS_OF_A_THREAD);
            for _ in 0..if row.len() > SHORT { row.len() / length } else { 0 } {
                pieces.push(RowPiece { number: pieces.len() as u32, start: row.start, length });
                row.start += length;
            }
            tables.positions.extend(row.map(|entry| entry as u32));
        }
        tables.row_starts.push(tables.positions.len() as u32);
        tables.first_pieces.push(pieces.len() as u32);

        // Two blocks fit a multiprocessor. With fewer in all, some would get both and others none.
        let in_a_wave = 2 * cx.machine.multiprocessors;
        let waves = (pattern.shape()[1] * row_bytes).div_ceil(WINDOW_BYTES * in_a_wave).max(1);
        tables.add_blocks(pattern, pieces, waves * in_a_wave, slots);
        tables.columns =
            tables.positions.iter().map(|&at| pattern.indices()[at as usize]).collect();
        tables
    }

    /// Gives each block about as many entries, in pieces whose columns are near each other.
    fn add_blocks(
        &mut self,
        pattern: &Pattern,
        mut pieces: Vec<RowPiece>,
        most: usize,
        slots: usize,
    ) {
        pieces.sort_by_cached_key(|piece| pattern.indices()[piece.start + piece.length / 2]);
        let entries: usize = pieces.iter().map(|piece| piece.length).sum();
        let in_a_block = entries.div_ceil(most).max(4 * slots * BATCH);
        let (mut rest, mut taken) = (&mut pieces[..], 0);
        while !rest.is_empty() {
            self.first_slices.push(self.slice_starts.len() as u32);
            let mut count = 0;
            while count < rest.len() && (count == 0 || taken < self.first_slices.len() * in_a_block)
            {
                (taken, count) = (taken + rest[count].length, count + 1);
            }
            let block;
            (block, rest) = rest.split_at_mut(count);
            block.sort_by_key(|piece| Reverse(piece.length));
            for equal in block.chunk_by(|a, b| a.length == b.length) {
                let parts = (equal[0].length / BATCH).clamp(1, slots);
                equal.chunks(slots / parts).for_each(|slice| self.add_slice(slice, slots, parts));
            }
        }
        self.first_slices.push(self.slice_starts.len() as u32);
        self.slice_starts.push(self.positions.len() as u32);
    }

    fn add_slice(&mut self, pieces: &[RowPiece], slots: usize, parts: usize) {
        let piece = |slot: usize| &pieces[(slot / parts).min(pieces.len() - 1)];
        self.slice_starts.push(self.positions.len() as u32);
        self.slice_parts.push(parts as u32);
        self.piece_numbers.extend((0..slots).map(|slot| piece(slot).number));
        for first in (0..pieces[0].length).step_by(parts) {
            let position = |slot: usize| (piece(slot).start + first + slot % parts) as u32;
            self.positions.extend((0..slots).map(position));
        }
    }

    /// The share of the entries that lie in the pieces of long rows.
    pub fn share_of_long_rows(&self) -> f64 {
        1.0 - f64::from(self.slice_starts[0]) / self.columns.len() as f64
    }

    pub fn pieces(&self) -> usize {
        self.first_pieces.last().map_or(0, |&count| count as usize)
    }
}
