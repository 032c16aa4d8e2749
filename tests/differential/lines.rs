//! The cases of `support::lines`, as kernels run on the host.

use graphshot_compiler::{Model, Options, Stage};

use crate::support::lines::{self, Check, assert_right, check_but_for_rounding, check_exactly};
use crate::support::random_graph::Case;
use crate::{DEFAULT, run_kernels};

fn check_all(cases: &[Case], check: Check) {
    let results = run_kernels(&Vec::from_iter(cases.iter().map(|case| (case, DEFAULT))));
    assert_right(cases, results, check);
}

#[test]
fn sorts_are_stable_and_put_nan_last() {
    check_all(&lines::sorts(), check_exactly);
}

#[test]
fn scans_run_on_across_threads_and_blocks() {
    check_all(&lines::scans(), check_exactly);
}

#[test]
fn scatters_apply_every_update_in_order() {
    check_all(&lines::scatters(), check_exactly);
}

#[test]
fn reductions_in_steps_and_over_pairs_are_right() {
    check_all(&lines::reductions(), check_but_for_rounding);
}

#[test]
fn boxes_cover_their_results() {
    let cases = lines::boxes();
    let kernels = |case: &Case| {
        let model = Model::from_graph(case.graph.clone(), &Options::new()).unwrap();
        model.listing(Stage::Kernels).unwrap()
    };
    let listings = String::from_iter(cases.iter().map(kernels));
    let is_chosen = |end: &str| listings.lines().any(|x| x.contains("chosen") && x.contains(end));
    assert!(is_chosen("abreast") && is_chosen(", 4]:"), "{listings}");
    check_all(&cases, check_exactly);
}
