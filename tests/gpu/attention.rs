//! A seeded sweep of fused attention.

use graphshot::{Arch, Plan};
use rayon::prelude::*;

use crate::card::{native_arch, portable_arch};
use crate::exact::{check_all, check_all_compiled, has_tensor_cores};
use crate::support::attention::{attention, case};
use crate::support::rng::Rng;

const CASES: u64 = 80;

fn sweep(arch: Arch) {
    let cases = (0..CASES).map(|seed| case(seed, attention(&mut Rng::new(seed)), arch));
    check_all(&Vec::from_iter(cases.filter(has_tensor_cores)), is_fused);
}

fn is_fused(plan: &Plan) -> Result<(), String> {
    let label = &plan.variants()[0].graph.nodes.last().unwrap().label;
    label.ends_with(" attention").then_some(()).ok_or(format!("the last kernel is {label}"))
}

#[test]
#[ignore = "needs a GPU"]
fn attention_on_this_gpu() {
    sweep(native_arch());
}

#[test]
#[ignore = "needs a GPU"]
fn attention_on_the_portable_path() {
    sweep(portable_arch());
}

/// Only Hopper has the pipeline, and the cost model chooses it only for long sequences.
#[test]
#[ignore = "needs a GPU"]
fn attention_in_a_pipeline() {
    let cases =
        (CASES..2 * CASES).map(|seed| case(seed, attention(&mut Rng::new(seed)), native_arch()));
    let cases = Vec::from_iter(cases).into_par_iter();
    let cases: Vec<_> = cases.filter(|case| case.model_tuned_to("pipeline").is_some()).collect();
    assert!(native_arch().to_string() != "sm_90a" || cases.len() > 10);
    check_all_compiled(&cases, |case| {
        case.model_tuned_to("pipeline").unwrap().compile().map_err(|error| error.to_string())
    });
}
