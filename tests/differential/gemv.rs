//! Products of a few rows and weights, on the host.

use graphshot::{Model, Options, Precision};

use crate::layers::{check_all, labels};
use crate::support::exact::Case;
use crate::support::gemv::case;
use crate::support::products::weights;

fn exact(source: String, precision: Precision) -> Case {
    Case { source, precision, ..case(0, "sm_80".parse().unwrap()) }
}

#[test]
fn norms_gates_rotations_and_the_writes_of_caches_are_in_the_kernel_of_their_product() {
    let cases = Vec::from_iter((0..40).map(|seed| case(seed, "sm_80".parse().unwrap())));
    for (program, case) in check_all(&cases).iter().zip(&cases) {
        let mut labels = labels(program);
        labels.retain(|label| !label.starts_with("copy for"));
        assert!(
            matches!(labels[..], [only] if only.starts_with("gemv")),
            "{labels:?}\n{}",
            case.source
        );
    }
}

#[test]
fn a_few_rows_of_f32_keep_its_range_beside_weights_in_f16() {
    let product = format!("(x * 100000) @ {}", weights(&[128, 128], 1));
    check_all(&[exact(
        format!("graph case(x: f32[4, 128]) -> (y = {product}) {{}}"),
        Precision::F16,
    )]);
}

#[test]
fn the_members_of_a_family_hold_a_tied_table_once() {
    let source = format!(
        "graph case(ids: i64[T]) -> (y) {{\nw = {}\ny = relu(gather(w, ids, 0)) @ transpose(w)\n}}",
        weights(&[512, 256], 1)
    );
    let file = tempfile::Builder::new().suffix(".gsir").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    for (precision, bytes) in [(Precision::BF16, 2), (Precision::F32, 4)] {
        let options = Options::new().precision(precision).dim("T", &[1, 8, 128]);
        let program = Model::load(&file, &options).unwrap().generate().unwrap();
        assert_eq!(program.constants.len() / (512 * 256), bytes);
    }
}
