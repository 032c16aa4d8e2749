//! DLPack's structures, and reading another library's tensor from them.

use std::ffi::{CStr, c_void};

use graphshot::{DType, TensorType};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// The names of a capsule that no consumer has taken yet: before DLPack 1.0, and since.
pub const UNUSED: &CStr = c"dltensor";
pub const UNUSED_VERSIONED: &CStr = c"dltensor_versioned";
pub const VERSION: [u32; 2] = [1, 0];
pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_MANAGED: i32 = 13;
pub const IS_COPIED: u64 = 2;

/// `DLTensor`.
#[repr(C)]
pub struct Description {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub rank: i32,
    pub dtype: DataType,
    pub shape: *const i64,
    /// In elements. Null means dense.
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
pub struct Managed {
    pub tensor: Description,
    pub manager: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub struct Versioned {
    pub version: [u32; 2],
    pub manager: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub flags: u64,
    pub tensor: Description,
}

#[repr(C)]
#[derive(PartialEq)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::I64 | DType::I32 | DType::I16 | DType::I8 => 0,
            DType::U64 | DType::U32 | DType::U16 | DType::U8 => 1,
            DType::F64 | DType::F32 | DType::F16 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            other => unreachable!("DLPack has no code for {other}"),
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

/// Checks a capsule's tensor, and returns its address. The capsule goes on owning it.
pub fn address_in(
    capsule: &Bound<'_, PyCapsule>,
    ty: &TensorType,
    ordinal: Option<usize>,
) -> Result<u64, String> {
    let tensor = description_in(capsule)?;
    let per_axis = |list: *const i64| match usize::try_from(tensor.rank) {
        // SAFETY: DLPack gives both lists one entry for each axis.
        Ok(rank) if !list.is_null() => unsafe { std::slice::from_raw_parts(list, rank) },
        _ => &[],
    };
    let (shape, strides) = (per_axis(tensor.shape), per_axis(tensor.strides));

    match (tensor.device_type, tensor.device_id, ordinal) {
        (CUDA | CUDA_MANAGED, id, Some(own)) if id as usize == own => {}
        (CUDA | CUDA_MANAGED, id, Some(own)) => {
            return Err(format!("is on cuda:{id}, and the session on cuda:{own}"));
        }
        (CUDA | CUDA_MANAGED, id, None) => {
            return Err(format!("is on cuda:{id}, and the session on the CPU"));
        }
        _ => return Err("is not in a CUDA GPU's own memory".into()),
    }
    if tensor.dtype != ty.dtype.into()
        || !shape.iter().map(|&n| n as usize).eq(ty.shape.iter().copied())
    {
        return Err(format!("must be {ty}"));
    }
    if ty.elements() > 0 && !is_dense(shape, strides) {
        return Err("is not contiguous; pass a contiguous copy".into());
    }
    Ok(tensor.data.addr() as u64 + tensor.byte_offset)
}

fn description_in<'c>(capsule: &'c Bound<'_, PyCapsule>) -> Result<&'c Description, String> {
    // SAFETY: a capsule of each name holds that structure, for as long as it lives. Every version
    // starts with its number.
    unsafe {
        if capsule.is_valid_checked(Some(UNUSED))
            && let Ok(pointer) = capsule.pointer_checked(Some(UNUSED))
        {
            return Ok(&pointer.cast::<Managed>().as_ref().tensor);
        }
        let pointer =
            capsule.pointer_checked(Some(UNUSED_VERSIONED)).map_err(|_| "is no DLPack tensor")?;
        match pointer.cast::<u32>().read() {
            major if major == VERSION[0] => Ok(&pointer.cast::<Versioned>().as_ref().tensor),
            major => Err(format!("is a tensor of DLPack {major}, and graphshot knows DLPack 1")),
        }
    }
}

fn is_dense(shape: &[i64], strides: &[i64]) -> bool {
    let mut axes = shape.iter().zip(strides).rev();
    let next = |step, (&extent, &stride)| (extent == 1 || stride == step).then_some(step * extent);
    axes.try_fold(1, next).is_some()
}
