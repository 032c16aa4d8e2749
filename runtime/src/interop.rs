//! Working with the host program's own CUDA objects. Every `unsafe` function of the API is here.
//!
//! Handles are untyped pointers, so that they may come from any CUDA binding. The runtime API's
//! `cudaStream_t`, `cudaEvent_t` and `cudaGraph_t` are the driver's handles under other names.

use std::ffi::c_void;

use graphshot_ir::TensorType;

use crate::cuda::{self, Buffer, Context, ForeignStream};
use crate::device_tensor::check_limits;
use crate::format::PORT_ALIGNMENT;
use crate::{Device, DeviceTensor, Error, Event, Session};

impl Device {
    /// Works in the caller's `CUcontext`, where that is not the GPU's primary one. In a green
    /// context, kernels keep to its share of the multiprocessors.
    ///
    /// # Safety
    /// The context must outlive this device and everything that is made from it.
    pub unsafe fn from_context(context: *mut c_void) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        let mut device = Self::in_context(unsafe { Context::borrowed(context.cast()) }?)?;
        let all = &mut device.properties.multiprocessors;
        *all = device.context.multiprocessors().unwrap_or(*all);
        Ok(device)
    }
}

impl Event {
    /// Borrows the caller's `CUevent`.
    ///
    /// # Safety
    /// It must be an event of the device's context, and outlive every session that is given it.
    pub unsafe fn from_raw(device: &Device, event: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { cuda::Event::borrowed(device.context, event.cast()) })
    }
}

impl DeviceTensor {
    /// Borrows the caller's GPU memory. The address must be a multiple of 16, and the tensor must lie
    /// within one allocation on this GPU; both are checked.
    ///
    /// # Safety
    /// The memory must stay allocated while it is read, written or used by a launch through this
    /// tensor. The caller orders its own work on that memory with the launches. Each byte of a
    /// `bool` input must be 0 or 1.
    pub unsafe fn from_raw(device: &Device, address: u64, ty: TensorType) -> Result<Self, Error> {
        check_limits(&ty)?;
        if !address.is_multiple_of(PORT_ALIGNMENT) {
            let problem = format!("is not a multiple of {PORT_ALIGNMENT}");
            return Err(Error::bad_call(format!("the address {address:#x} {problem}")));
        }
        if ty.bytes() > 0 {
            cuda::check_device_range(device.context, address, ty.bytes())?;
        }
        // SAFETY: the caller's promise.
        Ok(Self::over(unsafe { Buffer::borrowed(device.context, address, ty.bytes()) }, ty))
    }
}

impl Session {
    /// Like [`launch`](Self::launch), on the caller's `CUstream`. Null is the default stream.
    ///
    /// If the stream is being captured, the graph joins the capture as one child node, and nothing
    /// runs yet. A refusal leaves the capture as it was.
    ///
    /// # Safety
    /// The stream must be live. If it is capturing, it must be of the session's context, and the
    /// contract of [`add_to_graph`](Self::add_to_graph) holds for the captured graph.
    pub unsafe fn launch_on(&mut self, stream: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        match unsafe { ForeignStream::new(self.device().context, stream.cast()) }? {
            ForeignStream::Running(queue) => self.start(Some(queue)).map(drop),
            ForeignStream::Capturing(capture) => capture.join(|| self.export()),
        }
    }

    /// Adds the graph, as it is bound now, to the caller's `CUgraph` as a child node that follows the
    /// `CUgraphNode`s in `after`. Returns the new node.
    ///
    /// Once a launch of the parent has ended, [`wait`](Self::wait) reports any bad data and fetches
    /// the outputs. A session that is used with several shapes cannot tell which has run, so its
    /// outputs must then be bound, or `wait` is an error.
    ///
    /// # Safety
    /// The parent must be live, of the session's context, and `after` be its nodes. The session and
    /// the tensors that are bound now must outlive every launch of the parent. While one runs, the
    /// session, the slices that it has lent and those tensors must be left alone. A state that is not
    /// bound now must stay so, since [`bind_state`](Self::bind_state) frees its memory.
    pub unsafe fn add_to_graph(
        &mut self,
        parent: *mut c_void,
        after: &[*mut c_void],
    ) -> Result<*mut c_void, Error> {
        let after: Vec<_> = after.iter().map(|node| node.cast()).collect();
        // SAFETY: the caller's promise.
        Ok(unsafe { self.export()?.add_to(parent.cast(), &after) }?.cast())
    }

    /// The `CUgraphExec` for the present inputs and bindings, uploaded and ready. With
    /// [`device_launch`](crate::SessionOptions::device_launch), a kernel may launch it.
    /// Ask again after changing an input or a binding.
    ///
    /// Whoever launches it takes on the contract of [`add_to_graph`](Self::add_to_graph).
    pub fn raw_graph(&mut self) -> Result<*mut c_void, Error> {
        Ok(self.export_executable()?.raw().cast())
    }
}
