//! Results in graphshot's own GPU memory, for other libraries to take through DLPack.

use std::ptr::{self, NonNull};

use graphshot::DeviceTensor;
use graphshot_ir::row_major_strides;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use super::dlpack::{CUDA, ManagedTensor, UNUSED};

/// A result on the GPU. Any library's `from_dlpack` takes it with no copy.
#[pyclass(frozen, module = "graphshot")]
pub struct DeviceArray {
    pub tensor: DeviceTensor,
    pub ordinal: usize,
}

/// What a consumer keeps alive. The header is first, so that both have one address.
#[repr(C)]
struct Export {
    header: ManagedTensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
    tensor: DeviceTensor,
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
        #[expect(unused_variables)] max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, usize)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != (CUDA, self.ordinal)) {
            return Err(PyBufferError::new_err("a DeviceArray is only lent in place"));
        }
        let ty = self.tensor.ty();
        let signed = |list: &[usize]| Vec::from_iter(list.iter().map(|&n| n as i64));
        let (shape, strides) = (signed(&ty.shape), signed(&row_major_strides(&ty.shape)));
        let header = ManagedTensor {
            data: ptr::without_provenance_mut(self.tensor.address() as usize),
            device_type: CUDA,
            device_id: self.ordinal as i32,
            rank: ty.rank() as i32,
            dtype: ty.dtype.into(),
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
            manager: ptr::null_mut(),
            deleter: Some(delete),
        };
        let export = Box::new(Export { header, shape, strides, tensor: self.tensor.clone() });
        let pointer = NonNull::from(Box::leak(export)).cast();
        // SAFETY: the pointer stays valid until `delete`, which the capsule or its consumer calls.
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, UNUSED, Some(discard)) }
    }
}

unsafe extern "C" fn delete(header: *mut ManagedTensor) {
    // SAFETY: it is the start of a leaked `Export`, and DLPack deletes a tensor once.
    drop(unsafe { Box::from_raw(header.cast::<Export>()) });
}

/// A consumer renames the capsule, and then deletes the tensor itself.
unsafe extern "C" fn discard(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a capsule that `__dlpack__` made.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}
