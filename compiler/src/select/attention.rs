//! Chooses how flash attention is shared among blocks and warps.

use std::fmt;

use graphshot_ir::Value;

use super::choice::Chooser;
use crate::analysis::{Attention, Product, instructions};
use crate::element::{CHUNK_BYTES, Context, Evaluator, LINE_BYTES};
use crate::fuse::Multiplier;
use crate::index::{Index, Variable, maps};
use crate::machine::Machine;

/// The threads that copy keys and values in a pipeline.
pub const PRODUCERS: usize = 128;
/// The fewest keys that are worth a block of their own.
const LEAST_KEYS_IN_A_SPLIT: usize = 256;
const MOST_SPLITS: usize = 64;
const MOST_SHARING_HEADS: usize = 128;
/// What a causal mask leaves of the time.
const RAGGED_SHARE: f64 = 0.6;

#[derive(Clone, Copy)]
pub struct Problem {
    pub multiplier: Multiplier,
    /// All the leading axes together. With few queries, so many neighbours as have the same keys and
    /// values count as one head, which has all their queries.
    pub heads: usize,
    pub sharing: usize,
    pub queries: usize,
    pub keys: usize,
    /// The width of the queries and keys, and of the values, each padded to a multiple of 16.
    pub head: usize,
    pub width: usize,
    /// The blocks that share a query's keys, as in flash decoding. The last to end merges their results.
    pub splits: usize,
    /// The instructions that a score takes.
    instructions: usize,
    /// Whether keys and values lie in memory as they are multiplied.
    is_copied: bool,
    /// Whether each query has its own range of visible keys, as under a causal mask.
    is_ragged: bool,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    /// In one step.
    pub keys: usize,
    pub key_warps: usize,
    pub method: Method,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// `mma.sync`.
    Warps,
    /// `wgmma`.
    Warpgroups,
    /// As in FlashAttention-3: one warpgroup copies, and the others take turns at the tensor cores.
    Pipeline { stages: usize },
}

impl Shape {
    /// The threads that multiply.
    pub fn consumers(&self) -> usize {
        2 * self.rows * self.key_warps
    }

    pub fn threads(&self) -> usize {
        self.consumers() + if self.is_pipeline() { PRODUCERS } else { 0 }
    }

    pub fn is_pipeline(&self) -> bool {
        matches!(self.method, Method::Pipeline { .. })
    }

    /// The registers of a pipeline's producers, and of its consumers. Two blocks of 64 rows share a
    /// multiprocessor.
    pub fn register_shares(&self) -> [usize; 2] {
        match self.rows {
            64 => [40, 216],
            128 => [72, 216],
            _ => [32, 160],
        }
    }
}

impl Problem {
    pub fn of(cx: Context, attention: &Attention) -> Self {
        let (graph, domain, result) = (cx.graph, &cx.group().domain, cx.group().root());
        let (leading, matrix) = domain.split_at(domain.len() - 2);
        let depth =
            |result| Product::of(graph, result).expect("attention is two products").channels;
        let (multiplier, head) =
            (Multiplier::on_tensor_cores(cx.piece, result), depth(attention.scores));
        // Most steps need no mask, if the visible keys are known.
        let visible = cx.piece.visible_keys.get(&result);
        let skipped = if visible.is_some() { attention.masking(graph) } else { &[] };
        let chain = attention.chain.iter().filter(|value| !skipped.contains(value));
        let chain = chain.filter_map(|&value| graph.producer(value));
        let masks = attention.side_operands(graph).filter(|&x| graph.ty(x).elements() > 1).count();
        let is_copied = |operand: Value, axes_from_last: usize| {
            let (mut probe, shape) = (Evaluator::new(cx), graph.shape(operand));
            let (element, axis) = (
                probe.element(operand, &maps::axis_variables(shape)),
                shape.len() - axes_from_last,
            );
            probe.dag.as_load(element).is_some_and(|(load, dtype)| {
                dtype == multiplier.dtype()
                    && load.at.pace(Variable::Axis(axis)) == 1.0
                    && (shape[axis] * dtype.size()).is_multiple_of(CHUNK_BYTES)
            })
        };
        let sharing =
            if matrix[0] <= Product::GEMV_ROWS { sharing_heads(cx, attention) } else { 1 };
        let whole = Self {
            multiplier,
            heads: leading.iter().product::<usize>() / sharing,
            sharing,
            queries: matrix[0] * sharing,
            keys: depth(result),
            head: head.next_multiple_of(16),
            width: matrix[1].next_multiple_of(16),
            splits: 1,
            instructions: chain.map(|node| instructions(&node.op, 2).min(4)).sum::<usize>()
                + if skipped.is_empty() { 8 } else { 1 } * masks,
            is_copied: is_copied(attention.keys, 2) && is_copied(attention.values, 1),
            is_ragged: visible.is_some_and(|&x| graph.shape(x).iter().nth_back(1) > Some(&1)),
        };
        // Tuning cannot choose this, since a split takes other buffers.
        let splits = (1..=(whole.keys / LEAST_KEYS_IN_A_SPLIT).clamp(1, MOST_SPLITS))
            .map(|splits| Self { splits, ..whole });
        let timed = splits.map(|problem| (problem, problem.least_microseconds(cx.machine)));
        timed.min_by(|a, b| a.1.total_cmp(&b.1)).expect("one split is always possible").0
    }

    pub fn blocks(&self, shape: &Shape) -> usize {
        self.heads * self.queries.div_ceil(shape.rows) * self.splits
    }

    /// Whether it is as in decoding, where a block waits for its keys and values, and for little else.
    pub fn has_few_queries(&self) -> bool {
        self.queries / self.sharing <= Product::GEMV_ROWS
    }

    /// One for each 16 queries, whatever the shape is, if blocks share their keys.
    pub fn counters(&self) -> usize {
        if self.splits > 1 { self.heads * self.queries.div_ceil(16) } else { 0 }
    }

    /// Where a mask leaves few keys, fewer blocks share them, so that each has about so many steps.
    pub fn least_steps(&self, shape: &Shape) -> usize {
        LEAST_KEYS_IN_A_SPLIT.div_ceil(shape.keys)
    }

    /// Over all the keys.
    pub fn steps(&self, shape: &Shape) -> usize {
        self.keys.div_ceil(shape.keys)
    }

    pub fn stages(&self, shape: &Shape) -> usize {
        match shape.method {
            Method::Pipeline { stages } => stages,
            _ if self.splits == 1 => self.steps(shape).min(2),
            _ => self.steps(shape).div_ceil(self.splits).max(self.least_steps(shape)).min(2),
        }
    }

    pub fn shared_bytes(&self, shape: &Shape) -> usize {
        let bytes =
            |width: usize| (width * self.multiplier.dtype().size()).next_multiple_of(LINE_BYTES);
        let [head, width] = [self.head, self.width].map(bytes);
        let operands = shape.rows * head + self.stages(shape) * shape.keys * (head + width);
        // The partial sums take the operands' place, and the first KiB allows for alignment.
        1024 + operands.max(shape.key_warps * shape.rows * (self.width + 8) * 4)
    }

    fn shapes(&self, machine: &Machine) -> Vec<Shape> {
        let has_wgmma = machine.has_wgmma && matches!(self.multiplier, Multiplier::Narrow(_));
        let mut shapes = Vec::new();
        let mut add = |rows, key_warps, method, widths: &[usize]| {
            let in_one_step = self.keys.div_ceil(key_warps).next_multiple_of(16);
            let steps = widths.iter().map(|&most| in_one_step.min(most) * key_warps);
            shapes.extend(steps.map(|keys| Shape { rows, keys, key_warps, method }));
        };
        let is_wide = self.head.max(self.width) * self.multiplier.dtype().size() > 256;
        let widths: &[usize] = match self.has_few_queries() {
            // Their copies take the registers that longer steps would need.
            true if self.multiplier.dtype().size() > 2 => &[16],
            // They have few shapes to choose from, and one must fit a small shared memory.
            true if !machine.has_wgmma => &[16, 32, 64],
            _ if is_wide => &[16, 32, 64],
            _ => &[32, 64, 128],
        };
        for (rows, key_warps) in
            [(16, 4), (16, 8), (32, 2), (32, 4), (32, 8), (64, 1), (64, 2), (64, 4), (128, 1)]
        {
            let method =
                if key_warps == 1 && has_wgmma { Method::Warpgroups } else { Method::Warps };
            add(rows, key_warps, method, widths);
        }
        // The widest heads in f32 fit no other, nor do a few queries in Turing's shared memory.
        let is_tight = is_wide || machine.block_shared_bytes <= 64 << 10;
        for rows in [16, 32].into_iter().filter(|_| is_tight) {
            add(rows, 1, Method::Warps, &[16]);
        }
        let has_pipeline = has_wgmma && self.is_copied && !self.has_few_queries();
        for stages in [2, 3, 4].into_iter().filter(|_| has_pipeline) {
            add(64, 1, Method::Pipeline { stages }, &[128]);
            add(128, 1, Method::Pipeline { stages }, &[64, 80, 128]);
            add(192, 1, Method::Pipeline { stages }, &[64, 96, 128]);
        }
        shapes.retain(|shape| {
            let registers = match shape.is_pipeline() {
                true => shape.register_shares()[1] + 16,
                false => 255.min(65_536 / shape.threads()),
            };
            // A pipeline has its barriers besides, and a split its flag.
            self.shared_bytes(shape) + 128 * usize::from(shape.is_pipeline() || self.splits > 1)
                <= machine.block_shared_bytes
                && self.registers(shape) <= registers
                && (!shape.is_pipeline() || self.steps(shape) > 2)
                && (!self.has_few_queries() || shape.rows < 2 * self.queries.max(16))
        });
        shapes
    }

    pub fn choose(&self, cx: Context, chooser: &mut Chooser) -> Shape {
        let Self { heads, queries, keys, head, width, .. } = self;
        let mut problem = format!("{} {heads}x{queries}x{keys} head {head}, {width}", cx.label());
        problem += match self.multiplier {
            Multiplier::Tf32 => ", tf32",
            Multiplier::TripleTf32 => ", exact",
            _ => "",
        };
        chooser
            .choose(problem, self.shapes(cx.machine), |shape| self.microseconds(shape, cx.machine))
    }

    /// The occupancy: the blocks that run at once on a multiprocessor.
    pub fn resident(&self, shape: &Shape, machine: &Machine) -> usize {
        if shape.is_pipeline() {
            return if shape.rows == 64 { 2 } else { 1 };
        }
        let by_registers = 65_536 / (shape.threads() * self.registers(shape).max(96));
        let room = (machine.shared_bytes / self.shared_bytes(shape)).min(by_registers);
        room.clamp(1, self.blocks(shape).div_ceil(machine.multiprocessors))
    }

    fn registers(&self, shape: &Shape) -> usize {
        let scores = shape.keys / shape.key_warps / 2;
        let for_each_score = if self.instructions > 8 { 2 } else { 1 };
        let weights = match self.multiplier {
            Multiplier::Narrow(_) => scores / 2,
            _ => 48,
        };
        48 + weights + scores * for_each_score + self.width.next_multiple_of(64) / 2
    }

    fn least_microseconds(&self, machine: &Machine) -> f64 {
        const MERGING: f64 = 1.5;
        const PARTIAL_BYTES_A_MICROSECOND: f64 = 1e6;
        let partial_bytes = (self.splits * self.heads * self.queries * self.width * 4) as f64;
        let merging = MERGING + partial_bytes / PARTIAL_BYTES_A_MICROSECOND;
        let times =
            self.shapes(machine).into_iter().map(|shape| self.microseconds(&shape, machine));
        times.fold(f64::INFINITY, f64::min) + if self.splits > 1 { merging } else { 0.0 }
    }

    fn microseconds(&self, shape: &Shape, machine: &Machine) -> f64 {
        const CYCLES_ALONE: f64 = 2.5;
        const BYTES_A_MICROSECOND: f64 = 60e3;
        const LOAD_LATENCY: f64 = 0.3;
        let (steps, scores) =
            (self.steps(shape).div_ceil(self.splits), shape.keys / shape.key_warps / 2);
        if let Method::Pipeline { stages } = shape.method {
            // With few keys most steps are masked, and the loads of a mask stall both warpgroups.
            let stalls = if self.keys < 1024 { 1.5 } else { 1.0 };
            return stalls * self.pipeline_cycles(shape, stages, machine)
                / machine.cycles_a_microsecond;
        }
        let blocks = self.blocks(shape).div_ceil(machine.multiprocessors);
        let (rounds, both) =
            (blocks.div_ceil(self.resident(shape, machine)), self.head + self.width);
        let step_bytes = shape.keys * both * self.multiplier.dtype().size();
        let multiplying = match (shape.method, self.multiplier) {
            (Method::Warpgroups, _) => scores * both / 64,
            (_, Multiplier::Tf32) => scores * both / 3,
            (_, Multiplier::TripleTf32) => scores * both * 3 / 2,
            _ => scores * both / 16,
        };
        let copying = step_bytes / shape.threads() / 2;
        let step = 60 + scores * (self.instructions + 6) + multiplying + copying + self.width / 2;
        let finishing = 60 + shape.rows * self.width / shape.threads() * (3 * shape.key_warps + 4);
        let sharing = (blocks * shape.threads()) as f64 / 128.0;
        let cycles = (steps * step + finishing) as f64 * (rounds as f64 * CYCLES_ALONE + sharing);
        let loading = (blocks * steps * step_bytes) as f64 / BYTES_A_MICROSECOND;
        let computing = cycles / machine.cycles_a_microsecond;
        let overlapped = if steps > 2 { computing.min(loading) } else { 0.0 };
        let time = computing + loading - overlapped + (rounds * steps.min(2)) as f64 * LOAD_LATENCY;
        // Threads that wait their turn leave less room for the GEMVs that would start early.
        let crowding = if self.has_few_queries() { shape.threads() as f64 * 5e-3 } else { 0.0 };
        crowding + time * if self.is_ragged && blocks > 1 { RAGGED_SHARE } else { 1.0 }
    }

    fn pipeline_cycles(&self, shape: &Shape, stages: usize, machine: &Machine) -> f64 {
        let multiplying = shape.keys * (self.head + self.width.next_multiple_of(64)) / 32;
        let softening = 100 + shape.keys * (self.instructions + 6) + self.width / 2;
        let (warpgroups, waiting) = (shape.rows / 64, [300, 30, 0][stages - 2]);
        // A step of so many warpgroups on one multiprocessor. One's products hide another's softmax.
        let step = |together: usize| {
            (multiplying + softening).max(together * multiplying.max(softening * 3 / 5))
                + 240 * together
                + waiting
        };
        let steps = self.steps(shape).div_ceil(self.splits);
        let block =
            |together| (steps * step(together) + 4000 + 8 * (self.head + self.width)) as f64;
        let blocks = self.blocks(shape) as f64 / machine.multiprocessors as f64;
        let fits_twice = 2 * self.shared_bytes(shape) < machine.shared_bytes;
        // A block with one warpgroup copies all the keys for it alone.
        let (together, each) = match warpgroups {
            1 if fits_twice && blocks > 1.0 => (2.0, 1.08 * block(2)),
            _ => (1.0, block(warpgroups)),
        };
        match self.is_ragged {
            // The longest blocks start first, and the others fill in around them.
            true => (each * RAGGED_SHARE * blocks / together).max((each + block(warpgroups)) / 2.0),
            false => each * (blocks / together).ceil(),
        }
    }
}

/// How many neighbouring heads read the same keys and values, as in grouped-query attention.
fn sharing_heads(cx: Context, attention: &Attention) -> usize {
    let (graph, domain) = (cx.graph, &cx.group().domain);
    let leading = &domain[..domain.len() - 2];
    let heads: usize = leading.iter().product();
    let all_share = |&count: &usize| {
        let (mut probe, first) = (Evaluator::new(cx), Index::named("group", heads / count) * count);
        [attention.keys, attention.values].into_iter().all(|x| {
            let shape = graph.shape(x);
            let matrix = maps::axis_variables(&shape[shape.len() - 2..]);
            let [of_first, of_any] = [first.clone(), first.clone() + Index::named("head", count)]
                .map(|head| [maps::unravel(&head, leading), matrix.clone()].concat())
                .map(|point| probe.element(x, &maps::broadcast(&point, shape)));
            of_first == of_any
        })
    };
    let counts = (2..=heads.min(MOST_SHARING_HEADS)).filter(|&count| heads.is_multiple_of(count));
    counts.rev().find(all_share).unwrap_or(1)
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queries {}, keys {}, ", self.rows, self.keys)?;
        match self.method {
            Method::Pipeline { stages } => write!(f, "pipeline of {stages}"),
            _ => write!(f, "key warps {}", self.key_warps),
        }
    }
}
