//! Tensors in GPU memory, for sessions to read and write in place.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use graphshot_ir::{Element, Tensor, TensorType};

use crate::cuda::{Buffer, Context, Stream};
use crate::{Device, Error};

/// A dense, row-major tensor on a GPU. Clones share the memory.
///
/// A launch keeps the memory alive, and the host cannot read or write it until that launch's
/// session has been waited for.
#[derive(Clone)]
pub struct DeviceTensor(Arc<Shared>);

struct Shared {
    ty: TensorType,
    buffer: Buffer,
    /// How many sessions may be using it. The host holds the lock while it transfers.
    leases: Mutex<usize>,
}

impl DeviceTensor {
    /// Allocates one that is filled with zeros.
    pub fn zeros(device: &Device, ty: TensorType) -> Result<Self, Error> {
        check_limits(&ty)?;
        let buffer = Buffer::new(device.context, ty.bytes())?;
        let stream = Stream::new(device.context)?;
        buffer.fill(&stream, 0)?;
        stream.wait()?;
        Ok(Self::over(buffer, ty))
    }

    /// Allocates a copy of a host tensor.
    pub fn from_host(device: &Device, tensor: &Tensor) -> Result<Self, Error> {
        Ok(Self::over(Buffer::holding(device.context, &tensor.to_bytes())?, tensor.ty().clone()))
    }

    pub(crate) fn over(buffer: Buffer, ty: TensorType) -> Self {
        Self(Arc::new(Shared { ty, buffer, leases: Mutex::new(0) }))
    }

    pub fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// Its `CUdeviceptr`.
    pub fn address(&self) -> u64 {
        self.0.buffer.address()
    }

    /// Replaces all its elements, and waits until that is done.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<(), Error> {
        let (ty, count) = (self.ty(), values.len());
        if T::DTYPE != ty.dtype || count != ty.elements() {
            let given = format!("{count} elements of {}", T::DTYPE);
            return Err(Error::bad_call(format!("a tensor of type {ty} cannot hold {given}")));
        }
        let _idle = self.lock_idle()?;
        self.0.buffer.write(bytemuck::cast_slice(values))
    }

    pub fn to_host(&self) -> Result<Tensor, Error> {
        let _idle = self.lock_idle()?;
        let bytes = self.0.buffer.read(&Stream::new(self.context())?, self.ty().bytes())?;
        Ok(Tensor::from_bytes(self.ty().clone(), bytes).expect("the bytes were cut to the type"))
    }

    pub(crate) fn context(&self) -> Context {
        self.0.buffer.context()
    }

    pub(crate) fn buffer(&self) -> &Buffer {
        &self.0.buffer
    }

    pub(crate) fn span(&self) -> Range<u64> {
        self.address()..self.address() + self.ty().bytes() as u64
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn leases(&self) -> MutexGuard<'_, usize> {
        self.0.leases.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_idle(&self) -> Result<MutexGuard<'_, usize>, Error> {
        Some(self.leases()).filter(|leases| **leases == 0).ok_or_else(|| {
            Error::bad_call("a launch may still be using this tensor; `wait` for its session first")
        })
    }
}

pub(crate) fn check_limits(ty: &TensorType) -> Result<(), Error> {
    match ty.is_within_limits() {
        true => Ok(()),
        false => Err(Error::bad_call(format!("the tensor type {ty} is too large"))),
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:#x}", self.ty(), self.address())
    }
}

/// A launch's hold on a tensor.
pub(crate) struct Lease(DeviceTensor);

impl Lease {
    pub fn new(tensor: &DeviceTensor) -> Self {
        *tensor.leases() += 1;
        Self(tensor.clone())
    }

    pub fn holds(&self, tensor: &DeviceTensor) -> bool {
        self.0.is(tensor)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.leases() -= 1;
    }
}
