//! A seeded sweep of fused attention.

use graphshot::{Arch, Precision};

use crate::exact::{Case, check_all, ends_with, native_arch, portable_arch};
use crate::support::attention::attention;
use crate::support::rng::Rng;

const CASES: u64 = 80;

fn sweep(arch: Arch) {
    let case = |seed: u64| {
        let (precision, bits) =
            if seed % 4 == 3 { (Precision::BF16, 8) } else { (Precision::F16, 11) };
        // Only the weights are rounded. They add up to one, and no value exceeds two.
        let tolerance = 2.0 * 0.5f64.powi(bits) + 1e-5;
        Case { source: attention(&mut Rng::new(seed)), precision, arch, tolerance }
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
