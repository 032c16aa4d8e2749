//! Loading kernels.

use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};

use super::context::Owned;
use super::driver::{INVALID_CLUSTER_SIZE, SUCCESS};
use super::{Context, Result, call, status, written};
use crate::format::Launch;
use crate::{Error, ErrorKind};

/// A loaded module's one entry point.
pub struct Kernel {
    pub(super) function: sys::CUfunction,
    module: Owned<sys::CUmodule>,
}

// SAFETY: a function belongs to a context, and to no thread.
unsafe impl Send for Kernel {}
// SAFETY: once it is loaded, it is only ever read.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// `image` is a cubin or PTX. No launch may ask for more than `dynamic_shared_bytes`.
    /// `prefers_shared` gives shared memory all that it can take of the L1 cache.
    pub fn load(
        context: Context,
        image: &[u8],
        entry: &str,
        dynamic_shared_bytes: u32,
        prefers_shared: bool,
    ) -> Result<Self> {
        let entry = CString::new(entry)
            .map_err(|_| Error::new(ErrorKind::BadPlan, "its name holds a zero byte"))?;
        // PTX must be terminated, and a cubin aligned.
        let mut words = vec![0u64; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        let image = words.as_ptr().cast();
        // SAFETY: the two functions are a pair, and the driver keeps no pointer into the image.
        let module = unsafe {
            Owned::new(
                context,
                |to| call!(cuModuleLoadData(to, image)),
                |raw| status!(cuModuleUnload(raw)),
            )
        }?;

        // SAFETY: the module is live, and the name is terminated.
        let function = context.enter(|| unsafe {
            let function =
                written(|to| call!(cuModuleGetFunction(to, module.raw, entry.as_ptr())))?;
            if dynamic_shared_bytes > 0 {
                let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                call!(cuFuncSetAttribute(function, limit, dynamic_shared_bytes as i32))?;
            }
            if prefers_shared {
                let percent = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
                call!(cuFuncSetAttribute(function, percent, 100))?;
            }
            Ok(function)
        })?;
        Ok(Self { function, module })
    }

    /// False if the driver says that not one of the launch's clusters fits the GPU.
    pub fn has_room_for_cluster(&self, launch: &Launch) -> Result<bool> {
        let shape = sys::CUlaunchConfig {
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.block[0],
            blockDimY: launch.block[1],
            blockDimZ: launch.block[2],
            sharedMemBytes: launch.dynamic_shared_bytes,
            hStream: null_mut(),
            attrs: null_mut(),
            numAttrs: 0,
        };
        let mut count = 0;
        // SAFETY: the function is live. It declares its cluster, so the launch needs no attribute.
        let status = self.module.context.enter(|| unsafe {
            Ok(status!(cuOccupancyMaxActiveClusters(&mut count, self.function, &shape)))
        })?;
        Ok(!matches!((status, count), (SUCCESS, 0) | (INVALID_CLUSTER_SIZE, _)))
    }
}
