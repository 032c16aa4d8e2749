//! The kernel of a product on Hopper or later, around the pipeline in `cuda/hopper.cuh`.

use super::instructions::{for_warpgroups, for_warps};
use super::loader::{Chunk, Loader, packed_weights, weights_of_tile};
use super::operators::type_name;
use super::{Kernel, Printer};
use crate::element::{
    COLUMN_GROUP, Context, Corner, Evaluator, LOADER, Phase, STALLED, STEP, Side, Stored, THREAD,
    Write, has_work,
};
use crate::index::{Atom, Condition, Index};
use crate::select::hopper::Design;
use crate::select::hopper::tile::{LOADERS, Tile};
use crate::select::hopper::tma::Copied;

const BARRIER: &str = include_str!("cuda/barrier.cuh");
const PIPELINE: &str = include_str!("cuda/hopper.cuh");
const WARPS: &str = include_str!("cuda/hopper_warps.cuh");
const TRIPLE: &str = include_str!("cuda/hopper_triple.cuh");

/// One instruction multiplies this much of a line.
const SLICE_BYTES: usize = 32;
/// A thread's results in one group of columns.
const RESULTS_AT_ONCE: usize = 16;

pub fn emit(cx: Context, design: &Design, writes: &[Write]) -> Kernel {
    let mut eval = Evaluator::new(cx);
    let chunks = design.chunks(&mut eval);
    let stored = design.epilogue(&mut eval, writes);
    let places = stored.iter().flat_map(|each| each.mask.indices().iter().chain([&each.at]));
    let early = eval.dag.early_atoms(places);

    let mut out = Printer::new(&eval);
    let mut is_wanted = has_work(&stored, design.shares, design.launch.cluster);
    if design.tile.persistent.is_none() {
        out.leave_unless(&std::mem::take(&mut is_wanted));
    } else if out.waits_for(&is_wanted) {
        out.line("wait_to_copy();");
    }
    let status = out.signature.status();
    out.line(format!("Pipeline pipeline({status});"));
    design.print_copier(&mut out, &is_wanted);
    if !design.computed.is_empty() {
        design.print_loaders(&mut out, &is_wanted, &chunks);
    }
    let results_at_once = RESULTS_AT_ONCE / if cx.group().halves.is_some() { 2 } else { 1 };
    design.print_consumers(&mut out, &is_wanted, &stored, &early, results_at_once * writes.len());

    out.code.definitions = design.support();
    Kernel::new(&[cx], "tensor-core", design.launch, out)
}

impl Design<'_> {
    fn loaders(&self) -> usize {
        if self.computed.is_empty() { 0 } else { LOADERS }
    }

    /// What multiplies the stages, and the header that defines it.
    fn consumer(&self) -> (String, &'static str) {
        match self.held_slices {
            0 if self.tile.is_triple => ("TripleConsumer{pipeline}".into(), TRIPLE),
            0 => ("pipeline".into(), ""),
            held => (format!("WarpConsumer<{held}>{{pipeline}}"), WARPS),
        }
    }

    fn loads_in_one_go(&self) -> bool {
        self.steps_at_once * self.tile.split >= self.depth.steps()
    }

    /// A loader's chunks, for each of the steps that it takes at once.
    fn chunks(&self, eval: &mut Evaluator) -> Vec<Vec<Chunk>> {
        let first = match self.loads_in_one_go() {
            true => (self.rank.clone() * self.depth.steps()).div_rem(self.tile.split).0,
            false => Index::named(STEP, self.depth.steps()),
        };
        let loader = |&side: &Side| Loader {
            side,
            depth: &self.depth,
            corner: &self.corner,
            multiplier: self.multiplier,
            lines: if side == Side::Left { self.tile.rows } else { self.tile.columns },
            thread: Index::named(LOADER, LOADERS),
        };
        let loaders: Vec<_> = self.computed.iter().map(loader).collect();
        let step =
            |i: usize| loaders.iter().flat_map(|l| l.chunks(eval, &(first.clone() + i))).collect();
        (0..self.steps_at_once).map(step).collect()
    }

    fn epilogue(&self, eval: &mut Evaluator, writes: &[Write]) -> Vec<Stored> {
        let Tile { rows, columns, split, .. } = self.tile;
        let (thread, groups) = (Index::named(THREAD, 2 * rows), columns / COLUMN_GROUP);
        let mut stored = Vec::new();
        // A warp has eight rows of a group of columns at a time, and a thread eight columns.
        let mut store = |eighth: Index, group: Index, lane: &Index, nth: Index, sum, mask| {
            let (row, run) = lane.div_rem(4);
            // TMA does not shuffle the columns, so then a thread has two of each eight.
            let (pair, second) = nth.div_rem(2);
            let within = match self.right {
                Some(_) => pair * 8usize + run * 2usize + second,
                None => run * 8usize + &nth,
            };
            let (row, column) = (eighth * 8usize + row, group * COLUMN_GROUP + within);
            let (corner, row, mask) = match &self.halo {
                Some(halo) => {
                    let (row, is_result) = halo.row(&(self.corner.row.clone() + row));
                    (Corner { row, ..self.corner.clone() }, Index::ZERO, is_result.and(&mask))
                }
                None => (self.corner.clone(), row, mask),
            };
            stored.extend(corner.stored(eval, writes, [&row, &column], sum, &mask));
        };
        if split == 1 {
            let (warp, lane) = thread.div_rem(32);
            for (lower, nth) in (0..columns / 2).map(|sum| (sum / 8 % 2, sum / 16 * 8 + sum % 8)) {
                let sum = ("sums", nth / 2 * 4 + 2 * lower + nth % 2);
                let eighth = warp.clone() * 2usize + lower;
                store(eighth, (nth / 8).into(), &lane, (nth % 8).into(), sum, Condition::ALWAYS);
            }
            return stored;
        }
        let runs = rows / split * columns / 8;
        let totals =
            if runs >= 2 * rows { runs.div_ceil(2 * rows) * 8 } else { runs.div_ceil(rows) * 4 };
        for total in 0..totals {
            let (half, run, mask) = if runs >= 2 * rows {
                let run = thread.clone() + total / 8 * 2 * rows;
                ((total / 4 % 2).into(), run.clamped(runs), Condition::below(&run, runs))
            } else {
                let unit = thread.clone() + total / 4 * 2 * rows;
                let (half, run) = unit.clamped(2 * runs).div_rem(runs);
                (half, run, Condition::below(&unit, 2 * runs))
            };
            let (warp, lane) = run.div_rem(32);
            let (eighth, group) = warp.div_rem(groups);
            let eighth = self.rank.clone() * (rows / split / 8) + eighth;
            let nth = half * 4usize + total % 4;
            store(eighth, group, &lane, nth, ("totals", total), mask);
        }
        stored
    }

    fn print_copier(&self, out: &mut Printer, is_wanted: &Condition) {
        // The taps that share a copy come in a row, and the weights lie tap by tap.
        let (steps, halo) = (self.depth.steps(), self.halo.as_ref());
        let (channels, tap) = Index::named(STEP, steps).div_rem(self.tile.taps);
        let step = tap * (steps / self.tile.taps) + channels;
        out.open("if (pipeline.warp_start >= CONSUMERS + LOADERS)");
        if self.tile.borrows_registers() {
            out.line("give_registers();");
            out.line("if (pipeline.warp_start > CONSUMERS + LOADERS) return;");
        }
        let copied = self.copied.as_deref().unwrap_or_default();
        let size = self.multiplier.dtype().size();
        let is_in_f16 = self.tile.is_triple || size == 1;
        let mut map = |copied: &Copied, lines: usize| {
            let recipe = copied.recipe(lines, halo);
            let recipe = if is_in_f16 { Copied::as_f16(recipe) } else { recipe };
            let map = out.signature.tensor_map(&copied.view, recipe);
            out.line(format!("prefetch_map({map});"));
            map
        };
        let maps = Vec::from_iter(copied.iter().map(|copied| map(copied, self.tile.lines)));
        let right_map = self.right.as_ref().map(|right| {
            let lines = if right.is_across { self.depth.step } else { self.tile.columns };
            map(right, lines / (1 + usize::from(self.tile.paired)))
        });
        let in_map_units =
            |position: Index| if is_in_f16 { (position * size).div_rem(2).0 } else { position };

        self.open_tiles(out, is_wanted);
        out.open("const auto fill = [&](int i, bool is_early)");
        out.line("const int step = pipeline.first_step + i;");
        let mut copies = Vec::new();
        for ((copied, map), segment) in copied.iter().zip(&maps).zip(&self.depth.segments) {
            let local_step = step.clone() - segment.first_step;
            let position = local_step.clamped(segment.steps) * self.depth.step;
            let mut coordinates = copied.coordinates(segment, &self.corner, &position, halo);
            coordinates[0] = in_map_units(coordinates[0].clone());
            let coordinates = Vec::from_iter(coordinates.iter().map(|at| out.pinned(at)));
            copies.push((
                Condition::within(&local_step, segment.steps),
                copied.call(map, &coordinates),
            ));
        }
        let left_bytes = if copied.is_empty() { "0" } else { "LEFT_BYTES" };
        if let Some(map) = right_map {
            let Corner { batch, column, .. } = &self.corner;
            let at =
                [&in_map_units(step * self.depth.step), column, batch].map(|at| out.pinned(at));
            out.line(format!("pipeline.full(i).arrive_and_expect({left_bytes} + RIGHT_BYTES);"));
            copies.push((
                Condition::ALWAYS,
                format!("pipeline.copy_right(i, {map}, {});", at.join(", ")),
            ));
        } else if !self.computed.contains(&Side::Right) {
            let (from, bytes) =
                weights_of_tile(&self.depth, &self.corner, self.tile.columns, &step);
            let (from, bytes) = (out.index(&from), out.index(&bytes));
            let weights = packed_weights(out, &self.depth, self.multiplier);
            out.line(format!("pipeline.start(i, {left_bytes}, {weights} + ({from}), {bytes});"));
        } else {
            out.line(format!("pipeline.full(i).arrive_and_expect({left_bytes});"));
        }
        out.line("if (is_early) wait_to_copy();");
        if halo.is_some() {
            out.line("if (!pipeline.copies_left(i)) return;");
        }
        copies.iter().for_each(|(is_here, call)| out.line_if(is_here, call));
        out.close(";");
        out.line("pipeline.copy(fill);");
        self.close_tiles(out);
        out.line("pipeline.drain();");
        out.line("return;");
        out.close("");
    }

    fn print_loaders(&self, out: &mut Printer, is_wanted: &Condition, steps: &[Vec<Chunk>]) {
        let runs: Vec<_> = steps.iter().flatten().map(|chunk| chunk.lanes.clone()).collect();
        out.open("if (pipeline.warp_start >= CONSUMERS)");
        out.line("const int loader = thread - CONSUMERS;");
        out.line("if (REFILLS) pipeline.join_cluster();");
        match self.tile.persistent {
            Some(_) => out.wait(&[], 0),
            None => out.wait(&runs.concat(), 48),
        }
        self.open_tiles(out, is_wanted);
        let end = if self.loads_in_one_go() { "1" } else { "pipeline.steps" };
        out.open(format!("for (int done = 0; done < {end}; done += {})", steps.len()));
        out.line("const int step = pipeline.first_step + done;");
        out.define_runs(&runs);
        for (ahead, chunks) in steps.iter().enumerate() {
            out.open(format!("if (const int i = done + {ahead}; i < pipeline.steps)"));
            out.line("pipeline.acquire(i);");
            chunks.iter().for_each(|c| c.print_put(out, ["pipeline.left(i)", "pipeline.right(i)"]));
            out.line("pipeline.publish(i);");
            out.close("");
        }
        out.close("");
        self.close_tiles(out);
        out.line("return;");
        out.close("");
    }

    fn print_consumers(
        &self,
        out: &mut Printer,
        is_wanted: &Condition,
        stored: &[Stored],
        early: &[Atom],
        batch: usize,
    ) {
        let roots = |stored: &[Stored]| Vec::from_iter(stored.iter().map(|stored| stored.scalar));
        let is_persistent = self.tile.persistent.is_some();
        let registers = self.spare_registers.min(if is_persistent { 64 } else { 32 });
        if self.tile.borrows_registers() {
            out.line("take_registers();");
        }
        if !is_persistent {
            out.prefetch(&roots(stored), Phase::Start, registers);
            out.pin(early);
        }
        if self.tile.split > 1 {
            out.line("const auto routes = pipeline.routes();");
        }
        out.line("pipeline.join_cluster();");
        out.wait(&[], 0);
        self.open_tiles(out, is_wanted);
        out.prefetch(&roots(stored), Phase::AfterWait, registers);
        out.line("Sum sums[SUMS] = {};");
        out.line(format!("{}.multiply(sums);", self.consumer().0));
        if self.tile.split > 1 {
            out.line("Sum totals[TOTALS];");
            out.line("pipeline.exchange(routes, sums, totals);");
        } else if stored.iter().any(|stored| out.dag.only_rounds_a_variable(stored.scalar)) {
            out.line("settle(sums);");
        }
        // A load cannot move above a store, so each batch of results starts the next one's loads.
        let batches: Vec<_> = stored.chunks(batch).collect();
        for (place, batch) in batches.iter().enumerate() {
            let ahead = roots(&batches[place..batches.len().min(place + 2)].concat());
            for phase in [Phase::AfterWait, Phase::Start] {
                out.prefetch(&ahead, phase, 16);
            }
            out.store(batch);
        }
        self.close_tiles(out);
    }

    /// A persistent block goes through the shares that are wanted, as if it were each one's block.
    fn open_tiles(&self, out: &mut Printer, is_wanted: &Condition) {
        if self.tile.persistent.is_some() {
            let shares = self.shares;
            out.open(format!("for (int block = blockIdx.x; block < {shares}; block += gridDim.x)"));
        }
        if *is_wanted != Condition::ALWAYS {
            let is_wanted = out.condition(is_wanted);
            out.line(format!("if (!({is_wanted})) continue;"));
        }
    }

    fn close_tiles(&self, out: &mut Printer) {
        if self.tile.persistent.is_some() {
            out.line("pipeline.next_tile();");
            out.close("");
        }
    }

    fn support(&self) -> String {
        let Tile { rows, columns, split, stages, persistent, paired, .. } = self.tile;
        let (persistent, stationary) = (persistent.is_some(), self.tile.is_stationary());
        let (steps, loaders) = (self.depth.steps(), self.loaders());
        // Lines that are mostly padding need not all be multiplied.
        let filled = self.depth.segments.iter().map(|segment| match self.copied {
            Some(_) => segment.product.channels,
            None => segment.product.padded_depth(segment.order),
        });
        let filled =
            filled.max().unwrap_or(0).min(self.depth.step) * self.multiplier.dtype().size();
        let slices = filled.div_ceil(SLICE_BYTES);
        let Tile { taps, lines, .. } = self.tile;
        let (left_stages, width) =
            (self.tile.left_stages(), self.depth.segments[0].product.filter_width());
        let apart = |back| self.halo.iter().flat_map(|halo| halo.tap_lines.iter().rev()).nth(back);
        let [across, down] = [0, 1].map(|back| apart(back).unwrap_or(&0));
        let (is_triple, is_across) =
            (self.tile.is_triple, self.right.as_ref().is_some_and(|x| x.is_across));
        format!(
            "constexpr int ROWS = {rows}, COLUMNS = {columns}, SPLIT = {split}, STAGES = {stages};\n\
             constexpr int STEPS = {steps}, SLICES = {slices}, LOADERS = {loaders}, STALLED = {STALLED};\n\
             constexpr bool PERSISTENT = {persistent}, PAIRED = {paired}, STATIONARY = {stationary};\n\
             constexpr bool IS_TRIPLE = {is_triple}, ACROSS = {is_across};\n\
             constexpr int TAPS = {taps}, LEFT_LINES = {lines}, LEFT_STAGES = {left_stages};\n\
             constexpr int TAPS_ACROSS = {width}, LINES_ACROSS = {across}, LINES_DOWN = {down};\n\
             using Sum = {};\n\n\
             {}\n{}{BARRIER}\n{PIPELINE}{}",
            type_name(self.multiplier.sum_type()),
            for_warps(self.multiplier),
            for_warpgroups(self.multiplier, columns, is_across),
            self.consumer().1,
        )
    }
}
