//! Seeded sweeps of convolutions and matrix products of odd shapes, in each precision.

use std::sync::atomic::{AtomicUsize, Ordering};

use graphshot::{Arch, Precision};

use crate::exact::{check_all, check_all_compiled, ends_with, native_arch, portable_arch};
use crate::support::exact::Case;
use crate::support::products::{
    convolution, kernels_in_place, large_product, matrix_product, residual_blocks,
    unstrided_convolution,
};
use crate::support::rng::Rng;

const CASES: u64 = 40;
const ON_TENSOR_CORES: [Precision; 3] = [Precision::F16, Precision::BF16, Precision::TF32];

fn cases(program: fn(&mut Rng) -> String, precisions: &[Precision], arch: Arch) -> Vec<Case> {
    let case = |seed: u64| {
        let precision = precisions[seed as usize % precisions.len()];
        Case {
            source: program(&mut Rng::new(seed)),
            precision,
            arch,
            across_layers: false,
            tolerance: 0.0,
        }
    };
    (0..CASES * precisions.len() as u64).map(case).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_on_tensor_cores() {
    check_all(&cases(convolution, &ON_TENSOR_CORES, native_arch()), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products_on_tensor_cores() {
    check_all(&cases(matrix_product, &ON_TENSOR_CORES, native_arch()), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_in_f32() {
    check_all(&cases(convolution, &[Precision::F32], native_arch()), ends_with("tiled"));
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products_in_f32() {
    check_all(&cases(matrix_product, &[Precision::F32], native_arch()), ends_with("tiled"));
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_on_the_portable_path() {
    check_all(&cases(convolution, &ON_TENSOR_CORES, portable_arch()), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products_on_the_portable_path() {
    check_all(&cases(matrix_product, &ON_TENSOR_CORES, portable_arch()), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn large_products() {
    check_all(
        &cases(large_product, &ON_TENSOR_CORES, native_arch())[..24],
        ends_with("tensor-core"),
    );
}

/// Only Hopper's kernels have a halo. Elsewhere these are ordinary convolutions.
#[test]
#[ignore = "needs a GPU"]
fn taps_that_share_a_copy() {
    let arch = native_arch();
    let mut all = cases(|rng| unstrided_convolution(rng, 250), &ON_TENSOR_CORES, arch);
    all.extend(cases(|rng| unstrided_convolution(rng, 20_000), &ON_TENSOR_CORES[..1], arch));
    let with_halo = AtomicUsize::new(0);
    check_all_compiled(&all, |case| {
        let model = case.model_tuned_to("halo");
        with_halo.fetch_add(model.is_some().into(), Ordering::Relaxed);
        model.unwrap_or_else(|| case.model()).compile().map_err(|error| error.to_string())
    });
    assert!(arch.to_string() != "sm_90a" || 4 * with_halo.into_inner() > 3 * all.len());
}

/// The large ones also go backwards, and keep their weights.
#[test]
#[ignore = "needs a GPU"]
fn results_that_replace_their_residuals() {
    let sizes: [fn(&mut Rng) -> String; 2] =
        [|rng| residual_blocks(rng, 300), |rng| residual_blocks(rng, 22_000)];
    let mut all = Vec::new();
    for (program, (arch, count)) in
        sizes.into_iter().flat_map(|own| [(own, (native_arch(), 6)), (own, (portable_arch(), 2))])
    {
        all.extend(cases(program, &ON_TENSOR_CORES, arch).into_iter().take(count));
    }
    check_all(&all, |plan| {
        let count = kernels_in_place(&plan.variants()[0]);
        (count == 2).then_some(()).ok_or(format!("{count} kernels work in place"))
    });
}
