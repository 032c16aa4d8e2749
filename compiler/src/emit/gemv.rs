//! The kernel of a GEMV, around the stream of weights in `cuda/gemv.cuh`.

use graphshot_ir::{DType, Op, Reduction, Value};

use super::direct::{combine_parts, print_array};
use super::loader::packed_weights;
use super::operators::type_name;
use super::{Header, Kernel, Printer, Recipe, instructions, overwrite, scatter};
use crate::analysis::{Packing, Product, Zero};
use crate::element::{
    BLOCK, CHUNK_BYTES, COLUMN_GROUP, Context, Corner, Evaluator, Phase, STEP, Scalar, Side,
    Stored, THREAD, Write,
};
use crate::fuse::Update;
use crate::index::{Condition, Index, maps};
use crate::machine::WARP;
use crate::select::gemv::{Design, Problem, Shape, TILE_COLUMNS, Weights};

const STREAM: &str = include_str!("cuda/gemv.cuh");
const ON_TENSOR_CORES: &str = include_str!("cuda/gemv_mma.cuh");
const CODES: &str = include_str!("cuda/gemv_codes.cuh");
const PLAIN: &str = include_str!("cuda/gemv_plain.cuh");

/// A thread's share of each slab of the left operand: some runs of one row.
struct Share {
    row: Index,
    /// The threads that share the row.
    parts: usize,
    /// Where each run starts within the slab, and the condition that the slab has it.
    runs: Vec<(Index, Condition)>,
    run: usize,
    /// Where the slab starts along the depth.
    start: Index,
}

/// A reduction along the rows of the left operand.
struct Statistic {
    array: String,
    kind: Reduction,
    identity: Scalar,
    /// The thread's part of it, after one more slab.
    partial: Scalar,
}

pub fn emit(cx: Context, design: &Design, writes: &[Write]) -> Vec<Kernel> {
    let copy = |(update, walk): (&Update, _)| {
        let own = writes.iter().filter(|write| write.value == update.scatter).cloned();
        let node = cx.graph.producer(update.scatter).expect("a scatter is no input");
        scatter::copy(cx, node, walk, &Vec::from_iter(own))
    };
    let copies = cx.group().updates.iter().zip(&design.copies).map(copy);
    copies.chain([product(cx, design, writes)]).collect()
}

fn product(cx: Context, design: &Design, writes: &[Write]) -> Kernel {
    let Design { depth, problem, shape, .. } = design;
    let (launch, slabs) = (problem.launch(shape), problem.slabs(shape));
    let (mut eval, share) = (Evaluator::new(cx), Share::new(design));
    let statistics = share.statistics(&mut eval, &cx.products()[0]);
    let left = share.factors(&mut eval, design);
    let stored = epilogue(&mut eval, design, writes);

    let mut out = Printer::new(&eval);
    out.line("let_next_kernel_start();");
    let weights = match problem.weights {
        Weights::Lines(multiplier) => packed_weights(&mut out, depth, multiplier),
        Weights::Cells(_) => out.signature.packed(Recipe::Cells(depth.segments[0].product.right)),
    };
    out.line(format!("Gemv gemv({weights});"));
    let partials = statistics.iter().map(|statistic| statistic.partial);
    let before = Vec::from_iter(partials.chain(left.concat()));
    let after = Vec::from_iter(stored.iter().map(|stored| stored.scalar));
    out.wait(&[&before[..], &after].concat(), 32);
    out.prefetch(&before, Phase::AfterWait, 64);
    out.prefetch(&after, Phase::AfterWait, 16);
    let for_each_slab = |out: &mut Printer, print: &dyn Fn(&mut Printer)| {
        if slabs == 1 {
            return print(out);
        }
        out.open_loop(slabs, 1);
        print(out);
        out.close("");
    };
    for &Statistic { ref array, kind, identity, partial } in &statistics {
        print_array(&mut out, array, &[identity]);
        for_each_slab(&mut out, &|out| {
            let partial = out.name(partial);
            out.line(format!("{array}[0] = {partial};"));
        });
        let threads = [launch.threads.next_multiple_of(share.parts), share.parts, 1];
        out.line(combine_parts(array, kind, eval.dag.dtype(identity), threads));
        out.code.headers.insert(Header::Combine);
    }
    for_each_slab(&mut out, &|out| {
        out.define_runs(&left);
        for ((position, is_needed), lanes) in share.runs.iter().zip(&left) {
            let (row, position) = (out.index(&share.row), out.index(position));
            let bits = out.bits(lanes, is_needed);
            out.line_if(is_needed, format!("store(left_at({row}, {position}), {bits});"));
        }
        out.check_overflows();
        out.line(format!("gemv.multiply({});", if slabs == 1 { "0" } else { STEP }));
    });
    out.line("float totals[2 * PAIRS_OF_A_THREAD];");
    out.line("gemv.finish(totals);");
    out.store(&stored);

    (out.code.definitions, out.code.streams_weights) = (definitions(design), true);
    Kernel {
        may_overwrite: overwrite::by_product(cx, writes),
        microseconds: problem.microseconds(shape, cx.machine),
        ..Kernel::new(&[cx], "gemv", launch, out)
    }
}

impl Share {
    fn new(Design { depth, problem, shape, .. }: &Design) -> Self {
        let (threads, slab) = (shape.warps * WARP, problem.slab_steps(shape) * depth.step);
        let parts = problem.threads_of_a_row(shape);
        let longest = CHUNK_BYTES / problem.multiplier.dtype().size();
        let run = slab.div_ceil(parts).next_power_of_two().clamp(2, longest);
        let (row, part) = Index::named(THREAD, threads).div_rem(parts);
        let at = |first: usize| {
            let position = part.clone() * run + first;
            let is_needed = Condition::below(&position, slab);
            (position, is_needed.and(&Condition::below(&row, problem.rows)))
        };
        let runs = (0..slab).step_by(parts * run).map(at).collect();
        let start = Index::named(STEP, problem.slabs(shape)) * slab;
        Self { row: row.clamped(problem.rows), parts, runs, run, start }
    }

    /// The places along the depth of a run's elements.
    fn positions(&self, run: &Index) -> impl Iterator<Item = Index> + use<> {
        let first = self.start.clone() + run;
        (0..self.run).map(move |lane| first.clone() + lane)
    }

    /// The reductions that float in the left operand. The evaluator then knows their results.
    fn statistics(&self, eval: &mut Evaluator, product: &Product) -> Vec<Statistic> {
        let (mut statistics, mut known) = (Vec::new(), Vec::<(Value, Scalar)>::new());
        for node in eval.cx.nodes() {
            let Op::Reduce { kind, .. } = node.op else { continue };
            let (x, array) = (node.operands[0], format!("total{}", statistics.len()));
            let identity = eval.identity(kind, eval.graph.dtype(x));
            let total = eval.dag.named(format!("{array}[0]"), eval.dag.dtype(identity));
            let mut partial = total;
            for (run, is_needed) in &self.runs {
                for position in self.positions(run) {
                    let term = product.term(product.dense_order(), &position);
                    let place = self.row.clone() * product.depth() + &term.channel;
                    let element = eval.term(kind, x, &maps::unravel(&place, eval.graph.shape(x)));
                    let term =
                        eval.dag.select_where(&term.is_real.and(is_needed), element, identity);
                    partial = eval.dag.binary(kind.binary(), partial, term);
                }
            }
            known.push((node.results[0], total));
            eval.enter(&[], &known);
            statistics.push(Statistic { array, kind, identity, partial });
        }
        statistics
    }

    /// The elements of each run, in the type that they are multiplied in.
    fn factors(&self, eval: &mut Evaluator, design: &Design) -> Vec<Vec<Scalar>> {
        let operands = Vec::from_iter(design.depth.segments.iter().map(|x| x.product.left));
        let mut factor = |position: Index| {
            let x = design.depth.factor(eval, Side::Left, &Corner::ORIGIN, &self.row, &position);
            eval.narrow(x, &operands, design.problem.multiplier.dtype())
        };
        self.runs.iter().map(|run| self.positions(&run.0).map(&mut factor).collect()).collect()
    }
}

/// What the thread stores of the pairs of columns that `Gemv::finish` hands it.
fn epilogue(eval: &mut Evaluator, design: &Design, writes: &[Write]) -> Vec<Stored> {
    let Design { problem, shape, .. } = design;
    let (launch, pairs) = (problem.launch(shape), shape.tiles * TILE_COLUMNS / 2);
    let groups = (launch.blocks * shape.tiles * TILE_COLUMNS).div_ceil(COLUMN_GROUP);
    let mut stored = Vec::new();
    for (nth, first) in (0..problem.rows * pairs).step_by(launch.threads).enumerate() {
        let (row, pair) = (Index::named(THREAD, launch.threads) + first).div_rem(pairs);
        // The inverse of `line_of_column`.
        let pair =
            maps::unravel(&(Index::named(BLOCK, launch.blocks) * pairs + pair), &[groups, 4, 4]);
        let column = maps::dot(&pair, &[COLUMN_GROUP, 2, 8]);
        for side in 0..2 {
            let (place, sum) = ([&row, &(column.clone() + side)], ("totals", 2 * nth + side));
            stored.extend(Corner::ORIGIN.stored(eval, writes, place, sum, &Condition::ALWAYS));
        }
    }
    stored
}

fn definitions(Design { problem, shape, is_read_once, .. }: &Design) -> String {
    let (&Problem { rows, steps, multiplier, weights, .. }, left) =
        (problem, problem.multiplier.dtype());
    let Shape { tiles, warps, stages } = shape;
    let (weight, tile_sums) = match weights {
        Weights::Lines(packed) => (packed.dtype(), "using TileSums = LineSums;\n".into()),
        Weights::Cells(packing) => (left, of_cells(&packing, left)),
    };
    format!(
        "constexpr int ROWS = {rows}, ALL_TILES = {}, STEPS = {steps}, STEP_TERMS = {};\n\
         constexpr int TILES = {tiles}, WARPS = {warps}, STAGES = {stages};\n\
         constexpr int SLAB_STEPS = {}, UNIT_BYTES = {}, RING_BYTES = {};\n\
         constexpr bool IS_READ_ONCE = {is_read_once};\n\
         using Left = {};\nusing Weight = {};\n\n{}\n{}\n{tile_sums}\n{STREAM}",
        problem.tiles,
        weights.step_terms(),
        problem.slab_steps(shape),
        weights.unit_bytes(),
        problem.ring_bytes(shape),
        type_name(left),
        type_name(weight),
        instructions::for_warps(multiplier),
        if left == DType::F32 { PLAIN } else { ON_TENSOR_CORES },
    )
}

fn of_cells(packing: &Packing, left: DType) -> String {
    let (zero, stored) = match packing.zero {
        Zero::Uniform(zero) => (i32::from(zero), DType::U8),
        Zero::Stored(dtype) => (-1, dtype),
    };
    let pairs = if left == DType::F32 {
        String::new()
    } else {
        format!("#define TO_PAIR to_{left}_pair\n")
    };
    format!(
        "constexpr int CELLS = {}, PLANES = {}, BLOCKS = {}, UNIFORM_ZERO = {zero};\n\
         using Scale = {};\nusing Zero = {};\n{pairs}\n{CODES}",
        packing.cells,
        packing.planes,
        packing.blocks,
        type_name(packing.scale),
        type_name(stored),
    )
}
