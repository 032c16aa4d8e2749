//! Sessions: their inputs and outputs, and their launches.

use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use graphshot_runtime::{self as runtime, DeviceTensor, Generation, Tensor, TensorType};

use crate::engine::Engine;
use crate::options::SessionOptions;
use crate::plan::member_of;
use crate::pointers::{self, create, free, object, text, write_all};
use crate::status::{Failure, Outcome, Status, bad_call, guard};

/// How many bound pointers a session remembers across a wait.
const MOST_REMEMBERED: usize = 256;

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
    State,
}

impl State {
    pub fn port_type(&self, side: Side, member: usize, name: &str) -> Outcome<TensorType> {
        let variant = member_of(&self.plan, member)?;
        let (role, ports) = match side {
            Side::Input => ("input", variant.given_inputs()),
            Side::Output => ("output", variant.taken_outputs()),
            Side::State => ("state", &variant.states[..]),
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

    /// Writes where an input's page-locked memory is to `host_data`, which must be null or valid.
    pub unsafe fn lend(
        &mut self,
        name: &str,
        ty: &TensorType,
        host_data: *mut *mut c_void,
    ) -> Outcome {
        // SAFETY: the caller's promise.
        let write = |address| unsafe { write_all(host_data, &[address], "host_data") };
        write(std::ptr::null_mut())?;
        write(self.inner.input_bytes_mut(name, ty.dtype, &ty.shape)?.as_mut_ptr().cast())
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

/// Allocates one caller's memory, and builds its graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_new(
    engine: *const Engine,
    session: *mut *mut Session,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { graphshot_session_new_with(engine, &SessionOptions::default(), session) }
}

/// Likewise, with events or transfers in its graph, or with another way of launching it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_new_with(
    engine: *const Engine,
    options: *const SessionOptions,
    session: *mut *mut Session,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        create(session, "session", || {
            let (engine, options) = (&object(engine, "engine")?.0, &object(options, "options")?.0);
            let (inner, plan) = (engine.session_with(options)?, engine.plan());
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
            Ok(state.inner.set_tensor(name, &host_tensor(name, ty, host_data, bytes)?)?)
        })
    }
}

/// Lends the page-locked memory that an input is sent from, in the shape that it has in `member`.
/// Fill it in place: the next launch sends it. Ask again before filling it for another launch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_input_buffer(
    session: *mut Session,
    member: usize,
    name: *const c_char,
    host_data: *mut *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            let ty = state.port_type(Side::Input, member, name)?;
            state.lend(name, &ty, host_data)
        })
    }
}

/// Has the graph copy only so many of the first elements of an input or an output, which must be
/// copied in the graph. `SIZE_MAX` copies all again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_limit_copy(
    session: *mut Session,
    name: *const c_char,
    elements: usize,
) -> Status {
    let limit = Some(elements).filter(|&count| count != usize::MAX);
    // SAFETY: the header's contract.
    unsafe { with_port(session, name, |state, name| Ok(state.inner.limit_copy(name, limit)?)) }
}

/// Launches the graph on the session's own stream, and returns at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_launch(session: *mut Session) -> Status {
    // SAFETY: the header's contract.
    unsafe { with_state(session, |state| Ok(state.inner.launch()?)) }
}

/// Replays the graph to fill the GPU's caches. The state stays as it was, and there are no outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_warm_up(session: *mut Session) -> Status {
    // SAFETY: the header's contract.
    unsafe { with_state(session, |state| Ok(state.inner.warm_up()?)) }
}

/// Adds the graph, as it is bound now, to a `cudaGraph_t` as a child that follows so many
/// `cudaGraphNode_t`, and gives its node. The session and its bindings must outlive the parent's launches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_add_to_graph(
    session: *mut Session,
    parent: *mut c_void,
    after: *const *mut c_void,
    count: usize,
    node: *mut *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_state(session, |state| {
            object(parent, "parent")?;
            write_all(node, &[std::ptr::null_mut()], "node")?;
            let added =
                state.inner.add_to_graph(parent, pointers::elements(after, count, "after")?)?;
            write_all(node, &[added], "node")
        })
    }
}

/// Gives the `cudaGraphExec_t` for the present inputs and bindings, which the session owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_raw_graph(
    session: *mut Session,
    graph: *mut *mut c_void,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { with_state(session, |state| write_all(graph, &[state.inner.raw_graph()?], "graph")) }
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
            let fetched = state.inner.output_bytes(name)?;
            check_size(name, fetched.len(), bytes)?;
            write_all(host_data.cast(), fetched, "host_data")
        })
    }
}

/// Lends the page-locked memory that the last wait fetched an output to, until the next launch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_output_buffer(
    session: *mut Session,
    name: *const c_char,
    host_data: *mut *const c_void,
    bytes: *mut usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_port(session, name, |state, name| {
            let fetched = state.inner.output_bytes(name)?;
            write_all(host_data, &[fetched.as_ptr().cast()], "host_data")?;
            write_all(bytes, &[fetched.len()], "bytes")
        })
    }
}

/// It must be dropped before the call returns, since it may be a view of the caller's memory.
pub(crate) unsafe fn host_tensor(
    name: &str,
    ty: TensorType,
    host_data: *const c_void,
    bytes: usize,
) -> Outcome<Tensor> {
    check_size(name, ty.bytes(), bytes)?;
    // SAFETY: the header's contract, and the caller's promise.
    let elements = unsafe { pointers::elements(host_data.cast::<u8>(), bytes, "host_data") }?;
    Ok(Tensor::from_bytes(ty, elements).expect("the size was checked"))
}

pub(crate) fn check_size(name: &str, own: usize, given: usize) -> Outcome {
    match own == given {
        true => Ok(()),
        false => Err(bad_call(format!("`{name}` takes {own} bytes, not {given}"))),
    }
}
