//! The design of a product on any GPU since Ampere: a multistage GEMM on `cp.async`, which
//! multiplies by `mma.sync` or with no tensor cores.

use std::fmt;

use super::choice::Chooser;
use crate::analysis::Product;
use crate::element::{COLUMN_GROUP, Context, Corner, Depth, LINE_BYTES, loaded_order};
use crate::fuse::Multiplier;
use crate::machine::Machine;

/// For each height of a tile, its greatest width.
const WIDEST: [(usize, usize); 3] = [(32, 96), (64, 128), (128, 64)];
/// The steps between two barriers, and how many such rounds shared memory holds.
const PIPELINES: &[(usize, usize)] =
    &[(1, 3), (1, 4), (1, 6), (2, 3), (2, 4), (3, 3), (3, 4), (4, 3)];

pub struct Design<'c> {
    pub multiplier: Multiplier,
    pub depth: Depth<'c>,
    pub tile: Tile,
    pub is_backwards: bool,
    /// Whether half the warps copy after they multiply. That delays the copies, which only a long
    /// product in large tiles can afford.
    pub staggers: bool,
}

#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
    pub stages: usize,
    /// The steps between two barriers.
    pub at_once: usize,
}

impl<'c> Design<'c> {
    pub fn choose(cx: Context<'c>, is_backwards: bool, chooser: &mut Chooser) -> Self {
        let (product, multiplier) = (cx.products()[0], cx.multiplier(&cx.products()[0]));
        let dtype = multiplier.dtype();
        let depth =
            Depth::new(cx.products(), LINE_BYTES / dtype.size(), |x| loaded_order(x, dtype));
        let tile = Tile::choose(cx, &product, depth.steps(), chooser);
        let staggers = tile.rows >= 64 && depth.steps() >= 32;
        Self { multiplier, depth, tile, is_backwards, staggers }
    }
}

impl Tile {
    fn choose(cx: Context, product: &Product, steps: usize, chooser: &mut Chooser) -> Self {
        let widest = product.columns.next_multiple_of(COLUMN_GROUP);
        let sides = WIDEST.into_iter().flat_map(|(rows, most)| {
            (COLUMN_GROUP..=widest.min(most)).step_by(COLUMN_GROUP).map(move |side| (rows, side))
        });
        let tiles = sides.flat_map(|(rows, columns)| {
            PIPELINES.iter().filter(|way| way.0 <= steps).map(move |&(at_once, rounds)| {
                let stages = at_once * rounds.min(steps.div_ceil(at_once) + 1);
                Self { rows, columns, stages, at_once }
            })
        });
        let multiplier = cx.multiplier(product);
        let tiles = tiles.filter(|tile| {
            let suits = match multiplier {
                Multiplier::Double => tile.depth_warps() == 2 && tile.at_once <= 2,
                // Such a step is long, and each copy of it takes a third of a second to compile.
                Multiplier::TripleTf32 => tile.at_once == 1,
                _ => true,
            };
            suits && tile.shared_bytes(multiplier) <= cx.machine.block_shared_bytes
        });
        let exact = if multiplier.rounds() { "" } else { ", exact" };
        chooser.choose(format!("{} {product} steps {steps}{exact}", cx.label()), tiles, |tile| {
            tile.microseconds(product, steps, multiplier, cx.machine)
        })
    }

    pub fn depth_warps(&self) -> usize {
        if self.rows == 32 { 4 } else { 2 }
    }

    fn stage_bytes(&self) -> usize {
        (self.rows + self.columns) * LINE_BYTES
    }

    /// The warps' partial sums take the stages' place.
    pub fn shared_bytes(&self, multiplier: Multiplier) -> usize {
        let sums = self.depth_warps() * self.rows * (self.columns + 4);
        (self.stages * self.stage_bytes()).max(sums * multiplier.sum_type().size())
    }

    /// The time of the busiest multiprocessor.
    fn microseconds(
        &self,
        product: &Product,
        steps: usize,
        multiplier: Multiplier,
        machine: &Machine,
    ) -> f64 {
        const A100_SHARED_BYTES: usize = 164 << 10;
        const BYTES_A_MICROSECOND: f64 = 70e3;
        const LOAD_LATENCY: f64 = 0.6;
        const BETWEEN_BARRIERS: f64 = 0.15;
        const STORING_A_RESULT: f64 = 1e-4;
        let blocks =
            Corner::count(product, [self.rows, self.columns]).div_ceil(machine.multiprocessors);
        let room = A100_SHARED_BYTES.min(machine.shared_bytes) / self.shared_bytes(multiplier);
        let rounds = blocks.div_ceil(room.clamp(1, 3));
        let loading = (blocks * steps * self.stage_bytes()) as f64 / BYTES_A_MICROSECOND;
        let waiting =
            (rounds * steps) as f64 * (LOAD_LATENCY / (self.stages - self.at_once) as f64);
        let storing = (blocks * self.rows * self.columns) as f64 * STORING_A_RESULT;
        let round = LOAD_LATENCY + steps.div_ceil(self.at_once) as f64 * BETWEEN_BARRIERS;
        // A larger tile loads fewer operands from shared memory for each of its products.
        let results = (self.rows + 16) * (self.columns + 16);
        let cycles_a_result = match multiplier {
            Multiplier::Narrow(_) | Multiplier::Tf32 | Multiplier::Bytes(_) => 0.0,
            Multiplier::Double => 0.1,
            Multiplier::TripleTf32 => 0.15,
            Multiplier::Plain(_) => 0.22,
        };
        let multiplying =
            (blocks * steps * results) as f64 * cycles_a_result / machine.cycles_a_microsecond;
        loading.max(waiting).max(multiplying) + storing + rounds as f64 * round
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tile {}x{}, stages {} by {}", self.rows, self.columns, self.stages, self.at_once)
    }
}
