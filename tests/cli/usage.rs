//! What all verbs share, and `doctor` and `setup`.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::desk::{AFFINE, Desk, assert_says, finish, matrix};

#[test]
fn a_fault_in_a_model_says_where_it_is() {
    let desk = Desk::new();
    desk.write("typo.gsir", "graph g(x: f32[2]) -> (y) {\n  y = rleu(x)\n}");
    desk.fails(2, "compile typo.gsir", &["typo.gsir:2:7", "y = rleu(x)"]);
    desk.write("shapes.gsir", "graph g(a: f32[2, 3], b: f32[4, 5]) -> (y) { y = matmul(a, b) }");
    desk.fails(2, "inspect shapes.gsir", &["matmul", "f32[2, 3]", "f32[4, 5]"]);
    desk.write("junk.onnx", "junk");
    desk.fails(2, "inspect junk.onnx", &["junk.onnx", "not a valid ONNX model"]);
    desk.fails(2, "run absent.gsir", &["absent.gsir"]);
    desk.fails(2, "compile affine.gsir", &["--dim N=1"]);
}

#[test]
fn a_wrong_flag_is_a_usage_error() {
    let desk = Desk::new();
    let fails = |flags, phrase| desk.fails(2, &format!("run affine.gsir {flags}"), &[phrase]);
    fails("--dim N", "N=1,8,32");
    fails("--dim N=-1", "whole numbers");
    fails("--dim N=1 --dim N=2", "twice");
    fails("--dim N=1 --dim M=1", "no such dimension");
    fails("--shape x=1,2", "1x3x224x224");
    fails("--dim N=1 --precision f8", "f16");
    fails("--dim N=1 --arch hopper", "sm_90a");
    fails("--dim N=1 --device tpu", "cuda:N");
    fails("--dim N=1 --set x=yes", "size=480,640");
    fails("--dim N=1 --set x=1 --set x=true", "twice");
    fails("--dim N=1 --set x=1,2", "an ONNX model");
    fails("--dim N=1 --cut nothing", "nothing");
}

#[test]
fn nothing_is_lost_to_a_failed_or_mistaken_command() {
    let desk = Desk::new();
    desk.write("old.shot", "earlier");
    desk.fails(2, "compile affine.gsir -o old.shot", &[]);
    let mut command = desk.command("compile affine.gsir --dim N=1 -o old.shot");
    let said = finish(3, command.env("GRAPHSHOT_NVRTC", desk.path("none")));
    assert_says(&said.err, &["graphshot setup"]);
    assert_eq!(desk.read("old.shot"), b"earlier");

    desk.fails(2, "compile affine.gsir --dim N=1 -o ./affine.gsir", &["another file"]);
    assert_eq!(desk.read("affine.gsir"), AFFINE.as_bytes());
    desk.save("x.npz", "x", matrix(&[1.0, 2.0]));
    desk.fails(2, "run affine.gsir --dim N=1 --inputs x.npz --outputs x.npz", &["another file"]);
    desk.fails(2, "compile affine.gsir --dim N=1 -o absent/a.shot", &["cannot write"]);
}

#[test]
fn a_plan_needs_a_gpu_and_must_be_whole() {
    let desk = Desk::new();
    desk.run(0, "compile affine.gsir --dim N=1 --arch sm_80");
    for verb in ["run", "bench", "profile"] {
        desk.fails(3, &format!("{verb} affine.shot"), &["NVIDIA driver", "GPU"]);
    }
    desk.fails(3, "run affine.gsir --dim N=1 --device cuda:0", &["NVIDIA driver"]);
    desk.fails(2, "run affine.shot --device cpu", &["only on a GPU"]);
    desk.fails(2, "verify affine.shot", &["is a plan"]);
    desk.fails(2, "inspect affine.shot --precision f16", &["--precision", "graphshot compile"]);

    let mut plan = desk.read("affine.shot");
    desk.write("short.shot", &plan[..plan.len() / 2]);
    desk.fails(2, "run short.shot", &["short.shot", "cut short"]);
    *plan.last_mut().unwrap() ^= 1;
    desk.write("flipped.shot", plan);
    desk.fails(2, "inspect flipped.shot", &["damaged", "compile the model again"]);
}

#[test]
fn doctor_says_how_to_get_what_is_missing() {
    let desk = Desk::new();
    let said = finish(3, desk.command("doctor").env("GRAPHSHOT_NVRTC", desk.path("none")));
    assert_says(&said.out, &["graphshot setup", "NVIDIA driver"]);
    assert_says(&desk.run(3, "doctor").err, &["can compile plans"]);
}

#[test]
fn setup_follows_pip_s_settings_and_leaves_nothing_when_it_fails() {
    let desk = Desk::new();
    let mut command = desk.command("setup");
    command.env("GRAPHSHOT_CACHE", desk.path("cache")).env("PIP_NO_INDEX", "1");
    assert_says(&finish(3, command.env("PIP_FIND_LINKS", desk.0.path())).err, &["pip"]);
    assert_eq!(fs::read_dir(desk.path("cache")).unwrap().count(), 0);
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let desk = Desk::new();
    finish(0, desk.command("compile affine.gsir --dim N=1 --emit ir").stdout(Stdio::from(writer)));
}

#[test]
fn every_verb_that_reports_prints_json() {
    let desk = Desk::new();
    let json = |status, line: &str| -> Value {
        desk.run(status, &format!("{line} --json")).out.parse().unwrap()
    };
    let compiled = json(0, "compile affine.gsir --dim N=1 --arch sm_80");
    assert_eq!(compiled["bytes"], desk.read("affine.shot").len());
    assert_eq!(
        (&compiled["ops"], &compiled["variants"][0]["kernel_nodes"]),
        (&json!(3), &json!(1))
    );
    assert_eq!(json(0, "report affine.gsir --dim N=1")["bytes"], desk.read("affine.html").len());

    desk.save("x.npy", "x", matrix(&[1.0, f32::NAN]));
    let y = json!({"name": "y", "dtype": "f32", "shape": [1, 2], "first": [3.0, "NaN"]});
    assert_eq!(json(0, "run affine.gsir --dim N=1 --input x.npy")["outputs"], json!([y]));
    assert_eq!(json(0, "verify affine.gsir --dim N=1")["agrees"], true);
    let verdict = json(1, "verify affine.gsir --dim N=1 --input x.npy --expect x.npy");
    assert_eq!(verdict["agrees"], false);
    assert_eq!(verdict["outputs"], json!([{"name": "y", "error": 2.0, "agrees": false}]));

    let doctor = json(3, "doctor");
    assert_eq!((&doctor["can_compile"], &doctor["can_run"]), (&json!(true), &json!(false)));
    assert!(Path::new(json(0, "setup --if-missing")["folder"].as_str().unwrap()).is_dir());
}
