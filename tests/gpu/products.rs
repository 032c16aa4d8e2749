//! Seeded sweeps of convolutions and matrix products of odd shapes, in each precision.

use std::sync::atomic::{AtomicUsize, Ordering};

use graphshot::{Arch, Engine, Model, Precision, Tensor};

use crate::card::{gpu, native_arch, portable_arch};
use crate::exact::{check_all, check_all_compiled, ends_with};
use crate::support::exact::Case;
use crate::support::products::{
    bare_convolution, convolution, in_f64, in_halves, kernels_in_place, large_product,
    matrix_product, of_a_scalar, residual_blocks, sliced_gate, unstrided_convolution,
};
use crate::support::rng::Rng;
use crate::support::single::{assert_keeps_the_ends_of_the_range, error_at};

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

/// The GPU runs the last's plain kernels through their PTX.
fn arches_for_wide_types() -> [Arch; 3] {
    let plain = if gpu().capability() < (8, 6) { "sm_75" } else { "sm_86" };
    [native_arch(), portable_arch(), plain.parse().unwrap()]
}

#[test]
#[ignore = "needs a GPU"]
fn products_in_f32_and_f64() {
    type Program = fn(&mut Rng) -> String;
    let programs: [(Program, usize); 4] = [
        (convolution, 30),
        (matrix_product, 30),
        (large_product, 6),
        (|rng| in_f64(matrix_product(rng)), 12),
    ];
    let mut all = Vec::new();
    for (place, arch) in arches_for_wide_types().into_iter().enumerate() {
        for (program, count) in programs {
            let count = if place == 0 { count } else { count / 3 };
            all.extend(cases(program, &[Precision::F32], arch).into_iter().take(count));
        }
    }
    check_all(&all, |_| Ok(()));
}

/// The bounds are twice the errors of cuBLAS in plain f32.
#[test]
#[ignore = "needs a GPU"]
fn products_in_f32_keep_its_bits_and_its_range() {
    let run = |model: &Model, inputs: &[Tensor]| {
        let engine = Engine::new(&model.compile().unwrap(), gpu()).unwrap();
        engine.session().unwrap().call(inputs).unwrap()
    };
    for arch in arches_for_wide_types() {
        assert!(error_at([256, 512, 256], arch, &run) < 7e-7);
        assert_keeps_the_ends_of_the_range(arch, &run);
    }
    assert!(error_at([256, 16_384, 256], native_arch(), &run) < 1e-6);
}

#[test]
#[ignore = "needs a GPU"]
fn gates_and_rotations() {
    let sizes: [fn(&mut Rng) -> String; 2] = [|rng| in_halves(rng, 77), |rng| in_halves(rng, 9000)];
    let precisions = [Precision::F16, Precision::F32, Precision::TF32];
    let all = sizes.map(|program| cases(program, &precisions, native_arch()).into_iter().take(15));
    check_all(&Vec::from_iter(all.into_iter().flatten()), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn products_of_scalar_inputs_and_slices_of_gates() {
    let sources = of_a_scalar().into_iter().chain([sliced_gate()]);
    let on_each_arch = |source: String| {
        arches_for_wide_types().map(|arch| Case {
            source: source.clone(),
            precision: Precision::F32,
            arch,
            across_layers: false,
            tolerance: 0.0,
        })
    };
    check_all(&Vec::from_iter(sources.flat_map(on_each_arch)), |_| Ok(()));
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

/// The assembler can move a conversion of such sums above the wait for them.
#[test]
#[ignore = "needs a GPU"]
fn sums_that_are_stored_as_they_are() {
    let all = cases(bare_convolution, &[Precision::F32], native_arch());
    check_all(&all[..3], ends_with("tensor-core"));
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
