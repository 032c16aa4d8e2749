//! Tuning, and every candidate that it chooses among.

use std::collections::BTreeSet;
use std::time::Duration;

use graphshot::{Engine, Model, Plan, Precision, Tensor, Tuning};
use rayon::prelude::*;

use crate::card::{gpu, native_arch};
use crate::support::attention::attention;
use crate::support::exact::{Case, RANKS};
use crate::support::loops::{self, Kind};
use crate::support::products::{convolution, large_product};
use crate::support::rng::Rng;

/// Products of whole numbers are exact in any order. Attention has the bound of its own sweep.
fn cases() -> Vec<Case> {
    let case = |seed, program: fn(&mut Rng) -> String, tolerance| Case {
        source: program(&mut Rng::new(seed)),
        precision: Precision::F16,
        arch: native_arch(),
        across_layers: false,
        tolerance,
    };
    let each = |seed| {
        let rounded = case(seed, attention, 2.0 * 0.5f64.powi(11) + 1e-5);
        [case(seed, convolution, 0.0), case(seed, large_product, 0.0), rounded]
    };
    (0..3).flat_map(each).collect()
}

fn compile(case: &Case, file: &str) -> Plan {
    let options = case.options().tuning(file.parse::<Tuning>().unwrap());
    Model::from_graph(case.graph(), &options).unwrap().compile().unwrap()
}

fn run(plan: &Plan, inputs: &[Tensor]) -> Vec<Tensor> {
    let mut session = Engine::new(plan, gpu()).unwrap().session().unwrap();
    session.poison().unwrap();
    session.call(inputs).unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn every_candidate_gives_the_interpreter_s_results() {
    let (cases, mut candidates) = (cases(), 0);
    for case in &cases {
        let (model, inputs) = (case.model(), case.inputs(&mut Rng::new(1)));
        let files = (0..RANKS).map(|rank| model.tuning_by_rank(rank).unwrap().to_string());
        let files = BTreeSet::from_iter(files);
        let plans: Vec<_> = files.par_iter().map(|file| (file, compile(case, file))).collect();
        // The interpreter is slow, so it is not asked again about outputs that it has passed.
        let mut passed = Vec::new();
        for (file, plan) in plans {
            let outputs = run(&plan, &inputs);
            if !passed.contains(&outputs) {
                let checked = case.check(&inputs, &outputs);
                checked.unwrap_or_else(|why| panic!("{why}\n{file}\n{}", case.source));
                passed.push(outputs);
            }
        }
        candidates += files.len();
    }
    assert!(candidates > cases.len(), "no kernel had a second candidate");
}

#[test]
#[ignore = "needs a GPU"]
fn a_tuned_plan_is_right_and_its_file_rebuilds_it() {
    tune_and_rebuild(cases());
}

#[test]
#[ignore = "needs a GPU"]
fn so_it_is_with_kernels_in_a_loop() {
    let kinds = [loops::solver as Kind, loops::stencil, loops::matrices];
    tune_and_rebuild(kinds.map(|kind| loops::cases(kind, 0..1, native_arch())).concat());
}

fn tune_and_rebuild(cases: Vec<Case>) {
    for case in cases {
        let (mut model, inputs) = (case.model(), case.inputs(&mut Rng::new(1)));
        let tuned = model.tune(&gpu(), Duration::from_secs(600));
        let file = tuned.unwrap_or_else(|error| panic!("{error}\n{}", case.source)).to_string();
        let plan = model.compile().unwrap();
        assert!(compile(&case, &file).to_bytes() == plan.to_bytes(), "{file}");
        let checked = case.check(&inputs, &run(&plan, &inputs));
        checked.unwrap_or_else(|why| panic!("{why}\n{file}\n{}", case.source));
    }
}
