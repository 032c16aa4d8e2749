//! The kernel of a product on any GPU since Ampere, around the pipeline in `cuda/ampere.cuh`.

use std::fmt;

use graphshot_ir::DType;

use super::loader::Loader;
use super::{CHUNK_BYTES, COLUMN_GROUP, LINE_BYTES, instructions, moments, weights};
use crate::MULTIPROCESSORS;
use crate::codegen::Context;
use crate::codegen::evaluate::{BLOCK, Evaluator, THREAD};
use crate::codegen::kernel::{Frame, Kernel, Launch};
use crate::codegen::print::Printer;
use crate::codegen::scalar::{Phase, STEP};
use crate::codegen::tiles::{Corner, Depth, Side};
use crate::index::{Condition, Index};
use crate::layout::{Pool, Write};
use crate::product::Product;

const PIPELINE: &str = include_str!("../cuda/ampere.cuh");
const THREADS: usize = 256;

#[derive(Clone, Copy)]
struct Tile {
    rows: usize,
    columns: usize,
    stages: usize,
    /// The steps between two barriers.
    at_once: usize,
}

pub fn generate(cx: Context, writes: &[Write], is_backwards: bool, pool: &mut Pool) -> Kernel {
    let (dtype, product) = (super::operand_type(cx), cx.products()[0]);
    let order = |product: &Product| super::loaded_order(product, CHUNK_BYTES / dtype.size());
    let depth = Depth::new(cx, LINE_BYTES / dtype.size(), order);
    let is_packed = cx.products().iter().all(|product| cx.constants.contains(product.right));
    let tile = Tile::choose(cx, &product, depth.steps());
    let Tile { rows, columns, stages, at_once } = tile;
    let blocks = Corner::count(&product, [rows, columns]);
    let corner = Corner::of(&product, [rows, columns], &Index::named(BLOCK, blocks), is_backwards);

    let (thread, step) = (Index::named(THREAD, THREADS), Index::named(STEP, depth.steps()));
    let (mut eval, mut chunks, mut stored) = (Evaluator::new(cx), Vec::new(), Vec::new());
    for (side, lines) in [(Side::Left, rows), (Side::Right, if is_packed { 0 } else { columns })] {
        let loader =
            Loader { side, depth: &depth, corner: &corner, dtype, lines, thread: thread.clone() };
        chunks.extend(loader.chunks(&mut eval, &step));
    }
    for total in 0..rows * columns / THREADS {
        let first = (thread.clone() + total / 4 * THREADS) * 4usize;
        let ((row, column), sum) =
            ((first + total % 4).div_rem(columns), format!("totals[{total}]"));
        stored.extend(corner.stored(&mut eval, writes, [&row, &column], sum, &Condition::ALWAYS));
    }

    let mut out = Printer::new(&eval.dag);
    out.open("const auto fill = [&](int step)");
    if is_packed {
        let weights = out.signature.packed(weights::add(cx, &depth, dtype, pool));
        let (from, bytes) = weights::for_tile(&depth, &corner, columns, &step);
        let (from, bytes) = (out.index(&from), out.index(&bytes));
        out.line(format!("copy_weights(step, {weights} + ({from}), {bytes});"));
    }
    let operands = ["left_of(step)", "right_of(step)"];
    let fills =
        chunks.iter().map(|c| (c.address(&mut out, operands), Condition::ALWAYS, &c.lanes[..]));
    let fills: Vec<_> = fills.collect();
    super::print_fills(&mut out, &fills);
    out.close(";");
    let roots: Vec<_> = stored.iter().map(|stored| stored.scalar).collect();
    out.wait(&roots, 16);
    out.prefetch(&roots, Phase::AfterWait, 16);
    out.line("float totals[TOTALS];");
    if cx.moments().next().is_some() {
        print_with_moments(&mut out);
    } else {
        out.line("multiply(fill, [](int) {}, totals);");
    }
    out.store(&stored);

    let support = format!(
        "constexpr int ROWS = {rows}, COLUMNS = {columns}, STAGES = {stages}, STEPS = {};\n\
         constexpr int AT_ONCE = {at_once}, DEPTH_WARPS = {};\nconstexpr bool IS_TF32 = {};\n\n{}\n{PIPELINE}",
        depth.steps(),
        tile.depth_warps(),
        dtype == DType::F32,
        instructions::for_warps(dtype),
    ) + &moments::support(cx, dtype);
    let launch = Launch { shared_bytes: tile.shared_bytes(), ..Launch::new(blocks, THREADS) };
    Kernel::new(cx, Frame { kind: "tensor-core", support, launch }, out, pool)
}

/// A warp for each 16 rows takes their moments. The barriers that end `multiply` publish them.
fn print_with_moments(out: &mut Printer) {
    out.line("__shared__ Moments moments[ROWS];");
    out.line("const float* const region0 = &moments[0].sum;");
    out.line("MomentsOfLines lines;");
    out.open("const auto measure = [&](int step)");
    out.line("const int first = thread / 32 * 16;");
    out.line("if (first < ROWS) lines.add(left_of(step), first, step);");
    out.open("for (int lower = 0; lower < 2 && first < ROWS && step == STEPS - 1; lower++)");
    out.line("const Moments own = lines.finish(lower);");
    out.line("if (thread % 4 == 0) moments[first + 8 * lower + thread % 32 / 4] = own;");
    out.close("");
    out.close(";");
    out.line("multiply(fill, measure, totals);");
}

impl Tile {
    fn choose(cx: Context, product: &Product, steps: usize) -> Self {
        let widest = product.columns.next_multiple_of(COLUMN_GROUP);
        let sides = [
            (32, 32),
            (32, 64),
            (32, 96),
            (64, 32),
            (64, 64),
            (64, 96),
            (64, 128),
            (128, 32),
            (128, 64),
        ];
        let tiles =
            sides.into_iter().filter(|side| side.1 <= widest).flat_map(|(rows, columns)| {
                let ways =
                    [(1, 3), (1, 4), (1, 6), (2, 3), (2, 4), (3, 3), (3, 4), (4, 3)].into_iter();
                ways.filter(|way| way.0 <= steps).map(move |(at_once, rounds): (usize, usize)| {
                    let stages = at_once * rounds.min(steps.div_ceil(at_once) + 1);
                    Self { rows, columns, stages, at_once }
                })
            });
        // The moments of a norm may take eight more bytes for each row.
        let tiles =
            tiles.filter(|tile| tile.shared_bytes() + 8 * tile.rows <= cx.arch.shared_bytes());
        cx.choose(format!("{product} steps {steps}"), tiles, |tile| {
            tile.microseconds(product, steps)
        })
    }

    fn depth_warps(&self) -> usize {
        if self.rows == 32 { 4 } else { 2 }
    }

    fn stage_bytes(&self) -> usize {
        (self.rows + self.columns) * LINE_BYTES
    }

    /// The warps' partial sums take the stages' place.
    fn shared_bytes(&self) -> usize {
        (self.stages * self.stage_bytes())
            .max(self.depth_warps() * self.rows * (self.columns + 4) * 4)
    }

    /// The time of the busiest multiprocessor.
    fn microseconds(&self, product: &Product, steps: usize) -> f64 {
        const BYTES_A_MICROSECOND: f64 = 70e3;
        const LOAD_LATENCY: f64 = 0.6;
        const BETWEEN_BARRIERS: f64 = 0.15;
        let blocks = Corner::count(product, [self.rows, self.columns]).div_ceil(MULTIPROCESSORS);
        let rounds = blocks.div_ceil((164 * 1024 / self.shared_bytes()).min(3));
        let loading = (blocks * steps * self.stage_bytes()) as f64 / BYTES_A_MICROSECOND;
        let waiting =
            (rounds * steps) as f64 * (LOAD_LATENCY / (self.stages - self.at_once) as f64);
        let storing = (blocks * self.rows * self.columns) as f64 * 1e-4;
        loading.max(waiting)
            + storing
            + rounds as f64
                * (LOAD_LATENCY + steps.div_ceil(self.at_once) as f64 * BETWEEN_BARRIERS)
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tile {}x{}, stages {} by {}", self.rows, self.columns, self.stages, self.at_once)
    }
}
