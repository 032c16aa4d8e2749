//! Chooses how flash attention is shared among blocks and warps.

use std::fmt;

use super::choice::Chooser;
use crate::analysis::{Attention, Product, instructions};
use crate::element::{Context, LINE_BYTES};
use crate::machine::Machine;

#[derive(Clone, Copy)]
pub struct Problem {
    /// All the leading axes together.
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// The width of the queries and keys, and of the values, each padded to a multiple of 16.
    pub head: usize,
    pub width: usize,
    /// The instructions that a score takes.
    pub instructions: usize,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    /// In one step.
    pub keys: usize,
    pub key_warps: usize,
    pub uses_wgmma: bool,
}

impl Shape {
    pub fn threads(&self) -> usize {
        2 * self.rows * self.key_warps
    }
}

impl Problem {
    pub fn of(cx: Context, attention: &Attention) -> Self {
        let (graph, domain) = (cx.graph, &cx.group().domain);
        let (leading, matrix) = domain.split_at(domain.len() - 2);
        let depth =
            |result| Product::of(graph, result).expect("attention is two products").channels;
        let chain = attention.chain.iter().filter_map(|&value| graph.producer(value));
        let masks = attention.side_operands(graph).filter(|&x| graph.ty(x).elements() > 1).count();
        Self {
            heads: leading.iter().product(),
            queries: matrix[0],
            keys: depth(cx.group().root()),
            head: depth(attention.scores).next_multiple_of(16),
            width: matrix[1].next_multiple_of(16),
            instructions: chain.map(|node| instructions(&node.op, 2).min(4)).sum::<usize>()
                + 8 * masks,
        }
    }

    pub fn blocks(&self, shape: &Shape) -> usize {
        self.heads * self.queries.div_ceil(shape.rows)
    }

    pub fn steps(&self, shape: &Shape) -> usize {
        self.keys.div_ceil(shape.keys)
    }

    pub fn shared_bytes(&self, shape: &Shape) -> usize {
        let [head, width] = [self.head, self.width].map(|width| width.div_ceil(64) * LINE_BYTES);
        let operands = shape.rows * head + self.steps(shape).min(2) * shape.keys * (head + width);
        // The partial sums take the operands' place, and the first KiB allows for alignment.
        1024 + operands.max(shape.key_warps * shape.rows * (self.width + 8) * 4)
    }

    pub fn choose(&self, cx: Context, chooser: &mut Chooser) -> Shape {
        let mut shapes = Vec::new();
        for (rows, key_warps) in
            [(16, 4), (16, 8), (32, 2), (32, 4), (32, 8), (64, 1), (64, 2), (64, 4), (128, 1)]
        {
            let in_one_step = self.keys.div_ceil(key_warps).next_multiple_of(16);
            for warp_keys in [32, 64, 128].map(|most| in_one_step.min(most)) {
                let uses_wgmma = key_warps == 1 && cx.machine.has_wgmma;
                shapes.push(Shape { rows, keys: warp_keys * key_warps, key_warps, uses_wgmma });
            }
        }
        shapes.retain(|shape| {
            self.shared_bytes(shape) <= cx.machine.block_shared_bytes
                && self.registers(shape) <= 255.min(65_536 / shape.threads())
        });
        let Self { heads, queries, keys, head, width, .. } = self;
        let problem = format!("{} {heads}x{queries}x{keys} head {head}, {width}", cx.label());
        chooser.choose(problem, shapes, |shape| self.microseconds(shape, cx.machine))
    }

    /// The occupancy: the blocks that run at once on a multiprocessor.
    pub fn resident(&self, shape: &Shape, machine: &Machine) -> usize {
        let by_registers = 65_536 / (shape.threads() * self.registers(shape).max(96));
        let room = (machine.shared_bytes / self.shared_bytes(shape)).min(by_registers);
        room.clamp(1, self.blocks(shape).div_ceil(machine.multiprocessors))
    }

    fn registers(&self, shape: &Shape) -> usize {
        let scores = shape.keys / shape.key_warps / 2;
        let for_each_score = if self.instructions > 8 { 2 } else { 1 };
        48 + scores / 2 + scores * for_each_score + self.width.next_multiple_of(64) / 2
    }

    fn microseconds(&self, shape: &Shape, machine: &Machine) -> f64 {
        const CYCLES_ALONE: f64 = 2.5;
        const BYTES_A_MICROSECOND: f64 = 60e3;
        const LOAD_LATENCY: f64 = 0.3;
        let (steps, scores) = (self.steps(shape), shape.keys / shape.key_warps / 2);
        let blocks = self.blocks(shape).div_ceil(machine.multiprocessors);
        let rounds = blocks.div_ceil(self.resident(shape, machine));

        let step_bytes = shape.keys * (self.head + self.width) * 2;
        let multiplying =
            scores * (self.head + self.width) / if shape.uses_wgmma { 64 } else { 16 };
        let copying = step_bytes / shape.threads() / 2;
        let step = 60 + scores * (self.instructions + 6) + multiplying + copying + self.width / 2;
        let finishing = 60 + shape.rows * self.width / shape.threads() * (3 * shape.key_warps + 4);
        let sharing = (blocks * shape.threads()) as f64 / 128.0;
        let cycles = (steps * step + finishing) as f64 * (rounds as f64 * CYCLES_ALONE + sharing);
        let loading = (blocks * steps * step_bytes) as f64 / BYTES_A_MICROSECOND;
        let computing = cycles / machine.cycles_a_microsecond;
        let overlapped = if steps > 2 { computing.min(loading) } else { 0.0 };
        computing + loading - overlapped + (rounds * steps.min(2)) as f64 * LOAD_LATENCY
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queries {}, keys {}, key warps {}", self.rows, self.keys, self.key_warps)
    }
}
