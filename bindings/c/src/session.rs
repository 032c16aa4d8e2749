//! Engines and sessions.

use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use graphshot_ir::with_element;
use graphshot_runtime::{self as runtime, Device, DeviceTensor, Generation, Tensor, TensorType};

use crate::plan::{Plan, member_of};
use crate::pointers::{self, create, free, object, text, write_all};
use crate::status::{Failure, Outcome, Status, bad_call, guard};

/// How many bound pointers a session remembers across a wait.
const MOST_REMEMBERED: usize = 256;

/// A plan's kernels and weights on one GPU. Threads may share it.
pub struct Engine {
    inner: runtime::Engine,
    plan: runtime::Plan,
}

/// One caller's memory and graph. Threads that share one take turns.
pub struct Session(Mutex<State>);

pub(crate) struct State {
    pub inner: runtime::Session,
    plan: runtime::Plan,
    /// Binding the same tensor again needs no update of the graph, and no more bookkeeping.
    bound: HashMap<u64, DeviceTensor>,
    pub generation: Option<Generation>,
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Input,
    Output,
}

impl State {
    pub fn port_type(&self, side: Side, member: usize, name: &str) -> Outcome<TensorType> {
        let variant = member_of(&self.plan, member)?;
        let (role, ports) = match side {
            Side::Input => ("input", variant.given_inputs()),
            Side::Output => ("output", variant.taken_outputs()),
        };
        let port = ports.iter().find(|port| port.name == name).ok_or_else(|| {
            let names = Vec::from_iter(ports.iter().map(|port| &port.name));
            bad_call(format!("the plan has no {role} `{name}`; it has {names:?}"))
        })?;
        Ok(port.ty.clone())
    }

    /// The memory must last as `graphshot_session_bind_input` says.
    pub unsafe fn borrow(
        &mut self,
        name: &str,
        ty: TensorType,
        address: u64,
    ) -> Outcome<DeviceTensor> {
        // SAFETY: the caller's promise.
        let checked = unsafe { DeviceTensor::from_raw(self.inner.device(), address, ty) };
        let checked = checked.map_err(|error| {
            let Failure(status, message) = error.into();
            Failure(status, format!("cannot bind `{name}`: {message}"))
        })?;
        let known = self.bound.entry(address).or_insert_with(|| checked.clone());
        if known.ty() != checked.ty() {
            *known = checked;
        }
        Ok(known.clone())
    }
}

pub(crate) unsafe fn with_locked(
    session: *mut Session,
    call: impl FnOnce(&mut State) -> Outcome,
) -> Status {
    guard(|| {
        // SAFETY: the header's contract.
        let state = unsafe { object(session, "session") }?.0.lock();
        let broken = |_| Failure(Status::Internal, "an earlier call broke this session".into());
        call(&mut *state.map_err(broken)?)
    })
}

/// For a call that may change what a text under way depends on, and so ends it.
pub(crate) unsafe fn with_state(
    session: *mut Session,
    call: impl FnOnce(&mut State) -> Outcome,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_locked(session, |state| {
            state.generation = None;
            call(state)
        })
    }
}

pub(crate) unsafe fn with_port(
    session: *mut Session,
    name: *const c_char,
    call: impl FnOnce(&mut State, &str) -> Outcome,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { with_state(session, |state| call(state, &text(name, "name")?.to_string_lossy())) }
}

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
            let plan = object(plan, "plan")?.inner.clone();
            Ok(Engine { inner: runtime::Engine::new(&plan, Device::new(gpu)?)?, plan })
        })
    }
}

/// Sessions that were made from the engine go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_engine_free(engine: *mut Engine) {
    // SAFETY: the header's contract.
    unsafe { free(engine) }
}

/// Allocates one caller's memory, and builds its graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_new(
    engine: *const Engine,
    session: *mut *mut Session,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        create(session, "session", || {
            let Engine { inner, plan } = object(engine, "engine")?;
            let (inner, plan) = (inner.session()?, plan.clone());
            Ok(Session(Mutex::new(State { inner, plan, bound: HashMap::new(), generation: None })))
        })
    }
}

/// It first waits for the session's work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_free(session: *mut Session) {
    // SAFETY: the header's contract.
    unsafe { free(session) }
}

/// Has launches read an input in place, in the shape that it has in `member`. The address must be
/// a multiple of 16, and the memory must stay allocated until those launches have ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_bind_input(
    session: *mut Session,
    member: usize,
    name: *const c_char,
    device_data: *const c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.port_type(Side::Input, member, name)?;
            let tensor = state.borrow(name, ty, device_data.addr() as u64)?;
            Ok(state.inner.bind_input(name, &tensor)?)
        })
    }
}

/// Likewise for an output, which must share no memory with another input or output. A null pointer
/// ends the binding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_bind_output(
    session: *mut Session,
    member: usize,
    name: *const c_char,
    device_data: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.port_type(Side::Output, member, name)?;
            if device_data.is_null() {
                return Ok(state.inner.unbind_output(name)?);
            }
            let tensor = state.borrow(name, ty, device_data.addr() as u64)?;
            Ok(state.inner.bind_output(name, &tensor)?)
        })
    }
}

/// Copies an input from host memory, in the shape that it has in `member`. It ends any binding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_set_input(
    session: *mut Session,
    member: usize,
    name: *const c_char,
    host_data: *const c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the header's contract. The tensor is dropped before the call returns.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.port_type(Side::Input, member, name)?;
            check_size(name, ty.bytes(), bytes)?;
            let tensor = Tensor::from_bytes(
                ty,
                pointers::elements(host_data.cast::<u8>(), bytes, "host_data")?,
            );
            Ok(state.inner.set_tensor(name, &tensor.expect("the size was checked"))?)
        })
    }
}

/// Launches the graph on a `cudaStream_t` or `CUstream`, and returns at once. Null is the default
/// stream. If the stream is being captured, the graph joins the capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_enqueue(
    session: *mut Session,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { with_state(session, |state| Ok(state.inner.launch_on(stream)?)) }
}

/// Waits for every launch so far, reports any bad data that one met, and fetches the outputs that
/// are not bound.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_wait(session: *mut Session) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_state(session, |state| {
            if state.bound.len() > MOST_REMEMBERED {
                state.bound.clear();
            }
            Ok(state.inner.wait()?)
        })
    }
}

/// Copies an output that the last wait fetched to host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_get_output(
    session: *mut Session,
    name: *const c_char,
    host_data: *mut c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            let dtype = state.port_type(Side::Output, 0, name)?.dtype;
            let fetched: &[u8] =
                with_element!(dtype, T => bytemuck::cast_slice(state.inner.output::<T>(name)?));
            check_size(name, fetched.len(), bytes)?;
            write_all(host_data.cast(), fetched, "host_data")
        })
    }
}

/// Fills with zeros what a plan with state keeps from one launch to the next, as in a new session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_reset_state(session: *mut Session) -> Status {
    // SAFETY: the header's contract.
    unsafe { with_state(session, |state| Ok(state.inner.reset_state()?)) }
}

fn check_size(name: &str, own: usize, given: usize) -> Outcome {
    match own == given {
        true => Ok(()),
        false => Err(bad_call(format!("`{name}` takes {own} bytes, not {given}"))),
    }
}
