//! `verify` with bounds for each output, and with rankings whose near ties may swap.

use graphshot::Tensor;
use graphshot_ir::files;
use serde_json::Value;

use crate::desk::{Desk, assert_says, matrix};

/// Candidates 1 and 3 are almost tied, and so are 0 and 4, of which only one is among the best 3.
const SCORES: [f32; 6] = [0.5, 0.9, 0.1, 0.900001, 0.499999, 0.3];

/// Each candidate is a box and one of two classes, as in DETR.
const HEAD: &str = "graph head(x: f32[1, 6]) -> (OUTPUTS) {
  scores, index = top_k(x, 3)
  labels = rem(index, 2)
  boxes = gather(constant(f32[3, 2], [10, 20, 30, 40, 50, 60]), index / 2, 0)
  columns = transpose(boxes, [0, 2, 1])
}";

/// The outputs of [`HEAD`] if it picks these candidates.
fn detections(picked: [usize; 3]) -> Vec<(String, Tensor)> {
    let corner = |at: usize, side: usize| (at / 2 * 20 + 10 + 10 * side) as f32;
    let boxes = picked.map(|at| [0, 1].map(|side| corner(at, side))).concat();
    let columns = [0, 1].map(|side| picked.map(|at| corner(at, side))).concat();
    let outputs = [
        ("scores", Tensor::new(&[1, 3], picked.map(|at| SCORES[at]).into())),
        ("index", Tensor::new(&[1, 3], picked.map(|at| at as i32).into())),
        ("labels", Tensor::new(&[1, 3], picked.map(|at| at as i64 % 2).into())),
        ("boxes", Tensor::new(&[1, 3, 2], boxes)),
        ("columns", Tensor::new(&[1, 2, 3], columns)),
    ];
    outputs.map(|(name, tensor)| (name.into(), tensor.unwrap())).into()
}

fn verify_against(status: i32, outputs: &str, file: Vec<(String, Tensor)>, flags: &str) -> String {
    let desk = Desk::new();
    desk.write("head.gsir", HEAD.replace("OUTPUTS", outputs));
    desk.save("x.npy", "", Tensor::new(&[1, 6], SCORES.into()).unwrap());
    let file = Vec::from_iter(file.into_iter().filter(|(name, _)| outputs.contains(name)));
    files::write(&desk.path("y.npz"), &file).unwrap();
    desk.run(status, format!("verify head.gsir --input x.npy --expect y.npz {flags}").trim()).out
}

#[test]
fn a_file_may_swap_near_ties_but_not_hold_a_wrong_candidate() {
    for outputs in ["index", "scores, index", "scores, labels, boxes", "labels, columns"] {
        for right in [[3, 1, 0], [1, 3, 0], [3, 1, 4], [1, 3, 4]] {
            verify_against(0, outputs, detections(right), "");
        }
        for wrong in [[3, 1, 5], [3, 0, 1], [3, 3, 0], [1, 3, 2]] {
            verify_against(1, outputs, detections(wrong), "");
        }
    }
}

#[test]
fn a_row_must_move_whole() {
    let mut file = detections([1, 3, 4]);
    file[3] = detections([1, 3, 0]).remove(3);
    verify_against(1, "index, boxes", file, "");
}

#[test]
fn a_wrong_element_among_swapped_rows_is_the_one_that_is_blamed() {
    let mut file = detections([1, 3, 4]);
    file[3].1 = Tensor::new(&[1, 3, 2], vec![10f32, 20.0, 30.0, 43.0, 50.0, 60.0]).unwrap();
    let said = verify_against(1, "index, boxes", file, "--atol boxes=1");
    assert_says(&said, &["i64[1, 3] agrees", "1 element out of bounds; worst at [0, 1, 1]"]);
}

#[test]
fn the_flags_say_how_near_a_tie_is() {
    let outputs = "scores, labels, boxes";
    verify_against(1, outputs, detections([1, 3, 0]), "--tie-gap 0");
    verify_against(0, "labels, boxes", detections([3, 1, 5]), "--tie-gap 0.25");
    verify_against(0, outputs, detections([3, 1, 5]), "--atol scores=0.11");
    verify_against(1, outputs, detections([3, 1, 5]), "--atol scores=0.09 --atol boxes=0.5");
}

/// Picks queries, mixes them, and picks again, as RT-DETR does. No index is an output.
const TWO_STAGES: &str = "graph g(x: f32[2, 1024, 64]) -> (scores, labels, boxes, classes) {
  fit = reshape(matmul(x, random(f32[64, 1], seed = 1, scale = 0.1)), [2, 1024])
  _, kept = top_k(fit, 512)
  queries = gather(reshape(x, [2048, 64]), kept + constant(i64[2, 1], [0, 1024]), 0)
  mixed = queries + random(f32[512, 64], seed = 4)
  logits = matmul(mixed, random(f32[64, 16], seed = 2, scale = 0.1))
  classes = argmax(logits)
  scores, index = top_k(reshape(sigmoid(logits), [2, 8192]), 300)
  labels = rem(index, 16)
  all = reshape(640 * sigmoid(matmul(mixed, random(f32[64, 4], seed = 3, scale = 0.1))), [1024, 4])
  boxes = gather(all, index / 16 + constant(i64[2, 1], [0, 512]), 0)
}";

#[test]
fn a_detector_passes_in_16_bits_with_no_flag() {
    let desk = Desk::new();
    desk.write("g.gsir", TWO_STAGES);
    let said = desk.run(0, "verify g.gsir --precision bf16");
    assert_says(&said.out, &["labels: i64[2, 300] agrees: equal", "`index` settles near ties"]);

    desk.run(0, "run g.gsir --outputs f32.npz");
    let line = "verify g.gsir --precision bf16 --expect f32.npz --json --atol scores=0.02";
    let json = |status, flags| -> Value {
        serde_json::from_str(&desk.run(status, &format!("{line} {flags}")).out).unwrap()
    };
    let passed = json(0, "--atol boxes=5");
    assert_eq!(passed["rankings"][0]["name"], "kept");
    assert!(passed["rankings"][0]["swapped"].as_u64().unwrap() > 0);

    let failed = json(1, "--atol boxes=0.01");
    let verdicts = [0, 1, 2, 3].map(|place| failed["outputs"][place]["agrees"] == true);
    assert_eq!(verdicts, [true, true, false, true]);
    assert!(failed["outputs"][2]["outside"].as_u64().unwrap() > 0);
    assert_ne!(failed["first_diverging"], "kept");

    let said = desk.run(1, "verify g.gsir --precision bf16 --tie-gap 1e-7");
    assert_says(&said.out, &["`kept` picks position", "no near tie"]);
}

#[test]
fn a_ranking_may_feed_a_state_and_a_mask_widens_no_tie() {
    let desk = Desk::new();
    desk.write(
        "g.gsir",
        "graph g(x: f32[4], past: i64[4]) -> (next = past + argsort(x, descending = true)) {}",
    );
    desk.save("x.npy", "", Tensor::vector(vec![1f32, 1.00001, 0.5, f32::MIN]));
    for (status, order) in [(0, [0i64, 1, 2, 3]), (1, [1, 2, 0, 3])] {
        desk.save("y.npy", "", Tensor::vector(order.into()));
        desk.run(status, "verify g.gsir --state past=next --input x=x.npy --expect y.npy");
    }
}

#[test]
fn each_output_may_have_its_own_bound() {
    let desk = Desk::new();
    desk.write("g.gsir", "graph g(x: f32[1, 2]) -> (a = x, `b=c` = 100 * x, n = cast(x, i32)) {}");
    desk.save("x.npy", "", matrix(&[1.0, 8.0]));
    let expect = |count: i32| {
        let counts = Tensor::new(&[1, 2], vec![1, count]).unwrap();
        let file = [("a", matrix(&[1.25, 8.0])), ("b=c", matrix(&[100.0, 802.0])), ("n", counts)];
        files::write(&desk.path("y.npz"), &file.map(|(name, x)| (name.into(), x))).unwrap();
    };
    let line = |flags| format!("verify g.gsir --input x.npy --expect y.npz {flags}");
    expect(8);
    assert_says(&desk.run(0, &line("--atol 2")).out, &["within each output's bound"]);
    desk.run(0, &line("--atol 0.25 --atol b=c=2"));
    desk.run(0, &line("--atol a=0.25 --rtol b=c=0.0025"));
    desk.run(0, &line("--atol 0.125 --rtol 0.11"));
    desk.run(0, &line("--atol a=0.25 --tolerance 0.04"));
    desk.run(1, &line("--atol 2 --tolerance 0.01"));
    let said = desk.run(1, &line("--rtol 0.1"));
    assert_says(&said.out, &["1 element out of bounds; worst at [0, 0], 1.0 for 1.25"]);
    assert_says(&said.err, &["atol 0e0 + rtol 1e-1, in `a`"]);

    expect(9);
    desk.run(1, &line("--atol 2"));
    desk.run(0, &line("--atol 2 --atol n=1"));
    desk.fails(2, &line("--atol z=1"), &["--atol z", "a: f32[1, 2]"]);
    desk.fails(2, &line("--rtol a=1 --rtol a=2"), &["twice for `a`"]);
    desk.fails(2, &line("--atol a=-1"), &["not negative"]);
}
