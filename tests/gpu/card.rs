//! The GPU that the tests run on, and what they compile for.
//!
//! One card can stand in for others. `GRAPHSHOT_TEST_ARCH=sm_75` has it run that target's code, and
//! `GRAPHSHOT_TEST_MULTIPROCESSORS=16` keeps the same plans to so many of its multiprocessors.

use std::env;
use std::ptr::null_mut;
use std::sync::LazyLock;

use cudarc::driver::sys;
use graphshot::{Arch, Device, Gpu, Options};

pub fn gpu() -> Device {
    static SHARE: LazyLock<Option<Device>> = LazyLock::new(|| {
        let count = env::var("GRAPHSHOT_TEST_MULTIPROCESSORS").ok()?;
        Some(share_of_the_gpu(count.parse().expect("it is a count")))
    });
    SHARE.clone().unwrap_or_else(whole_gpu)
}

fn whole_gpu() -> Device {
    Device::new(0).unwrap()
}

/// In a green context, which is never destroyed.
fn share_of_the_gpu(multiprocessors: u32) -> Device {
    let _started = whole_gpu();
    let (mut description, mut green, mut context) = (null_mut(), null_mut(), null_mut());
    // SAFETY: each call writes only through the pointers that it is given, and the context stays.
    unsafe {
        let (mut all, mut share, mut groups) = (std::mem::zeroed(), std::mem::zeroed(), 1);
        let kind = sys::CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        sys::cuDeviceGetDevResource(0, &mut all, kind).result().unwrap();
        sys::cuDevSmResourceSplitByCount(
            &mut share,
            &mut groups,
            &all,
            null_mut(),
            0,
            multiprocessors,
        )
        .result()
        .unwrap();
        sys::cuDevResourceGenerateDesc(&mut description, &mut share, 1).result().unwrap();
        let flags = sys::CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM as u32;
        sys::cuGreenCtxCreate(&mut green, description, 0, flags).result().unwrap();
        sys::cuCtxFromGreenCtx(&mut context, green).result().unwrap();
        Device::from_context(context.cast()).unwrap()
    }
}

fn other_arch() -> Option<Arch> {
    Some(env::var("GRAPHSHOT_TEST_ARCH").ok()?.parse().unwrap())
}

pub fn native_arch() -> Arch {
    other_arch().unwrap_or_else(|| Gpu::of(&whole_gpu()).unwrap().arch())
}

pub fn options() -> Options {
    match other_arch() {
        Some(arch) => Options::new().targets(&[arch]),
        None => Options::new().gpu(Gpu::of(&whole_gpu()).unwrap()),
    }
}

/// Later GPUs run it through its PTX.
pub fn portable_arch() -> Arch {
    if is_turing(native_arch()) { native_arch() } else { "sm_80".parse().unwrap() }
}

/// Its tensor cores take only f16.
pub fn is_turing(arch: Arch) -> bool {
    arch.to_string() == "sm_75"
}
