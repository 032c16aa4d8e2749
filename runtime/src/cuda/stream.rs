//! Streams, and timing the work on them.

use std::cell::Cell;
use std::time::Duration;

use cudarc::driver::sys;

use super::context::Owned;
use super::{Context, Event, Queue, Result, call, status, written};

/// A queue of work. Dropping it waits for that work, so drop it before the memory that it uses.
pub struct Stream {
    handle: Owned<sys::CUstream>,
    /// How often it has been seen to be idle.
    pub(super) waits: Cell<u64>,
    last_work: Cell<LastWork>,
    /// Orders its work with that which went to other streams.
    handover: Event,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LastWork {
    Ended,
    Here,
    /// On the stream with this id, with the handover recorded after it.
    Elsewhere(u64),
}

impl Stream {
    /// It does not wait for the default stream, which belongs to the host program.
    pub fn new(context: Context) -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the two functions are a pair.
        let handle = unsafe {
            Owned::new(
                context,
                |to| call!(cuStreamCreate(to, flags)),
                |raw| status!(cuStreamDestroy_v2(raw)),
            )
        }?;
        let (waits, last_work) = (Cell::new(0), Cell::new(LastWork::Ended));
        Ok(Self { handle, waits, last_work, handover: Event::new(context)? })
    }

    pub fn with<T>(&self, work: impl FnOnce(Queue) -> Result<T>) -> Result<T> {
        let own = Queue(self.handle.raw);
        self.handle.context.enter(|| {
            if let LastWork::Elsewhere(_) = self.last_work.get() {
                own.wait_for(&self.handover)?;
            }
            self.last_work.set(LastWork::Here);
            work(own)
        })
    }

    /// Puts work on another stream, after all that is on this one and before all that follows.
    pub fn divert(&self, other: Queue, work: impl FnOnce(Queue) -> Result) -> Result {
        self.handle.context.enter(|| {
            if self.last_work.get() == LastWork::Here {
                Queue(self.handle.raw).record(&self.handover)?;
            }
            // A handle may be reused, or name another stream in each thread. An id does neither.
            // SAFETY: the stream is live.
            let id = unsafe { written(|to| call!(cuStreamGetId(other.0, to))) }?;
            if ![LastWork::Ended, LastWork::Elsewhere(id)].contains(&self.last_work.get()) {
                other.wait_for(&self.handover)?;
            }
            // Even work that failed may have begun.
            let outcome = work(other);
            other.record(&self.handover)?;
            self.last_work.set(LastWork::Elsewhere(id));
            outcome
        })
    }

    pub fn wait(&self) -> Result {
        self.with(Queue::synchronize)?;
        self.waits.set(self.waits.get() + 1);
        self.last_work.set(LastWork::Ended);
        Ok(())
    }

    /// The GPU's time for the work that `enqueue` adds.
    pub fn time(&self, enqueue: impl FnOnce(Queue) -> Result) -> Result<Duration> {
        let context = self.handle.context;
        let (start, end) = (Event::with_clock(context)?, Event::with_clock(context)?);
        self.with(|queue| {
            queue.record(&start)?;
            enqueue(queue)?;
            queue.record(&end)
        })?;
        self.wait()?;
        end.since(&start)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
