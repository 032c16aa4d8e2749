//! Engines.

use std::ffi::c_void;

use graphshot_runtime::{self as runtime, Device};

use crate::plan::Plan;
use crate::pointers::{create, free, object};
use crate::status::Status;

/// A plan's kernels and weights on one GPU. Threads may share it.
pub struct Engine(pub(crate) runtime::Engine);

/// Loads a plan on the GPU of that number, in its primary context, which the CUDA runtime shares.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_engine_new(
    plan: *const Plan,
    gpu: usize,
    engine: *mut *mut Engine,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        create(engine, "engine", || {
            Ok(Engine(runtime::Engine::new(&object(plan, "plan")?.inner, Device::new(gpu)?)?))
        })
    }
}

/// Likewise in a `CUcontext` of the caller's, which must outlive all that is made from the engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_engine_new_in_context(
    plan: *const Plan,
    context: *mut c_void,
    engine: *mut *mut Engine,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        create(engine, "engine", || {
            Ok(Engine(runtime::Engine::new(
                &object(plan, "plan")?.inner,
                Device::from_context(context)?,
            )?))
        })
    }
}

/// Sessions that were made from the engine go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_engine_free(engine: *mut Engine) {
    // SAFETY: the header's contract.
    unsafe { free(engine) }
}
