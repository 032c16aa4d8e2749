//! Chooses a Hopper kernel's tile, by an estimate of its time.

use std::fmt;
use std::ops::RangeInclusive;

use super::{COLUMN_GROUP, LINE_BYTES, SHARED_BYTES};
use crate::MULTIPROCESSORS;
use crate::codegen::Context;
use crate::codegen::tiles::Corner;
use crate::product::Product;

const KIB: usize = 1024;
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
    /// The blocks on each multiprocessor, if they take tile after tile.
    pub persistent: Option<usize>,
    /// Whether two such blocks share their weights.
    pub paired: bool,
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

    /// Whether the consumers take registers from the copying warp, which is then one of four.
    pub fn borrows_registers(&self) -> bool {
        self.rows > 128 || (self.rows > 64 && self.columns > 128)
    }

    fn stage_bytes(&self) -> usize {
        (self.rows + self.columns) * LINE_BYTES
    }
}

impl Problem<'_> {
    /// The shares of work: a tile, or its part of a split depth. Pairs may add some empty ones.
    pub fn shares(&self, tile: &Tile) -> usize {
        let pair = 1 + usize::from(tile.paired);
        Corner::count(self.product, [tile.rows * pair, tile.columns]) * pair * tile.split
    }

    pub fn blocks(&self, tile: &Tile) -> usize {
        tile.persistent.map_or(usize::MAX, |each| each * MULTIPROCESSORS).min(self.shares(tile))
    }

    pub fn threads(&self, tile: &Tile) -> usize {
        let loaders = if self.is_computed() { LOADERS } else { 0 };
        2 * tile.rows + loaders + if tile.borrows_registers() { 128 } else { 32 }
    }

    /// What a consumer has besides its sums and the least that it needs, if it has that.
    pub fn spare_registers(&self, tile: &Tile) -> Option<usize> {
        const LEAST: usize = 48;
        let warps_a_scheduler =
            (self.threads(tile) / 32 * tile.persistent.unwrap_or(1)).div_ceil(4);
        // The copying warps keep 40.
        let all = match tile.borrows_registers() {
            true => ((512 - 40) / (tile.rows / 64) / 8 * 8).min(232),
            false => 512 / warps_a_scheduler / 8 * 8,
        };
        all.min(255).checked_sub(tile.columns / 2 + LEAST)
    }

    fn is_computed(&self) -> bool {
        self.computed != [None; 2]
    }

    /// Whether its time goes to streaming operands, rather than to latencies.
    fn is_large(&self) -> bool {
        Corner::count(self.product, [64, 128]) > MULTIPROCESSORS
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
        let computed = match self.computed.map(|side| side.is_some()) {
            [false, false] => "",
            [true, false] => ", left computed",
            [false, true] => ", right computed",
            [true, true] => ", both computed",
        };
        let problem = format!("{} steps {}{computed}", self.product, self.steps);
        if self.is_large() {
            let tiles = self.one_off_tiles().filter(|tile| tile.split == 1);
            let tiles = tiles.chain(self.persistent_tiles());
            return cx.choose(problem, tiles, |tile| self.streaming_microseconds(tile));
        }
        cx.choose(problem, self.one_off_tiles(), |tile| self.microseconds(tile))
    }

    /// The rows and columns of the tiles that suit the product.
    fn sides(&self) -> impl Iterator<Item = (usize, usize)> {
        let widths = |rows| (COLUMN_GROUP..=256).step_by(COLUMN_GROUP).map(move |own| (rows, own));
        let sides = [64, 128, 192].into_iter().flat_map(widths);
        sides.filter(|&(rows, columns)| {
            // The loaders take their share of the registers, and need more for each line.
            let widest = match self.computed {
                [None, None] => 256,
                [Some(_), None] if rows == 64 => 128,
                _ if rows > 128 => 0,
                _ => 64,
            };
            self.product.rows + 64 > rows
                && columns <= widest.min(self.product.columns.next_multiple_of(COLUMN_GROUP))
        })
    }

    /// The tile with the most stages, within these, that lets so many blocks be resident.
    fn deepest(tile: Tile, stages: RangeInclusive<usize>, resident: usize) -> Option<Tile> {
        let fits = |tile: &Tile| (tile.shared_bytes() + KIB) * resident <= SHARED_BYTES;
        stages.map(|stages| Tile { stages, ..tile }).rfind(fits)
    }

    fn one_off_tiles(&self) -> impl Iterator<Item = Tile> {
        let splits = [1, 2, 4, 8].into_iter().filter(|&split| split <= self.steps);
        let sides = self.sides().filter(|side| side.0.max(side.1) <= 128);
        let shapes = sides.flat_map(move |side| splits.clone().map(move |split| (side, split)));
        shapes.flat_map(|((rows, columns), split)| {
            let tile = Tile { rows, columns, split, stages: 0, persistent: None, paired: false };
            let steps = self.steps.div_ceil(split);
            let stages = steps.min(3)..=steps.min(MAX_STAGES);
            [1, 2, 4].into_iter().filter_map(move |own| Self::deepest(tile, stages.clone(), own))
        })
    }

    fn persistent_tiles(&self) -> impl Iterator<Item = Tile> {
        let ways = [(1, false), (2, false), (3, false), (1, true), (2, true)];
        let tiles = self.sides().flat_map(move |(rows, columns)| {
            ways.into_iter().filter_map(move |(each, paired)| {
                let tile =
                    Tile { rows, columns, split: 1, stages: 0, persistent: Some(each), paired };
                Self::deepest(tile, 3..=8, each)
            })
        });
        tiles.filter(|tile| {
            let is_alone = tile.persistent == Some(1);
            self.spare_registers(tile).is_some()
                && (is_alone || !(tile.borrows_registers() || self.is_computed()))
                && (!tile.paired || (!self.is_computed() && self.steps > 2 && tile.columns >= 128))
        })
    }

    /// The time of the busiest multiprocessor, in a large product.
    fn streaming_microseconds(&self, tile: &Tile) -> f64 {
        let Tile { rows, columns, .. } = *tile;
        let tiles = self.shares(tile).div_ceil(MULTIPROCESSORS) as f64;
        let room = (SHARED_BYTES / (tile.shared_bytes() + KIB)).min(if self.is_computed() {
            1
        } else {
            3
        });
        let resident = (tile.persistent.unwrap_or(room) as f64).min(tiles);
        // Weights come in one piece, and cost less than gathered lines.
        let fetched = (rows + columns * 2 / 3 / (1 + usize::from(tile.paired))) * LINE_BYTES;
        let in_flight = resident * (tile.stages * tile.stage_bytes()) as f64;
        let step = [
            (rows * (columns + 32)) as f64 * 1.9e-5,
            fetched as f64 / 55e3,
            tile.stage_bytes() as f64 / in_flight * 0.9,
            self.loading(tile) as f64 * 7e-6,
        ];
        let pairing = if tile.paired { 0.02 } else { 0.0 };
        let multiplying = self.steps as f64 * (step.into_iter().fold(0.0, f64::max) + pairing);
        let storing = (rows * columns * (self.epilogue + 6)) as f64 * 6e-6 + 0.2;
        let starting = if tile.persistent.is_some() { 0.0 } else { 2.0 };
        let serial = (multiplying + storing + starting) / resident;
        tiles * (serial.max(multiplying).max(storing) + 0.2 * serial.min(storing + starting))
    }

    /// The instructions that the loaders take for a step.
    fn loading(&self, tile: &Tile) -> usize {
        let lines = self.computed.iter().zip([tile.rows, tile.columns]);
        lines.map(|(cost, lines)| cost.unwrap_or(0) * lines * 64).sum()
    }

    /// The time of the busiest multiprocessor, less what every tile takes. The weights of the terms
    /// are fitted to measurements.
    fn microseconds(&self, tile: &Tile) -> f64 {
        let Tile { rows, columns, split, stages, .. } = *tile;
        let (all_blocks, steps) = (self.blocks(tile), self.steps.div_ceil(split));
        // A cluster lies within one group of multiprocessors, so large ones leave some idle.
        let blocks = all_blocks.div_ceil(if split >= 4 { 120 } else { MULTIPROCESSORS });
        let is_computed = self.is_computed();
        let room = SHARED_BYTES / (tile.shared_bytes() + KIB);
        let rounds = blocks.div_ceil(room.min(if is_computed { 1 } else { 4 }));
        let load_rounds = if is_computed { steps.div_ceil(self.steps_at_once(tile)) } else { 0 };
        let epilogue = columns / 2 * self.epilogue / split;
        let is_split = usize::from(split > 1);
        let late_steps = steps.saturating_sub(stages);
        let terms = [
            (all_blocks * steps * tile.stage_bytes(), 3.1e-8),
            (blocks * (steps * rows + late_steps * columns) * LINE_BYTES, 1.2e-6),
            (blocks * steps * rows * columns, 2.3e-6),
            (blocks, 0.18),
            (rounds, 0.69),
            (rounds * steps, 0.09),
            (rounds * (steps.div_ceil(stages) - 1), 0.3),
            (rounds * columns / split, 3e-3),
            (rounds * epilogue, 1.2e-3),
            (blocks * rows / 64 * epilogue, 1.8e-4),
            (rounds * is_split, 0.33),
            (blocks * is_split * rows * columns, 1.2e-4),
            (usize::from(split == 8), 0.31),
            (rows / 64, 0.3),
            (blocks * steps * self.loading(tile), 1.1e-5),
            (rounds * load_rounds, 0.3),
        ];
        terms.iter().map(|&(count, each)| count as f64 * each).sum()
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, split, stages, .. } = self;
        write!(f, "tile {rows}x{columns}, split {split}, stages {stages}")?;
        let paired = if self.paired { ", paired" } else { "" };
        self.persistent.map_or(Ok(()), |each| write!(f, ", persistent {each}{paired}"))
    }
}
