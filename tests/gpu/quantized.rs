//! Seeded sweeps of quantized products.

use graphshot::Arch;

use crate::card::{native_arch, portable_arch};
use crate::exact::check_all_by_rank;
use crate::support::quantized::{bytes, case, integers, weights_only};
use crate::support::rng::Rng;

fn sweep(arch: Arch, count: u64) {
    let programs: [fn(&mut Rng) -> String; 5] =
        [weights_only, weights_only, bytes, bytes, integers];
    let cases = (0..count).map(|seed| case(seed, programs[seed as usize % 5], arch));
    check_all_by_rank(&Vec::from_iter(cases));
}

#[test]
#[ignore = "needs a GPU"]
fn quantized_products_on_this_gpu() {
    sweep(native_arch(), 120);
}

#[test]
#[ignore = "needs a GPU"]
fn quantized_products_on_the_portable_path() {
    sweep(portable_arch(), 40);
}
