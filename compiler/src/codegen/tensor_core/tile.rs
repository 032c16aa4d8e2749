//! Chooses a Hopper kernel's tile, by an estimate of its time.

use super::{COLUMN_GROUP, LINE_BYTES};
use crate::MULTIPROCESSORS;
use crate::codegen::tiles::Corner;
use crate::product::Product;

const KIB: usize = 1024;
/// A multiprocessor's shared memory. It keeps one KiB for each block.
const SHARED_BYTES: usize = 228 * KIB;
const MAX_STAGES: usize = 16;
/// The most chunks that a loader has on their way at once.
const CHUNKS_IN_FLIGHT: usize = 8;
pub const LOADERS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
    /// The blocks that share its depth.
    pub split: usize,
    pub stages: usize,
}

pub struct Problem<'a> {
    pub product: &'a Product<'a>,
    pub steps: usize,
    /// For the left and the right operand: the instructions that an element takes, if it is computed.
    pub computed: [Option<usize>; 2],
}

impl Tile {
    pub fn shared_bytes(&self) -> usize {
        let partials = if self.split > 1 { self.rows * self.columns * 4 } else { 0 };
        // The first KiB allows for alignment, and the 16 and the 8 are for barriers.
        KIB + self.stages * (self.stage_bytes() + 16) + partials + 8
    }

    fn stage_bytes(&self) -> usize {
        (self.rows + self.columns) * LINE_BYTES
    }
}

impl Problem<'_> {
    pub fn blocks(&self, tile: &Tile) -> usize {
        Corner::count(self.product, [tile.rows, tile.columns]) * tile.split
    }

    /// The steps that the loaders take at once.
    pub fn steps_at_once(&self, tile: &Tile) -> usize {
        let lines = self.computed.iter().zip([tile.rows, tile.columns]);
        let lines: usize = lines.filter_map(|(cost, lines)| cost.and(Some(lines))).sum();
        let most = CHUNKS_IN_FLIGHT * LOADERS / 8 / lines.max(1);
        let steps = self.steps.div_ceil(tile.split);
        steps.div_ceil(steps.div_ceil(most.clamp(1, tile.stages)))
    }

    pub fn best_tile(&self) -> Tile {
        let by_time = |a: &Tile, b: &Tile| self.microseconds(a).total_cmp(&self.microseconds(b));
        self.candidates().into_iter().min_by(by_time).expect("the smallest tile always fits")
    }

    fn candidates(&self) -> Vec<Tile> {
        let widest = self.product.columns.next_multiple_of(COLUMN_GROUP).min(128);
        let mut tiles = Vec::new();
        for rows in [64, 128].into_iter().filter(|&rows| rows == 64 || self.product.rows > 64) {
            // The loaders take their share of the registers, and need more for each line.
            let is_crowded =
                self.computed[1].is_some() || (rows > 64 && self.computed[0].is_some());
            let widest = if is_crowded { widest.min(64) } else { widest };
            for columns in (COLUMN_GROUP..=widest).step_by(COLUMN_GROUP) {
                for split in [1, 2, 4, 8].into_iter().filter(|&split| split <= self.steps) {
                    let steps = self.steps.div_ceil(split);
                    for resident in [2, 4, 1] {
                        let with = |stages| Tile { rows, columns, split, stages };
                        let fits =
                            |tile: &Tile| (tile.shared_bytes() + KIB) * resident <= SHARED_BYTES;
                        tiles.extend((steps.min(3)..=steps.min(MAX_STAGES)).map(with).rfind(fits));
                    }
                }
            }
        }
        tiles
    }

    /// The time of the busiest multiprocessor. Most of it goes to bringing in the operands.
    fn microseconds(&self, tile: &Tile) -> f64 {
        const BYTES_A_MICROSECOND: f64 = 90e3;
        const INSTRUCTIONS_A_MICROSECOND: f64 = 150e3;
        const LOAD_LATENCY: f64 = 0.5;
        let steps = self.steps.div_ceil(tile.split);
        let blocks = self.blocks(tile).div_ceil(MULTIPROCESSORS);
        let room = SHARED_BYTES / (tile.shared_bytes() + KIB);
        let is_computed = self.computed != [None; 2];
        let resident = room.min(if is_computed { 1 } else { 4 }).min(blocks);
        let rounds = blocks.div_ceil(resident);

        // The first blocks have much of their weights before the earlier kernel ends.
        let early = resident * steps.min(tile.stages) * tile.columns * LINE_BYTES / 2;
        let early = if self.computed[1].is_none() { early } else { 0 };
        let loading = (blocks * steps * tile.stage_bytes() - early) as f64 / BYTES_A_MICROSECOND;
        let lines = self.computed.iter().zip([tile.rows, tile.columns]);
        let instructions: usize = lines.map(|(cost, lines)| cost.unwrap_or(0) * lines * 64).sum();
        let computing = (blocks * steps * instructions) as f64 / INSTRUCTIONS_A_MICROSECOND;
        let at_once = if is_computed { self.steps_at_once(tile) } else { 2 * tile.stages };
        let waits = rounds * steps.div_ceil(at_once);
        let storing = (tile.rows * tile.columns) as f64 * 6e-5 + 0.1;
        let exchanging = if tile.split > 1 { 0.4 } else { 0.0 };

        loading.max(computing)
            + waits as f64 * LOAD_LATENCY
            + blocks as f64 * storing
            + rounds as f64 * exchanging
            + if steps > tile.stages { 0.2 } else { 0.0 }
            // The next kernel's blocks cannot start early beside a block that takes most of the memory.
            + if room < 2 { 0.3 } else { 0.0 }
    }
}
