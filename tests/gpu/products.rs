//! Seeded sweeps of convolutions and matrix products of odd shapes, in each precision.

use graphshot::{Arch, Precision};

use crate::exact::{check_all, ends_with, native_arch, portable_arch};
use crate::support::exact::Case;
use crate::support::products::{convolution, large_product, matrix_product};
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
