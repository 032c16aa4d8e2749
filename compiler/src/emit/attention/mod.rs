//! Flash attention, around `cuda/attention.cuh`. The scores never reach memory.

mod block;

use graphshot_ir::DType;

use super::loader::print_fills;
use super::{Header, Kernel, Printer, Scratch, instructions};
use crate::element::{
    CHUNK_BYTES, Context, LINE_BYTES, Phase, STALLED, Scalar, View, Write, has_work,
};
use crate::fuse::Multiplier;
use crate::index::Index;
use crate::select::Launch;
use crate::select::attention::{Method, PRODUCERS, Problem, Shape};
use block::{AttentionBlock, Chunk, Logits, Operand};

const RUN: &str = include_str!("../cuda/attention_run.cuh");
const SOFTMAX: &str = include_str!("../cuda/attention.cuh");
const SPLITS: &str = include_str!("../cuda/attention_splits.cuh");
const WARPS: &str = include_str!("../cuda/attention_warps.cuh");
const DECODING: &str = include_str!("../cuda/attention_decoding.cuh");
const WARPGROUPS: &str = include_str!("../cuda/attention_warpgroups.cuh");
const BARRIER: &str = include_str!("../cuda/barrier.cuh");
const PIPELINE: &str = include_str!("../cuda/attention_pipeline.cuh");

pub fn emit(
    cx: Context,
    problem: Problem,
    shape: Shape,
    writes: &[Write],
    scratch: Scratch,
    counters: Option<&View>,
) -> Kernel {
    let mut block = AttentionBlock::new(cx, problem, shape);
    let [queries, keys, values] =
        [Operand::Queries, Operand::Keys, Operand::Values].map(|x| block.chunks(x));
    let (visible, logits) = (block.visible_keys(), block.logits(false));
    // One step gains nothing from a second way through it.
    let plain = block.logits(true);
    let plain =
        (plain != logits && problem.steps(&shape) > 1 && block.has_plain_steps()).then_some(plain);
    let stored = block.epilogue(writes);

    let mut out = Printer::new(&block.eval);
    out.leave_unless(&has_work(&stored, problem.blocks(&shape), problem.splits));
    let declaration = match shape.method {
        Method::Warps => "Attention attention;".into(),
        Method::Warpgroups => "Warpgroups attention;".into(),
        Method::Pipeline { .. } => format!("Pipeline attention({});", out.signature.status()),
    };
    if problem.has_few_queries() {
        out.line("let_next_kernel_start();");
    }
    out.line(declaration);
    out.line("Steps steps;");
    for (name, chunks) in [("fill_keys", &keys), ("fill_values", &values)] {
        out.open(format!("const auto {name} = [&](int step)"));
        if shape.is_pipeline() {
            out.line("const int loader = thread - THREADS;");
        }
        print_chunks(&mut out, chunks);
        out.close(";");
    }
    let early = if shape.is_pipeline() { Vec::new() } else { logits.scores.clone() };
    out.wait(&[&visible[..], &early].concat(), 32);
    let split = out.index(&block.split);
    let is_decoding = problem.has_few_queries() && shape.method == Method::Warps;
    if is_decoding {
        out.open("const auto begin = [&](int step)");
        print_chunks(&mut out, &queries);
        out.line("fill_keys(step);");
        out.close(";");
        out.prefetch(&visible, Phase::AfterWait, 32);
        out.line("const Decoding<decltype(begin), decltype(fill_keys), decltype(fill_values)> decoding{begin, fill_keys, fill_values};");
        out.line(format!("decoding.guess_first_step({split});"));
    }
    print_steps(&mut out, &block, &visible, &split);
    if is_decoding {
        out.line(format!("decoding.fill_stages({split}, steps);"));
    } else if shape.is_pipeline() {
        out.line(
            "if (attention.is_producer()) return attention.produce(steps, fill_keys, fill_values);",
        );
        out.line("attention.take_registers();");
        print_chunks(&mut out, &queries);
    } else {
        out.line("const auto fill = [&](int step) { if (step < steps.end) fill_keys(step), fill_values(step); };");
        out.line("fill(steps.first);");
        print_chunks(&mut out, &queries);
    }
    out.prefetch(&early, Phase::AfterWait, 32);

    out.open("const auto make_logits = [&](int step)");
    out.tally.repeat(problem.steps(&shape).div_ceil(problem.splits), 1);
    out.tally.add_instructions(logits.scores.len() * (6 + (problem.head + problem.width) / 16));
    if let Some(plain) = &plain {
        out.open("if (steps.is_plain(step))");
        print_logits(&mut out, plain);
        out.close("");
    }
    print_logits(&mut out, &logits);
    out.close(";");
    out.line(match shape.is_pipeline() {
        true => "attention.attend(steps, make_logits);",
        false if is_decoding => "decoding.attend(attention, steps, make_logits);",
        false => "attend(attention, steps, fill, make_logits);",
    });
    out.line("Run runs[RUNS_OF_A_THREAD];");
    out.line("attention.finish(runs);");
    if let Some(counters) = counters.filter(|_| problem.splits > 1) {
        print_merge(&mut out, &block, scratch, counters);
    }
    out.store(&stored);

    let (shared_bytes, resident) =
        (problem.shared_bytes(&shape), problem.resident(&shape, cx.machine));
    let launch =
        Launch { shared_bytes, resident, ..Launch::new(problem.blocks(&shape), shape.threads()) };
    out.code.definitions = support(&problem, &shape, block.attention.zeroes_undefined_rows);
    Kernel::new(&[cx], "tensor-core", launch, out)
}

fn print_merge(out: &mut Printer, block: &AttentionBlock, scratch: Scratch, counters: &View) {
    let AttentionBlock { head, first_query, split, .. } = block;
    let Problem { splits, heads, queries, width, .. } = block.problem;
    // Each row is a `SplitRow`.
    let partials = scratch(DType::F32, &[heads, queries, splits, width + 4]);
    let own = partials.address(&[head.clone(), first_query.clone(), Index::ZERO, Index::ZERO]);
    let counter = head.clone() * queries.div_ceil(16) + first_query.div_rem(16).0;
    let [own, counter, split, rows] =
        [&own, &counter, split, &(Index::from(queries) - first_query)].map(|x| out.index(x));
    let [partials, counters] = [&partials, counters].map(|view| out.signature.write(view));
    out.line(format!("const Splits splits({partials} + ({own}), {rows}, steps.splits);"));
    out.line(format!("if (!splits.merge(runs, {split}, {counters} + ({counter}))) return;"));
    out.code.headers.insert(Header::LastBlock);
}

fn print_steps(out: &mut Printer, block: &AttentionBlock, visible: &[Scalar], split: &str) {
    if !visible.is_empty() {
        out.define(visible);
        let bounds = Vec::from_iter(visible.iter().map(|&bound| out.name(bound)));
        out.line(format!("steps.skip_hidden({});", bounds.join(", ")));
    }
    if block.problem.splits > 1 {
        out.line(format!("if (!steps.take_split({split})) return;"));
        out.code.exits_early = true;
    }
}

fn print_logits(out: &mut Printer, Logits { scores, factor }: &Logits) {
    out.define(scores);
    for (place, &score) in scores.iter().enumerate() {
        let (score, old) = (out.name(score), format!("attention.scores[{place}]"));
        if score != old {
            out.line(format!("{old} = {score};"));
        }
    }
    out.line(format!("return {factor:?}f;"));
}

fn print_chunks(out: &mut Printer, chunks: &[Chunk]) {
    let fills = chunks.iter().map(|Chunk { operand, row, place, is_needed, lanes }| {
        let (part, place) = place.div_rem(LINE_BYTES / CHUNK_BYTES);
        let (part, row, place) = (out.index(&part), out.index(row), out.index(&place));
        let lines = match operand {
            Operand::Queries => format!("queries({part})"),
            Operand::Keys => format!("keys(step, {part})"),
            Operand::Values => format!("values(step, {part})"),
        };
        (format!("attention.{lines} + chunk_offset({row}, {place})"), is_needed.clone(), &lanes[..])
    });
    let fills: Vec<_> = fills.collect();
    print_fills(out, &fills);
}

fn support(problem: &Problem, shape: &Shape, zeroes_undefined_rows: bool) -> String {
    let (&Problem { multiplier, head, width, splits, .. }, &Shape { rows, keys, key_warps, .. }) =
        (problem, shape);
    let (dtype, steps, stages) = (multiplier.dtype(), problem.steps(shape), problem.stages(shape));
    let mut text = format!(
        "constexpr int ROWS = {rows}, KEYS = {keys}, KEY_WARPS = {key_warps}, STAGES = {stages};\n\
         constexpr int ALL_KEYS = {}, STEPS = {steps}, SPLITS = {splits}, LEAST_STEPS = {};\n\
         constexpr int HEAD = {head}, WIDTH = {width}, ELEMENT_BYTES = {};\n\
         constexpr bool ZEROES_UNDEFINED_ROWS = {zeroes_undefined_rows};\n",
        problem.keys,
        problem.least_steps(shape),
        dtype.size(),
    );
    text += &format!("constexpr bool FUSES_SHIFT = {};\n", dtype.size() == 2 && steps > 2);
    if let Multiplier::Narrow(_) = multiplier {
        text += &format!("#define TO_PAIR to_{dtype}_pair\n");
    }
    text += &format!("{}\n{RUN}\n{SOFTMAX}\n", instructions::for_warps(multiplier));
    if splits > 1 {
        text += SPLITS;
    }
    if shape.method == Method::Warps {
        return text + WARPS + if problem.has_few_queries() { DECODING } else { "" };
    }
    text += &instructions::for_warpgroups(multiplier, keys, false);
    text += &instructions::transposed_wgmma(multiplier, width.next_multiple_of(64));
    text += WARPGROUPS;
    if shape.is_pipeline() {
        let [producer, consumer] = shape.register_shares();
        text += &format!(
            "\nconstexpr int PRODUCERS = {PRODUCERS}, STALLED = {STALLED};\n\
             constexpr int PRODUCER_REGISTERS = {producer}, CONSUMER_REGISTERS = {consumer};\n\n\
             {BARRIER}\n{PIPELINE}"
        );
    }
    text
}
