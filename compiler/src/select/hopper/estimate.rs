//! The time that a Hopper kernel takes with a tile.

use super::tile::{Problem, Tile};
use crate::element::LINE_BYTES;

impl Problem<'_> {
    /// The blocks of a large product that a multiprocessor has at once, if there are enough.
    fn resident(&self, tile: &Tile) -> usize {
        const REGISTERS: usize = 1 << 16;
        // Left to itself the assembler takes about so many, for the sums and the early loads.
        let by_registers = REGISTERS / (self.threads(tile) * (tile.columns + 8));
        let most = if self.is_computed() { 1 } else { 3 };
        tile.persistent.unwrap_or(by_registers.min(tile.room(self.machine)).clamp(1, most))
    }

    /// The time of the busiest multiprocessor, in a large product.
    pub fn streaming_microseconds(&self, tile: &Tile) -> f64 {
        let (Tile { rows, columns, .. }, shares) = (*tile, self.shares(tile));
        let (busy, uses_of_weights) = match tile.persistent {
            Some(each) if tile.is_stationary() => {
                (self.blocks(tile).div_ceil(each), shares.div_ceil(self.blocks(tile)))
            }
            _ => (self.machine.multiprocessors, 1 + usize::from(tile.paired)),
        };
        // Where there is room, both blocks of a pair may land on one multiprocessor.
        let together = if tile.paired { self.resident(tile) } else { 1 };
        let tiles = (shares.div_ceil(busy * together) * together) as f64;
        let resident = (self.resident(tile) as f64).min(tiles);
        // Weights come in one piece, and cost less than gathered lines.
        let fetched = (tile.lines_a_step() + columns * 2 / 3 / uses_of_weights) * LINE_BYTES;
        let fullness = shares as f64 / (tiles * self.machine.multiprocessors as f64);
        // It takes as long as the slowest of: the tensor cores, the L2 cache, the way from there to
        // one multiprocessor, the latency of a copy, the barriers of a step, and the loaders.
        let step = [
            (rows * (columns + 32)) as f64 * 1.9e-5,
            fetched as f64 * fullness / 55e3,
            tile.stage_bytes() as f64 / 95e3,
            0.9 / (resident * tile.stages as f64),
            0.17 / resident,
            self.loading(tile) as f64 * 7e-6,
        ];
        let sharing = match (tile.paired, tile.is_stationary()) {
            (true, _) => 0.02,
            (_, true) => -0.01,
            _ => 0.0,
        };
        let multiplying = self.steps as f64 * (step.into_iter().fold(0.0, f64::max) + sharing);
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
    pub fn microseconds(&self, tile: &Tile) -> f64 {
        let Tile { rows, columns, split, stages, .. } = *tile;
        let (all_blocks, steps) = (self.blocks(tile), self.steps.div_ceil(split));
        // A cluster lies within one group of multiprocessors, so large ones leave some idle.
        let blocks =
            all_blocks.div_ceil(if split >= 4 { 120 } else { self.machine.multiprocessors });
        let is_computed = self.is_computed();
        let rounds = blocks.div_ceil(tile.room(self.machine).min(if is_computed { 1 } else { 4 }));
        let load_rounds = if is_computed { steps.div_ceil(self.steps_at_once(tile)) } else { 0 };
        let epilogue = columns / 2 * self.epilogue / split;
        let is_split = usize::from(split > 1);
        let late_steps = steps.saturating_sub(stages);
        let terms = [
            (all_blocks * steps * tile.stage_bytes(), 3.1e-8),
            (blocks * (steps * tile.lines_a_step() + late_steps * columns) * LINE_BYTES, 1.2e-6),
            (blocks * steps * rows * columns, 2.3e-6),
            (blocks, 0.18),
            (rounds, 0.69),
            (rounds * steps, if tile.has_halo() { 0.07 } else { 0.09 }),
            (rounds * (steps.div_ceil(stages) - 1), 0.3),
            (rounds * columns / split, 3e-3),
            (rounds * epilogue, 1.2e-3),
            (blocks * rows / 64 * epilogue, 1.8e-4),
            (rounds * is_split, 0.33),
            (blocks * is_split * rows * columns, 1.2e-4),
            (usize::from(split == 8), 0.31),
            (rows / 64, 0.3),
            (usize::from(tile.alone), 0.1),
            (blocks * steps * self.loading(tile), 1.1e-5),
            (rounds * load_rounds, 0.3),
        ];
        terms.iter().map(|&(count, each)| count as f64 * each).sum()
    }
}
