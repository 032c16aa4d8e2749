//! Compiling kernels. These tests need NVRTC, and no GPU.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use graphshot_compiler::nvrtc::{Job, NvrtcError, compile_all, inspect_kernel};
use rayon::prelude::*;

const DOUBLE: &str = r#"extern "C" __global__ void twice(float4* x) { x[threadIdx.x].y *= 2; }"#;

fn job<'a>(target: &'a str, entry: &'a str, source: &'a str) -> Job<'a> {
    Job { target, entry, source, keep_ptx: false }
}

#[test]
fn each_job_gets_its_own_module_in_order() {
    let portable = Job { keep_ptx: true, ..job("sm_80", "twice", DOUBLE) };
    let modules = compile_all(&[portable, job("sm_90a", "twice", DOUBLE), portable]).unwrap();
    assert!(modules.iter().all(|module| module.cubin.starts_with(b"\x7fELF")));
    assert_eq!(modules[0], modules[2]);
    assert_ne!(modules[0].cubin, modules[1].cubin);
    assert!(modules[0].ptx.as_ref().unwrap().contains(".target sm_80"));
    assert_eq!((modules[1].target.as_str(), &modules[1].ptx), ("sm_90a", &None));
}

#[test]
fn a_caller_s_pool_starts_no_other_work_while_it_waits() {
    let under_way = AtomicUsize::new(0);
    let compile = |_| {
        let count = under_way.fetch_add(1, SeqCst) + 1;
        compile_all(&[job("sm_80", "twice", DOUBLE)]).unwrap();
        under_way.fetch_sub(1, SeqCst);
        count
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    assert_eq!(pool.install(|| (0..20).into_par_iter().map(compile).max()), Some(1));
}

#[test]
fn a_rejected_kernel_comes_with_the_log() {
    let error = compile_all(&[job("sm_80", "k", "void k() { nonesuch(); }")]).unwrap_err();
    assert!(!error.is_environment());
    assert!(error.to_string().contains("\"nonesuch\" is undefined"), "{error}");
}

#[test]
fn a_missing_entry_point_is_found_without_a_gpu() {
    let error = compile_all(&[job("sm_80", "thrice", DOUBLE)]).unwrap_err();
    assert!(matches!(error, NvrtcError::Rejected { .. }), "{error}");
}

#[test]
fn spills_are_reported() {
    let lean = inspect_kernel(&job("sm_90a", "twice", DOUBLE)).unwrap();
    assert!(lean.registers > 0 && lean.spill_bytes == 0 && lean.stack_bytes == 0, "{lean:?}");

    let crowded = r#"extern "C" __global__ __launch_bounds__(1024) void k(volatile float* x) {
      float held[100];
      _Pragma("unroll") for (int i = 0; i < 100; i++) held[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 100; i++) x[i] = held[99 - i];
    }"#;
    let crowded = inspect_kernel(&job("sm_90a", "k", crowded)).unwrap();
    assert!(crowded.registers <= 64 && crowded.spill_bytes > 0, "{}", crowded.log);
}
