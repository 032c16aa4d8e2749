//! Long runs. `tests/gpu/run` leaves them out, and `tests/gpu/endure` runs them.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, thread};

use cudarc::driver::CudaContext;
use graphshot::{DeviceTensor, Engine, Model, Plan, Precision, Tensor, TensorType};
use graphshot_ir::{Bindings, text};
use graphshot_runtime::format::Work;

use crate::card::{gpu, native_arch, options};
use crate::runtime::{compile, random_inputs};
use crate::streams::alone;
use crate::support::loops::has_clusters;
use crate::support::oracle::Oracle;

/// It has tensor-core kernels, plain ones, two branches, and arena bytes that are used again.
const NETWORK: &str = "
fn layer(x, seed) -> (y) {
  y = relu(conv(x, random(f32[32, 32, 3, 3], seed = seed, scale = 0.08), pads = 1))
}
graph network(x: f32[1, 32, 12, 12]) -> (y) {
  stem   = layer(x, 1)
  joined = layer(layer(stem, 2), 3) + max_pool(layer(stem, 4), 3, pads = 1)
  pooled = reshape(mean(layer(joined, 5), axes = [2, 3]), [1, 32])
  y      = softmax(matmul(pooled, random(f32[32, 16], seed = 6, scale = 0.1)))
}";

const LOOP: &str = "graph halve(x: f32[64]) -> (y) {
  y = x
  while reduce_max(abs(y)) > 0.1 { y = y / 2 }
}";

const THREADS: usize = 8;
const REPLAYS: usize = 1_000_000;
/// A thread waits once for so many launches. Beside another process, each wait costs a time slice.
const BATCH: usize = 125;
/// It does not divide a batch, so an output that was left from the last batch is wrong.
const INPUTS: usize = 7;
const CYCLES: usize = 1000;
/// For the first cycles, the driver's pools and the allocator's are still growing.
const WARM_UP_CYCLES: usize = 100;

fn network() -> Plan {
    compile(NETWORK, &options().precision(Precision::F16))
}

/// Inputs, and the bits that they give when no kernel starts early and no other thread runs.
fn examples(plan: &Plan) -> Vec<(Tensor, Tensor)> {
    let graph = text::parse(NETWORK, "network.gsir".as_ref(), &Bindings::default()).unwrap();
    let mut session = Engine::new(plan, gpu()).unwrap().session_with_plain_edges().unwrap();
    let example = |seed| {
        let mut inputs = random_inputs(plan, seed);
        let mut outputs = session.call(&inputs).unwrap();
        Oracle::new(&graph, &inputs, Precision::F16).unwrap().check(&outputs).unwrap();
        (inputs.remove(0), outputs.remove(0))
    };
    let examples = Vec::from_iter((0..INPUTS as u64).map(example));
    assert!(examples.windows(2).all(|pair| pair[0].1 != pair[1].1));
    examples
}

fn replay_from_many_threads() {
    let plan = network();
    let (engine, examples) = (Engine::new(&plan, gpu()).unwrap(), examples(&plan));
    thread::scope(|scope| {
        for first in 0..THREADS {
            let (engine, examples) = (&engine, &examples);
            scope.spawn(move || replay(engine, examples, first));
        }
    });
}

fn replay(engine: &Engine, examples: &[(Tensor, Tensor)], first: usize) {
    let (device, ty) = (engine.device(), examples[0].1.ty());
    let inputs = examples.iter().map(|(x, _)| DeviceTensor::from_host(device, x).unwrap());
    let inputs = Vec::from_iter(inputs);
    let all =
        DeviceTensor::zeros(device, TensorType::new(ty.dtype, [BATCH, ty.elements()])).unwrap();
    let outputs = Vec::from_iter((0..BATCH).map(|row| {
        let address = all.address() + (row * ty.bytes()) as u64;
        // SAFETY: the row lies in `all`, which outlives the session, and is read only after a wait.
        unsafe { DeviceTensor::from_raw(device, address, ty.clone()) }.unwrap()
    }));
    let mut session = engine.session().unwrap();
    for start in (first..first + REPLAYS / THREADS).step_by(BATCH) {
        for (output, turn) in outputs.iter().zip(start..) {
            session.bind_input("x", &inputs[turn % INPUTS]).unwrap();
            session.bind_output("y", output).unwrap();
            session.launch().unwrap();
        }
        session.wait().unwrap();
        for (found, turn) in all.to_host().unwrap().to_bytes().chunks(ty.bytes()).zip(start..) {
            assert_eq!(found, &*examples[turn % INPUTS].1.to_bytes(), "replay {turn}");
        }
    }
}

#[test]
#[ignore = "needs a GPU, and is long"]
fn a_million_replays_from_eight_threads_give_the_right_bits() {
    replay_from_many_threads();
}

#[test]
#[ignore = "needs a GPU, and is long"]
fn so_they_do_while_another_process_loads_the_gpu() {
    beside_another_process(replay_from_many_threads);
}

#[test]
#[ignore = "needs a GPU, and is long"]
fn clusters_that_wait_for_their_blocks_end_beside_another_process() {
    // The threads' clusters are several times more than fit the GPU at once.
    const RECURRENCE: &str = "graph g(x: f32[64, 256]) -> (x) {
      for t in 0..50 { x = tanh(x @ random(f32[256, 1024], seed = 1, scale = 0.1))[:, 300:556] }
    }";
    if !has_clusters(native_arch()) {
        return;
    }
    beside_another_process(|| {
        let plan = compile(RECURRENCE, &options().resident_loops(true));
        let last = &plan.variants()[0].graph.nodes.last().unwrap().work;
        assert!(matches!(last, Work::Kernel(launch) if launch.cluster > 1));
        let (engine, inputs) = (Engine::new(&plan, gpu()).unwrap(), random_inputs(&plan, 0));
        let expected = engine.session().unwrap().call(&inputs).unwrap();
        let replay = || {
            let mut session = engine.session().unwrap();
            (0..50).for_each(|_| assert_eq!(session.call(&inputs).unwrap(), expected));
        };
        thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(replay)));
    });
}

fn beside_another_process(work: impl FnOnce()) {
    const MARK: &str = "GRAPHSHOT_TEST_IS_THE_LOAD";
    if env::var_os(MARK).is_some() {
        return load_until_input_ends();
    }
    let mut load = Command::new(env::current_exe().unwrap());
    load.args(["--ignored", "--exact", thread::current().name().unwrap()]).env(MARK, "1");
    let mut load = load.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(load.stdout.take().unwrap()).lines().map_while(Result::ok);
    assert!(said.any(|line| line.ends_with("loading")), "the other process did not start");
    work();
    assert!(load.try_wait().unwrap().is_none(), "the other process ended early");
    assert!(load.wait().unwrap().success());
}

fn load_until_input_ends() {
    let options = options().dim("N", &[32]).precision(Precision::F16);
    let plan = Model::load("examples/block.gsir", &options).unwrap().compile().unwrap();
    let mut session = Engine::new(&plan, gpu()).unwrap().session().unwrap();
    session.set_all(&random_inputs(&plan, 0)).unwrap();
    // Unlike `println`, this is not captured.
    io::stdout().write_all(b"loading\n").unwrap();
    static HAS_ENDED: AtomicBool = AtomicBool::new(false);
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        HAS_ENDED.store(true, Ordering::Relaxed);
    });
    while !HAS_ENDED.load(Ordering::Relaxed) {
        session.time_replays(100).unwrap();
    }
}

#[test]
#[ignore = "needs a GPU to itself, and is long"]
fn a_thousand_cycles_of_loading_and_dropping_leak_nothing() {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let looping = compile(LOOP, &options());
        let paths = [("network", network()), ("loop", looping)].map(|(name, plan)| {
            let path = folder.path().join(name);
            plan.save(&path).map(|()| path).unwrap()
        });
        let cycle = |_| {
            for path in &paths {
                let plan = Plan::load(path).unwrap();
                let mut session = Engine::new(&plan, gpu()).unwrap().session().unwrap();
                session.call(&random_inputs(&plan, 0)).unwrap();
            }
        };
        let context = CudaContext::new(0).unwrap();
        let held = || (context.mem_get_info().unwrap().0, mappings(), open_files(), heap_bytes());
        (0..WARM_UP_CYCLES).for_each(cycle);
        let before = held();
        (0..CYCLES).for_each(cycle);
        let after = held();
        let report =
            format!("(free on the GPU, mappings, files, heap): {before:?}, then {after:?}");
        assert!(after.0 >= before.0 && after.1 <= before.1 && after.2 <= before.2, "{report}");
        // The smallest block that a cycle could lose takes 32 bytes.
        assert!(after.3 < before.3 + 32 * CYCLES, "{report}");
    });
}

fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// What is allocated by `malloc`, for Rust and for the driver alike.
fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let counters = unsafe { libc::mallinfo2() };
    counters.uordblks + counters.hblkhd
}
