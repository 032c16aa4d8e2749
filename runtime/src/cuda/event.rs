//! Events.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags as Flags};

use super::context::Owned;
use super::driver::NOT_READY;
use super::{Context, Result, call, check, status, written};

/// Clones name one event.
#[derive(Clone)]
pub struct Event(Arc<Handle>);

struct Handle(Owned<sys::CUevent>);

// SAFETY: the driver's calls on an event are thread-safe.
unsafe impl Sync for Handle {}

impl Event {
    pub fn new(context: Context) -> Result<Self> {
        Self::with_flags(context, Flags::CU_EVENT_DISABLE_TIMING)
    }

    pub(super) fn with_clock(context: Context) -> Result<Self> {
        Self::with_flags(context, Flags::CU_EVENT_DEFAULT)
    }

    fn with_flags(context: Context, flags: Flags) -> Result<Self> {
        // SAFETY: the two functions are a pair.
        let event = unsafe {
            Owned::new(
                context,
                |to| call!(cuEventCreate(to, flags as u32)),
                |raw| status!(cuEventDestroy_v2(raw)),
            )
        };
        event.map(|event| Self(Arc::new(Handle(event))))
    }

    /// # Safety
    /// `raw` must be an event of this context, and outlive every clone.
    pub unsafe fn borrowed(context: Context, raw: sys::CUevent) -> Self {
        Self(Arc::new(Handle(Owned::borrowed(context, raw))))
    }

    pub fn raw(&self) -> sys::CUevent {
        self.0.0.raw
    }

    pub fn context(&self) -> Context {
        self.0.0.context
    }

    pub fn wait(&self) -> Result {
        // SAFETY: the event is live.
        self.context().enter(|| unsafe { call!(cuEventSynchronize(self.raw())) })
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        self.context().enter(|| match unsafe { status!(cuEventQuery(self.raw())) } {
            NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        })
    }

    /// Both must have clocks, and be complete.
    pub(super) fn since(&self, start: &Event) -> Result<Duration> {
        // SAFETY: both events are live.
        let milliseconds = self.context().enter(|| unsafe {
            written(|to| call!(cuEventElapsedTime_v2(to, start.raw(), self.raw())))
        })?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds).max(0.0) / 1e3))
    }
}
