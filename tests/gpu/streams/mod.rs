//! A session inside a larger CUDA program.

mod aliasing;
mod binding;
mod events;
mod hosting;
mod state;
mod steady;

use std::process::Command;
use std::{env, thread};

use graphshot::{
    DType, DeviceTensor, Engine, Error, ErrorKind, Plan, Session, SessionOptions, Tensor,
    TensorType,
};
use graphshot_compiler::nvrtc::{Job, compile_all};
use graphshot_runtime::format::*;

use crate::card::{gpu, options};
use crate::runtime::{AFFINE, engine};

fn vector(length: usize) -> TensorType {
    TensorType::new(DType::F32, [length])
}

fn on_gpu(values: &[f32]) -> DeviceTensor {
    DeviceTensor::from_host(&gpu(), &Tensor::vector(values.to_vec())).unwrap()
}

fn row_on_gpu(values: [f32; 2]) -> DeviceTensor {
    DeviceTensor::from_host(&gpu(), &Tensor::new(&[1, 2], values.into()).unwrap()).unwrap()
}

fn on_host(tensor: &DeviceTensor) -> Vec<f32> {
    tensor.to_host().unwrap().values().unwrap().into()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, phrase: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::BadCall && error.to_string().contains(phrase), "{error}");
}

/// `y = relu(2 * x + 1)` on one row of two, by a kernel.
fn affine() -> Engine {
    engine(AFFINE, &options().dim("N", &[1]))
}

fn start(space: Space) -> Address {
    Address { space, offset: 0 }
}

fn node(work: Work) -> Node {
    let (origins, after, reads, writes, effort, estimate) = Default::default();
    Node { label: "by hand".into(), origins, work, after, reads, writes, effort, estimate }
}

fn by_hand(
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    nodes: Vec<Node>,
    modules: Vec<Module>,
) -> Engine {
    let variant = Variant {
        target: target(),
        inputs,
        outputs,
        arena_bytes: 0,
        peak_live_bytes: 0,
        states: Vec::new(),
        scalars: Vec::new(),
        counts: Default::default(),
        faults: Vec::new(),
        graph: NodeGraph { nodes },
    };
    Engine::new(&Plan::assemble(vec![variant], modules, Vec::new()).unwrap(), gpu()).unwrap()
}

fn target() -> String {
    let (major, minor) = gpu().capability();
    format!("sm_{major}{minor}")
}

/// Two independent copy nodes: `x` to `y`, and `u` to `v`, of four floats each.
fn copies() -> Engine {
    let ports =
        |names: [&str; 2]| names.map(|name| Port { name: name.into(), ty: vector(4) }).into();
    let copy =
        |i| Work::Copy { from: start(Space::Input(i)), to: start(Space::Output(i)), bytes: 16 };
    by_hand(ports(["x", "u"]), ports(["y", "v"]), vec![node(copy(0)), node(copy(1))], Vec::new())
}

/// A session of [`copies`], with `u` set.
fn copying(options: &SessionOptions) -> Session {
    let mut session = copies().session_with(options).unwrap();
    session.set_input("u", &[9f32; 4]).unwrap();
    session
}

/// Runs `body` on one thread of the GPU, where `word` is the 64 bits given here.
fn run_kernel(declarations: &str, body: &str, word: usize) -> Result<Session, Error> {
    let source = format!(
        "{declarations}\nextern \"C\" __global__ void k(void** in) {{ void* word = *in; {body} }}"
    );
    let job = Job { target: &target(), entry: "k", source: &source, keep_ptx: false };
    let launch = Launch {
        persistent: None,
        module: 0,
        grid: [1; 3],
        block: [1; 3],
        cluster: 1,
        dynamic_shared_bytes: 0,
        arguments: vec![Argument::Pointer(start(Space::Input(0)))],
    };
    let input = Port { name: "word".into(), ty: TensorType::new(DType::I64, [1]) };
    let nodes = vec![node(Work::Kernel(launch))];
    let mut session =
        by_hand(vec![input], vec![], nodes, compile_all(&[job]).unwrap()).session()?;
    session.set_input("word", &[word as i64])?;
    session.run().map(|()| session)
}

/// Runs the calling test again in a process of its own, and `test` only there.
pub fn alone(test: impl FnOnce()) {
    const MARK: &str = "GRAPHSHOT_TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--ignored", "--exact", thread::current().name().unwrap()]).env(MARK, "1");
    let output = child.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && said.contains("1 passed"),
        "{said}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
