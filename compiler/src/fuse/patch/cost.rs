//! What a chain of layers costs, in one kernel or in one for each, and how threads share a step.

use graphshot_ir::Value;

use super::{CHUNK, Design, Layer, SIDE, Step, Work};
use crate::analysis::Estimate;
use crate::machine::WARP;

/// The cycles for which one `mma.sync` of a band and a group occupies a tensor core.
const MMA_CYCLES: usize = 13;
const BARRIER_CYCLES: f64 = 40.0;
/// Of a step's latency and its throughput, the share of the shorter that the longer does not hide.
const EXPOSED: f64 = 0.3;

/// What a warp of a dense step, or a thread of another, takes at a time.
#[derive(Clone, Copy)]
pub struct WorkItem {
    /// Bands of pixels, or pixels in a row.
    pub pixels: usize,
    /// Groups of filters, or channels.
    pub channels: usize,
    /// How many there are, along the pixels and along the channels.
    pub counts: [usize; 2],
    cost: Cycles,
}

#[derive(Clone, Copy, Default)]
struct Cycles {
    /// For which a step keeps a multiprocessor's tensor cores, shared memory and schedulers busy.
    busy: [f64; 3],
    /// That its slowest warp would take alone.
    alone: f64,
}

impl Cycles {
    fn elapsed(&self) -> f64 {
        let busiest = self.busy.into_iter().fold(0.0, f64::max);
        busiest.max(self.alone) + EXPOSED * busiest.min(self.alone)
    }
}

impl WorkItem {
    pub fn of(step: &Step, threads: usize) -> Self {
        let (epilogue, mut all) = (step.layer.cx.fused_instructions(), Vec::new());
        if step.layer.is_dense() {
            for groups in [2, 1].into_iter().filter(|&count| step.groups().is_multiple_of(count)) {
                let item = |bands| Self::dense(step, [bands, groups], threads, epilogue);
                all.extend((1..=4).map(item));
            }
        } else {
            let strips = (1..=7).filter(|&strip| step.extents[1].is_multiple_of(strip));
            let boxes = strips.flat_map(|strip| [8, 4, 2].map(|lanes| [strip, lanes]));
            let fits = |&[strip, lanes]: &[usize; 2]| {
                strip * lanes * step.layer.taps() <= 288 && lanes * step.layer.taps() <= 128
            };
            all.extend(
                boxes.filter(fits).map(|sides| Self::window(step, sides, threads, epilogue)),
            );
        }
        let best = all.into_iter().min_by(|a, b| a.cost.elapsed().total_cmp(&b.cost.elapsed()));
        best.expect("the smallest share always fits")
    }

    pub fn count(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    fn dense(step: &Step, [bands, groups]: [usize; 2], threads: usize, epilogue: usize) -> Self {
        let counts = [step.pixels().div_ceil(bands * SIDE), step.groups() / groups];
        let (units, slices) = (counts[0] * counts[1], step.slices());
        let (products, loads) = (slices * bands * groups, slices * (bands + groups));
        let finishing = 10 + bands * (40 + groups * 8 * (epilogue - 1));
        let busy = [
            (units.div_ceil(4) * products * MMA_CYCLES) as f64,
            (units * (4 * loads + 8 * bands * groups)) as f64,
            (units.div_ceil(4) * (2 * products + loads + finishing)) as f64,
        ];
        let each = 100 + (products * MMA_CYCLES).max(slices * 16) + 2 * finishing;
        let alone = (units.div_ceil(threads / WARP) * each) as f64;
        Self { pixels: bands, channels: groups, counts, cost: Cycles { busy, alone } }
    }

    fn window(step: &Step, [strip, lanes]: [usize; 2], threads: usize, epilogue: usize) -> Self {
        let (layer, counts) = (step.layer, [step.pixels() / strip, step.channels / lanes]);
        let pixels = layer.size[0] * layer.reach(1, strip).min(strip * layer.size[1]);
        let weights = if matches!(layer.work, Work::Pool(_)) { 0 } else { layer.taps() };
        let loads = pixels + weights;
        let each = 40 + loads * (1 + lanes) + strip * lanes * (layer.taps() + epilogue - 1);
        let warps = (counts[0] * counts[1]).div_ceil(WARP);
        let busy = [0, warps * (loads + strip) * lanes / 2, warps.div_ceil(4) * each];
        let alone = (warps.div_ceil(threads / WARP) * (60 + 2 * each)) as f64;
        let cost = Cycles { busy: busy.map(|cycles| cycles as f64), alone };
        Self { pixels: strip, channels: lanes, counts, cost }
    }
}

impl Design<'_, '_> {
    /// The time of the busiest multiprocessor.
    pub fn estimate(&self) -> Estimate {
        let (threads, first) = (self.choice.threads, &self.steps[0]);
        let fetching = if first.region.channels < CHUNK { 70 } else { 25 };
        let (chunks, mut total) = (first.region.chunks(), Cycles::default());
        total.busy[2] = (chunks.div_ceil(4 * WARP) * fetching) as f64;
        let mut elapsed = (chunks.div_ceil(threads) * fetching * 2) as f64;
        for step in &self.steps {
            let cost = WorkItem::of(step, threads).cost;
            elapsed += cost.elapsed() + BARRIER_CYCLES;
            total.busy.iter_mut().zip(cost.busy).for_each(|(all, cycles)| *all += cycles);
        }
        let turns = self.patches().div_ceil(self.workers()) as f64;
        let together = self.blocks().div_ceil(self.machine.multiprocessors) as f64;
        let on_busiest =
            (self.patches() * self.choice.parts).div_ceil(self.machine.multiprocessors) as f64;
        let busy = total.busy.map(|cycles| cycles * on_busiest / self.machine.cycles_a_microsecond);
        let last = &self.steps[self.steps.len() - 1];
        let moved = (16 * chunks) as f64
            + (2 * last.pixels() * last.channels) as f64 * last.layer.images_in_epilogue();
        let constants =
            (self.shared_bytes - self.steps.iter().map(|s| s.region.bytes()).sum::<usize>()) as f64;
        // The next kernel can start early only where it finds room.
        let is_crowded = 2.0 * together * self.requested_bytes() as f64
            > self.machine.shared_bytes as f64
            && 2 * self.blocks() > self.machine.multiprocessors;
        let doubled = f64::from(self.may_double_up()) * (busy[0] + busy[2]);
        Estimate::sum(&[
            ("patch.launch", 1.0, 1.5),
            ("patch.latency", turns * elapsed / self.machine.cycles_a_microsecond, 0.2),
            ("patch.tensor_cores", busy[0], 1.05),
            ("patch.shared_memory", busy[1], 0.15),
            ("patch.issue", busy[2], 0.92),
            ("patch.further_turn", turns - 1.0, 0.1),
            ("patch.moved_byte", on_busiest * moved, 1.7e-5),
            match is_crowded {
                true => ("patch.weight_byte_when_crowded", together * constants, 6e-6),
                false => ("patch.weight_byte", together * constants, 1e-6),
            },
            ("patch.crowded", is_crowded.into(), 0.2),
            ("patch.doubled_up", doubled, 0.3),
        ])
    }
}

impl Layer<'_> {
    /// The layer's time in a kernel of its own.
    pub fn microseconds(&self) -> f64 {
        // Rates are for each microsecond, and all else is in microseconds.
        const L2_BYTES: f64 = 25e6;
        const L2_RATE: f64 = 4e6;
        const DRAM_RATE: f64 = 2.8e6;
        const MMA_RATE: f64 = 2.2e8;
        const TAP_RATE: f64 = 5e6;
        const STEM_START: f64 = 2.2;
        const STEM_RESULT: f64 = 1.9e-6;
        const STEM_TAP: f64 = 6e-9;
        const GEMV_START: f64 = 0.9;
        const GEMM_START: f64 = 1.1;
        const WINDOW_START: f64 = 1.0;
        // A GEMM waits for each term of its depth, until split-K shares the rest.
        const DEPTH_LATENCY: f64 = 7e-4;
        const UNSPLIT_DEPTH: f64 = 1200.0;
        let elements = |shape: &[usize]| shape.iter().map(|&n| n as f64).product::<f64>();
        let results = elements(self.shape());
        let bytes = 2.0 * (elements(self.input_shape()) + results * self.images_in_epilogue());
        let moving = bytes / if bytes < L2_BYTES { L2_RATE } else { DRAM_RATE };
        match self.work {
            Work::Dense(product) if product.channels < CHUNK => {
                STEM_START + results * (STEM_RESULT + product.taps as f64 * STEM_TAP)
            }
            Work::Dense(product) if product.is_thin() => GEMV_START + moving,
            Work::Dense(product) => {
                let depth = product.depth() as f64;
                let waiting = GEMM_START + depth.min(UNSPLIT_DEPTH) * DEPTH_LATENCY;
                waiting + moving.max(results * depth / MMA_RATE)
            }
            _ => WINDOW_START + moving.max(results * self.taps() as f64 / TAP_RATE),
        }
    }

    /// The tensors of its result's shape that it stores, or loads besides its input.
    fn images_in_epilogue(&self) -> f64 {
        let (graph, group) = (self.cx.graph, self.cx.group());
        let is_image = |&&value: &&Value| value != self.input && graph.shape(value) == self.shape();
        (group.reads.iter().filter(is_image).count() + group.stores.len()) as f64
    }
}
