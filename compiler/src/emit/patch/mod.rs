//! The kernel of [a chain of layers](crate::fuse::patch), around `cuda/patch.cuh`.

mod evaluate;

use graphshot_ir::DType;

use super::instructions;
use super::kernel::Kernel;
use super::loader::print_fills;
use super::print::Printer;
use super::signature::Recipe;
use crate::element::{Context, ITEM, Phase, THREAD, Write};
use crate::fuse::Multiplier;
use crate::fuse::patch::{Choice, Design, Layer, Step, Work, WorkItem};
use crate::index::{Condition, Index};
use crate::machine::WARP;
use crate::precision::narrow_bits;
use crate::select::Launch;
use evaluate::{PatchBlock, Results, Run};

const SUPPORT: &str = include_str!("../cuda/patch.cuh");
/// The most chunks that a thread has on their way at once, if they pass through its registers.
const CHUNKS_IN_FLIGHT: usize = 4;

/// `cx` is of the chain's first group, and `writes` are the last one's.
pub fn emit(cx: Context, groups: &[usize], choice: Choice, writes: &[Write]) -> Kernel {
    let layers = Layer::all(cx.fusion, groups);
    let design = Design::new(&layers, choice).expect("it was among the candidates");
    let threads = design.choice.threads;
    let shares = Vec::from_iter(design.steps.iter().map(|step| WorkItem::of(step, threads)));

    let mut block = PatchBlock::new(cx, &design, writes);
    let turns = design.steps[0].region.chunks().div_ceil(threads);
    let rounds = turns.div_ceil(CHUNKS_IN_FLIGHT);
    let first = Index::named(ITEM, rounds) * turns.div_ceil(rounds);
    let chunk = |turn: usize| {
        block.fetched(&((first.clone() + turn) * threads + Index::named(THREAD, threads)))
    };
    let fetched = Vec::from_iter((0..turns.div_ceil(rounds)).map(chunk));
    let results =
        Vec::from_iter(shares.iter().enumerate().map(|(place, share)| block.step(place, share)));

    let mut out = Printer::new(&block.eval);
    print_start(&mut out, &design, &shares);
    print_fetch(&mut out, &fetched, rounds);
    let known_to_fetch = out.signature.parameters.len();
    print_patches(&mut out, &design, &shares, &results);
    keep_constants(&mut out, &design, known_to_fetch);

    out.code.definitions = format!(
        "constexpr int THREADS = {threads};\n\n{}\n{SUPPORT}",
        instructions::for_warps(Multiplier::Narrow(layers[0].dtype))
    );
    let launch = Launch {
        shared_bytes: design.requested_bytes(),
        resident: design.resident(),
        persistent_unit: (design.workers() < design.patches()).then_some(design.choice.parts),
        ..Launch::new(design.blocks(), threads)
    };
    let contexts = Vec::from_iter(layers.iter().map(|layer| cx.moved_to(layer.cx)));
    Kernel::new(&contexts, "tensor-core", launch, out)
}

/// Two elements of a step's padding, as a word.
fn padding(step: &Step) -> String {
    let bits = narrow_bits(step.layer.padding() as f32, step.layer.dtype);
    format!("{:#x}", u32::from(bits) * 0x10001)
}

/// All that a block can do before the earlier kernels have finished.
fn print_start(out: &mut Printer, design: &Design, shares: &[WorkItem]) {
    for (place, (step, share)) in design.steps.iter().zip(shares).enumerate() {
        let Step { layer, region, weights_at, .. } = step;
        let (ty, at) = (layer.dtype, region.at);
        out.line(format!("{ty}* const region{place} = shared_at<{ty}>({at});"));
        if let Work::Dense(product) = &layer.work {
            let recipe = Recipe::Fragments {
                product: product.result,
                filter: step.filter(),
                is_paired: region.is_paired(),
                groups: share.channels,
                dtype: layer.dtype,
            };
            let (mut from, bytes) = (out.signature.packed(recipe), step.weight_bytes());
            if step.channels < product.columns {
                from += &format!(" + block % {} * {bytes}", design.choice.parts);
            }
            out.line(format!(
                "const char* const filters{place} = keep<{bytes}>({from}, {weights_at});"
            ));
        }
        if place > 0 && design.steps[place - 1].extents != region.extents {
            out.line(format!("pad_all<{}>(region{place}, {});", region.bytes(), padding(step)));
        }
    }
}

/// The epilogues' small constants go to shared memory too, as far as there is room. The
/// parameters before `first` stay where they are: the first fetch reads them before any copy lands.
fn keep_constants(out: &mut Printer, design: &Design, first: usize) {
    let (mut at, cx) = (design.kept_at, design.steps[0].layer.cx);
    let lines = out.signature.redirect_constants(first, |value, dtype: DType, global| {
        let bytes = cx.constants.facts(value).elements() * dtype.size();
        (bytes.is_multiple_of(16) && at + bytes <= design.shared_bytes).then(|| {
            at += bytes;
            format!("keep<{bytes}>({global}, {})", at - bytes)
        })
    });
    out.code.prologue.insert_str(0, &lines);
}

fn print_fetch(out: &mut Printer, chunks: &[Run], rounds: usize) {
    out.open("const auto fetch = [&](int patch)");
    out.open(format!("for (int item = 0; item < {rounds}; item++)"));
    let fills = chunks.iter().map(|Run { at, lanes, is_wanted, .. }| {
        (format!("shared_address(region0 + ({}))", out.index(at)), is_wanted.clone(), &lanes[..])
    });
    let fills = Vec::from_iter(fills);
    print_fills(out, &fills);
    out.close("");
    out.line("commit_copies();");
    out.close(";");
}

fn print_patches(out: &mut Printer, design: &Design, shares: &[WorkItem], results: &[Results]) {
    let (patches, parts) = (design.patches(), design.choice.parts);
    let (is_persistent, workers) =
        (design.workers() < patches, format!("int(gridDim.x / {parts})"));
    out.line(format!("int patch = block / {parts};"));
    out.wait(&[], 0);
    out.line("fetch(patch);");
    let each_patch = format!("for (; patch < {patches}; patch += {workers})");
    out.open(if is_persistent { &each_patch } else { "" });
    out.line("await_copies<0>();");
    for (place, (share, results)) in shares.iter().zip(results).enumerate() {
        out.line("__syncthreads();");
        // The first region is free as soon as the first step is done.
        if place == 1 && is_persistent {
            out.line(format!("if (patch + {workers} < {patches}) fetch(patch + {workers});"));
        }
        print_step(out, design, place, share, results);
    }
    out.close("");
}

fn print_step(
    out: &mut Printer,
    design: &Design,
    place: usize,
    share: &WorkItem,
    results: &Results,
) {
    let (step, threads, count) = (&design.steps[place], design.choice.threads, share.count());
    let (first, stride) =
        if step.layer.is_dense() { ("thread / 32", threads / WARP) } else { ("thread", threads) };
    out.code.body += "#pragma unroll 1\n";
    out.open(format!("for (int item = {first}; item < {count}; item += {stride})"));
    let lanes = Vec::from_iter(results.runs.iter().map(|run| run.lanes.clone()));
    let roots =
        lanes.iter().flatten().copied().chain(results.stored.iter().map(|each| each.scalar));
    out.prefetch(&Vec::from_iter(roots), Phase::AfterWait, 32);
    if step.layer.is_dense() {
        print_mma(out, place, step, share, results);
    }
    out.define_runs(&lanes);
    for Run { at, lanes, is_wanted, is_inside } in &results.runs {
        let (at, mut bits) = (out.index(at), out.bits(lanes, &is_wanted.clone().and(is_inside)));
        if *is_inside != Condition::ALWAYS {
            let padding = padding(&design.steps[place + 1]);
            bits = format!("pad_unless({}, {bits}, {padding})", out.condition(is_inside));
        }
        out.line_if(is_wanted, format!("store(region{} + ({at}), {bits});", place + 1));
    }
    out.store(&results.stored);
    out.close("");
}

fn print_mma(out: &mut Printer, place: usize, step: &Step, share: &WorkItem, results: &Results) {
    let (Step { layer, region, .. }, [rows, taps, chunks]) = (step, step.filter());
    let pixel_bytes = 2 * region.pitch;
    let row_bytes = layer.window.dilations[0] * region.extents[1] * pixel_bytes;
    let tap_bytes =
        layer.window.dilations[1] * pixel_bytes * if region.is_paired() { 2 } else { 1 };
    let ends_in_half = region.is_paired() && layer.size[1] % 2 == 1;
    let corners = Vec::from_iter(results.corners.iter().map(|corner| out.index(corner)));
    let weights = out.index(&results.weights);
    out.line(format!(
        "using Taps = Filter<{rows}, {row_bytes}, {taps}, {tap_bytes}, {chunks}, {ends_in_half}>;"
    ));
    out.line(format!("const int corners[] = {{{}}};", corners.join(", ")));
    out.line(format!("float sums[{}][{}] = {{}};", share.pixels, 8 * share.channels));
    out.line(format!(
        "convolve<Taps, {}, {}>(sums, region{place}, corners, filters{place} + ({weights}));",
        share.pixels, share.channels
    ));
}
