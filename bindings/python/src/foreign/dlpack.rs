//! DLPack's structures, and reading another library's tensor from them.

use std::ffi::{CStr, c_void};

use graphshot::{DType, TensorType};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// The name of a capsule that no consumer has taken yet.
pub const UNUSED: &CStr = c"dltensor";
pub const CUDA: i32 = 2;

/// `DLManagedTensor`, with the fields of its `DLTensor` in line.
#[repr(C)]
pub struct ManagedTensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub rank: i32,
    pub dtype: DataType,
    pub shape: *const i64,
    /// In elements. Null means dense.
    pub strides: *const i64,
    pub byte_offset: u64,
    pub manager: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut ManagedTensor)>,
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
    let pointer = capsule.pointer_checked(Some(UNUSED)).map_err(|_| "is no DLPack tensor")?;
    // SAFETY: a capsule of that name holds this structure, for as long as it lives.
    let tensor = unsafe { pointer.cast::<ManagedTensor>().as_ref() };
    let per_axis = |list: *const i64| match usize::try_from(tensor.rank) {
        // SAFETY: DLPack gives both lists one entry for each axis.
        Ok(rank) if !list.is_null() => unsafe { std::slice::from_raw_parts(list, rank) },
        _ => &[],
    };
    let (shape, strides) = (per_axis(tensor.shape), per_axis(tensor.strides));

    match (tensor.device_type, tensor.device_id, ordinal) {
        (CUDA, id, Some(own)) if id as usize == own => {}
        (CUDA, id, Some(own)) => {
            return Err(format!("is on cuda:{id}, and the session on cuda:{own}"));
        }
        (CUDA, id, None) => return Err(format!("is on cuda:{id}, and the session on the CPU")),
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

fn is_dense(shape: &[i64], strides: &[i64]) -> bool {
    let mut axes = shape.iter().zip(strides).rev();
    let next = |step, (&extent, &stride)| (extent == 1 || stride == step).then_some(step * extent);
    axes.try_fold(1, next).is_some()
}
