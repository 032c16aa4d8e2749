//! One piece of GPU work with its addresses filled in, for a graph or for a stream.

use std::ffi::c_void;
use std::ptr::{self, null_mut};

use cudarc::driver::sys;

use super::{Event, Kernel, Result, call};
use crate::format::{Argument, Edge, Launch};

/// A copy node's row must stay under the driver's largest pitch, which is 2 GiB less a byte.
const MAX_COPY_BYTES: u64 = 1 << 30;

pub enum Operation {
    Kernel(KernelCall),
    Copy(Transfer),
    Wait(Event),
    Record(Event),
    Conditional(Conditional),
}

/// A loop, which has one body, or a branch, which has two.
pub struct Conditional {
    pub condition: usize,
    /// Of a counted loop.
    pub runs: Option<u64>,
    /// Each operation with the edges that lead to it.
    pub bodies: Vec<Vec<(Operation, Vec<Edge>)>>,
}

/// Room for the largest kind of parameter. The driver reads only as much as the kernel takes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Parameter(pub(super) sys::CUtensorMap);

impl Parameter {
    /// An address, or a scalar in the low bytes.
    pub fn word(bits: u64) -> Self {
        let mut opaque = [0; 16];
        opaque[0] = bits;
        Self(sys::CUtensorMap { opaque })
    }

    /// A condition that is set in a word on the host. In a graph, it is the handle alone.
    pub(super) fn host_condition(address: u64) -> Self {
        let mut both = Self::word(0);
        both.0.opaque[1] = address;
        both
    }
}

/// It must not outlive its kernel.
pub struct KernelCall {
    description: sys::CUDA_KERNEL_NODE_PARAMS,
    pub parameters: Vec<Parameter>,
    /// The parameters that the graph or the launcher fills in, each with its condition.
    pub(super) conditions: Vec<(usize, usize)>,
    /// Kept, so that describing the call allocates nothing.
    places: Vec<*mut c_void>,
}

// SAFETY: a function belongs to no thread, and the other pointers lead into the call itself.
unsafe impl Send for KernelCall {}

impl KernelCall {
    /// Its parameters start as null. A cluster needs no attribute, since the kernel declares its own.
    pub fn new(kernel: &Kernel, launch: &Launch, multiprocessors: u32) -> Self {
        let description = sys::CUDA_KERNEL_NODE_PARAMS {
            func: kernel.function,
            gridDimX: launch.blocks_on(multiprocessors),
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.block[0],
            blockDimY: launch.block[1],
            blockDimZ: launch.block[2],
            sharedMemBytes: launch.dynamic_shared_bytes,
            kernelParams: null_mut(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let count = launch.arguments.len();
        let parameters = vec![Parameter::word(0); count];
        let conditions =
            launch.arguments.iter().enumerate().filter_map(|argument| match argument {
                (place, Argument::Condition(condition)) => Some((place, *condition)),
                _ => None,
            });
        Self {
            description,
            parameters,
            conditions: conditions.collect(),
            places: Vec::with_capacity(count),
        }
    }

    pub(super) fn describe(&mut self) -> &sys::CUDA_KERNEL_NODE_PARAMS {
        self.places.clear();
        self.places.extend(self.parameters.iter_mut().map(|value| ptr::from_mut(value).cast()));
        if !self.places.is_empty() {
            self.description.kernelParams = self.places.as_mut_ptr();
        }
        &self.description
    }
}

#[derive(Clone, Copy)]
pub enum Place {
    Device(u64),
    /// Page-locked.
    Host(u64),
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub from: Place,
    pub to: Place,
    pub bytes: u64,
}

impl Transfer {
    /// None of them is empty, which the driver would refuse.
    pub(super) fn pieces(self) -> impl Iterator<Item = sys::CUDA_MEMCPY3D> {
        let starts = (0..self.bytes).step_by(MAX_COPY_BYTES as usize);
        starts.map(move |start| self.piece(start, MAX_COPY_BYTES.min(self.bytes - start) as usize))
    }

    fn piece(self, start: u64, bytes: usize) -> sys::CUDA_MEMCPY3D {
        use sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
        let fields = |place| match place {
            Place::Device(address) => (CU_MEMORYTYPE_DEVICE, null_mut(), address + start),
            Place::Host(address) => (CU_MEMORYTYPE_HOST, (address + start) as *mut c_void, 0),
        };
        let (from, to) = (fields(self.from), fields(self.to));
        sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: from.0,
            srcHost: from.1,
            srcDevice: from.2,
            srcArray: null_mut(),
            reserved0: null_mut(),
            srcPitch: bytes,
            srcHeight: 1,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: to.0,
            dstHost: to.1,
            dstDevice: to.2,
            dstArray: null_mut(),
            reserved1: null_mut(),
            dstPitch: bytes,
            dstHeight: 1,
            WidthInBytes: bytes,
            Height: 1,
            Depth: 1,
        }
    }
}

/// A stream whose context is current.
#[derive(Clone, Copy)]
pub struct Queue(pub(super) sys::CUstream);

impl Queue {
    pub(super) fn synchronize(self) -> Result {
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }

    pub(super) fn wait_for(self, event: &Event) -> Result {
        // SAFETY: both are live.
        unsafe { call!(cuStreamWaitEvent(self.0, event.raw(), 0)) }
    }

    pub(super) fn record(self, event: &Event) -> Result {
        // SAFETY: both are live.
        unsafe { call!(cuEventRecord(event.raw(), self.0)) }
    }
}
