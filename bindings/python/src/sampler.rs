//! The plan with which the PyTorch back end notices that weights on a GPU have been written.

use graphshot::{DType, TensorType};
use graphshot_compiler::nvrtc::{self, Job};
use graphshot_runtime::format::{
    Address, Argument, Launch, Node, NodeGraph, Port, Region, Space, Variant, Work,
};
use pyo3::prelude::*;

use crate::compile::Plan;
use crate::error::{bad_input, from_compiler, from_runtime};

const THREADS: usize = 256;
const PER_THREAD: usize = 4;

/// A plan with no input, whose one output hashes the elements that `probes` name, in the form that
/// sampler.cu gives. Each of them must be on the plan's GPU whenever it runs.
#[pyfunction]
pub fn sampler_plan(py: Python<'_>, mut probes: Vec<u64>, target: &str) -> PyResult<Plan> {
    let &first = probes.first().ok_or_else(|| bad_input("there is no element to sample"))?;
    let blocks = probes.len().div_ceil(THREADS * PER_THREAD);
    probes.resize(blocks * THREADS * PER_THREAD, first);
    let probes: Vec<u8> = bytemuck::cast_slice(&probes).into();

    let kernel = include_str!("sampler.cu");
    let source = format!("#define THREADS {THREADS}\n#define PER_THREAD {PER_THREAD}\n{kernel}");
    let job = Job { target, entry: "hash_samples", source: &source, keep_ptx: false };
    let modules = py.detach(|| nvrtc::compile_all(&[job]));
    let modules = modules.map_err(|error| from_compiler(error.into()))?;
    let variant = variant(target, blocks, probes.len());
    graphshot::Plan::assemble(vec![variant], modules, probes).map(Plan).map_err(from_runtime)
}

fn variant(target: &str, blocks: usize, probe_bytes: usize) -> Variant {
    let output = Port { name: "sums".into(), ty: TensorType::new(DType::I64, [blocks]) };
    let whole = |space, bytes| Region::contiguous(Address { space, offset: 0 }, bytes as u64);
    let probes = whole(Space::Constant, probe_bytes);
    let sums = whole(Space::Output(0), output.ty.bytes());
    let launch = Launch {
        persistent: None,
        module: 0,
        grid: [blocks as u32, 1, 1],
        block: [THREADS as u32, 1, 1],
        cluster: 1,
        // Dynamic, so that the kernel splits its cache as a model's do, and can run beside them.
        dynamic_shared_bytes: (THREADS / 32 * size_of::<u64>()) as u32,
        arguments: vec![Argument::Pointer(probes.start), Argument::Pointer(sums.start)],
    };
    let node = Node {
        label: "hash samples".into(),
        origins: Vec::new(),
        work: Work::Kernel(launch),
        after: Vec::new(),
        reads: vec![probes],
        writes: vec![sums],
        effort: Default::default(),
        estimate: None,
    };
    Variant {
        target: target.into(),
        inputs: Vec::new(),
        outputs: vec![output],
        states: Vec::new(),
        scalars: Vec::new(),
        counts: Default::default(),
        arena_bytes: 0,
        peak_live_bytes: 0,
        faults: Vec::new(),
        graph: NodeGraph { nodes: vec![node] },
    }
}
