//! Products in tiles and attention, with `mma.sync` as the host imitates it.

use graphshot::{Model, Precision, Tensor};
use graphshot_compiler::Program;

use crate::layers::{check_all, labels};
use crate::support::attention::{self, small_attention};
use crate::support::exact::Case;
use crate::support::host::run_on_host;
use crate::support::products::{
    in_f64, in_halves, kernels_in_place, of_a_scalar, sliced_gate, weights,
};
use crate::support::rng::Rng;
use crate::support::single::{assert_keeps_the_ends_of_the_range, error_at};

/// The first has tensor cores for f32 and f64, and the second multiplies those with none.
const ARCHES: [&str; 2] = ["sm_80", "sm_89"];

fn exact(source: String, precision: Precision, arch: &str) -> Case {
    Case { source, precision, arch: arch.parse().unwrap(), across_layers: false, tolerance: 0.0 }
}

fn run(model: &Model, inputs: &[Tensor]) -> Vec<Tensor> {
    run_on_host(&model.generate().unwrap(), inputs).unwrap()
}

#[test]
fn products_in_f32_and_f64_are_exact_on_whole_numbers() {
    let sources = [
        "graph case(a: f32[70, 77], b: f32[77, 50]) -> (y = a @ b + 1) {}".into(),
        format!("graph case(a: f32[2, 33, 96]) -> (y = relu(a) @ {}) {{}}", weights(&[96, 72], 1)),
        format!(
            "graph case(x: f32[1, 5, 9, 11]) -> (y = conv(x, {}, pads = 1)) {{}}",
            weights(&[40, 5, 3, 3], 1)
        ),
    ];
    for (arch, kind) in ARCHES.into_iter().zip(["tensor-core", "tiled"]) {
        let sources = sources.iter().flat_map(|source| [source.clone(), in_f64(source.clone())]);
        let cases = Vec::from_iter(sources.map(|source| exact(source, Precision::F32, arch)));
        assert!(check_all(&cases).iter().all(|program| labels(program)[0].starts_with(kind)));
    }
}

#[test]
fn products_in_f32_keep_its_bits_and_its_range() {
    for arch in ARCHES.map(|name| name.parse().unwrap()) {
        assert!(error_at([16, 256, 16], arch, &run) < 2e-7);
        assert_keeps_the_ends_of_the_range(arch, &run);
    }
}

#[test]
fn a_gate_or_a_rotation_is_in_the_kernel_of_its_product() {
    let case = |seed: u64| {
        let precision = [Precision::F16, Precision::F32][seed as usize % 2];
        exact(in_halves(&mut Rng::new(seed), 21), precision, ARCHES[0])
    };
    for program in check_all(&Vec::from_iter((0..16).map(case))) {
        assert_eq!(labels(&program).len(), 1, "{}", program.listing());
    }
}

#[test]
fn attention_is_right_in_each_precision_where_keys_are_skipped_and_split() {
    let arch = ARCHES[0].parse().unwrap();
    let cases =
        (0..28).map(|seed| attention::case(seed, small_attention(&mut Rng::new(seed)), arch));
    let programs = check_all(&Vec::from_iter(cases));
    let having = |text: &str| {
        let has =
            |program: &&Program| program.sources.iter().any(|source| source.text.contains(text));
        programs.iter().filter(has).count()
    };
    assert_eq!(having("attention.finish("), programs.len());
    let [skipping, split] = ["steps.skip_hidden(", "steps.take_split("].map(having);
    assert!(skipping > 4 && split > 2, "{skipping} skip keys, and {split} are split");
}

#[test]
fn slices_of_a_gate_leave_their_residual_as_it_is() {
    let case = exact(sliced_gate(), Precision::F16, ARCHES[0]);
    assert_eq!(kernels_in_place(&check_all(&[case])[0].variants[0]), 0);
}

#[test]
fn no_asynchronous_copy_reads_a_scalar_input() {
    for program in check_all(&of_a_scalar().map(|source| exact(source, Precision::F32, ARCHES[0])))
    {
        let text = &program.sources[0].text;
        let scalar = text.split_once("_value;").unwrap().0.rsplit('&').next().unwrap();
        assert!(
            !text.lines().any(|line| line.contains("copy_") && line.contains(scalar)),
            "{text}"
        );
    }
}

#[test]
fn keys_are_skipped_rightly_under_masks_of_any_rank() {
    let masked = [
        "select(m[0, 0] > -3, q @ k, m[0])",
        "reshape(q @ k + reshape(select(m > 0, 0, -inf), [1, 2, 1, 1, 400]), [2, 3, 9, 400])",
        // The first head is left with only the keys that the shared mask would hide.
        "select(iota(400) >= reshape(200 - iota(6) * 40, [2, 3, 1, 1]), q @ k, -inf) \
         + select(iota(400) < 128, 0, -1e12)",
    ];
    let case = |scores| Case {
        tolerance: 1e-4,
        ..exact(
            format!(
                "graph case(q: f32[2, 3, 9, 8], k: f32[2, 3, 8, 400], v: f32[2, 3, 400, 8], \
                 m: f32[2, 400]) -> (y = softmax({scores}) @ v) {{}}"
            ),
            Precision::F32,
            ARCHES[0],
        )
    };
    for program in check_all(&masked.map(case)) {
        assert!(program.sources.iter().any(|source| source.text.contains("steps.skip_hidden(")));
    }
}

#[test]
fn a_few_queries_of_a_wide_head_are_right_in_turing_s_shared_memory() {
    let case = |(queries, head): (usize, usize)| {
        let source = format!(
            "graph case(q: f32[2, {queries}, {head}], k: f32[2, 400, {head}], v: f32[2, 400, {head}])
               -> (y = softmax(q @ transpose(k, [0, 2, 1]) * 0.125, axis = 2) @ v) {{}}"
        );
        Case::rounded(0, source, "sm_75".parse().unwrap(), 2.0)
    };
    for program in check_all(&[(1, 128), (7, 96)].map(case)) {
        assert!(labels(&program).iter().any(|label| label.ends_with("attention")));
    }
}
