//! Streams, and timing the work on them.

use std::cell::Cell;
use std::time::Duration;

use cudarc::driver::sys;

use super::context::Owned;
use super::{Context, Executable, Result, call, written};

/// A queue of work. Dropping it waits for that work, so drop it before the memory that it uses.
pub struct Stream {
    pub(super) handle: Owned<sys::CUstream>,
    /// How often it has been seen to be idle.
    pub(super) waits: Cell<u64>,
}

impl Stream {
    /// It does not wait for the default stream, which belongs to the host program.
    pub fn new(context: Context) -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the two functions are a pair.
        let handle = unsafe {
            Owned::new(context, |to| call!(cuStreamCreate(to, flags)), sys::cuStreamDestroy_v2)
        }?;
        Ok(Self { handle, waits: Cell::new(0) })
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(sys::CUstream) -> Result<T>) -> Result<T> {
        self.handle.context.enter(|| work(self.handle.raw))
    }

    pub fn wait(&self) -> Result {
        // SAFETY: the stream is live.
        self.with(|stream| unsafe { call!(cuStreamSynchronize(stream)) })?;
        self.waits.set(self.waits.get() + 1);
        Ok(())
    }

    /// Moves a graph to the GPU, which its first launch would otherwise do.
    pub fn prepare(&self, graph: &Executable) -> Result {
        // SAFETY: both are live.
        self.with(|stream| unsafe { call!(cuGraphUpload(graph.0.raw, stream)) })
    }

    pub fn launch(&self, graph: &Executable) -> Result {
        // SAFETY: both are live. The session keeps the graph's memory and kernels until it is idle.
        self.with(|stream| unsafe { call!(cuGraphLaunch(graph.0.raw, stream)) })
    }

    /// The GPU's time for the work that `enqueue` adds.
    pub fn time(&self, enqueue: impl FnOnce() -> Result) -> Result<Duration> {
        // SAFETY: the two functions are a pair. With no flags, an event keeps time.
        let event = || unsafe {
            Owned::new(
                self.handle.context,
                |to| call!(cuEventCreate(to, 0)),
                sys::cuEventDestroy_v2,
            )
        };
        let (start, end) = (event()?, event()?);
        // SAFETY: the event and the stream are live.
        let record = |event| self.with(|stream| unsafe { call!(cuEventRecord(event, stream)) });
        record(start.raw)?;
        enqueue()?;
        record(end.raw)?;
        self.wait()?;
        // SAFETY: both events are live, and complete.
        let milliseconds = self.with(|_| unsafe {
            written(|to| call!(cuEventElapsedTime_v2(to, start.raw, end.raw)))
        })?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds).max(0.0) / 1e3))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
