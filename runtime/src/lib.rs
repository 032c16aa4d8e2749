//! Replays graphshot plans with nothing but the NVIDIA driver.

mod plan;

#[doc(hidden)]
pub use plan::format;
