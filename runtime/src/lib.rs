//! Replays graphshot plans with nothing but the NVIDIA driver.

mod atomic;
mod error;
mod plan;

pub use error::{Error, ErrorKind};
pub use plan::Plan;

#[doc(hidden)]
pub use {atomic::write_atomically, plan::format};
