//! Every call into the CUDA driver, behind handles that free what they own.
//!
//! Each handle comes from a [`Context`], which exists only once the driver has been found and is
//! new enough. That is what keeps cudarc, which panics on a missing library or symbol, from doing so.
//! Kernels and addresses come from a validated plan, which is trusted as a program is.

mod conditional;
mod context;
mod event;
mod foreign;
mod graph;
mod memory;
mod module;
mod operation;
mod plain;
mod stream;
mod tensor_map;

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};

use crate::{Error, ErrorKind};
pub use context::{Context, Properties, device_count, driver_version};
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

/// Calls a driver function, and turns its status into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
use call;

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

/// The first fault of a kernel's, after which CUDA does no more work in this process.
static FATAL: OnceLock<Error> = OnceLock::new();

pub fn check_alive() -> Result {
    FATAL.get().cloned().map_or(Ok(()), Err)
}

fn check(function: &str, status: CUresult) -> Result {
    use CUresult as Status;
    let (kind, advice) = match status {
        Status::CUDA_SUCCESS => return Ok(()),
        Status::CUDA_ERROR_OUT_OF_MEMORY => (
            ErrorKind::OutOfMemory,
            "; see what else uses the GPU with `nvidia-smi`, or compile for smaller shapes",
        ),
        Status::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => (
            ErrorKind::WrongDevice,
            "; upgrade the driver, or compile the model again on this machine",
        ),
        Status::CUDA_ERROR_ILLEGAL_ADDRESS
        | Status::CUDA_ERROR_MISALIGNED_ADDRESS
        | Status::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | Status::CUDA_ERROR_INVALID_ADDRESS_SPACE
        | Status::CUDA_ERROR_INVALID_PC
        | Status::CUDA_ERROR_HARDWARE_STACK_ERROR
        | Status::CUDA_ERROR_ASSERT
        | Status::CUDA_ERROR_LAUNCH_TIMEOUT
        | Status::CUDA_ERROR_LAUNCH_FAILED => (
            ErrorKind::Fatal,
            "; a kernel has faulted, and this process cannot use the GPU again until it restarts",
        ),
        _ => (ErrorKind::Cuda, ""),
    };
    let mut text = ptr::null();
    // SAFETY: the driver has just answered. It sets the pointer to a static string, or to null.
    let description = unsafe {
        let _ = sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    let description = description.to_string_lossy();
    let error =
        Error::new(kind, format!("{function}: {description} (error {}){advice}", status as u32));
    if kind == ErrorKind::Fatal {
        FATAL.get_or_init(|| error.clone());
    }
    Err(error)
}
