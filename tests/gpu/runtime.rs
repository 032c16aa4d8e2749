//! Sessions, and the command, on a GPU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use graphshot::{
    Device, Engine, ErrorKind, Model, Options, Plan, Precision, SessionOptions, Tensor,
};
use graphshot_ir::{files, interpret};
use serde_json::Value;

use crate::card::{gpu, options};
use crate::sanitizer;
use crate::support::version1;

pub const AFFINE: &str = "graph affine(x: f32[N, 2]) -> (y) { y = relu(2 * x + 1) }";
pub const DIAMOND: &str = include_str!("../../examples/diamond.gsir");

pub fn compile(source: &str, options: &Options) -> Plan {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gsir");
    fs::write(&path, source).unwrap();
    Model::load(&path, options).unwrap().compile().unwrap()
}

pub fn engine(source: &str, options: &Options) -> Engine {
    Engine::new(&compile(source, options), gpu()).unwrap()
}

pub fn random_inputs(plan: &Plan, seed: u64) -> Vec<Tensor> {
    plan.inputs().map(|(_, ty)| interpret::random_tensor(ty, seed).unwrap()).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn a_saved_plan_runs_and_follows_its_input() {
    let plan = Plan::from_bytes(compile(AFFINE, &options().dim("N", &[1])).to_bytes()).unwrap();
    let mut session = Engine::new(&plan, gpu()).unwrap().session().unwrap();
    for (x, y) in [([1f32, -2.0], [3f32, 0.0]), ([0.5, 0.0], [2.0, 1.0])] {
        session.set_input("x", &x).unwrap();
        for _ in 0..2 {
            session.run().unwrap();
            assert_eq!(session.output::<f32>("y").unwrap(), y);
        }
    }
}

fn assert_gives_version_1_s_results(plan: &Plan) {
    let engine = Engine::new(plan, gpu()).unwrap();
    let mut session = engine.session_with(&sanitizer::session_options(plan)).unwrap();
    let outputs = session.call(&version1::inputs()).unwrap();
    version1::assert_results(&outputs[0], &outputs[1], &session.state("total").unwrap());
}

/// It fails on any other GPU, where tests/gpu/run leaves it out and says so.
#[test]
#[ignore = "needs a GPU"]
fn a_plan_of_format_version_1_runs_on_hopper() {
    assert_gives_version_1_s_results(
        &Plan::load(format!("{}/loop.shot", version1::FOLDER)).unwrap(),
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_program_of_version_1_runs() {
    let model = Model::load(format!("{}/loop.gsir", version1::FOLDER), &options().dim("N", &[16]));
    assert_gives_version_1_s_results(&model.unwrap().compile().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn the_inputs_pick_a_member_of_the_family() {
    let mut session = engine(AFFINE, &options().dim("N", &[1, 3])).session().unwrap();
    for rows in [3, 1, 3] {
        session.set_input("x", &vec![rows as f32; 2 * rows]).unwrap();
        session.run().unwrap();
        assert_eq!(session.output_shape("y").unwrap(), [rows, 2]);
        assert_eq!(session.output::<f32>("y").unwrap(), vec![2.0 * rows as f32 + 1.0; 2 * rows]);
    }
    let error = session.set_input("x", &[0f32; 4]).unwrap_err().to_string();
    assert!(error.contains("f32[1, 2] or f32[3, 2]"), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_wrong_call_is_an_error_and_changes_nothing() {
    let mut session = engine(AFFINE, &options().dim("N", &[1])).session().unwrap();
    let mut errors = vec![session.run().unwrap_err(), session.output::<f32>("y").unwrap_err()];
    session.set_input("x", &[1f32, 2.0]).unwrap();
    errors.push(session.set_input("z", &[0f32; 2]).unwrap_err());
    errors.push(session.set_input("x", &[0f32; 3]).unwrap_err());
    errors.push(session.set_input("x", &[0f64; 2]).unwrap_err());
    errors.push(session.set_tensor("x", &Tensor::vector(vec![0f32; 2])).unwrap_err());
    session.run().unwrap();
    errors.push(session.output::<i32>("y").unwrap_err());
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::BadCall), "{errors:?}");
    assert_eq!(session.output::<f32>("y").unwrap(), [3.0, 5.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_bad_index_is_an_error_and_the_session_goes_on() {
    let source = "graph pick(at: i64[3]) -> (y) {
      y = gather(constant(f32[5], [1, 2, 3, 4, 5]), at, axis = 0)
    }";
    let mut session = engine(source, &options()).session().unwrap();
    for bad in [5, -6, i64::MAX, i64::MIN] {
        session.set_input("at", &[0, bad, 0]).unwrap();
        assert_eq!(session.run().unwrap_err().kind(), ErrorKind::BadData);
        assert!(session.output::<f32>("y").is_err());

        session.set_input("at", &[-1i64, -3, 0]).unwrap();
        session.run().unwrap();
        assert_eq!(session.output::<f32>("y").unwrap(), [5.0, 3.0, 1.0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_plan_for_another_gpu_and_an_absent_gpu_are_refused() {
    // It has no kernel, since an older NVRTC knows no target that a Hopper refuses.
    let mut variant = compile(AFFINE, &options().dim("N", &[1])).variants()[0].clone();
    variant.target = if gpu().capability() == (9, 0) { "sm_120" } else { "sm_90a" }.into();
    (variant.outputs, variant.graph) = Default::default();
    let plan = Plan::assemble(vec![variant], Vec::new(), Vec::new()).unwrap();
    assert_eq!(Engine::new(&plan, gpu()).unwrap_err().kind(), ErrorKind::WrongDevice);
    assert_eq!(Device::new(1000).unwrap_err().kind(), ErrorKind::NoDevice);
}

#[test]
#[ignore = "needs a GPU"]
fn threads_share_an_engine_and_every_kind_of_session_gives_the_same_bits() {
    let plan = compile(DIAMOND, &options().precision(Precision::F16).keep_values(true));
    let engine = Engine::new(&plan, gpu()).unwrap();
    let inputs = [1, 2, 3].map(|seed| random_inputs(&plan, seed));
    let mut plain = engine.session_with_plain_edges().unwrap();
    let expected = inputs.each_ref().map(|inputs| plain.call(inputs).unwrap());
    assert_ne!(expected[0], expected[1]);

    thread::scope(|scope| {
        for (first, is_apart) in [false, false, true].into_iter().enumerate() {
            let (engine, inputs, expected) = (&engine, &inputs, &expected);
            scope.spawn(move || {
                let options = SessionOptions::new().separate_buffers(is_apart);
                let mut session = engine.session_with(&options).unwrap();
                for turn in (first..first + 200).map(|turn| turn % inputs.len()) {
                    session.poison().unwrap();
                    assert_eq!(session.call(&inputs[turn]).unwrap(), expected[turn]);
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn the_arena_can_be_poisoned_and_read_back() {
    let plan = compile(DIAMOND, &options());
    let mut session = Engine::new(&plan, gpu()).unwrap().session().unwrap();
    session.set_all(&random_inputs(&plan, 1)).unwrap();
    session.poison().unwrap();
    let poisoned = session.read_arena().unwrap();
    assert!(!poisoned.is_empty() && poisoned.iter().all(|&byte| byte == 0xff));
    session.run().unwrap();
    assert_ne!(session.read_arena().unwrap(), poisoned);
}

#[test]
#[ignore = "needs a GPU, and GRAPHSHOT_RESNET18"]
fn chelsea_is_an_egyptian_cat() {
    let weights = env::var_os("GRAPHSHOT_RESNET18")
        .expect("set GRAPHSHOT_RESNET18 to the model.safetensors of timm/resnet18.a1_in1k");
    let options = options().substitute_file("resnet18.safetensors", weights.into());
    let source = include_str!("../../examples/resnet18.gsir");
    let read = |name| files::read(&Path::new("tests/data").join(name)).unwrap().remove(0).1;
    let expected = read("chelsea.resnet18.logits.npy").to_f64();

    for (precision, bound) in [(Precision::F32, 1e-4), (Precision::F16, 1e-2)] {
        let engine = engine(source, &options.clone().dim("N", &[1]).precision(precision));
        let logits = engine.session().unwrap().call(&[read("chelsea.input.npy")]).unwrap();
        let logits = logits[0].to_f64();
        let squares = logits.iter().zip(&expected).map(|(a, b)| (a - b).powi(2));
        let error = (squares.sum::<f64>() / expected.iter().map(|b| b * b).sum::<f64>()).sqrt();
        let class = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        println!("in {precision}, the logits have a relative error of {error:.1e}");
        assert!(class == Some(285) && error <= bound, "{precision}: class {class:?}, {error:e}");
    }
}

/// Runs the command, which a prebuilt suite names by a variable, and returns its results.
pub fn command(status: i32, line: &str) -> String {
    let path = env::var_os("GRAPHSHOT_COMMAND");
    let path = path.map_or(env!("CARGO_BIN_EXE_graphshot").into(), PathBuf::from);
    let output = Command::new(path).args(line.split(' ')).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(output.status.code(), Some(status), "{line}\n{out}{err}");
    out
}

#[test]
#[ignore = "needs a GPU"]
fn the_command_runs_verifies_and_times() {
    let diamond = |status, verb: &str| command(status, &format!("{verb} examples/diamond.gsir"));
    assert!(diamond(0, "run --device cuda:0").starts_with("y: f32[128, 64]"));
    let verdict = diamond(0, "verify --device cuda:0 --values --separate-buffers");
    assert!(verdict.contains("`shared`") && verdict.contains("no stored value diverges"));
    let verdict = diamond(1, "verify --device cuda:0 --precision f16 --tolerance 1e-6");
    assert!(verdict.contains("the first value that diverges is `shared`"), "{verdict}");

    let bench: Value = diamond(0, "bench --json --seconds 0.05").parse().unwrap();
    let figure = |key: &str| bench[key].as_f64().unwrap();
    assert!(figure("gpu_us") > 0.0 && figure("wall_p50_us") <= figure("wall_p99_us"));
    assert!(figure("cold_us") > 0.0);

    let profile: Value = diamond(0, "profile --json --seconds 0.05").parse().unwrap();
    let nodes = profile["nodes"].as_array().unwrap();
    let sum: f64 = nodes.iter().map(|node| node["us"].as_f64().unwrap()).sum();
    assert!((sum / profile["gpu_us"].as_f64().unwrap() - 1.0).abs() < 1e-9, "{profile}");
    assert!(profile["nodes"].to_string().contains("left"), "{profile}");
    let is_counted = |key| nodes.iter().all(|node| node[key].as_f64().unwrap() > 0.0);
    assert!(["flops", "bytes", "roofline_us"].into_iter().all(is_counted), "{profile}");

    let folder = tempfile::tempdir().unwrap();
    let plan = folder.path().join("diamond.shot").display().to_string();
    diamond(0, &format!("compile -o {plan}"));
    let table = command(0, &format!("profile {plan} --seconds 0.05"));
    assert!(table.contains("left") && table.contains("the roofline is"), "{table}");
    let table = command(0, "profile examples/early_exit.gsir --seconds 0.05");
    assert!(table.contains("a replay takes"), "{table}");
}
