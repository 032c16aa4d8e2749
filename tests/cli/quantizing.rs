//! `--weights`, and the 8-bit precisions. `differential/quantizing.rs` runs their kernels.

use graphshot::Tensor;
use serde_json::{Value, json};

use crate::calibrating::normal;
use crate::desk::{Desk, assert_says};

const TIED: &str = "graph g(ids: i64[T]) -> (logits) {
  table = random(f32[1024, 128], seed = 1)
  x = gather(table, ids, 0)
  turned = x * gather(random(f32[256, 128], seed = 2), ids, 0)
  hidden = turned @ random(f32[128, 128], seed = 3, scale = 0.1)
  logits = (x + hidden) @ transpose(table)
}";

/// `harmful` reads numbers near 100, of which 8 bits keep too little.
const LAYERS: &str = "graph g(x: f32[N, 20, 64]) -> (y) {
  first = x @ random(f32[64, 64], seed = 1, scale = 0.125)
  w = random(f32[64, 64], seed = 2, scale = 0.125)
  harmful = (abs(first) + OFFSET) @ w
  few = reshape(harmful - OFFSET * sum(w, [0]), [N, -1]) @ random(f32[1280, 32], seed = 3)
  y = few @ random(f32[32, 8], seed = 4)
}";

fn desk_with(program: &str) -> Desk {
    let desk = Desk::new();
    desk.write("g.gsir", program);
    desk.save("x.npz", "x", normal(&[3, 20, 64], 1.0));
    desk
}

fn json(desk: &Desk, line: &str) -> Value {
    desk.run(0, &format!("{line} g.gsir --arch sm_89 --json")).out.parse().unwrap()
}

/// The names of the quantized layers, sorted.
fn names(report: &Value) -> Vec<&str> {
    let layers = report["quantized"].as_array().unwrap().iter();
    let mut names = Vec::from_iter(layers.map(|layer| layer["name"].as_str().unwrap()));
    names.sort_unstable();
    names
}

#[test]
fn a_tied_table_is_held_once_for_a_whole_family() {
    let desk = desk_with(TIED);
    let (quantized, turns) = ((1024.0 + 128.0) * 128.0, 256.0 * 128.0 * 4.0);
    for (weights, bits) in [("int4", 4.5), ("int8", 8.25)] {
        let line = format!("inspect --kernels --dim T=1,40 --precision f16 --weights {weights}");
        let bytes = json(&desk, &line)["weight_bytes"].as_f64().unwrap();
        assert!(bytes <= quantized * bits / 8.0 + turns + 4096.0, "{bytes} bytes in {weights}");
    }
}

#[test]
fn verify_holds_quantized_weights_against_the_model_as_written() {
    let desk = desk_with(TIED);
    for (weights, errors) in [("int4", 0.05..0.3), ("int8", 0.003..0.02)] {
        let report = json(&desk, &format!("verify --dim T=4 --weights {weights}"));
        assert!(errors.contains(&report["outputs"][0]["error"].as_f64().unwrap()), "{report}");
        // The table that only turns other activations is left alone.
        assert_eq!(names(&report), ["hidden", "logits", "x"]);
        for part in ["weights_error", "result_error"] {
            assert!(errors.contains(&report["quantized"][0][part].as_f64().unwrap()), "{report}");
        }
    }
    let strict = desk.run(1, "verify g.gsir --dim T=4 --weights int4 --tolerance 1e-2");
    assert_says(&strict.out, &["DIFFERS", "quantizing changes 3 layers", "int4 in blocks of 32"]);
    let kept = json(&desk, "inspect --dim T=4 --weights int4 --keep-f32 x --keep-wide h*");
    assert_eq!(
        (names(&kept), &kept["quantized"][0]["result_error"]),
        (vec!["logits"], &json!(null))
    );
}

#[test]
fn weights_of_any_size_are_quantized_but_not_infinite_ones() {
    for (factor, count) in [("1e-12", 1), ("1e12", 1), ("0", 1), ("inf", 0), ("nan", 0)] {
        let weights = format!("random(f32[200, 100]) * {factor}");
        let desk = desk_with(&format!("graph g(x: f32[2, 200]) -> (y) {{ y = x @ ({weights}) }}"));
        let report = json(&desk, "verify --weights int8 --tolerance 1e-2");
        assert_eq!(names(&report).len(), count, "{factor}");
    }
}

#[test]
fn weights_in_a_loop_are_quantized() {
    let desk = desk_with(
        "graph g(x: f32[2, 128]) -> (y) {
           y = x
           for i in 0..20 { y = tanh(y @ random(f32[128, 128], scale = 0.05)) + x }
         }",
    );
    let report = json(&desk, "verify --weights int8");
    assert!(!names(&report).is_empty() && report["outputs"][0]["error"].as_f64().unwrap() > 1e-3);
}

#[test]
fn calibration_keeps_wide_only_what_the_tolerance_needs() {
    for precision in ["int8", "fp8"] {
        let flags = format!("--dim N=1 --precision {precision} --calibrate x.npz");
        let desk = desk_with(&LAYERS.replace("OFFSET", "0"));
        let found = &json(&desk, &format!("compile {flags}"))["calibration"];
        assert_eq!((&found["keep_wide"], &found["trials"]), (&json!([]), &json!(1)));
        assert_eq!(names(&json(&desk, &format!("verify {flags}"))), ["first", "harmful"]);

        let desk = desk_with(&LAYERS.replace("OFFSET", "100"));
        let said = desk.run(0, &format!("report g.gsir {flags}"));
        assert_says(&said.err, &["1 node kept wide: --keep-wide harmful"]);
        assert_says(&String::from_utf8(desk.read("g.html")).unwrap(), &["\"name\":\"first\""]);
        let unkept = json(&desk, &format!("inspect {flags} --calibrate-tolerance 100"));
        assert_eq!(names(&unkept), ["first", "harmful"]);
    }
}

#[test]
fn a_few_samples_calibrate_any_batch() {
    let desk = desk_with(&LAYERS.replace("OFFSET", "0"));
    desk.save("batch.npz", "x", normal(&[32, 20, 64], 1.0));
    for sizes in ["32", "1,32"] {
        let flags = format!("--dim N={sizes} --precision int8 --calibrate x.npz");
        let report = json(&desk, &format!("verify {flags} --inputs batch.npz"));
        assert_eq!(names(&report), ["few", "first", "harmful"]);
        assert!(report["outputs"][0]["error"].as_f64().unwrap() < 0.05, "{report}");
        let layers = report["quantized"].as_array().unwrap().iter();
        assert_eq!(layers.filter(|layer| layer["input"] == "u8").count(), 1);
    }
}

#[test]
fn an_input_that_the_samples_leave_at_zero_stays_wide() {
    let desk = desk_with(&LAYERS.replace("OFFSET", "0"));
    desk.save("x.npz", "x", Tensor::new(&[1, 20, 64], vec![0f32; 1280]).unwrap());
    let report = json(&desk, "verify --dim N=1 --precision int8 --calibrate x.npz");
    assert!(names(&report).is_empty());
}

#[test]
fn what_cannot_be_quantized_says_why() {
    let desk = desk_with(&LAYERS.replace("OFFSET", "0"));
    for verb in ["compile", "compile --emit optimized", "run", "verify", "inspect", "report"] {
        let line = format!("{verb} g.gsir --dim N=1 --arch sm_89 --precision fp8");
        desk.fails(2, &line, &["--precision fp8", "--calibrate SAMPLES.npz"]);
    }
    for (flag, value) in [("--weights", "int4"), ("--precision", "int8")] {
        let line =
            format!("compile g.gsir --dim N=1 --refittable --calibrate x.npz {flag} {value}");
        desk.fails(2, &line, &[&format!("--refittable cannot go with {flag}")]);
    }
    desk.fails(2, "run g.gsir --dim N=1 --weights int3", &["int8 or int4"]);
    desk.fails(2, "run g.gsir --dim N=1 --keep-wide other", &["--keep-wide other", "no such node"]);
    desk.fails(2, "run g.gsir --dim N=1 --precision int4", &["int8 or fp8"]);
}
