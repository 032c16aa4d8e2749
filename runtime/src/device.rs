//! GPUs.

use crate::Error;
use crate::cuda::{self, Context, Properties};

/// An NVIDIA GPU. graphshot works in its primary context, as other CUDA libraries do.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) properties: Properties,
    pub(crate) context: Context,
}

impl Device {
    /// Opens a GPU by its number, from zero.
    ///
    /// With no driver, too old a driver or no such GPU, the error's kind is
    /// [`NoDevice`](crate::ErrorKind::NoDevice).
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        Self::in_context(Context::primary(ordinal)?)
    }

    pub(crate) fn in_context(context: Context) -> Result<Self, Error> {
        Ok(Self { properties: Properties::of(context.ordinal()?)?, context })
    }

    pub fn name(&self) -> &str {
        &self.properties.name
    }

    /// The compute capability, as (major, minor).
    pub fn capability(&self) -> (u32, u32) {
        self.properties.capability
    }
}

/// For the compiler and the command. None of these opens a GPU.
#[doc(hidden)]
impl Device {
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Every GPU, in order. Finding none is an error.
    pub fn list() -> Result<Vec<Properties>, Error> {
        (0..cuda::device_count()?).map(Properties::of).collect()
    }

    /// The CUDA version that the driver supports, as (major, minor).
    pub fn driver_version() -> Result<(u32, u32), Error> {
        cuda::driver_version()
    }
}
