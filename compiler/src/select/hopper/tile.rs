//! The tiles that a Hopper kernel can have, and the choice among them.

use std::fmt;
use std::ops::RangeInclusive;

use super::halo::{Halo, MAX_LINES};
use crate::analysis::Product;
use crate::element::{Context, Corner, LINE_BYTES};
use crate::machine::Machine;
use crate::select::choice::Chooser;

const KIB: usize = 1024;
const MAX_STAGES: usize = 16;
/// Enough for two copies of a 3×3 filter's pixels to be ahead of the one in use.
const MAX_STAGES_WITH_HALO: usize = 19;
/// The most chunks that a loader has on their way at once.
const CHUNKS_IN_FLIGHT: usize = 8;
pub const LOADERS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
    /// Split-K: the blocks of a cluster that share the tile's depth.
    pub split: usize,
    pub stages: usize,
    /// The blocks on each multiprocessor, if they take tile after tile.
    pub persistent: Option<usize>,
    /// Whether two such blocks share their weights, by TMA multicast.
    pub paired: bool,
    /// All the steps, if a block is weight-stationary: it stays on the same columns. Otherwise zero.
    pub kept_steps: usize,
    /// Whether a block takes so much shared memory that no two blocks share a multiprocessor.
    pub alone: bool,
    /// The steps in a row that read one copy of the left operand: a filter's taps, or one.
    pub taps: usize,
    /// The lines of such a copy, and the most copies that a block's steps can read.
    pub lines: usize,
    copies: usize,
    /// Whether it multiplies in 3xTF32, which takes three sums for a result and room for the low parts.
    pub is_triple: bool,
}

pub struct Problem<'a> {
    pub machine: &'a Machine,
    pub product: &'a Product<'a>,
    pub segments: usize,
    pub steps: usize,
    /// For the left and the right operand: the instructions that an element takes, if it is computed.
    pub computed: [Option<usize>; 2],
    /// The instructions that a result takes.
    pub epilogue: usize,
    /// If the taps can share their copies.
    pub halo: Option<Halo>,
    pub is_triple: bool,
    /// Whether the right operands are packed weights.
    pub is_packed: bool,
    /// A tile's width is a multiple of this.
    pub column_group: usize,
}

impl Tile {
    fn new(rows: usize, columns: usize, is_triple: bool) -> Self {
        Self {
            is_triple,
            rows,
            columns,
            split: 1,
            taps: 1,
            lines: rows,
            copies: usize::MAX,
            ..Self::default()
        }
    }

    pub fn shared_bytes(&self, machine: &Machine) -> usize {
        let partials = if self.split > 1 { self.rows * self.columns * 4 } else { 0 };
        let right_stages = if self.is_stationary() { self.kept_steps } else { self.stages };
        let lows = if self.is_triple { 2 * (self.rows + self.columns) } else { 0 };
        let lines = self.left_stages() * self.lines + right_stages * self.columns + lows;
        // The first KiB allows for alignment, and the 16 and the 8 are for barriers.
        let used = KIB + lines * LINE_BYTES + partials + self.stages * 16 + 8;
        used.max(if self.alone { machine.shared_bytes / 2 } else { 0 })
    }

    /// The blocks that fit a multiprocessor's shared memory.
    pub fn room(&self, machine: &Machine) -> usize {
        machine.shared_bytes / (self.shared_bytes(machine) + KIB)
    }

    /// Whether the consumers take registers from the copying warp, which is then one of four.
    pub fn borrows_registers(&self) -> bool {
        self.rows > 128 || (self.rows > 64 && self.sums() > if self.is_triple { 96 } else { 64 })
    }

    /// The registers that hold a thread's sums.
    pub fn sums(&self) -> usize {
        self.columns / 2 * if self.is_triple { 3 } else { 1 }
    }

    pub fn is_stationary(&self) -> bool {
        self.kept_steps > 0
    }

    pub fn has_halo(&self) -> bool {
        self.taps > 1
    }

    /// The copies of the left operand that the steps under way can read between them.
    pub fn left_stages(&self) -> usize {
        ((self.stages - 1).div_ceil(self.taps) + 1).min(self.copies)
    }

    /// The lines of the left operand that are copied for a step, on average.
    pub fn lines_a_step(&self) -> usize {
        self.lines / self.taps
    }

    /// The lines that pass through shared memory in a step of 3xTF32, which is what bounds it: each
    /// is copied, read and written as two parts, and then each warpgroup reads three pairs of parts.
    pub fn triple_lines(&self) -> usize {
        let lines = 4 * (self.rows + self.columns) + self.rows / 64 * 3 * (64 + self.columns);
        if self.is_triple { lines } else { 0 }
    }

    /// With no `wgmma`: the `ldmatrix` instructions of a step, which are what bounds it. For each of
    /// four slices, a warp loads its 16 rows and all the columns.
    pub fn loaded_matrices(&self) -> usize {
        4 * self.rows / 16 * (1 + self.columns / 16)
    }

    pub fn stage_bytes(&self) -> usize {
        (self.lines_a_step() + if self.is_stationary() { 0 } else { self.columns }) * LINE_BYTES
    }
}

impl<'a> Problem<'a> {
    /// The product that the tiles cover.
    pub fn covered(&self, tile: &Tile) -> Product<'a> {
        let halo = self.halo.as_ref().filter(|_| tile.has_halo());
        halo.map_or(*self.product, |halo| halo.spread(*self.product))
    }

    /// The shares of work: a tile, or its part of a split depth. Pairs may add some empty ones.
    pub fn shares(&self, tile: &Tile) -> usize {
        let pair = 1 + usize::from(tile.paired);
        Corner::count(&self.covered(tile), [tile.rows * pair, tile.columns]) * pair * tile.split
    }

    pub fn blocks(&self, tile: &Tile) -> usize {
        let most = tile.persistent.map_or(usize::MAX, |each| each * self.machine.multiprocessors);
        let unit = self.unit(tile);
        (most / unit * unit).max(unit).min(self.shares(tile))
    }

    /// The blocks that go together: a pair, or one for each tile of stationary weights.
    pub fn unit(&self, tile: &Tile) -> usize {
        if tile.is_stationary() { self.across(tile) } else { 1 + usize::from(tile.paired) }
    }

    /// The tiles along the columns.
    fn across(&self, tile: &Tile) -> usize {
        self.product.columns.div_ceil(tile.columns)
    }

    pub fn threads(&self, tile: &Tile) -> usize {
        let loaders = if self.is_computed() { LOADERS } else { 0 };
        2 * tile.rows + loaders + if tile.borrows_registers() { 128 } else { 32 }
    }

    /// The registers that a multiplying thread has left for early loads, or `None` if it would spill.
    /// With 168 registers and 128 columns, 64 hold sums and 48 all else, which leaves 56.
    pub fn spare_registers(&self, tile: &Tile) -> Option<usize> {
        // After a product of bytes, a thread also holds a scale for each of its columns.
        let scales = if self.product.bytes.is_some() { tile.columns / 4 } else { 0 };
        let least = if tile.is_triple { 40 } else { 48 + scales };
        let least = least + self.held_slices(tile) * (4 + tile.columns / 4);
        let warps_a_scheduler =
            (self.threads(tile) / 32 * tile.persistent.unwrap_or(1)).div_ceil(4);
        // The copying warps keep 40.
        let all = match tile.borrows_registers() {
            true => ((512 - 40) / (tile.rows / 64) / 8 * 8).min(232),
            false => 512 / warps_a_scheduler / 8 * 8,
        };
        all.min(255).checked_sub(tile.sums() + least)
    }

    /// `mma.sync` takes its operands in registers, where a warp holds so many slices of a step.
    pub fn held_slices(&self, tile: &Tile) -> usize {
        match self.machine.has_wgmma {
            true => 0,
            false if self.is_large() || self.is_computed() => 1 + usize::from(tile.columns <= 64),
            false => 2 + usize::from(tile.columns <= 96),
        }
    }

    pub fn is_computed(&self) -> bool {
        self.computed != [None; 2]
    }

    /// Whether the product's time goes to streaming operands, rather than to latencies.
    fn is_large(&self) -> bool {
        Corner::count(self.product, [64, 128]) > self.machine.multiprocessors
    }

    /// The steps that the loaders take at once.
    pub fn steps_at_once(&self, tile: &Tile) -> usize {
        let lines = self.computed.iter().zip([tile.rows, tile.columns]);
        let lines: usize = lines.filter_map(|(cost, lines)| cost.and(Some(lines))).sum();
        // Each segment loads every chunk, and a taller tile leaves a thread fewer registers.
        let is_tight = self.computed[1].is_some() || (self.segments > 1 && tile.rows > 64);
        let chunks = CHUNKS_IN_FLIGHT / if is_tight { 2 } else { 1 };
        let most = chunks * LOADERS / 8 / lines.max(1);
        let steps = self.steps.div_ceil(tile.split);
        steps.div_ceil(steps.div_ceil(most.clamp(1, tile.stages)))
    }

    pub fn choose(&self, cx: Context, chooser: &mut Chooser) -> Tile {
        let computed = match self.computed.map(|side| side.is_some()) {
            [false, false] => "",
            [true, false] => ", left computed",
            [false, true] => ", right computed",
            [true, true] => ", both computed",
        };
        let exact = if self.is_triple { ", exact" } else { "" };
        let problem =
            format!("{} {} steps {}{computed}{exact}", cx.label(), self.product, self.steps);
        if self.is_large() {
            let tiles = self.one_off_tiles().filter(|tile| tile.split == 1);
            let tiles = tiles.chain(self.persistent_tiles());
            return chooser.choose(problem, tiles, |tile| self.streaming_estimate(tile));
        }
        let could_double = |tile: &Tile| {
            tile.shared_bytes(self.machine) < self.machine.shared_bytes / 2
                && self.machine.shared_bytes / 2 <= self.machine.block_shared_bytes
                && self.blocks(tile) <= self.machine.multiprocessors
        };
        let alone =
            self.one_off_tiles().filter(could_double).map(|tile| Tile { alone: true, ..tile });
        chooser.choose(problem, self.one_off_tiles().chain(alone), |tile| self.estimate(tile))
    }

    /// The rows and columns of the tiles that suit the product.
    fn sides(&self) -> impl Iterator<Item = (usize, usize)> {
        let widths = |rows| {
            (self.column_group..=256).step_by(self.column_group).map(move |side| (rows, side))
        };
        let sides = [64, 128, 192].into_iter().flat_map(widths);
        sides.filter(|&(rows, columns)| {
            // The loaders take their share of the registers, and need more for each line.
            let widest = match self.computed {
                [None, None] if self.is_triple => {
                    if rows > 128 {
                        0
                    } else {
                        128
                    }
                }
                [None, None] => 256,
                [Some(_), None] if rows == 64 => 128,
                _ if rows > 128 => 0,
                _ => 64,
            };
            self.product.rows + 64 > rows
                && columns <= widest.min(self.product.columns.next_multiple_of(self.column_group))
        })
    }

    /// The tile, and the same with a halo if that copies less and each block has whole filters.
    fn with_halo(&self, tile: Tile) -> impl Iterator<Item = Tile> + use<> {
        let taps = self.product.taps;
        let shared = self
            .halo
            .as_ref()
            .filter(|_| self.steps.is_multiple_of(taps * tile.split))
            .map(|halo| {
                let copies = tile.persistent.map_or(self.steps / tile.split / taps, |_| usize::MAX);
                // The swizzle repeats after eight lines.
                Tile { taps, lines: (tile.rows + halo.reach).next_multiple_of(8), copies, ..tile }
            });
        let saves = |tile: &Tile| tile.lines <= MAX_LINES && tile.lines_a_step() < tile.rows;
        [tile].into_iter().chain(shared.filter(saves))
    }

    /// The tile with the most stages, within these, that lets so many blocks be resident.
    fn deepest(&self, tile: Tile, stages: RangeInclusive<usize>, resident: usize) -> Option<Tile> {
        let fits = |tile: &Tile| {
            tile.room(self.machine) >= resident
                && tile.shared_bytes(self.machine) <= self.machine.block_shared_bytes
        };
        stages.map(|stages| Tile { stages, ..tile }).rfind(fits)
    }

    fn one_off_tiles(&self) -> impl Iterator<Item = Tile> {
        let splits = [1, 2, 4, 8].into_iter().filter(|&split| split <= self.steps);
        let sides = self.sides().filter(|side| side.0.max(side.1) <= 128);
        let shapes = sides.flat_map(move |side| splits.clone().map(move |split| (side, split)));
        let tiles = shapes.map(|((rows, columns), split)| Tile {
            split,
            ..Tile::new(rows, columns, self.is_triple)
        });
        let tiles = tiles.filter(|tile| !tile.borrows_registers());
        tiles.flat_map(|tile| self.with_halo(tile)).flat_map(move |tile| {
            let steps = self.steps.div_ceil(tile.split);
            let most = if tile.has_halo() { MAX_STAGES_WITH_HALO } else { MAX_STAGES };
            let stages = steps.min(3)..=steps.min(most);
            [1, 2, 4]
                .into_iter()
                .filter_map(move |blocks| self.deepest(tile, stages.clone(), blocks))
        })
    }

    fn persistent_tiles(&self) -> impl Iterator<Item = Tile> {
        let ways = [(false, 0), (true, 0), (false, self.steps)];
        let ways = ways.into_iter().flat_map(|way| [1, 2, 3].map(|each| (each, way)));
        let tiles = self.sides().flat_map(move |(rows, columns)| {
            ways.clone().map(move |(each, (paired, kept_steps))| Tile {
                persistent: Some(each),
                paired,
                kept_steps,
                ..Tile::new(rows, columns, self.is_triple)
            })
        });
        let tiles = tiles.flat_map(|tile| self.with_halo(tile)).filter_map(|tile| {
            let most = if tile.has_halo() { MAX_STAGES_WITH_HALO } else { 8 };
            self.deepest(tile, 3..=most, tile.persistent?)
        });
        tiles.filter(|tile| {
            let may_pair = !self.is_computed() && self.steps > 2 && tile.columns >= 128;
            let may_keep = self.is_packed
                && !self.is_triple
                && self.product.batch == 1
                && self.across(tile) <= self.machine.multiprocessors / 4;
            // With room to spare, blocks crowd on some multiprocessors and leave others idle.
            let needs_room =
                Some(self.shares(tile).div_ceil(self.machine.multiprocessors)) >= tile.persistent;
            self.spare_registers(tile).is_some()
                && needs_room
                && (self.machine.has_wgmma || !(tile.paired || tile.borrows_registers()))
                && (tile.persistent == Some(1) || !(tile.borrows_registers() || self.is_computed()))
                && (!tile.paired || (may_pair && tile.persistent < Some(3)))
                && (!tile.is_stationary() || may_keep)
        })
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, split, stages, .. } = self;
        write!(f, "tile {rows}x{columns}, split {split}, stages {stages}")?;
        if let Some(each) = self.persistent {
            write!(f, ", persistent {each}")?;
        }
        let traits = [
            (self.paired, "paired"),
            (self.is_stationary(), "stationary"),
            (self.has_halo(), "halo"),
            (self.alone, "alone"),
        ];
        traits.iter().filter(|each| each.0).try_for_each(|each| write!(f, ", {}", each.1))
    }
}
