//! Streams, captures, graphs and memory that belong to the host program.

use std::ptr::{self, null, null_mut};

use cudarc::driver::sys::{
    self, CUpointer_attribute as Attribute, CUstreamCaptureStatus as Status,
};

use super::{Context, Graph, Queue, Result, call, written};
use crate::Error;

pub enum ForeignStream {
    Running(Queue),
    Capturing(Capture),
}

pub struct Capture {
    context: Context,
    stream: sys::CUstream,
}

impl ForeignStream {
    /// Nothing that this asks of the driver spoils a capture.
    ///
    /// # Safety
    /// `stream` must stay live while the result is used.
    pub unsafe fn new(context: Context, stream: sys::CUstream) -> Result<Self> {
        // SAFETY: the caller's promise.
        context.enter(|| unsafe {
            match written(|to| call!(cuStreamIsCapturing(stream, to)))? {
                Status::CU_STREAM_CAPTURE_STATUS_ACTIVE => {
                    Ok(Self::Capturing(Capture { context, stream }))
                }
                Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED => {
                    Err(Error::bad_call("the stream's capture has already failed; end it first"))
                }
                _ if written(|to| call!(cuStreamGetCtx(stream, to)))? != context.0 => {
                    Err(Error::bad_call(
                        "the stream belongs to another GPU or context than the session; \
                         open that one with `Device::from_context`",
                    ))
                }
                _ => Ok(Self::Running(Queue(stream))),
            }
        })
    }
}

impl Capture {
    /// Adds the graph that `build` makes as the capture's next node. Launching one would spoil the
    /// capture, and so would waiting for another stream, but for inside `build`.
    pub fn join(&self, build: impl FnOnce() -> Result<Graph>) -> Result {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it only swaps a setting of this thread's.
        let mut swap_mode = || unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
        self.context.enter(|| {
            swap_mode()?;
            let outcome = build().and_then(|child| self.append(&child));
            outcome.and(swap_mode())
        })
    }

    fn append(&self, child: &Graph) -> Result {
        let (mut parent, mut last, mut edges, mut count) = (null_mut(), null(), null(), 0);
        let mut status = Status::CU_STREAM_CAPTURE_STATUS_NONE;
        let replace =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES;
        // SAFETY: the stream is live and capturing, and its list of last nodes stands until the
        // update. Whatever the data on their edges, a plain edge orders at least as much.
        unsafe {
            call!(cuStreamGetCaptureInfo_v3(
                self.stream,
                &mut status,
                null_mut(),
                &mut parent,
                &mut last,
                &mut edges,
                &mut count,
            ))?;
            let last = if count == 0 { &[] } else { std::slice::from_raw_parts(last, count) };
            let mut node = child.add_to(parent, last)?;
            call!(cuStreamUpdateCaptureDependencies_v2(
                self.stream,
                &mut node,
                null(),
                1,
                replace as u32
            ))
        }
    }
}

impl Graph {
    /// The parent takes a copy.
    ///
    /// # Safety
    /// `parent` must be live, and `after` be its nodes.
    pub unsafe fn add_to(
        &self,
        parent: sys::CUgraph,
        after: &[sys::CUgraphNode],
    ) -> Result<sys::CUgraphNode> {
        let (first, count) = (after.first().map_or(null(), |_| after.as_ptr()), after.len());
        // SAFETY: the caller's promise.
        self.handle.context.enter(|| unsafe {
            written(|to| call!(cuGraphAddChildGraphNode(to, parent, first, count, self.handle.raw)))
        })
    }
}

/// Checks that the bytes lie within one allocation on the context's GPU.
pub fn check_device_range(context: Context, address: u64, bytes: usize) -> Result {
    let (mut memory, mut ordinal, mut start, mut size) = (0u32, -1i32, 0u64, 0usize);
    let mut wanted = [
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let mut places = [
        ptr::from_mut(&mut memory).cast(),
        ptr::from_mut(&mut ordinal).cast(),
        ptr::from_mut(&mut start).cast(),
        ptr::from_mut(&mut size).cast(),
    ];
    // SAFETY: each place has its attribute's type. An unknown address gives zeros, and no error.
    context.enter(|| unsafe {
        call!(cuPointerGetAttributes(4, wanted.as_mut_ptr(), places.as_mut_ptr(), address))
    })?;
    let room = (start + size as u64).saturating_sub(address);
    let problem = if memory != sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 {
        "is not GPU memory".into()
    } else if ordinal as usize != context.ordinal()? {
        format!("is on GPU {ordinal}, not on GPU {}", context.ordinal()?)
    } else if room < bytes as u64 {
        format!("has {room} bytes left in its allocation, and the tensor takes {bytes}")
    } else {
        return Ok(());
    };
    Err(Error::bad_call(format!("the address {address:#x} {problem}")))
}
