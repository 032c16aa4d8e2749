//! Products in tiles and attention, with `mma.sync` as the host imitates it.

use graphshot::{Model, Precision, Tensor};
use graphshot_compiler::Program;

use crate::layers::{check_all, labels};
use crate::support::attention::{self, small_attention};
use crate::support::exact::Case;
use crate::support::host::run_on_host;
use crate::support::products::{in_f64, in_halves, weights};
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
