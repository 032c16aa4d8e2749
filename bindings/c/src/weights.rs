//! New weights for a plan that was compiled with `--refittable`.

use std::ffi::{c_char, c_void};

use graphshot_runtime::{self as runtime, Tensor};

use crate::engine::Engine;
use crate::plan::Plan;
use crate::pointers::{create, elements, object, text};
use crate::session::host_tensor;
use crate::status::{Outcome, Status, bad_call, guard};

/// A new value in host memory, of the type and shape that `graphshot_plan_weights` lists.
#[repr(C)]
pub struct Weight {
    pub name: *const c_char,
    pub host_data: *const c_void,
    pub bytes: usize,
}

/// `refit` must keep no view of the tensors.
unsafe fn with_tensors<T>(
    plan: &runtime::Plan,
    weights: *const Weight,
    count: usize,
    refit: impl FnOnce(&[(&str, &Tensor)]) -> Result<T, runtime::Error>,
) -> Outcome<T> {
    let mut tensors = Vec::new();
    // SAFETY: the header's contract, and the caller's promise.
    unsafe {
        for &Weight { name, host_data, bytes } in elements(weights, count, "weights")? {
            let name = text(name, "name")?.to_string_lossy();
            let (name, ty) = plan.weights().find(|known| known.0 == name).ok_or_else(|| {
                bad_call(format!("the plan has no weight `{name}` that a refit can replace"))
            })?;
            tensors.push((name, host_tensor(name, ty.clone(), host_data, bytes)?));
        }
    }
    Ok(refit(&Vec::from_iter(tensors.iter().map(|(name, tensor)| (*name, tensor))))?)
}

/// Makes a plan like this one, with new values for some or all of its weights. It touches no GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_refit(
    plan: *const Plan,
    weights: *const Weight,
    count: usize,
    refitted: *mut *mut Plan,
) -> Status {
    // SAFETY: the header's contract. A refit copies what it keeps.
    unsafe {
        create(refitted, "refitted", || {
            let plan = &object(plan, "plan")?.inner;
            Plan::new(with_tensors(plan, weights, count, |tensors| plan.refit(tensors))?)
        })
    }
}

/// Replaces weights for all the engine's sessions, between their launches. If they are refused,
/// nothing changes. It waits for all work in the context, so no stream may be capturing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_engine_refit(
    engine: *const Engine,
    weights: *const Weight,
    count: usize,
) -> Status {
    // SAFETY: the header's contract. A refit copies what it keeps.
    guard(|| unsafe {
        let engine = &object(engine, "engine")?.0;
        with_tensors(&engine.plan(), weights, count, |tensors| engine.refit(tensors))
    })
}
