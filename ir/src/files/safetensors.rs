//! The safetensors format: a JSON table of contents, then the elements.

use bytes::Bytes;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use super::Fallible;
use crate::{DType, Tensor, TensorType};

fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::F64 => Dtype::F64,
        DType::F32 => Dtype::F32,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::I64 => Dtype::I64,
        DType::I32 => Dtype::I32,
        DType::I8 => Dtype::I8,
        DType::U8 => Dtype::U8,
        DType::I16 => Dtype::I16,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::Bool => Dtype::BOOL,
    }
}

pub(super) fn encode(tensors: &[(String, Tensor)]) -> Fallible<Vec<u8>> {
    let contents: Vec<_> = tensors.iter().map(|(_, tensor)| tensor.to_bytes()).collect();
    let mut views = Vec::new();
    for ((name, tensor), bytes) in tensors.iter().zip(&contents) {
        if name == "__metadata__" {
            return Err(format!("safetensors keeps the name {name} for itself; use .npz").into());
        }
        let view = TensorView::new(stored_type(tensor.dtype()), tensor.shape().into(), bytes)?;
        views.push((name, view));
    }
    Ok(safetensors::serialize(views, None)?)
}

/// The tensors share the bytes of `file`.
pub(super) fn decode(file: Bytes) -> Fallible<Vec<(String, Tensor)>> {
    let (header_length, table) = SafeTensors::read_metadata(&file)
        .map_err(|error| format!("it is not a safetensors file, or is damaged ({error})"))?;
    let data = file.slice(size_of::<u64>() + header_length..);
    let mut entries = Vec::from_iter(table.tensors());
    entries.sort_by(|(a, at_a), (b, at_b)| (at_a.data_offsets, a).cmp(&(at_b.data_offsets, b)));
    let mut tensors = Vec::new();
    for (name, entry) in entries {
        let dtype = DType::ALL.into_iter().find(|&dtype| stored_type(dtype) == entry.dtype);
        let dtype = dtype.ok_or_else(|| {
            let known = DType::ALL.map(DType::name).join(", ");
            format!("{name} holds {}; convert it to one of {known}", entry.dtype)
        })?;
        let bytes = data.slice(entry.data_offsets.0..entry.data_offsets.1);
        let tensor = Tensor::from_bytes(TensorType::new(dtype, entry.shape.clone()), bytes)?;
        tensors.push((name, tensor));
    }
    Ok(tensors)
}
