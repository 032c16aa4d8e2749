//! Opening the driver, and calling it.
//!
//! cudarc gives the types of the driver's functions, but does not make the calls. It would open a
//! toolkit's stub `libcuda.so` before the driver, panic where an older driver lacks a function, and
//! take a newer driver's status for one of those that it knows.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use cudarc::driver::sys::CUresult;
use libloading::Library;

use super::Result;
use crate::{Error, ErrorKind};

/// What a driver function returns.
pub type Status = u32;

pub const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 2;
const NO_BINARY_FOR_GPU: Status = 209;
const UNSUPPORTED_PTX_VERSION: Status = 222;
pub const NOT_READY: Status = 600;
pub const INVALID_CLUSTER_SIZE: Status = 912;
/// No driver returns it. It stands for a function that this one lacks.
pub const ABSENT: Status = Status::MAX;
/// After one of these, CUDA does no more work in the process.
const STICKY: [Status; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

/// The functions that an older driver has, with the same parameters, under another name.
const OLDER_NAMES: [(&str, &str); 1] = [("cuEventElapsedTime_v2", "cuEventElapsedTime")];

pub fn library() -> Option<&'static Library> {
    static DRIVER: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: loading the driver has no preconditions, and it stays loaded.
    DRIVER.get_or_init(|| unsafe { Library::new("libcuda.so.1") }.ok()).as_ref()
}

/// The type of one of cudarc's functions.
pub trait Declared {
    /// That of the driver's own.
    type Exported: Copy;
}

macro_rules! declare {
    ($($first:ident $($rest:ident)*)?) => {
        impl<$($first, $($rest),*)?> Declared for unsafe fn($($first, $($rest),*)?) -> CUresult {
            type Exported = unsafe extern "C" fn($($first, $($rest),*)?) -> Status;
        }
        $(declare!($($rest)*);)?
    };
}
declare!(A B C D E F G H I J K L M N O);

/// # Safety
/// The driver's function of this name must have the declared type.
#[inline]
pub unsafe fn function<F: Declared>(
    _declared: F,
    name: &str,
    known: &AtomicPtr<c_void>,
) -> Option<F::Exported> {
    // SAFETY: the caller's promise. A function's address is a pointer to it, and null is `None`.
    unsafe { mem::transmute_copy(&address(name, known)) }
}

#[inline(never)]
fn address(name: &str, known: &AtomicPtr<c_void>) -> *mut c_void {
    if known.load(Ordering::Acquire).is_null() {
        // SAFETY: only the address is taken.
        let find = |name: &str| unsafe { library()?.get::<*mut c_void>(name) }.ok().map(|x| *x);
        let older = || find(OLDER_NAMES.iter().find(|names| names.0 == name)?.1);
        known.store(find(name).or_else(older).unwrap_or(ptr::null_mut()), Ordering::Release);
    }
    known.load(Ordering::Acquire)
}

/// Calls a driver function, and gives its [`Status`].
macro_rules! status {
    (@inferred $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::cuda::driver;
        static KNOWN: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
            std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        let declared: unsafe fn($(driver::status!(@inferred $argument)),*) -> _ =
            cudarc::driver::sys::$function;
        match driver::function(declared, stringify!($function), &KNOWN) {
            Some(function) => function($($argument),*),
            None => driver::ABSENT,
        }
    }};
}

/// Calls a driver function, and turns its status into a `Result`.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        $crate::cuda::driver::check(
            stringify!($function),
            $crate::cuda::driver::status!($function $arguments),
        )
    };
}
pub(super) use {call, status};

/// The first fault of a kernel's.
static FATAL: OnceLock<Error> = OnceLock::new();

pub fn check_alive() -> Result {
    FATAL.get().cloned().map_or(Ok(()), Err)
}

pub fn check(function: &str, status: Status) -> Result {
    let (kind, advice) = match status {
        SUCCESS => return Ok(()),
        ABSENT => {
            let message = format!("the NVIDIA driver has no {function}; upgrade it");
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        OUT_OF_MEMORY => (
            ErrorKind::OutOfMemory,
            "; see what else uses the GPU with `nvidia-smi`, or compile for smaller shapes",
        ),
        NO_BINARY_FOR_GPU => (ErrorKind::WrongDevice, "; compile the model again on this machine"),
        UNSUPPORTED_PTX_VERSION => (
            ErrorKind::WrongDevice,
            "; upgrade the driver, or compile the model again on this machine",
        ),
        _ if STICKY.contains(&status) => (
            ErrorKind::Fatal,
            "; a kernel has faulted, and this process cannot use the GPU again until it restarts",
        ),
        _ => (ErrorKind::Cuda, ""),
    };
    let message = format!("{function}: {} (error {status}){advice}", describe(status));
    let error = Error::new(kind, message);
    if kind == ErrorKind::Fatal {
        FATAL.get_or_init(|| error.clone());
    }
    Err(error)
}

fn describe(status: Status) -> String {
    static KNOWN: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // Not cudarc's declaration, whose parameter holds only the statuses that it knows.
    let declared: unsafe fn(Status, *mut *const std::ffi::c_char) -> CUresult =
        |_, _| CUresult::CUDA_SUCCESS;
    let mut text = ptr::null();
    // SAFETY: that is the function's type. It sets the pointer to a static string, or to null.
    unsafe {
        if let Some(get_text) = function(declared, "cuGetErrorString", &KNOWN) {
            get_text(status, &mut text);
        }
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
            .to_string_lossy()
            .into()
    }
}
