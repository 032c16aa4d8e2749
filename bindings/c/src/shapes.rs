//! Inputs and outputs whose shapes are known only at run time.

use std::ffi::{c_char, c_void};

use graphshot_runtime::TensorType;

use crate::pointers::{self, write_all};
use crate::session::{Session, Side, State, host_tensor, with_locked, with_port};
use crate::status::{Outcome, Status, bad_call};

impl State {
    /// `shape` must point to `rank` sizes.
    unsafe fn shaped(&self, name: &str, shape: *const usize, rank: usize) -> Outcome<TensorType> {
        let declared = self.port_type(Side::Input, 0, name)?;
        if rank != declared.rank() {
            return Err(bad_call(format!("`{name}` has {} axes, not {rank}", declared.rank())));
        }
        // SAFETY: the caller's promise.
        let ty =
            TensorType::new(declared.dtype, unsafe { pointers::elements(shape, rank, "shape") }?);
        match ty.is_within_limits() {
            true => Ok(ty),
            false => Err(bad_call(format!("`{name}` cannot be as large as {ty}"))),
        }
    }
}

/// Copies an input of this shape from host memory. The shapes of all the inputs choose the member.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_set_shaped_input(
    session: *mut Session,
    name: *const c_char,
    shape: *const usize,
    rank: usize,
    host_data: *const c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the header's contract. The tensor is dropped before the call returns.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.shaped(name, shape, rank)?;
            Ok(state.inner.set_tensor(name, &host_tensor(name, ty, host_data, bytes)?)?)
        })
    }
}

/// Like `graphshot_session_input_buffer`, for an input of this shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_shaped_input_buffer(
    session: *mut Session,
    name: *const c_char,
    shape: *const usize,
    rank: usize,
    host_data: *mut *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.shaped(name, shape, rank)?;
            state.lend(name, &ty, host_data)
        })
    }
}

/// Like `graphshot_session_bind_input`, for an input of this shape. If the input has a range, each
/// launch first copies it within the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_bind_shaped_input(
    session: *mut Session,
    name: *const c_char,
    shape: *const usize,
    rank: usize,
    device_data: *const c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.shaped(name, shape, rank)?;
            let tensor = state.borrow(name, ty, device_data.addr() as u64)?;
            Ok(state.inner.bind_input(name, &tensor)?)
        })
    }
}

/// Writes the shape that an output had in the last launch that was waited for. `rank` must be the
/// output's. Its elements are dense in that shape, also where it is bound to more memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_output_shape(
    session: *mut Session,
    name: *const c_char,
    shape: *mut usize,
    rank: usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_locked(session, |state| {
            let name = pointers::text(name, "name")?.to_string_lossy();
            let found = state.inner.output_shape(&name)?;
            if found.len() != rank {
                return Err(bad_call(format!("`{name}` has {} axes, not {rank}", found.len())));
            }
            write_all(shape, found, "shape")
        })
    }
}
