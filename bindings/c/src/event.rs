//! Events, which order one session's work with another's, or with the host program's.

use std::ffi::c_void;
use std::ptr;

use graphshot_runtime as runtime;

use crate::engine::Engine;
use crate::pointers::{create, free, object, write_all};
use crate::status::{Status, guard};

/// A CUDA event. Launch the side that signals it first: one that was never signalled holds nothing up.
pub struct Event(pub(crate) runtime::Event);

/// Makes an event on the engine's GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_event_new(
    engine: *const Engine,
    event: *mut *mut Event,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        create(event, "event", || {
            Ok(Event(runtime::Event::new(object(engine, "engine")?.0.device())?))
        })
    }
}

/// Borrows a `cudaEvent_t` of the engine's context, which must outlive the sessions that are given it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_event_from_raw(
    engine: *const Engine,
    raw: *mut c_void,
    event: *mut *mut Event,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        create(event, "event", || {
            object(raw, "raw")?;
            Ok(Event(runtime::Event::from_raw(object(engine, "engine")?.0.device(), raw)))
        })
    }
}

/// Sessions and options that were given the event keep it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_event_free(event: *mut Event) {
    // SAFETY: the header's contract.
    unsafe { free(event) }
}

/// Its `cudaEvent_t`, or null for null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_event_raw(event: *const Event) -> *mut c_void {
    // SAFETY: the header's contract.
    unsafe { event.as_ref() }.map_or(ptr::null_mut(), |event| event.0.as_raw())
}

/// Blocks this thread until the event is signalled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_event_wait(event: *const Event) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe { Ok(object(event, "event")?.0.wait()?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_event_is_done(
    event: *const Event,
    is_done: *mut bool,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe { write_all(is_done, &[object(event, "event")?.0.is_done()?], "is_done") })
}
