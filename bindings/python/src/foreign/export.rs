//! Results in graphshot's own GPU memory, for other libraries to take through DLPack.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use graphshot::{Device, DeviceTensor, Error};
use graphshot_ir::row_major_strides;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use super::dlpack::{
    CPU, CUDA, Description, IS_COPIED, Managed, UNUSED, UNUSED_VERSIONED, VERSION, Versioned,
};
use crate::error::from_runtime;

/// A result on the GPU. Any library's `from_dlpack` takes it with no copy.
#[pyclass(frozen, module = "graphshot")]
pub struct DeviceArray {
    pub tensor: DeviceTensor,
    pub ordinal: usize,
}

/// What a consumer keeps alive. The header is first, so that both have one address.
#[repr(C)]
struct Export<Header> {
    header: Header,
    _axes: [Vec<i64>; 2],
    _memory: Memory,
}

enum Memory {
    Device(DeviceTensor),
    /// In words, so that any element is aligned.
    Host(Vec<u64>),
}

#[pymethods]
impl DeviceArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.tensor.ty().shape)
    }

    fn __repr__(&self) -> String {
        format!("DeviceArray({} on cuda:{})", self.tensor.ty(), self.ordinal)
    }

    fn __dlpack_device__(&self) -> (i32, usize) {
        (CUDA, self.ordinal)
    }

    /// The call that made the array has ended, so no stream needs to wait.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        #[expect(unused_variables)] stream: Option<i128>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, usize)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let own = (CUDA, self.ordinal);
        let place = dl_device.unwrap_or(own);
        if place != own && (place != (CPU, 0) || copy == Some(false)) {
            return Err(PyBufferError::new_err(
                "a DeviceArray stays on its GPU, or is copied to the CPU",
            ));
        }
        let is_copied = copy == Some(true) || place != own;
        let mut memory = match is_copied {
            true => py.detach(|| self.copy(place.0)).map_err(from_runtime)?,
            false => Memory::Device(self.tensor.clone()),
        };
        let ty = self.tensor.ty();
        let signed = |list: &[usize]| Vec::from_iter(list.iter().map(|&n| n as i64));
        let axes = [signed(&ty.shape), signed(&row_major_strides(&ty.shape))];
        let tensor = Description {
            data: match &mut memory {
                Memory::Device(tensor) => ptr::without_provenance_mut(tensor.address() as usize),
                Memory::Host(words) => words.as_mut_ptr().cast(),
            },
            device_type: place.0,
            device_id: place.1 as i32,
            rank: ty.rank() as i32,
            dtype: ty.dtype.into(),
            shape: axes[0].as_ptr(),
            strides: axes[1].as_ptr(),
            byte_offset: 0,
        };
        let (manager, flags) = (ptr::null_mut(), if is_copied { IS_COPIED } else { 0 });
        let (pointer, name) = if max_version.is_some_and(|(major, _)| major >= VERSION[0]) {
            let header =
                Versioned { version: VERSION, manager, deleter: Some(delete), flags, tensor };
            (leak(header, axes, memory), UNUSED_VERSIONED)
        } else {
            (leak(Managed { tensor, manager, deleter: Some(delete) }, axes, memory), UNUSED)
        };
        // SAFETY: the pointer stays valid until `delete`, which the capsule or its consumer calls.
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, name, Some(discard)) }
    }
}

impl DeviceArray {
    fn copy(&self, device_type: i32) -> Result<Memory, Error> {
        let on_host = self.tensor.to_host()?;
        if device_type == CUDA {
            return DeviceTensor::from_host(&Device::new(self.ordinal)?, &on_host)
                .map(Memory::Device);
        }
        let bytes = on_host.to_bytes();
        let mut words = vec![0; bytes.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(&bytes);
        Ok(Memory::Host(words))
    }
}

fn leak<Header>(header: Header, _axes: [Vec<i64>; 2], _memory: Memory) -> NonNull<c_void> {
    NonNull::from(Box::leak(Box::new(Export { header, _axes, _memory }))).cast()
}

unsafe extern "C" fn delete<Header>(header: *mut Header) {
    // SAFETY: it is the start of a leaked `Export`, and DLPack deletes a tensor once.
    drop(unsafe { Box::from_raw(header.cast::<Export<Header>>()) });
}

/// A consumer renames the capsule, and then deletes the tensor itself.
unsafe extern "C" fn discard(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a capsule that `__dlpack__` made, whose name says which header it has.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) != 0 {
            delete::<Managed>(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        } else if ffi::PyCapsule_IsValid(capsule, UNUSED_VERSIONED.as_ptr()) != 0 {
            delete::<Versioned>(
                ffi::PyCapsule_GetPointer(capsule, UNUSED_VERSIONED.as_ptr()).cast(),
            );
        }
    }
}
