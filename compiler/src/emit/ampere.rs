//! The kernel of a product on any GPU since Ampere, around the pipeline in `cuda/ampere.cuh`.

use super::loader::{Loader, packed_weights, print_fills, weights_of_tile};
use super::operators::type_name;
use super::{Kernel, Printer, instructions};
use crate::element::{
    BLOCK, Context, Corner, Evaluator, Phase, STEP, Side, THREAD, Write, has_work,
};
use crate::fuse::Multiplier;
use crate::index::{Condition, Index};
use crate::select::Launch;
use crate::select::ampere::{Design, Tile};

const PIPELINE: &str = include_str!("cuda/ampere.cuh");
const THREADS: usize = 256;

pub fn emit(cx: Context, design: &Design, writes: &[Write]) -> Kernel {
    let (&Design { multiplier, ref depth, tile, is_backwards, staggers }, product) =
        (design, cx.products()[0]);
    let is_packed = cx.packs_weights();
    let Tile { rows, columns, stages, at_once } = tile;
    let blocks = Corner::count(&product, [rows, columns]);
    let corner = Corner::of(&product, [rows, columns], &Index::named(BLOCK, blocks), is_backwards);

    let (thread, step) = (Index::named(THREAD, THREADS), Index::named(STEP, depth.steps()));
    let (mut eval, mut chunks, mut stored) = (Evaluator::new(cx), Vec::new(), Vec::new());
    for (side, lines) in [(Side::Left, rows), (Side::Right, if is_packed { 0 } else { columns })] {
        let loader =
            Loader { side, depth, corner: &corner, multiplier, lines, thread: thread.clone() };
        chunks.extend(loader.chunks(&mut eval, &step));
    }
    for total in 0..rows * columns / THREADS {
        let first = (thread.clone() + total / 4 * THREADS) * 4usize;
        let ((row, column), sum) = ((first + total % 4).div_rem(columns), ("totals", total));
        stored.extend(corner.stored(&mut eval, writes, [&row, &column], sum, &Condition::ALWAYS));
    }

    let mut out = Printer::new(&eval);
    out.leave_unless(&has_work(&stored, blocks, 1));
    out.open("const auto fill = [&](int step)");
    if is_packed {
        let weights = packed_weights(&mut out, depth, multiplier);
        let (from, bytes) = weights_of_tile(depth, &corner, columns, &step);
        let (from, bytes) = (out.index(&from), out.index(&bytes));
        out.line(format!("copy_weights(step, {weights} + ({from}), {bytes});"));
    }
    let operands = ["left_of(step)", "right_of(step)"];
    let fills =
        chunks.iter().map(|c| (c.address(&mut out, operands), Condition::ALWAYS, &c.lanes[..]));
    let fills: Vec<_> = fills.collect();
    print_fills(&mut out, &fills);
    out.close(";");
    let roots: Vec<_> = stored.iter().map(|stored| stored.scalar).collect();
    out.wait(&roots, 16);
    out.prefetch(&roots, Phase::AfterWait, 16);
    out.line("Sum totals[TOTALS];");
    out.line("multiply(fill, totals);");
    out.store(&stored);

    let (kind, step) = match multiplier {
        Multiplier::Plain(_) => ("tiled", include_str!("cuda/step_plain.cuh")),
        Multiplier::Double => ("tensor-core", include_str!("cuda/step_double.cuh")),
        _ => ("tensor-core", include_str!("cuda/step_mma.cuh")),
    };
    out.code.definitions = format!(
        "constexpr int ROWS = {rows}, COLUMNS = {columns}, STAGES = {stages}, STEPS = {};\n\
         constexpr int AT_ONCE = {at_once}, DEPTH_WARPS = {};\nconstexpr bool STAGGERS = {staggers};\n\
         using Sum = {};\n\n{}\n{PIPELINE}\n{step}",
        depth.steps(),
        tile.depth_warps(),
        type_name(multiplier.sum_type()),
        instructions::for_warps(multiplier),
    );
    let launch =
        Launch { shared_bytes: tile.shared_bytes(multiplier), ..Launch::new(blocks, THREADS) };
    Kernel::new(&[cx], kind, launch, out)
}
