//! The host shim runs right kernels, and catches each kind of wrong one.

mod support;

use graphshot_compiler::{DEVICE_PRELUDE, MATH_PRELUDE, Program, Source};
use graphshot_ir::{DType, Tensor, TensorType, bf16, f16};
use graphshot_runtime::format::*;
use support::host::{HostError, HostResult, run_all_on_host, run_on_host};

/// One kernel with a thread `i` for each element of `x` and `y`, in blocks of 64.
fn program(elements: usize, body: &str) -> Program {
    let text = format!(
        r#"{DEVICE_PRELUDE}{MATH_PRELUDE}
extern "C" __global__ void __launch_bounds__(64) k(const float* x, float* y, unsigned* status) {{
  int t = threadIdx.x, i = blockIdx.x * 64 + t;
  {body}
}}"#
    );
    let ty = TensorType::new(DType::F32, [elements]);
    let start = |space| Address { space, offset: 0 };
    let spaces = [Space::Input(0), Space::Output(0), Space::Status];
    let launch = Launch {
        persistent: None,
        module: 0,
        grid: [elements as u32 / 64, 1, 1],
        block: [64, 1, 1],
        cluster: 1,
        dynamic_shared_bytes: 0,
        arguments: spaces.map(|space| Argument::Pointer(start(space))).into(),
    };
    let node = Node {
        label: "handmade".into(),
        origins: vec![],
        effort: Default::default(),
        estimate: None,
        work: Work::Kernel(launch),
        after: vec![],
        reads: vec![Region::contiguous(start(Space::Input(0)), ty.bytes() as u64)],
        writes: vec![Region::contiguous(start(Space::Output(0)), ty.bytes() as u64)],
    };
    let variant = Variant {
        target: "sm_80".into(),
        inputs: vec![Port { name: "x".into(), ty: ty.clone() }],
        outputs: vec![Port { name: "y".into(), ty }],
        arena_bytes: 0,
        peak_live_bytes: 0,
        states: Vec::new(),
        scalars: Vec::new(),
        counts: Default::default(),
        faults: vec!["bad index".into()],
        graph: NodeGraph { nodes: vec![node] },
    };
    Program {
        attachments: Default::default(),
        recipes: None,
        variants: vec![variant],
        sources: vec![Source { arch: "sm_80".parse().unwrap(), entry: "k".into(), text }],
        constants: vec![],
        stored: vec![vec![]],
    }
}

fn waiting(elements: usize, body: &str) -> Program {
    program(elements, &format!("wait_for_earlier_kernels(); {body}"))
}

fn counting() -> [Tensor; 1] {
    [Tensor::vector((0..128).map(|i| i as f32).collect())]
}

#[track_caller]
fn assert_broken(result: &HostResult, expected: &str) {
    let is_expected = matches!(result, Err(HostError::Broken(why)) if why.contains(expected));
    assert!(is_expected, "expected `{expected}`, but found {result:?}");
}

#[test]
fn barriers_and_shuffles_sum_a_block() {
    let body = "__shared__ float warps[2];
        float sum = x[i];
        for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
        if (t % 32 == 0) warps[t / 32] = sum;
        __syncthreads();
        y[i] = warps[0] + warps[1];";
    let outputs = run_on_host(&waiting(128, body), &counting()).unwrap();
    assert_eq!(outputs[0].to_f64(), [[2016.0; 64], [6112.0; 64]].concat());
}

#[test]
fn halves_round_as_the_half_crate_does() {
    // Every f16 and bf16, the points halfway between them, and the neighbours of those.
    let around = |bits: u32| [bits.wrapping_sub(1), bits, bits + 1].map(f32::from_bits);
    let floats = (0..1u32 << 20).flat_map(|high| around(high << 12)).filter(|x| !x.is_nan());
    let mut floats = Vec::from_iter(floats);
    floats.resize(floats.len().next_multiple_of(64), 0.0);
    type Rounding = fn(f32) -> f32;
    let roundings: [(_, Rounding); 2] =
        [("f16", |x| f16::from_f32(x).to_f32()), ("bf16", |x| bf16::from_f32(x).to_f32())];
    for (name, round) in roundings {
        let program = waiting(floats.len(), &format!("y[i] = widen(to_{name}(x[i]));"));
        let outputs = run_on_host(&program, &[Tensor::vector(floats.clone())]).unwrap();
        assert_eq!(outputs, [Tensor::vector(floats.iter().map(|&x| round(x)).collect())], "{name}");
    }
}

#[test]
fn each_fault_fails_its_own_call() {
    let faults = [
        ("y[i + 1] = 0;", "writes 4 bytes at offset 512 of space 4"),
        ("y[i] = x[i - 1];", "reads 4 bytes at offset -4 of space 3"),
        ("y[i] = 0; ((float*)x)[i] = 0;", "writes 4 bytes at offset 0 of space 3"),
        ("float4 v = *(const float4*)(x + 1); y[i] = v.x;", "misaligned"),
        ("float row[4] = {}; y[i] = row[t];", "index 4 out of bounds"),
        ("y[i] = i * 0x7fffffff;", "signed integer overflow"),
        ("y[1ll << 44] = 0;", "Segmentation fault"),
        ("if (i) y[i] = 0;", "depends on poison"),
        ("__shared__ float s[64]; s[t] = t; y[i] = s[t ^ 1];", "depends on poison"),
        ("y[i] = 0; if (t) __syncthreads();\nelse __syncthreads();", "different barriers"),
        ("y[i] = 0; if (t) __shfl_xor_sync(~0u, t, 1); else __syncthreads();", "never come"),
        ("y[i] = undeclared;", "does not compile"),
    ];
    let mut cases = Vec::from(faults.map(|(body, expected)| (waiting(128, body), expected)));
    cases.push((program(128, "y[i] = 0; wait_for_earlier_kernels();"), "before it waits"));
    cases.push((program(128, ""), "never waits"));
    let mut undeclared = waiting(128, "y[i] = 0;");
    undeclared.variants[0].graph.nodes[0].writes[0].width -= 1;
    cases.push((undeclared, "writes 4 bytes at offset 508"));

    let (right, inputs) = (waiting(128, "y[i] = x[i];"), counting());
    let programs = cases.iter().map(|(program, _)| program).chain([&right]);
    let results = run_all_on_host(&Vec::from_iter(programs.map(|program| (program, &inputs[..]))));
    cases.iter().zip(&results).for_each(|((_, expected), result)| assert_broken(result, expected));
    assert_eq!(results[cases.len()], Ok(inputs.into()));
}

#[test]
fn shared_memory_keeps_nothing_from_the_last_block() {
    let body = "__shared__ float s[64]; y[i] = s[t]; s[t] = 1;";
    let outputs = run_on_host(&waiting(128, body), &counting()).unwrap();
    assert!(outputs[0].to_f64().iter().all(|x| x.is_nan()));
}

#[test]
fn the_status_word_becomes_the_plans_message() {
    let result = run_on_host(&waiting(128, "y[i] = 0; if (i == 70) *status = 1;"), &counting());
    assert_eq!(result, Err(HostError::BadData("bad index".into())));
}
