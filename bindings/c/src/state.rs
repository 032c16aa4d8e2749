//! What a session keeps on the GPU from one launch to the next.

use std::ffi::{c_char, c_void};

use crate::pointers::write_all;
use crate::session::{Session, Side, check_size, host_tensor, with_port, with_state};
use crate::status::Status;

/// Copies a state to host memory, once every launch so far has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_get_state(
    session: *mut Session,
    name: *const c_char,
    host_data: *mut c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            check_size(name, state.port_type(Side::State, 0, name)?.bytes(), bytes)?;
            write_all(host_data.cast(), &state.inner.state(name)?.to_bytes(), "host_data")
        })
    }
}

/// Replaces a state from host memory, once every launch so far has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_set_state(
    session: *mut Session,
    name: *const c_char,
    host_data: *const c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the header's contract. The tensor is dropped before the call returns.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.port_type(Side::State, 0, name)?;
            Ok(state.inner.set_state(name, &host_tensor(name, ty, host_data, bytes)?)?)
        })
    }
}

/// Has launches read and update a state in the caller's GPU memory, whose contents become the
/// state's. The binding can only be replaced, so the memory must last until then, or as the session does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_bind_state(
    session: *mut Session,
    name: *const c_char,
    device_data: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.port_type(Side::State, 0, name)?;
            let tensor = state.borrow(name, ty, device_data.addr() as u64)?;
            Ok(state.inner.bind_state(name, &tensor)?)
        })
    }
}

/// Fills every state with zeros, as in a new session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_reset_state(session: *mut Session) -> Status {
    // SAFETY: the header's contract.
    unsafe { with_state(session, |state| Ok(state.inner.reset_state()?)) }
}
