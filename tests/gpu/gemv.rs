//! A seeded sweep of products of a few rows, each with another of its candidates.

use graphshot::{Arch, Model};

use crate::exact::{check_all_compiled, native_arch, portable_arch};
use crate::support::exact::RANKS;
use crate::support::gemv::case;

fn sweep(arch: Arch, seeds: std::ops::Range<u64>) {
    check_all_compiled(&Vec::from_iter(seeds.map(|seed| case(seed, arch))), |case| {
        let tuning = case.model().tuning_by_rank(case.source.len() % RANKS).unwrap();
        let model = Model::from_graph(case.graph(), &case.options().tuning(tuning)).unwrap();
        model.compile().map_err(|error| error.to_string())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn few_rows_on_this_gpu() {
    sweep(native_arch(), 0..100);
}

#[test]
#[ignore = "needs a GPU"]
fn few_rows_on_the_portable_path() {
    sweep(portable_arch(), 100..130);
}
