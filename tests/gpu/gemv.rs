//! A seeded sweep of products of a few rows, each with another of its candidates.

use graphshot::Arch;

use crate::card::{native_arch, portable_arch};
use crate::exact::check_all_by_rank;
use crate::support::gemv::case;

fn sweep(arch: Arch, seeds: std::ops::Range<u64>) {
    check_all_by_rank(&Vec::from_iter(seeds.map(|seed| case(seed, arch))));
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
