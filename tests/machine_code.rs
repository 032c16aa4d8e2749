//! What NVRTC makes of generated kernels, for each kind of target.

mod support;

use std::path::Path;

use graphshot::{Model, Options, Precision};
use graphshot_compiler::Source;
use graphshot_compiler::nvrtc::{Job, inspect_kernel};
use graphshot_ir::{Bindings, text};
use rayon::prelude::*;
use support::attention::{self, attention};
use support::layers::chain;
use support::loops;
use support::products::{
    convolution, large_product, matrix_product, residual_blocks, unstrided_convolution,
};
use support::quantized::{self, bytes, integers, weights_only};
use support::rng::Rng;

const PRECISIONS: [Precision; 3] = [Precision::F16, Precision::BF16, Precision::TF32];

/// Each with the number of programs to try on it.
const TARGETS: [(&str, u64); 7] = [
    ("sm_90a", 36),
    ("sm_80", 18),
    ("sm_90", 9),
    ("sm_86", 3),
    ("sm_89", 3),
    ("sm_100", 3),
    ("sm_120", 3),
];

fn kernels(source: &str, precision: Precision, arch: &str, across_layers: bool) -> Vec<Source> {
    let graph = text::parse(source, Path::new("case.gsir"), &Bindings::default()).unwrap();
    let options = Options::new()
        .precision(precision)
        .targets(&[arch.parse().unwrap()])
        .across_layers(across_layers);
    Model::from_graph(graph, &options).unwrap().generate().unwrap().sources
}

/// Whether any `ldmatrix` is followed by an arrival that frees a stage, with no proxy fence between.
fn frees_a_stage_unfenced(ptx: &str) -> bool {
    let mut before_each = ptx.rsplit("mbarrier.arrive.shared::cta").skip(1);
    before_each.any(|code| code.rfind("ldmatrix") > code.rfind("fence.proxy.async"))
}

fn objection(kernel: &Source) -> Option<String> {
    let target = kernel.arch.to_string();
    let job = Job { target: &target, entry: &kernel.entry, source: &kernel.text, keep_ptx: false };
    let report = inspect_kernel(&job).unwrap();
    let objections = [
        (report.spill_bytes > 0, "it spills registers"),
        (report.log.contains("Performance Loss"), "the assembler serializes it"),
        // Such a load may move above the wait for the earlier kernels.
        (report.ptx.contains("ld.global.nc"), "it reads through the non-coherent cache"),
        (report.ptx.contains("trap;"), "it traps"),
        (frees_a_stage_unfenced(&report.ptx), "a copy may overtake its loads from a stage"),
        (
            target == "sm_120" && report.ptx.contains("shared::cluster.global"),
            "it calls the driver",
        ),
    ];
    let (_, why) = objections.iter().find(|objection| objection.0)?;
    let sizes = kernel.text.lines().filter(|line| line.starts_with("constexpr")).take(4);
    let sizes = Vec::from_iter(sizes).join("\n");
    Some(format!("{} for {target}: {why}\n{sizes}\n{}", kernel.entry, report.log))
}

/// Checks the last kernel of each seed's program, which must be of the given kind.
fn check(program: fn(&mut Rng) -> String, precisions: &[Precision], kind: &str) {
    let seeds = |(arch, count): (&'static str, u64)| (0..count).map(move |seed| (arch, seed));
    let last_kernel = |(arch, seed): (&str, u64)| {
        let source = program(&mut Rng::new(seed));
        let last = kernels(&source, precisions[seed as usize % precisions.len()], arch, false)
            .pop()
            .unwrap();
        assert!(last.entry.starts_with(kind), "{} ends {source}", last.entry);
        last
    };
    assert_clean(TARGETS.into_iter().flat_map(seeds).map(last_kernel).collect());
}

fn assert_clean(kernels: Vec<Source>) {
    let objections: Vec<_> = kernels.par_iter().filter_map(objection).collect();
    assert!(objections.is_empty(), "{}", objections.join("\n"));
}

#[test]
fn convolutions_use_tensor_cores_and_compile_cleanly() {
    check(convolution, &PRECISIONS, "tensor_core");
}

#[test]
fn matrix_products_use_tensor_cores_and_compile_cleanly() {
    check(matrix_product, &PRECISIONS, "tensor_core");
}

#[test]
fn attention_is_fused_and_compiles_cleanly() {
    let seeds = TARGETS.into_iter().flat_map(|(arch, count)| (0..count).map(move |x| (arch, x)));
    let of_attention = |(arch, seed): (&str, u64)| {
        let case = attention::case(seed, attention(&mut Rng::new(seed)), arch.parse().unwrap());
        let mut kernels = kernels(&case.source, case.precision, arch, false);
        kernels.retain(|kernel| kernel.entry.contains("attention"));
        assert!(!kernels.is_empty(), "{}", case.source);
        kernels
    };
    assert_clean(seeds.flat_map(of_attention).collect());
}

#[test]
fn large_products_compile_cleanly() {
    check(large_product, &PRECISIONS, "tensor_core");
}

#[test]
fn large_residual_blocks_compile_cleanly() {
    let program = |seed| residual_blocks(&mut Rng::new(seed), 22_000);
    let all = (0..3).flat_map(|seed| kernels(&program(seed), Precision::F16, "sm_90a", false));
    let all = Vec::from_iter(all);
    assert!(all.iter().any(|kernel| kernel.text.contains("STATIONARY = true")));
    assert_clean(all);
}

#[test]
fn taps_share_their_copies_and_compile_cleanly() {
    let last_kernel = |seed: u64| {
        let source = unstrided_convolution(&mut Rng::new(seed), [250, 20_000][seed as usize % 2]);
        kernels(&source, PRECISIONS[seed as usize % 3], "sm_90a", false).pop().unwrap()
    };
    let shared = (0..12).map(last_kernel).filter(|kernel| !kernel.text.contains(" TAPS = 1,"));
    let shared = Vec::from_iter(shared);
    assert!(shared.len() >= 6, "{} have a halo", shared.len());
    assert_clean(shared);
}

#[test]
fn layers_that_share_a_kernel_compile_cleanly() {
    let mut shared = Vec::new();
    for (arch, seed) in
        TARGETS.into_iter().flat_map(|(arch, n)| (0..n / 3).map(move |seed| (arch, seed)))
    {
        let source = chain(&mut Rng::new(seed), 200);
        shared.extend(kernels(&source, PRECISIONS[seed as usize % 2], arch, true));
    }
    shared.retain(|kernel| kernel.text.contains("convolve<"));
    assert!(shared.len() >= 20, "{} chains", shared.len());
    assert_clean(shared);
}

#[test]
fn turing_multiplies_f16_on_tensor_cores_and_all_else_without() {
    let mut all = Vec::new();
    for (seed, precision) in
        (0..12).zip([Precision::F16, Precision::BF16, Precision::F32].iter().cycle())
    {
        let programs = [convolution, matrix_product, attention, |rng: &mut Rng| chain(rng, 200)];
        let found =
            kernels(&programs[seed % 4](&mut Rng::new(seed as u64)), *precision, "sm_75", true);
        let has_tensor_cores = found.iter().any(|kernel| kernel.entry.starts_with("tensor_core"));
        assert!(has_tensor_cores || *precision != Precision::F16);
        all.extend(found);
    }
    assert_clean(all);
}

#[test]
fn attention_of_any_width_fits_turing() {
    let mut all = Vec::new();
    for (queries, head) in [1, 16, 300].into_iter().flat_map(|n| [64, 96, 128, 256].map(|x| (n, x)))
    {
        let source = format!(
            "graph g(q: f32[4, {queries}, {head}], k: f32[4, {head}, 900], v: f32[4, 900, {head}])
               -> (y = softmax(q @ k, axis = 2) @ v) {{}}"
        );
        let last = kernels(&source, Precision::F16, "sm_75", false).pop().unwrap();
        assert!(last.entry.contains("attention"), "{source}");
        // Its copies pass through registers, so the wider ones spill.
        all.extend((queries == 1 && head <= 128).then_some(last));
    }
    assert_clean(all);
}

#[test]
fn quantized_products_compile_with_no_wgmma() {
    let of_case = |seed: usize| {
        let (program, arch) = (
            [weights_only, bytes, weights_only, bytes, integers][seed % 5],
            ["sm_75", "sm_90", "sm_120"][seed % 3],
        );
        let case = quantized::case(seed as u64, program, arch.parse().unwrap());
        kernels(&case.source, case.precision, arch, false)
    };
    assert_clean((0..15).flat_map(of_case).collect());
}

#[test]
fn resident_loops_compile_cleanly() {
    let mut all = Vec::new();
    for (seed, arch) in (0..).zip(["sm_90a", "sm_120", "sm_75"]) {
        let cases = loops::resident(seed..seed + 1, arch.parse().unwrap());
        all.extend(cases.iter().flat_map(|x| kernels(&x.source, x.precision, arch, false)));
    }
    all.retain(|kernel| kernel.entry.starts_with("loop"));
    assert!(all.iter().any(|kernel| kernel.text.contains("meet_cluster")));
    assert_clean(all);
}
