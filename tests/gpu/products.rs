//! Seeded sweeps of convolutions and matrix products of odd shapes, in each precision.

use graphshot::{Plan, Precision};

use crate::exact::{Case, check_all, native_arch};
use crate::support::products::{convolution, matrix_product};
use crate::support::rng::Rng;

const CASES: u64 = 40;
const ON_TENSOR_CORES: [Precision; 3] = [Precision::F16, Precision::BF16, Precision::TF32];

fn cases(program: fn(&mut Rng) -> String, precisions: &[Precision]) -> Vec<Case> {
    let arch = native_arch();
    let case = |seed: u64| {
        let precision = precisions[seed as usize % precisions.len()];
        Case { source: program(&mut Rng::new(seed)), precision, arch }
    };
    (0..CASES * precisions.len() as u64).map(case).collect()
}

fn ends_with(kind: &'static str) -> impl Fn(&Plan) -> Result<(), String> {
    move |plan| {
        let label = &plan.variants()[0].graph.nodes.last().unwrap().label;
        label.starts_with(kind).then_some(()).ok_or(format!("the last kernel is {label}"))
    }
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_on_tensor_cores() {
    check_all(&cases(convolution, &ON_TENSOR_CORES), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products_on_tensor_cores() {
    check_all(&cases(matrix_product, &ON_TENSOR_CORES), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_in_f32() {
    check_all(&cases(convolution, &[Precision::F32]), ends_with("tiled"));
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products_in_f32() {
    check_all(&cases(matrix_product, &[Precision::F32]), ends_with("tiled"));
}
