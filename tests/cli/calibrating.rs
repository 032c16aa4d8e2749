//! `--calibrate`. `cli/tests/test_cures.py` has it cure overflows of many kinds.

use graphshot::{DType, Tensor, TensorType};
use graphshot_ir::{files, interpret};
use serde_json::{Value, json};

use crate::desk::{Desk, assert_says};

const DENSE: &str =
    "fn dense(x, seed) -> (y = matmul(x, random(f32[64, 64], seed = seed, scale = 0.125))) {}\n";
const F16: &str = "--precision f16 --arch sm_80";

/// Forty layers. Those at `harmful` read an offset of 1,000, where f16 counts in halves.
fn layers(harmful: &[usize]) -> String {
    let layer = |n: usize| match harmful.contains(&n) {
        true => format!("dense(abs(h{n}) + 1000, {n}) - dense(full(f32[1, 64], 1000), {n})"),
        false => format!("dense(abs(h{n}), {n})"),
    };
    let body: String = (0..40).map(|n| format!("  h{} = {}\n", n + 1, layer(n))).collect();
    format!("{DENSE}graph g(h0: f32[N, 16, 64]) -> (y = h40) {{\n{body}}}")
}

pub fn normal(shape: &[usize], scale: f32) -> Tensor {
    let unit = interpret::random_tensor(&TensorType::new(DType::F32, shape), 77).unwrap();
    Tensor::new(shape, unit.values::<f32>().unwrap().iter().map(|x| x * scale).collect()).unwrap()
}

fn calibration(desk: &Desk, flags: &str) -> Value {
    let line = format!("compile g.gsir {F16} --json --calibrate x.npz {flags}");
    let said = desk.run(0, line.trim_end());
    said.out.parse::<Value>().unwrap()["calibration"].take()
}

fn desk_with(program: &str, input: &str, samples: Tensor) -> Desk {
    let desk = Desk::new();
    desk.write("g.gsir", program);
    desk.save("x.npz", input, samples);
    desk
}

#[test]
fn it_finds_the_harmful_nodes_in_few_trials_and_its_flags_give_the_same_plan() {
    let desk = desk_with(&layers(&[11, 33]), "h0", normal(&[1, 16, 64], 1.0));
    desk.run(1, &format!("verify g.gsir --dim N=1 {F16} --inputs x.npz"));
    let found = calibration(&desk, "--dim N=1");
    assert_eq!(found["keep_f32"], json!(["h12.y", "h34.y"]));
    assert!(found["error"].as_f64().unwrap() < 2e-2 && found["trials"].as_u64().unwrap() < 32);

    let said =
        desk.run(0, &format!("verify g.gsir --dim N=1 {F16} --inputs x.npz --calibrate x.npz"));
    let flags = said.err.split_once("2 nodes kept in f32: ").unwrap().1.lines().next().unwrap();
    desk.run(0, &format!("compile g.gsir --dim N=1 {F16} {flags} -o pasted.shot"));
    assert!(desk.read("pasted.shot") == desk.read("g.shot"));
    assert_eq!(calibration(&desk, "--dim N=1 --keep-f32 h12.y")["keep_f32"], json!(["h34.y"]));
}

#[test]
fn a_tighter_tolerance_keeps_more() {
    let desk = desk_with(&layers(&[]), "h0", normal(&[1, 16, 64], 1.0));
    let loose = calibration(&desk, "--dim N=1");
    assert_eq!((&loose["keep_f32"], &loose["trials"]), (&json!([]), &json!(1)));
    let tolerance = loose["error"].as_f64().unwrap() / 2.0;
    let tight = calibration(&desk, &format!("--dim N=1 --calibrate-tolerance {tolerance}"));
    assert!((1..40).contains(&tight["keep_f32"].as_array().unwrap().len()), "{tight}");
    let flags =
        format!("--calibrate x.npz --calibrate-tolerance {tolerance} --tolerance {tolerance}");
    desk.run(0, &format!("verify g.gsir --dim N=1 {F16} --inputs x.npz {flags}"));
}

const ONE_LAYER: &str = "graph g(x: f32[N, 16, 64]) -> (y) { y = matmul(x, random(f32[64, 64])) }";

#[test]
fn every_sample_counts_however_they_are_joined() {
    let mut elements = vec![1f32; 4 * 16 * 64];
    elements[4 * 16 * 64 - 1] = 1e5;
    let ways: [(&[usize], _, _); 5] = [
        (&[4, 1, 16, 64], "N=1", 4),
        (&[4, 16, 64], "N=1", 4),
        (&[4, 16, 64], "N=1,4", 1),
        (&[2, 2, 16, 64], "N=1,2", 2),
        (&[1, 4, 16, 64], "N=4", 1),
    ];
    for (shape, dims, samples) in ways {
        let desk = desk_with(ONE_LAYER, "x", Tensor::new(shape, elements.clone()).unwrap());
        let found = calibration(&desk, &format!("--dim {dims}"));
        assert_eq!((&found["keep_f32"], &found["samples"]), (&json!(["y"]), &json!(samples)));
    }
    let desk = desk_with(ONE_LAYER, "x", normal(&[1, 16, 64], 1.0));
    desk.save("other.npy", "", normal(&[2, 16, 64], 1e5));
    let found = calibration(&desk, "--dim N=1,2 --calibrate other.npy --no-overflow-check");
    assert_eq!((&found["keep_f32"], &found["samples"]), (&json!(["y"]), &json!(2)));
}

#[test]
fn a_state_may_be_left_out() {
    let program = "graph g(x: f32[16, 64], state s: f32[16, 64]) -> (y, s = s + x) {
        y = matmul(x + s, random(f32[64, 64]))
    }";
    let desk = desk_with(program, "x", normal(&[3, 16, 64], 1.0));
    assert_eq!(calibration(&desk, "")["keep_f32"], json!([]));
    let both = [("x".into(), normal(&[16, 64], 1.0)), ("s".into(), normal(&[16, 64], 1e5))];
    files::write(&desk.path("x.npz"), &both).unwrap();
    assert_eq!(calibration(&desk, "")["keep_f32"], json!(["y"]));
}

#[test]
fn every_verb_that_takes_a_model_calibrates() {
    let desk = desk_with(ONE_LAYER, "x", normal(&[1, 16, 64], 1e5));
    let verbs =
        ["run --inputs x.npz", "inspect", "report", "compile --emit cuda", "bench", "profile"];
    for (verb, status) in verbs.into_iter().zip([0, 0, 0, 0, 3, 3]) {
        let said = desk.run(status, &format!("{verb} g.gsir --dim N=1 {F16} --calibrate x.npz"));
        assert_says(&said.err, &[if status == 0 { "--keep-f32 y" } else { "needs a GPU" }]);
    }
    desk.run(0, &format!("compile g.gsir --dim N=1 {F16}"));
    desk.fails(2, "inspect g.shot --calibrate x.npz", &["compiled already", "--calibrate"]);
    let overwriting = format!("run g.gsir --dim N=1 {F16} --calibrate x.npz --outputs x.npz");
    desk.fails(2, &overwriting, &["another file"]);
}

#[test]
fn what_cannot_be_calibrated_says_why() {
    let desk = desk_with(ONE_LAYER, "x", normal(&[1, 16, 64], 1.0));
    let fails = |flags: &str, phrases: &[&str]| {
        desk.fails(2, &format!("compile g.gsir --dim N=1 {flags}"), phrases);
        assert!(!desk.path("g.shot").exists());
    };
    fails("--calibrate x.npz", &["--precision f16 or bf16"]);
    fails("--calibrate-tolerance 0.1", &["--calibrate <"]);
    fails(&format!("{F16} --calibrate absent.npz"), &["absent.npz"]);
    let calibrate = format!("{F16} --calibrate x.npz");
    fails(&format!("{calibrate} --calibrate-tolerance nan"), &["NaN is no tolerance"]);
    let refuses = |name: &str, samples: Tensor, phrases: &[&str]| {
        desk.save("x.npz", name, samples);
        fails(&calibrate, phrases);
    };
    refuses("z", normal(&[1, 16, 64], 1.0), &["no input `z`", "x: f32[1, 16, 64]"]);
    refuses("x", normal(&[16, 63], 1.0), &["given  x: f32[16, 63]", "wanted x: f32[1, 16, 64]"]);
    refuses("x", normal(&[0, 16, 64], 1.0), &["no samples"]);

    desk.write("g.gsir", "graph g(i: i64[N]) -> (y = gather(random(f32[3]), i, 0)) {}");
    refuses("i", Tensor::vector(vec![0i64, 7]), &["sample 1", "out of range"]);
    refuses("i", Tensor::vector(vec![0.5f32]), &["`i` is i64", "f32"]);
    desk.write("g.gsir", "graph g(a: f32[N], b: f32[N]) -> (y = a + b) {}");
    refuses("a", normal(&[1], 1.0), &["lack the input `b`"]);

    // Folding the factor into the weights rounds differently, even in f32.
    desk.write("g.gsir", ONE_LAYER.replace(") }", ") * 0.3 }"));
    desk.save("x.npz", "x", normal(&[1, 16, 64], 1.0));
    let exact = format!("{calibrate} --calibrate-tolerance 0");
    fails(&exact, &["cannot be met", "with every node in f32", "`y` of sample 0 is off by"]);
}
