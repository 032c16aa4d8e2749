//! The cases of `support::lines`, on the GPU.

use graphshot::{Engine, Model, Options, Tensor};
use rayon::prelude::*;

use crate::card::{gpu, native_arch, portable_arch};
use crate::support::lines::{self, Check, assert_right, check_but_for_rounding, check_exactly};
use crate::support::random_graph::Case;

fn check_all(cases: &[Case], check: Check) {
    let device = gpu();
    for arch in [native_arch(), portable_arch()] {
        let run = |case: &Case| -> Result<Vec<Tensor>, Box<dyn std::error::Error>> {
            let options = Options::new().targets(&[arch]);
            let plan = Model::from_graph(case.graph.clone(), &options)?.compile()?;
            let mut session = Engine::new(&plan, device.clone())?.session()?;
            session.poison()?;
            let outputs = session.call(&case.inputs)?;
            let is_repeated = session.call(&case.inputs)? == outputs;
            is_repeated.then_some(outputs).ok_or("a replay gives other bits".into())
        };
        let results = cases.par_iter().map(|case| run(case).map_err(|error| error.to_string()));
        assert_right(cases, results.collect(), check);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sorts_scans_and_scatters_are_exact() {
    check_all(&[lines::sorts(), lines::scans(), lines::scatters()].concat(), check_exactly);
}

#[test]
#[ignore = "needs a GPU"]
fn reductions_in_steps_and_over_pairs_are_right() {
    check_all(&lines::reductions(), check_but_for_rounding);
}

#[test]
#[ignore = "needs a GPU"]
fn boxes_cover_their_results() {
    check_all(&lines::boxes(), check_exactly);
}
