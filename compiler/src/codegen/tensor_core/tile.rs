//! Chooses a Hopper kernel's tile, by an estimate of its time.

use std::fmt;

use super::{COLUMN_GROUP, LINE_BYTES};
use crate::MULTIPROCESSORS;
use crate::codegen::Context;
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
    /// The instructions that a result takes.
    pub epilogue: usize,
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
        let chunks = CHUNKS_IN_FLIGHT / if self.computed[1].is_some() { 2 } else { 1 };
        let most = chunks * LOADERS / 8 / lines.max(1);
        let steps = self.steps.div_ceil(tile.split);
        steps.div_ceil(steps.div_ceil(most.clamp(1, tile.stages)))
    }

    pub fn choose(&self, cx: Context) -> Tile {
        let [left, right] = self.computed.map(Option::unwrap_or_default);
        let Self { product, steps, epilogue, .. } = self;
        let problem = format!("{product} steps {steps} costs {left}, {right}, {epilogue}");
        cx.choose(problem, self.candidates(), |tile| self.microseconds(tile))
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

    /// The time of the busiest multiprocessor, less what every tile takes. The weights of the terms
    /// are fitted to measurements.
    fn microseconds(&self, tile: &Tile) -> f64 {
        let Tile { rows, columns, split, stages } = *tile;
        let (all_blocks, steps) = (self.blocks(tile), self.steps.div_ceil(split));
        // A cluster lies within one group of multiprocessors, so large ones leave some idle.
        let blocks = all_blocks.div_ceil(if split >= 4 { 120 } else { MULTIPROCESSORS });
        let is_computed = self.computed != [None; 2];
        let room = SHARED_BYTES / (tile.shared_bytes() + KIB);
        let rounds = blocks.div_ceil(room.min(if is_computed { 1 } else { 4 }));
        let lines = self.computed.iter().zip([rows, columns]);
        let loading: usize = lines.map(|(cost, lines)| cost.unwrap_or(0) * lines * 64).sum();
        let load_rounds = if is_computed { steps.div_ceil(self.steps_at_once(tile)) } else { 0 };
        let epilogue = columns / 2 * self.epilogue / split;
        let is_split = usize::from(split > 1);
        let terms = [
            (all_blocks * steps * tile.stage_bytes(), 3.6e-8),
            (blocks * steps.saturating_sub(stages) * columns * LINE_BYTES, 3.3e-6),
            (blocks * steps * rows * columns, 4e-6),
            (rounds * steps, 0.06),
            (rounds * (steps.div_ceil(stages) - 1), 0.36),
            (rounds, 0.5),
            (rounds * epilogue, 1.1e-3),
            (blocks * rows / 64 * epilogue, 3e-4),
            (rounds * is_split, 0.5),
            (blocks * is_split * rows * columns, 1e-4),
            (usize::from(split == 8), 0.4),
            (rows / 64, 0.2),
            (blocks * steps * loading, 7e-6),
            (rounds * load_rounds, 0.5),
        ];
        terms.iter().map(|&(count, each)| count as f64 * each).sum()
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, split, stages } = self;
        write!(f, "tile {rows}x{columns}, split {split}, stages {stages}")
    }
}
