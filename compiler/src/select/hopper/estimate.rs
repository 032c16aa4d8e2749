//! The time that a Hopper kernel takes with a tile.

use std::cmp::{max_by, min_by};

use super::tile::{Problem, Tile};
use crate::analysis::Estimate;
use crate::element::LINE_BYTES;

/// The share of a tile's start and its stores that other resident blocks do not hide.
const EXPOSED: f64 = 0.2;

impl Problem<'_> {
    /// The occupancy in a large product: the blocks that a multiprocessor has at once, at most.
    fn resident(&self, tile: &Tile) -> usize {
        const REGISTERS: usize = 1 << 16;
        // Left to itself the assembler takes about so many, for the sums and the early loads.
        let by_registers = REGISTERS / (self.threads(tile) * (tile.sums() + tile.columns / 2 + 8));
        let most = if self.is_computed() { 1 } else { 3 };
        tile.persistent.unwrap_or(by_registers.min(tile.room(self.machine)).clamp(1, most))
    }

    /// The time of the busiest multiprocessor, in a large product.
    pub fn streaming_estimate(&self, tile: &Tile) -> Estimate {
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
        // Weights come in one piece, and cost less than gathered lines. An activation costs more.
        let right = if self.is_packed || self.computed[1].is_some() {
            columns * 2 / 3
        } else {
            columns * 4 / 3
        };
        let fetched = (tile.lines_a_step() + right / uses_of_weights) * LINE_BYTES;
        let fullness = shares as f64 / (tiles * self.machine.multiprocessors as f64);
        // A step takes as long as the slowest of: the tensor cores, the L2 cache, the way from there
        // to one multiprocessor, the latency of a copy, the barriers, and the loaders.
        let limits = [
            match self.machine.has_wgmma {
                true => ("streaming.multiplied_result", (rows * (columns + 32)) as f64, 1.9e-5),
                // Shared memory takes four cycles over the 512 bytes of an `ldmatrix`.
                false => ("streaming.loaded_matrix", tile.loaded_matrices() as f64, 2.3e-3),
            },
            ("streaming.l2_byte", fetched as f64 * fullness, 1.0 / 55e3),
            ("streaming.staged_byte", tile.stage_bytes() as f64, 1.0 / 95e3),
            ("streaming.copy_latency", 1.0 / (resident * tile.stages as f64), 0.9),
            ("streaming.barrier", 1.0 / resident, 0.17),
            ("streaming.triple_line", tile.triple_lines() as f64, 5.5e-4),
            ("streaming.loader_instruction", self.loading(tile) as f64, 7e-6),
        ];
        let slowest = limits.into_iter().max_by(|a, b| (a.1 * a.2).total_cmp(&(b.1 * b.2)));
        let step = [
            slowest.expect("there are limits"),
            ("streaming.triple_barrier", f64::from(tile.is_triple) / resident, 0.15),
            ("streaming.paired_step", tile.paired.into(), 0.02),
            ("streaming.stationary_saving", -f64::from(tile.is_stationary()), 0.01),
        ];
        let stores = [
            ("streaming.stored_instruction", (rows * columns * (self.epilogue + 6)) as f64, 6e-6),
            ("streaming.store_latency", 1.0, 0.2),
        ];
        let start = [("streaming.block_start", tile.persistent.is_none().into(), 2.0)];

        // How many steps, stores and starts a tile pays for depends on which of them overlap.
        let phases = [&step[..], &stores, &start];
        let times = phases.map(|terms| Estimate::sum(terms).microseconds);
        let time = |counts: &[f64; 3]| counts.iter().zip(times).map(|(n, each)| n * each).sum();
        let by_time = |a: &[f64; 3], b: &[f64; 3]| f64::total_cmp(&time(a), &time(b));
        let steps = self.steps as f64;
        let in_turn = [steps, 1.0, 1.0].map(|count| count / resident);
        let longest = max_by(in_turn, max_by([steps, 0.0, 0.0], [0.0, 1.0, 0.0], by_time), by_time);
        let exposed = min_by(in_turn, [0.0, 1.0, 1.0], by_time);
        let paid = |phase: usize| {
            let repeats = tiles * (longest[phase] + EXPOSED * exposed[phase]);
            phases[phase].iter().map(move |&(name, count, weight)| (name, repeats * count, weight))
        };
        Estimate::sum(&Vec::from_iter((0..phases.len()).flat_map(paid)))
    }

    /// The instructions that the loaders take for a step.
    fn loading(&self, tile: &Tile) -> usize {
        let lines = self.computed.iter().zip([tile.rows, tile.columns]);
        lines.map(|(cost, lines)| cost.unwrap_or(0) * lines * 64).sum()
    }

    /// The time of the busiest multiprocessor, less what every tile takes, in a small product.
    pub fn estimate(&self, tile: &Tile) -> Estimate {
        let Tile { rows, columns, split, stages, .. } = *tile;
        let (all_blocks, steps) = (self.blocks(tile), self.steps.div_ceil(split));
        // A cluster lies within one group of multiprocessors, so large ones reach 120 of 132.
        let all = self.machine.multiprocessors;
        let reached = if split >= 4 { all - all / 11 } else { all };
        let blocks = all_blocks.div_ceil(reached);
        let is_computed = self.is_computed();
        let rounds = blocks.div_ceil(tile.room(self.machine).min(if is_computed { 1 } else { 4 }));
        let load_rounds = if is_computed { steps.div_ceil(self.steps_at_once(tile)) } else { 0 };
        let epilogue = columns / 2 * self.epilogue / split;
        let is_split = usize::from(split > 1);
        let exchanged = blocks * is_split * rows * columns;
        let late_steps = steps.saturating_sub(stages);
        let lines = steps * tile.lines_a_step() + late_steps * columns;
        // A warpgroup that has a multiprocessor to itself has none to hide its splitting behind.
        let lone_blocks = if rows == 64 && rounds == blocks { blocks } else { 0 };
        let terms = [
            ("hopper.l2_byte", all_blocks * steps * tile.stage_bytes(), 3.1e-8),
            ("hopper.awaited_byte", blocks * lines * LINE_BYTES, 1.2e-6),
            match self.machine.has_wgmma {
                true => ("hopper.multiplied_result", blocks * steps * rows * columns, 2.3e-6),
                false => ("hopper.loaded_matrix", blocks * steps * tile.loaded_matrices(), 2e-3),
            },
            ("hopper.triple_line", blocks * steps * tile.triple_lines(), 4.5e-4),
            ("hopper.lone_triple_line", lone_blocks * steps * tile.triple_lines(), 2.4e-4),
            ("hopper.block", blocks, 0.18),
            ("hopper.round", rounds, 0.69),
            match tile.has_halo() {
                true => ("hopper.step_with_halo", rounds * steps, 0.07),
                false => ("hopper.step", rounds * steps, 0.09),
            },
            ("hopper.refill", rounds * (steps.div_ceil(stages) - 1), 0.3),
            ("hopper.stored_column", rounds * columns / split, 3e-3),
            ("hopper.epilogue_latency", rounds * epilogue, 1.2e-3),
            ("hopper.epilogue_issue", blocks * rows / 64 * epilogue, 1.8e-4),
            ("hopper.split_round", rounds * is_split, 0.33),
            match self.machine.has_wgmma {
                true => ("hopper.exchanged_sum", exchanged, 1.2e-4),
                false => ("hopper.exchanged_sum_of_warps", exchanged, 2.1e-4),
            },
            ("hopper.cluster_of_eight", usize::from(split == 8), 0.31),
            ("hopper.warpgroup", rows / 64, 0.3),
            ("hopper.alone", usize::from(tile.alone), 0.1),
            ("hopper.loader_instruction", blocks * steps * self.loading(tile), 1.1e-5),
            ("hopper.loader_round", rounds * load_rounds, 0.3),
        ];
        Estimate::sum(&terms.map(|(name, count, weight)| (name, count as f64, weight)))
    }
}
