//! `compile`, `inspect` and `report`.

use std::fs;
use std::path::Path;

use graphshot::Plan;
use serde_json::{Value, json};

use crate::desk::{AFFINE, Desk, assert_says, finish};

#[test]
fn compile_writes_a_plan_that_inspect_describes() {
    let desk = Desk::new();
    let said = desk.run(0, "compile affine.gsir --dim N=1,8");
    assert_says(&said.out, &["wrote affine.shot", "f32[8, 2]", "3 ops in, 1 kernel out"]);
    assert_says(&said.err, &["no supported GPU", "sm_90a"]);

    let report: Value = desk.run(0, "inspect affine.shot --json").out.parse().unwrap();
    assert_eq!(report["kernel_nodes"], 1);
    assert!(report["arena_bytes"].is_u64() && report["weight_bytes"].is_u64());
    assert_eq!(report["outputs"], json!([{"name": "y", "dtype": "f32", "shape": [1, 2]}]));
    assert_says(&desk.run(0, "inspect affine.shot").out, &["x: f32[8, 2]", "doubled"]);
}

#[test]
fn arch_and_no_opt_reach_the_plan() {
    let desk = Desk::new();
    desk.run(0, "compile affine.gsir --dim N=1 --arch sm_80,sm_89 --no-opt -o plan");
    assert_eq!(Plan::load(desk.path("plan")).unwrap().targets(), ["sm_80", "sm_89"]);
    let report: Value = desk.run(0, "inspect plan --json").out.parse().unwrap();
    assert_eq!(report["kernel_nodes"], 3);
}

#[test]
fn a_cold_and_a_warm_cache_give_the_same_bytes() {
    let desk = Desk::new();
    let block = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/block.gsir");
    fs::copy(block, desk.path("block.gsir")).unwrap();
    let plans = ["one", "two", "two"].map(|cache| {
        let mut command =
            desk.command("compile block.gsir --dim N=1 --precision f16 --arch sm_90a");
        finish(0, command.env("GRAPHSHOT_CACHE", desk.path(cache)));
        desk.read("block.shot")
    });
    assert!(plans[0] == plans[1] && plans[1] == plans[2]);
}

#[test]
fn each_stage_prints_with_no_nvrtc() {
    let desk = Desk::new();
    let stages = [
        ("ir", "graph affine"),
        ("optimized", "relu"),
        ("cuda", "__global__"),
        ("graph", "doubled"),
        ("dot", "digraph"),
    ];
    for (stage, phrase) in stages {
        let mut command =
            desk.command(&format!("compile affine.gsir --shape x=3x2 --emit {stage}"));
        assert_says(&finish(0, command.env("GRAPHSHOT_NVRTC", desk.path("none"))).out, &[phrase]);
    }
    assert!(!desk.path("affine.shot").exists());
}

#[test]
fn inspect_counts_a_model_s_ops() {
    let desk = Desk::new();
    let report: Value = desk.run(0, "inspect affine.gsir --dim N=1 --json").out.parse().unwrap();
    assert_eq!(report["ops"], json!({"add": 1, "mul": 1, "relu": 1}));
    assert_says(&desk.run(0, "inspect affine.gsir --dim N=5").out, &["y: f32[5, 2]", "1 relu"]);
}

#[test]
fn report_writes_over_no_model_and_takes_no_foreign_profile() {
    let desk = Desk::new();
    desk.fails(2, "report affine.gsir --dim N=1 -o affine.gsir", &["is read by this command"]);
    desk.fails(2, "report affine.gsir --dim N=1 -o other.onnx", &["name of a model"]);
    desk.fails(2, "report affine.gsir --dim N=1 -o absent/page.html", &["cannot write"]);
    desk.fails(2, "report affine.gsir --dim N=1 --profile affine.gsir", &["profile --json"]);
    desk.write("other.json", r#"{"device": "H100", "target": "sm_90a", "nodes": []}"#);
    desk.fails(2, "report affine.gsir --dim N=1 --profile other.json", &["times other kernels"]);
    assert!(desk.read("affine.gsir") == AFFINE.as_bytes() && !desk.path("affine.html").exists());
}

#[test]
fn tuning_needs_a_gpu_and_a_tuning_file_must_be_one() {
    let desk = Desk::new();
    desk.fails(3, "compile affine.gsir --dim N=1 --arch sm_80 --tune", &["--tune needs a GPU"]);
    desk.fails(2, "compile affine.gsir --dim N=1 --tuning affine.gsir", &["a tuning file starts"]);
}
