//! Every call into the CUDA driver, behind handles that free what they own.
//!
//! Each handle comes from a [`Context`], which exists only once the driver has been found and is
//! new enough. Kernels and addresses come from a validated plan, which is trusted as a program is.

mod conditional;
mod context;
mod driver;
mod event;
mod foreign;
mod graph;
mod memory;
mod module;
mod operation;
mod plain;
mod stream;
mod tensor_map;

use std::mem::MaybeUninit;

use crate::Error;
pub use conditional::Unheeded;
pub use context::{Context, Properties, device_count, driver_version};
pub use driver::check_alive;
use driver::{call, check, status};
pub use event::Event;
pub use foreign::{ForeignStream, check_device_range};
pub use graph::{Executable, Graph};
pub use memory::{Buffer, HostWord, Staged};
pub use module::Kernel;
pub use operation::{Conditional, KernelCall, Operation, Parameter, Place, Queue, Transfer};
pub use plain::PlainLauncher;
pub use stream::Stream;
pub use tensor_map::encode_tensor_map;

type Result<T = ()> = std::result::Result<T, Error>;

/// The value that a driver function writes through a pointer.
///
/// # Safety
/// `fill` must initialise the value if it succeeds.
unsafe fn written<T>(fill: impl FnOnce(*mut T) -> Result) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    fill(value.as_mut_ptr())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}
