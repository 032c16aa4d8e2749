//! Other libraries' memory and streams. All of the crate's `unsafe` is under this module.

mod dlpack;
mod export;

use std::sync::Arc;

use bytes::Bytes;
use graphshot::{Device, DeviceTensor, Session, Tensor, TensorType};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

pub use export::DeviceArray;

/// The memory of one input or output, for the length of a call.
pub enum Operand {
    Host(HostBytes),
    /// Another library's, at this address.
    Lent(u64),
    Own(DeviceTensor),
}

impl Operand {
    /// From a DLPack capsule, a [`DeviceArray`] or a buffer of bytes. It must hold a dense tensor of
    /// type `ty`, and be on the host or on the GPU `ordinal`. An error completes "the input `x` ...".
    pub fn new(
        object: &Bound<'_, PyAny>,
        ty: &TensorType,
        ordinal: Option<usize>,
    ) -> Result<Self, String> {
        if let Ok(capsule) = object.cast::<PyCapsule>() {
            return dlpack::address_in(capsule, ty, ordinal).map(Self::Lent);
        }
        if let Ok(array) = object.cast::<DeviceArray>() {
            return Ok(Self::Own(array.get().tensor.clone()));
        }
        HostBytes::new(object, ty).map(Self::Host)
    }
}

/// A contiguous buffer, which its owner can neither free nor resize meanwhile.
#[derive(Clone)]
pub struct HostBytes(Arc<PyBuffer<u8>>);

impl AsRef<[u8]> for HostBytes {
    fn as_ref(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is held and contiguous. As with any library that releases the GIL,
            // the caller does not write an array during a call that reads it.
            length => unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), length) },
        }
    }
}

impl HostBytes {
    pub fn new(object: &Bound<'_, PyAny>, ty: &TensorType) -> Result<Self, String> {
        let buffer =
            PyBuffer::<u8>::get(object).map_err(|error| format!("is unreadable: {error}"))?;
        if !buffer.is_c_contiguous() || buffer.len_bytes() != ty.bytes() {
            return Err(format!("does not hold a dense {ty}"));
        }
        Ok(Self(Arc::new(buffer)))
    }

    /// It copies nothing. `ty` is the type that the operand was checked against.
    pub fn as_tensor(&self, ty: &TensorType) -> Tensor {
        Tensor::from_bytes(ty.clone(), Bytes::from_owner(self.clone())).expect("the size fits")
    }

    /// Fills its start: a counted output is shorter than its place.
    pub fn fill(&self, bytes: &[u8]) {
        assert!(!self.0.readonly() && bytes.len() <= self.0.len_bytes());
        // SAFETY: the buffer is held, contiguous, writable and at least this long.
        unsafe { std::ptr::copy(bytes.as_ptr(), self.0.buf_ptr().cast(), bytes.len()) }
    }
}

/// The tensor of an [`Operand::Lent`].
pub fn borrow(
    device: &Device,
    address: u64,
    ty: &TensorType,
) -> Result<DeviceTensor, graphshot::Error> {
    // SAFETY: every launch binds all its operands anew. Their capsules keep the memory through the
    // call, and a call returns early only for a library that frees in the order of the stream.
    unsafe { DeviceTensor::from_raw(device, address, ty.clone()) }
}

pub fn launch_on(session: &mut Session, stream: usize) -> Result<(), graphshot::Error> {
    // SAFETY: the package passes the current stream of the operands' library, or the default one.
    unsafe { session.launch_on(std::ptr::without_provenance_mut(stream)) }
}
