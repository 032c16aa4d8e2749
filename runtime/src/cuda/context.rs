//! Finding the driver and its GPUs, and making a GPU's context current.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::driver::{self, SUCCESS, Status};
use super::{Result, call, check_alive, written};
use crate::{Error, ErrorKind};

/// It brought loops in graphs.
const OLDEST_CUDA: (u32, u32) = (12, 4);
const INSTALL: &str = "install NVIDIA driver 550 or newer";

/// The CUDA version that the driver supports, as (major, minor).
pub fn driver_version() -> Result<(u32, u32)> {
    if driver::library().is_none() {
        return Err(no_device(format!(
            "no NVIDIA driver was found (libcuda.so.1); {INSTALL}, or give a container the GPU \
             with `--gpus all`"
        )));
    }
    // SAFETY: every driver has this function, which needs no initialisation.
    let version =
        unsafe { written(|version| call!(cuDriverGetVersion(version))) }.map_err(|error| {
            no_device(format!("the NVIDIA driver does not work ({error}); {INSTALL}"))
        })?;
    Ok((version as u32 / 1000, version as u32 % 1000 / 10))
}

/// Starts the driver. Finding no GPU is an error.
pub fn device_count() -> Result<usize> {
    let (major, minor) = driver_version()?;
    if (major, minor) < OLDEST_CUDA {
        return Err(no_device(format!(
            "the NVIDIA driver supports CUDA {major}.{minor}, and graphshot needs {}.{}; {INSTALL}",
            OLDEST_CUDA.0, OLDEST_CUDA.1
        )));
    }
    // SAFETY: the driver is loaded, and may be initialised any number of times.
    let count = unsafe { call!(cuInit(0)).and_then(|()| written(|n| call!(cuDeviceGetCount(n)))) };
    let detail = match count {
        Ok(count @ 1..) => return Ok(count as usize),
        Ok(_) => String::new(),
        Err(error) => format!(" ({error})"),
    };
    Err(no_device(format!(
        "the NVIDIA driver finds no GPU{detail}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    )))
}

fn no_device(message: String) -> Error {
    Error::new(ErrorKind::NoDevice, message)
}

fn device(ordinal: usize) -> Result<sys::CUdevice> {
    let count = device_count()?;
    if ordinal >= count {
        return Err(no_device(format!(
            "there is no GPU {ordinal}: this machine has {count}, numbered from 0"
        )));
    }
    // SAFETY: the driver is initialised.
    unsafe { written(|device| call!(cuDeviceGet(device, ordinal as i32))) }
}

/// What a GPU is.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    /// The compute capability, as (major, minor).
    pub capability: (u32, u32),
    pub memory_bytes: usize,
    pub l2_bytes: usize,
    pub multiprocessors: u32,
    /// The most shared memory that one block can ask for.
    pub block_shared_bytes: u32,
    /// These two are at the highest clocks.
    pub clock_hertz: u64,
    pub memory_bytes_per_second: u64,
}

impl Properties {
    /// Creates no context, so it is quick and takes none of the GPU's memory.
    pub fn of(ordinal: usize) -> Result<Self> {
        let device = device(ordinal)?;
        let mut name = [0u8; 256];
        // SAFETY: the device is valid, and the name's buffer is longer than the driver is told.
        unsafe {
            let attribute = |which| written(|to| call!(cuDeviceGetAttribute(to, which, device)));
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
            let hertz = |which| attribute(which).map(|kilohertz: i32| 1000 * kilohertz as u64);
            let bus_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8;
            // Memory transfers on both edges of its clock.
            let transfers = 2 * hertz(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
            Ok(Self {
                name: CStr::from_ptr(name.as_ptr().cast()).to_string_lossy().into(),
                capability: (
                    attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
                    attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
                ),
                memory_bytes: written(|bytes| call!(cuDeviceTotalMem_v2(bytes, device)))?,
                l2_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
                multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
                    as u32,
                block_shared_bytes: attribute(
                    Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                )? as u32,
                clock_hertz: hertz(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
                memory_bytes_per_second: transfers * bus_bytes as u64,
            })
        }
    }
}

/// A context that outlives all that is made in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context(pub(super) sys::CUcontext);

// SAFETY: a context may be current on any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// A GPU's primary context, which every CUDA library in the process shares.
    ///
    /// It is never released, as in NVIDIA's runtime: making one again takes a good part of a second.
    pub fn primary(ordinal: usize) -> Result<Self> {
        let device = device(ordinal)?;
        // SAFETY: the device is valid.
        unsafe { written(|context| call!(cuDevicePrimaryCtxRetain(context, device))) }.map(Self)
    }

    /// # Safety
    /// The context must outlive every use of the result.
    pub unsafe fn borrowed(raw: sys::CUcontext) -> Result<Self> {
        device_count()?;
        if raw.is_null() { Err(Error::bad_call("the context is null")) } else { Ok(Self(raw)) }
    }

    pub fn ordinal(self) -> Result<usize> {
        // SAFETY: the context is current. A device's handle is its ordinal.
        self.enter(|| unsafe { written(|to| call!(cuCtxGetDevice(to))) }).map(|gpu| gpu as usize)
    }

    /// Waits for the work on all its streams.
    pub fn wait(self) -> Result {
        // SAFETY: the context is current.
        self.enter(|| unsafe { call!(cuCtxSynchronize()) })
    }

    /// How many multiprocessors it may use, if the driver says. A green context has only some.
    pub fn multiprocessors(self) -> Option<u32> {
        let mut share = MaybeUninit::<sys::CUdevResource>::zeroed();
        let (to, kind) = (share.as_mut_ptr(), sys::CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM);
        // SAFETY: the context is live, and only a number is read of what the driver has written.
        unsafe {
            call!(cuCtxGetDevResource(self.0, to, kind)).ok()?;
            Some((*to).__bindgen_anon_1.sm.smCount).filter(|&count| count > 0)
        }
    }

    /// Makes it current for `work`, and then restores whichever context the thread had.
    pub(super) fn enter<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        check_alive()?;
        // SAFETY: the context is live.
        unsafe { call!(cuCtxPushCurrent_v2(self.0)) }?;
        let result = work();
        // SAFETY: it pops what was pushed above.
        let popped = unsafe { call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
        result.and_then(|value| popped.map(|()| value))
    }
}

/// A driver object, with the function that destroys it.
pub(super) struct Owned<T: Copy> {
    pub raw: T,
    pub context: Context,
    destroy: unsafe fn(T) -> Status,
}

// SAFETY: the driver's objects belong to a context, and to no thread.
unsafe impl<T: Copy> Send for Owned<T> {}

impl<T: Copy> Owned<T> {
    /// # Safety
    /// If `create` succeeds it must have written a new object, which `destroy` destroys.
    pub unsafe fn new(
        context: Context,
        create: impl FnOnce(*mut T) -> Result,
        destroy: unsafe fn(T) -> Status,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let raw = context.enter(|| unsafe { written(create) })?;
        Ok(Self { raw, context, destroy })
    }

    /// An object that its owner destroys.
    pub fn borrowed(context: Context, raw: T) -> Self {
        Self { raw, context, destroy: |_| SUCCESS }
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is not used again. This fails only once the context is lost.
        let _ = self.context.enter(|| Ok(unsafe { (self.destroy)(self.raw) }));
    }
}
