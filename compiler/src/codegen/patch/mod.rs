//! Several layers in one kernel: convolutions, depthwise convolutions and pools, each of which reads
//! only the one before it.
//!
//! A block makes a patch of the last layer's image. Each earlier layer computes the pixels that the
//! next one's windows cover, and leaves them in shared memory, rounded as they would be stored. The
//! weights stay there too, so this pays where they are small.

mod chain;
mod cost;
mod design;
mod evaluate;
mod layer;
mod weights;

use graphshot_ir::{DType, Window};

use super::Context;
use super::evaluate::{Evaluator, ITEM, THREAD};
use super::kernel::{self, Frame, Kernel, Launch};
use super::print::Printer;
use super::scalar::Phase;
use super::tensor_core::{instructions, print_fills};
use crate::WARP;
use crate::index::{Condition, Index};
use crate::layout::{Pool, Write, narrow_bits};
pub use chain::find_all;
use cost::Share;
use design::{Design, Step};
use evaluate::{Builder, Results, Run};
use layer::{Layer, Work};

const SUPPORT: &str = include_str!("../cuda/patch.cuh");
/// The most chunks that a thread has on their way at once, if they pass through its registers.
const CHUNKS_IN_FLIGHT: usize = 4;

/// `contexts` has one for each group of a chain, and `writes` are the last one's.
pub fn generate(contexts: &[Context], writes: &[Write], pool: &mut Pool) -> Kernel {
    let layers = Vec::from_iter(contexts.iter().filter_map(|&cx| Layer::of(cx)));
    let design =
        contexts[0].chooser.choose(problem(&layers), Design::all(&layers), Design::microseconds);
    let threads = design.choice.threads;
    let shares = Vec::from_iter(design.steps.iter().map(|step| Share::of(step, threads)));

    let mut builder = Builder::new(&design, writes);
    let turns = design.steps[0].region.chunks().div_ceil(threads);
    let rounds = turns.div_ceil(CHUNKS_IN_FLIGHT);
    let first = Index::named(ITEM, rounds) * turns.div_ceil(rounds);
    let chunk = |turn: usize| {
        builder.fetched(&((first.clone() + turn) * threads + Index::named(THREAD, threads)))
    };
    let fetched = Vec::from_iter((0..turns.div_ceil(rounds)).map(chunk));
    let results =
        Vec::from_iter(shares.iter().enumerate().map(|(place, share)| builder.step(place, share)));

    let Evaluator { dag, .. } = builder.eval;
    let mut out = Printer::new(&dag);
    print_start(&mut out, &design, &shares, pool);
    print_fetch(&mut out, &fetched, rounds);
    let known_to_fetch = out.signature.bindings.len();
    print_patches(&mut out, &design, &shares, &results);
    keep_constants(&mut out, &design, known_to_fetch);

    let support = format!(
        "constexpr int THREADS = {threads};\n\n{}\n{SUPPORT}",
        instructions::for_warps(layers[0].dtype)
    );
    let launch = Launch {
        shared_bytes: design.requested_bytes(),
        resident: design.resident(),
        ..Launch::new(design.blocks(), threads)
    };
    Kernel::spanning(contexts, Frame { kind: "tensor-core", support, launch }, out, pool)
}

/// What tells a chain from others.
fn problem(layers: &[Layer]) -> String {
    let describe = |layer: &Layer| {
        let Layer { cx, size, window: Window { strides, dilations, before, .. }, .. } = layer;
        let kind = if matches!(layer.work, Work::Depthwise(_)) { "depthwise " } else { "" };
        let dilated =
            if dilations == &[1, 1] { String::new() } else { format!(" dilated {dilations:?}") };
        let (ops, shape) = (kernel::ops(*cx), layer.shape());
        format!("{kind}{ops} {size:?} by {strides:?}{dilated} pad {before:?} to {shape:?}")
    };
    format!(
        "{:?} {}",
        layers[0].input_shape(),
        Vec::from_iter(layers.iter().map(describe)).join(", ")
    )
}

/// Two elements of a step's padding, as a word.
fn padding(step: &Step) -> String {
    format!(
        "{:#x}",
        u32::from(narrow_bits(step.layer.padding() as f32, step.layer.dtype)) * 0x10001
    )
}

/// All that a block can do before the earlier kernels have finished.
fn print_start(out: &mut Printer, design: &Design, shares: &[Share], pool: &mut Pool) {
    for (place, (step, share)) in design.steps.iter().zip(shares).enumerate() {
        let Step { layer, region, weights_at, .. } = step;
        out.line(format!(
            "{0}* const region{place} = shared_at<{0}>({1});",
            layer.dtype, region.at
        ));
        if let Work::Dense(product) = &layer.work {
            let recipe = format!("{} in patches, {} groups", layer.cx.group, share.channels);
            let packed = pool.add_once(recipe, || weights::pack(step, product, share.channels));
            let (mut from, bytes) = (out.signature.packed(packed), step.weight_bytes());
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
        let bytes = kernel::constant_elements(cx, value) * dtype.size();
        (bytes.is_multiple_of(16) && at + bytes <= design.shared_bytes).then(|| {
            at += bytes;
            format!("keep<{bytes}>({global}, {})", at - bytes)
        })
    });
    out.text.insert_str(0, &lines);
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

fn print_patches(out: &mut Printer, design: &Design, shares: &[Share], results: &[Results]) {
    let (patches, workers) = (design.patches(), design.workers());
    out.line(format!("int patch = block / {};", design.choice.parts));
    out.wait(&[], 0);
    out.line("fetch(patch);");
    out.open(if workers < patches {
        format!("for (; patch < {patches}; patch += {workers})")
    } else {
        String::new()
    });
    out.line("await_copies<0>();");
    for (place, step) in design.steps.iter().enumerate() {
        out.line("__syncthreads();");
        // The first region is free as soon as the first step is done.
        if place == 1 && workers < patches {
            out.line(format!("if (patch + {workers} < {patches}) fetch(patch + {workers});"));
        }
        print_step(out, design, (place, step), &shares[place], &results[place]);
    }
    out.close("");
}

fn print_step(
    out: &mut Printer,
    design: &Design,
    (place, step): (usize, &Step),
    share: &Share,
    results: &Results,
) {
    let (threads, count) = (design.choice.threads, share.count());
    let (first, stride) =
        if step.layer.is_dense() { ("thread / 32", threads / WARP) } else { ("thread", threads) };
    out.text += "#pragma unroll 1\n";
    out.open(format!("for (int item = {first}; item < {count}; item += {stride})"));
    let lanes = Vec::from_iter(results.runs.iter().map(|run| run.lanes.clone()));
    let roots = lanes.iter().flatten().copied().chain(results.stored.iter().map(|own| own.scalar));
    out.prefetch(&Vec::from_iter(roots), Phase::AfterWait, 32);
    if step.layer.is_dense() {
        print_convolution(out, (place, step), share, results);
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

fn print_convolution(
    out: &mut Printer,
    (place, step): (usize, &Step),
    share: &Share,
    results: &Results,
) {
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
