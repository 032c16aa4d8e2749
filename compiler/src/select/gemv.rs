//! The design of a GEMV: a few rows times weights, in the time that it takes to read those once.
//!
//! A block takes a few tiles of columns through the whole depth, and its warps take turns at the steps.

use std::fmt;

use super::choice::Chooser;
use super::direct::Walk;
use super::{Launch, scatter};
use crate::analysis::{CELL_TERMS, Packing};
use crate::element::{CHUNK_BYTES, COLUMN_GROUP, Context, Depth, LINE_BYTES};
use crate::fuse::Multiplier;
use crate::machine::{Machine, WARP};

pub const TILE_COLUMNS: usize = 16;
/// How much of the left operand a block holds at once, unless one step for each warp takes more.
const SLAB_BYTES: usize = 32 << 10;
const MOST_SUMS: usize = 64;
/// More weights than this do not stay in the L2 cache from one replay to the next.
const CACHED_BYTES: usize = 32 << 20;

pub struct Design<'c> {
    pub depth: Depth<'c>,
    pub problem: Problem,
    pub shape: Shape,
    /// Whether the weights should leave the cache first, so that activations and caches of keys stay.
    pub is_read_once: bool,
    /// For each of the group's updates, the walk that copies its data.
    pub copies: Vec<Walk>,
}

#[derive(Clone, Copy)]
pub struct Problem {
    pub rows: usize,
    pub tiles: usize,
    pub steps: usize,
    pub multiplier: Multiplier,
    pub weights: Weights,
}

#[derive(Clone, Copy)]
pub enum Weights {
    /// With what they are packed for.
    Lines(Multiplier),
    Cells(Packing),
}

impl Weights {
    pub fn step_terms(self) -> usize {
        match self {
            Self::Lines(multiplier) => LINE_BYTES / multiplier.dtype().size(),
            Self::Cells(packing) => packing.cells * CELL_TERMS,
        }
    }

    /// A unit is one step of one tile, which is what a warp copies and multiplies at once.
    pub fn unit_bytes(self) -> usize {
        match self {
            Self::Lines(_) => TILE_COLUMNS * LINE_BYTES,
            Self::Cells(packing) => packing.cells * packing.cell_bytes(),
        }
    }

    /// How long a unit keeps a warp busy, against one of lines.
    fn work(self) -> usize {
        if let Self::Cells(packing) = self { 2 * packing.cells } else { 1 }
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub tiles: usize,
    pub warps: usize,
    /// The units in a warp's ring.
    pub stages: usize,
}

impl<'c> Design<'c> {
    pub fn choose(cx: Context<'c>, chooser: &mut Chooser) -> Self {
        let product = cx.products()[0];
        let weights = match cx.piece.quantized.get(&product.right).and_then(|x| x.packing) {
            Some(packing) => Weights::Cells(packing),
            None => Weights::Lines(Multiplier::of_weights(cx.piece, product.result)),
        };
        let depth =
            Depth::new(cx.products(), weights.step_terms(), |product| product.dense_order());
        let problem = Problem {
            rows: product.rows,
            tiles: product.columns.next_multiple_of(COLUMN_GROUP) / TILE_COLUMNS,
            steps: depth.steps(),
            multiplier: cx.multiplier(&product),
            weights,
        };
        let is_read_once = weight_bytes(cx) > CACHED_BYTES;
        let name = format!("{} {product} steps {}, gemv", cx.label(), problem.steps);
        let shape = chooser
            .choose(name, problem.shapes(cx.machine), |x| problem.microseconds(x, cx.machine));
        let copy = |scatter| scatter::elementwise(cx, scatter, cx.graph.shape(scatter));
        let copies = cx.group().updates.iter().map(|update| copy(update.scatter)).collect();
        Self { depth, problem, shape, is_read_once, copies }
    }
}

/// Of all the piece's GEMVs.
fn weight_bytes(cx: Context) -> usize {
    let groups = cx.fusion.kernels.iter().map(|groups| cx.fusion.group(groups[0]));
    let products = groups.filter(|group| group.is_gemv()).flat_map(|group| group.products());
    products.map(|x| cx.constant_bytes(x.right, x.depth() * x.columns, cx.factor_type(&x))).sum()
}

impl Problem {
    /// The steps that a warp takes.
    fn rounds(&self, shape: &Shape) -> usize {
        self.steps.div_ceil(shape.warps)
    }

    /// What one step takes of one row of the left operand, in shared memory.
    fn left_step_bytes(&self) -> usize {
        self.weights.step_terms() * self.multiplier.dtype().size()
    }

    /// The rounds whose part of the left operand is in shared memory at once.
    fn slab_rounds(&self, shape: &Shape) -> usize {
        let most = (SLAB_BYTES / (self.rows * shape.warps * self.left_step_bytes())).max(1);
        self.rounds(shape).div_ceil(self.rounds(shape).div_ceil(most))
    }

    pub fn slab_steps(&self, shape: &Shape) -> usize {
        (self.slab_rounds(shape) * shape.warps).min(self.steps)
    }

    pub fn slabs(&self, shape: &Shape) -> usize {
        self.rounds(shape).div_ceil(self.slab_rounds(shape))
    }

    /// The threads that load one row of the left operand: whole warps, or a power of two within one.
    pub fn threads_of_a_row(&self, shape: &Shape) -> usize {
        match shape.warps / self.rows {
            0 => 1 << (shape.warps * WARP / self.rows).ilog2(),
            warps => warps * WARP,
        }
    }

    /// A warp's sums take its ring's place in the end.
    pub fn ring_bytes(&self, shape: &Shape) -> usize {
        (shape.stages * self.weights.unit_bytes())
            .max(self.rows * shape.tiles * TILE_COLUMNS * size_of::<f32>())
    }

    pub fn launch(&self, shape: &Shape) -> Launch {
        let left_bytes =
            self.rows * (self.slab_steps(shape) * self.left_step_bytes() + CHUNK_BYTES);
        let shared_bytes = shape.warps * self.ring_bytes(shape) + left_bytes;
        Launch { shared_bytes, ..Launch::new(self.tiles.div_ceil(shape.tiles), shape.warps * WARP) }
    }

    fn shapes(&self, machine: &Machine) -> Vec<Shape> {
        let sums = if self.multiplier.rounds() { self.rows.div_ceil(8) * 4 } else { self.rows * 2 };
        let mut shapes = Vec::new();
        for tiles in [1, 2, 4, 8].into_iter().filter(|&n| n <= self.tiles && n * sums <= MOST_SUMS)
        {
            for most in [4, 6, 8, 16] {
                // No more warps than take as few rounds, but enough to load the left operand.
                let warps = self.steps.div_ceil(self.steps.div_ceil(most)).max(4.min(self.rows));
                let units = self.steps.div_ceil(warps) * tiles;
                let stages = [2, 4, 6, 8, 12].map(|stages| stages.min(units));
                shapes.extend(stages.map(|stages| Shape { tiles, warps, stages }));
            }
        }
        // The reductions of a norm take some shared memory besides.
        shapes.retain(|shape| self.launch(shape).shared_bytes + 1024 <= machine.block_shared_bytes);
        shapes
    }

    /// The time of the busiest multiprocessor, among other kernels of this kind. Blocks that find room
    /// beside those start early, and their rings are full before their turn comes.
    pub fn microseconds(&self, shape: &Shape, machine: &Machine) -> f64 {
        const LOAD_LATENCY: f64 = 0.55;
        const BYTES_A_MICROSECOND: f64 = 120e3;
        let Launch { blocks, shared_bytes, threads, .. } = self.launch(shape);
        let blocks = blocks.div_ceil(machine.multiprocessors);
        let fitting =
            |bytes: usize| (bytes / (shared_bytes + 1024)).min(1024 / threads).min(blocks);
        let [resident, early] = [machine.shared_bytes, machine.shared_bytes * 3 / 5].map(fitting);
        let (resident, units) = (resident.max(1), self.rounds(shape) * shape.tiles);
        let (waves, block_units) = (blocks.div_ceil(resident), self.steps * shape.tiles);
        let held = (shape.warps * shape.stages).min(block_units);

        let (unit_bytes, work) = (self.weights.unit_bytes(), self.weights.work());
        let late = 1.0 - ((early + resident) * held) as f64 / (2 * blocks * block_units) as f64;
        let rate = ((resident * held * unit_bytes) as f64 / LOAD_LATENCY).min(BYTES_A_MICROSECOND);
        let reading = ((self.tiles * self.steps * unit_bytes) as f64 / machine.bytes_a_microsecond)
            .max((blocks * block_units * unit_bytes) as f64 / rate);
        let plain_rows = if self.multiplier.rounds() { 0 } else { self.rows };
        let left_bytes = self.rows * self.steps * self.left_step_bytes();
        let terms = [
            (1, 0.3),
            (usize::from(held < block_units), 0.4),
            // A block whose rings hold all its weights does nothing until the last has come.
            (usize::from(waves > 1), if held < block_units { 1.0 } else { 3.0 }),
            // Blocks land wherever there is room, and so unevenly.
            (if held < block_units { 0 } else { (blocks - 1) * block_units.pow(2) }, 5e-4),
            (units * work, 0.025),
            (units * work * plain_rows, 0.02),
            // Unpacking keeps all the warps of a multiprocessor busy.
            (blocks * block_units * (work - 1), 0.004),
            (shape.tiles, 0.075),
            (resident * shape.warps, 0.03),
            (blocks * left_bytes, 1e-5),
            (left_bytes / self.rows / self.threads_of_a_row(shape), 2e-3),
            (self.slabs(shape) - 1, 0.2),
        ];
        reading * late + terms.iter().map(|&(count, time)| count as f64 * time).sum::<f64>()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tiles, warps, stages } = self;
        write!(f, "columns {}, warps {warps}, stages {stages}", tiles * TILE_COLUMNS)
    }
}
