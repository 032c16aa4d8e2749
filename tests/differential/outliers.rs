//! Seeded programs with outliers, in 16 bits. `GRAPHSHOT_SEEDS=1000..5000` runs other seeds.

use std::ops::Range;

use graphshot_compiler::Options;
use rayon::prelude::*;

use crate::support::host::run_all_on_host;
use crate::support::oracle::Oracle;
use crate::support::random_graph::{Case, tensor_of};
use crate::support::sixteen_bits::{interpret, sweep};

fn sweep_on_host(usual: Range<u64>, tensor_cores: bool) {
    let options = Options::new().targets(&["sm_80".parse().unwrap()]).tensor_cores(tensor_cores);
    sweep(usual, &options, &|calls| {
        let programs: Vec<_> = calls.par_iter().map(|call| call.0.generate().unwrap()).collect();
        let uses_them = programs.iter().any(|program| program.listing().contains("tensor-core"));
        assert!(calls.len() < 20 || uses_them == tensor_cores);
        let calls = Vec::from_iter(programs.iter().zip(calls.iter().map(|call| call.1)));
        run_all_on_host(&calls).into_iter().map(|found| found.map_err(|e| e.to_string())).collect()
    });
}

#[test]
fn the_interpreter_is_right_or_overflows() {
    sweep(0..400, &Options::new(), &|calls| {
        calls.par_iter().map(|(model, inputs)| interpret(model, inputs)).collect()
    });
}

#[test]
fn plain_kernels_are_right_or_overflow() {
    sweep_on_host(0..40, false);
}

#[test]
fn tensor_core_kernels_are_right_or_overflow() {
    sweep_on_host(40..80, true);
}

/// An outlier widens the oracle's bound. An overflow that no one notices leaves zeros after a norm.
#[test]
fn the_oracle_refuses_zeros_among_outliers() {
    let seeds = 0..100;
    let accepts = |&seed: &u64| {
        let Case { graph, inputs } = Case::with_outliers(seed);
        let zeros = graph.outputs().iter().map(|port| tensor_of(graph.ty(port.value), || 0.0));
        let oracle = Oracle::new(&graph, &inputs, graphshot::Precision::F16).unwrap();
        oracle.check(&Vec::from_iter(zeros)).is_ok()
    };
    let missed = seeds.into_par_iter().filter(accepts).count();
    assert!(missed <= 10, "it accepts zeros for {missed} of 100");
}
