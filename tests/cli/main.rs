//! The command, as a user meets it on a machine with no GPU. Some of these tests need NVRTC.

mod disks;
mod limits;
mod names;
mod saved;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use graphshot::{Plan, Tensor};
use graphshot_ir::files;
use serde_json::{Value, json};
use tempfile::TempDir;

const AFFINE: &str = "graph affine(x: f32[N, 2]) -> (y) {
  doubled = 2 * x
  y = relu(doubled + 1)
}";

/// A folder that holds `affine.gsir`, and that commands run in.
struct Desk(TempDir);

struct Said {
    out: String,
    err: String,
}

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("affine.gsir", AFFINE);
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn save(&self, file: &str, name: &str, tensor: Tensor) {
        files::write(&self.path(file), &[(name.into(), tensor)]).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_graphshot"));
        command.args(line.split(' ')).current_dir(self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// Like [`command`](Self::command), after the shell has run `prelude`.
    fn command_after(&self, prelude: &str, line: &str) -> Command {
        let mut command = Command::new("bash");
        let script = format!("{prelude}; exec \"$0\" {line}");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_graphshot")]);
        command.current_dir(self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    #[track_caller]
    fn run(&self, status: i32, line: &str) -> Said {
        finish(status, &mut self.command(line))
    }

    /// The command must end with `status`, print no result, and say all of `phrases`.
    #[track_caller]
    fn fails(&self, status: i32, line: &str, phrases: &[&str]) {
        let said = self.run(status, line);
        assert_eq!(said.out, "");
        assert_says(&said.err, phrases);
    }
}

#[track_caller]
fn finish(status: i32, command: &mut Command) -> Said {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{out}{err}");
    Said { out, err }
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

fn matrix(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len() / 2, 2], values.to_vec()).unwrap()
}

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
fn a_state_starts_from_zeros_and_is_no_input_of_the_plan() {
    let desk = Desk::new();
    desk.write("add.gsir", "graph add(past: f32[N, 2], x: f32[1, 2]) -> (present = past + x) {}");
    desk.save("x.npy", "x", matrix(&[1.0, 2.0]));
    let model = "add.gsir --state past=present --dim N=1";
    let said = desk.run(0, &format!("run {model} --input x=x.npy"));
    assert_says(&said.out, &["past: f32[1, 2] = [1"]);
    let said = desk.run(0, &format!("run {model} --input x=x.npy --input past=x.npy"));
    assert_says(&said.out, &["past: f32[1, 2] = [2"]);

    desk.run(0, &format!("compile {model} --small-arena"));
    let plan = Plan::load(desk.path("add.shot")).unwrap();
    assert_eq!((plan.inputs().len(), plan.outputs().len(), plan.states().len()), (1, 0, 1));
    desk.fails(2, &format!("compile {model},2"), &["both f32[1, 2] and f32[2, 2]"]);
    desk.fails(2, &format!("compile {model} --scalar x"), &["--scalar x", "one element"]);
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
fn run_falls_back_to_the_interpreter_and_picks_the_member_that_fits() {
    let desk = Desk::new();
    desk.save("in.npy", "", matrix(&[1.0, -2.0, 0.5, 0.0]));
    desk.save("in.safetensors", "x", matrix(&[1.0, -2.0, 0.5, 0.0]));
    for inputs in ["--input x=in.npy", "--input in.npy", "--inputs in.safetensors"] {
        let said = desk.run(0, &format!("run affine.gsir --dim N=1,2 {inputs} --outputs out.npz"));
        assert_eq!(said.out, "y: f32[2, 2] = [3.0, 0.0, 2.0, 1.0]\n");
        assert_says(&said.err, &["interpreter"]);
        let saved = files::read(&desk.path("out.npz")).unwrap();
        assert_eq!(saved, [("y".into(), matrix(&[3.0, 0.0, 2.0, 1.0]))]);
    }
    let cut = desk.run(0, "run affine.gsir --dim N=2 --input in.npy --cut doubled --device cpu");
    assert_eq!((&*cut.out, &*cut.err), ("doubled: f32[2, 2] = [2.0, -4.0, 1.0, 0.0]\n", ""));
}

#[test]
fn random_inputs_are_announced_and_follow_the_seed() {
    let desk = Desk::new();
    let run = |seed| desk.run(0, &format!("run affine.gsir --dim N=4 --seed {seed}"));
    assert_says(&run(1).err, &["random", "seed 1"]);
    assert_eq!(run(1).out, run(1).out);
    assert_ne!(run(1).out, run(2).out);
}

#[test]
fn a_wrong_input_is_refused_with_the_way_out() {
    let desk = Desk::new();
    desk.save("x.npy", "", matrix(&[0.0; 6]));
    desk.save("wide.npy", "", Tensor::new(&[1, 2], vec![0f64; 2]).unwrap());
    desk.write("junk.npy", "junk");
    let fails =
        |flags, phrases| desk.fails(2, &format!("run affine.gsir --dim N=1,2 {flags}"), phrases);
    fails("--input x=x.npy", &["f32[3, 2]", "f32[1, 2]", "f32[2, 2]", "--dim"]);
    fails("--input x=wide.npy", &["f64[1, 2]", "astype(\"float32\")"]);
    fails("--input z=x.npy", &["no input `z`", "x: f32[1, 2]"]);
    fails("--input x=x.npy --input x=x.npy", &["twice"]);
    fails("--input x=junk.npy", &["junk.npy"]);
    fails("--inputs absent.npz", &["absent.npz"]);

    desk.write("sum.gsir", "graph sum(a: f32[3, 2], b: f32[3, 2]) -> (y) { y = a + b }");
    desk.fails(2, "run sum.gsir --input a=x.npy", &["--input b=FILE.npy"]);
    desk.fails(2, "run sum.gsir --input x.npy", &["--input NAME=x.npy"]);
}

#[test]
fn an_index_out_of_range_is_bad_input() {
    let desk = Desk::new();
    desk.write("pick.gsir", "graph pick(at: i64[1]) -> (y) { y = gather(iota(5), at, axis = 0) }");
    desk.save("at.npy", "", Tensor::vector(vec![5i64]));
    desk.fails(2, "run pick.gsir --input at.npy", &["index 5", "out of range"]);
}

#[test]
fn verify_compares_with_the_interpreter_or_with_a_file() {
    let desk = Desk::new();
    desk.save("x.npy", "", matrix(&[1.0, 1.5]));
    desk.save("right.npz", "y", matrix(&[3.0, 4.0]));
    desk.save("wrong.npy", "", matrix(&[3.0, 4.5]));
    desk.save("other.npz", "z", matrix(&[3.0, 4.0]));
    desk.save("long.npz", "y", matrix(&[3.0; 4]));
    let verify = |flags| format!("verify affine.gsir --dim N=1 --input x.npy {flags}");
    assert_says(&desk.run(0, &verify("--values")).out, &["agrees with the graph as written"]);
    assert_says(&desk.run(0, &verify("--expect right.npz")).out, &["agrees with right.npz"]);
    assert_says(&desk.run(1, &verify("--expect wrong.npy")).out, &["at [0, 1], 4.0 for 4.5"]);
    desk.run(0, &verify("--expect wrong.npy --tolerance 0.1"));
    desk.fails(2, &verify("--expect other.npz"), &["`z`", "y: f32[1, 2]"]);
    desk.fails(2, &verify("--expect long.npz"), &["f32[2, 2]", "f32[1, 2]"]);
}

#[test]
fn verify_names_the_first_value_that_diverges() {
    let desk = Desk::new();
    desk.write(
        "layers.gsir",
        "graph layers(x: f32[64, 64], counts: i32[64]) -> (y) {
           exact   = cumsum(counts, axis = 0)
           rounded = matmul(x, random(f32[64, 64], seed = 1))
           y       = matmul(rounded + cast(exact, f32), random(f32[64, 64], seed = 2))
         }",
    );
    desk.run(0, "verify layers.gsir --tolerance 1e-5");
    desk.run(0, "verify layers.gsir --precision f16");
    let said = desk.run(1, "verify layers.gsir --precision f16 --tolerance 1e-5 --values");
    assert_says(&said.out, &["i32[64]): equal", "the first value that diverges is `rounded`"]);
}

#[test]
fn inspect_counts_a_model_s_ops() {
    let desk = Desk::new();
    let report: Value = desk.run(0, "inspect affine.gsir --dim N=1 --json").out.parse().unwrap();
    assert_eq!(report["ops"], json!({"add": 1, "mul": 1, "relu": 1}));
    assert_says(&desk.run(0, "inspect affine.gsir --dim N=5").out, &["y: f32[5, 2]", "1 relu"]);
}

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
fn verify_names_the_first_value_that_overflows_f16() {
    let desk = Desk::new();
    desk.write(
        "large.gsir",
        "graph g(x: f32[8, 8]) -> (y) {
           large = matmul(abs(x) + 16, full(f32[8, 8], 1024))
           y = matmul(large, full(f32[8, 2], 0.001))
         }",
    );
    let said = desk.run(1, "verify large.gsir --precision f16");
    assert_says(&said.out, &["overflows f16 is `large`", "--keep-f32 y"]);
    desk.run(0, "verify large.gsir --precision f16 --keep-f32 y");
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
fn a_loop_reports_its_limit_and_can_be_differentiated() {
    let desk = Desk::new();
    desk.write(
        "grow.gsir",
        "graph grow(x: f64[]) -> (y) { y = x  while !(y > 9) limit 9 { y = y * x } }",
    );
    desk.save("x.npy", "x", Tensor::scalar(2f64));
    desk.run(0, "run grow.gsir --derivative x --input x.npy --outputs y.npz");
    let outputs = [("y".into(), Tensor::scalar(16f64)), ("d_y".into(), Tensor::scalar(32f64))];
    assert_eq!(files::read(&desk.path("y.npz")).unwrap(), outputs);
    desk.fails(2, "run grow.gsir --derivative z", &["--derivative z", "no input `z`"]);
    assert_says(
        &desk.run(0, "compile grow.gsir --arch sm_90a --emit graph").out,
        &["while", "end a trip"],
    );
    desk.run(0, "compile grow.gsir --arch sm_80,sm_90a");
    desk.run(0, "inspect grow.shot");

    desk.save("x.npy", "x", Tensor::scalar(f64::NAN));
    desk.fails(2, "run grow.gsir --input x.npy", &["y (while)", "limit of 9 trips"]);
    desk.fails(2, "run grow.gsir --input x.npy --check-finite", &["`x` is not finite"]);
}

#[test]
fn tuning_needs_a_gpu_and_a_tuning_file_must_be_one() {
    let desk = Desk::new();
    desk.fails(3, "compile affine.gsir --dim N=1 --arch sm_80 --tune", &["--tune needs a GPU"]);
    desk.fails(2, "compile affine.gsir --dim N=1 --tuning affine.gsir", &["a tuning file starts"]);
}
