//! A seeded sweep of fused attention.

use graphshot::Arch;

use crate::exact::{check_all, ends_with, native_arch, portable_arch};
use crate::support::attention::attention;
use crate::support::exact::Case;
use crate::support::rng::Rng;

const CASES: u64 = 80;

fn sweep(arch: Arch) {
    // Only the weights are rounded. They add up to one, and no value exceeds two.
    let case = |seed: u64| {
        let case = Case::rounded(seed, attention(&mut Rng::new(seed)), arch, 2.0);
        Case { tolerance: case.tolerance + 1e-5, ..case }
    };
    check_all(&Vec::from_iter((0..CASES).map(case)), ends_with("tensor-core attention"));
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
