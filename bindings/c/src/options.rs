//! What is fixed when a session's graph is built.

use std::ffi::c_char;

use graphshot_runtime as runtime;

use crate::event::Event;
use crate::pointers::{create, free, object, text};
use crate::status::{Outcome, Status, guard};

/// The choices for `graphshot_session_new_with`, which checks their names of inputs and outputs.
#[derive(Default)]
pub struct SessionOptions(pub(crate) runtime::SessionOptions);

unsafe fn change(
    options: *mut SessionOptions,
    make: &dyn Fn(runtime::SessionOptions) -> Outcome<runtime::SessionOptions>,
) -> Status {
    // SAFETY: the header's contract, and the pointer is checked before it is written through.
    guard(|| unsafe {
        let changed = make(object(options, "options")?.0.clone())?;
        (*options).0 = changed;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_options_new(
    options: *mut *mut SessionOptions,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { create(options, "options", || Ok(SessionOptions::default())) }
}

/// Sessions that were made with the options go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_options_free(options: *mut SessionOptions) {
    // SAFETY: the header's contract.
    unsafe { free(options) }
}

/// Makes the transfer of an input or an output a node of the graph, so that it overlaps kernels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_options_copy_in_graph(
    options: *mut SessionOptions,
    name: *const c_char,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { change(options, &|own| Ok(own.copy_in_graph(&text(name, "name")?.to_string_lossy()))) }
}

/// Whatever reads this input, or writes this output, first waits for the event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_options_wait_before(
    options: *mut SessionOptions,
    name: *const c_char,
    event: *const Event,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        change(options, &|own| {
            Ok(own.wait_before(&text(name, "name")?.to_string_lossy(), &object(event, "event")?.0))
        })
    }
}

/// Signals the event once this output is written, or this input is no longer needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_options_signal_after(
    options: *mut SessionOptions,
    name: *const c_char,
    event: *const Event,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        change(options, &|own| {
            Ok(own.signal_after(&text(name, "name")?.to_string_lossy(), &object(event, "event")?.0))
        })
    }
}

/// Refuses NaN and infinity in `graphshot_session_set_input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_options_check_finite(
    options: *mut SessionOptions,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { change(options, &|own| Ok(own.check_finite())) }
}

/// Lets a kernel launch the graph that `graphshot_session_raw_graph` gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_options_device_launch(
    options: *mut SessionOptions,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { change(options, &|own| Ok(own.device_launch())) }
}

/// Launches the kernels one by one, with no graph, for debugging and comparison.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_options_plain_launches(
    options: *mut SessionOptions,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { change(options, &|own| Ok(own.plain_launches())) }
}
