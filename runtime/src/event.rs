//! Events, which order one session's work with another's, or with the host program's.

use std::ffi::c_void;
use std::fmt;

use crate::{Device, Error, cuda};

/// A CUDA event. Clones name the same one.
///
/// Waiting for it means waiting for the last signal that was *launched* before the wait was, so
/// launch the signalling side first. An event that was never signalled holds nothing up.
#[derive(Clone)]
pub struct Event(pub(crate) cuda::Event);

impl Event {
    pub fn new(device: &Device) -> Result<Self, Error> {
        cuda::Event::new(device.context).map(Self)
    }

    /// Blocks this thread until it is signalled.
    pub fn wait(&self) -> Result<(), Error> {
        self.0.wait()
    }

    pub fn is_done(&self) -> Result<bool, Error> {
        self.0.is_done()
    }

    /// The `CUevent`, which is also a `cudaEvent_t`.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw().cast()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.as_raw()).finish()
    }
}
