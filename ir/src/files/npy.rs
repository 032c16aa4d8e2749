//! NumPy's format for one array: a magic string, a Python dictionary, and the elements.

use bytes::Bytes;

use super::Fallible;
use crate::{DType, Tensor, TensorType};

const MAGIC: &[u8] = b"\x93NUMPY";
const ALIGNMENT: usize = 64;

fn type_code(dtype: DType) -> Option<&'static str> {
    Some(match dtype {
        DType::F64 => "f8",
        DType::F32 => "f4",
        DType::F16 => "f2",
        DType::BF16 => return None,
        DType::I64 => "i8",
        DType::I32 => "i4",
        DType::I8 => "i1",
        DType::U8 => "u1",
        DType::I16 => "i2",
        DType::U16 => "u2",
        DType::U32 => "u4",
        DType::U64 => "u8",
        DType::Bool => "b1",
    })
}

pub(super) fn encode(tensor: &Tensor) -> Vec<u8> {
    let Some(code) = type_code(tensor.dtype()) else {
        let wide = tensor.to_f64().into_iter().map(|x| x as f32).collect();
        return encode(&Tensor::new(tensor.shape(), wide).expect("the shape is unchanged"));
    };
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let shape: String = tensor.shape().iter().map(|extent| format!("{extent},")).collect();
    let header =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let prefix = MAGIC.len() + 4;
    let width = (prefix + header.len() + 1).next_multiple_of(ALIGNMENT) - prefix - 1;
    let header = format!("{header:width$}\n");
    let length = (header.len() as u16).to_le_bytes();
    [MAGIC, &[1, 0], &length, header.as_bytes(), &tensor.to_bytes()].concat()
}

pub(crate) fn decode(file: Bytes) -> Fallible<Tensor> {
    let (header, start) = split_header(&file).ok_or("it is not an .npy file, or is cut short")?;
    let damaged = "its header is damaged";
    let description = field(header, "descr").ok_or(damaged)?;
    let (big_endian, dtype) = element_type(description).ok_or_else(|| {
        let found = description.split(',').next().unwrap_or_default();
        format!(
            "its element type is {found}; save it as float16, float32, float64, int8, int32, \
             int64, uint8 or bool"
        )
    })?;
    let column_major = field(header, "fortran_order").ok_or(damaged)?.starts_with("True");
    let mut shape = field(header, "shape").and_then(shape).ok_or(damaged)?;

    let mut data = file.slice(start..);
    if big_endian {
        data = data.chunks(dtype.size()).flat_map(|bytes| bytes.iter().rev().copied()).collect();
    }
    if !column_major {
        return Ok(Tensor::from_bytes(TensorType::new(dtype, shape), data)?);
    }
    shape.reverse();
    let reversed = Vec::from_iter((0..shape.len()).rev());
    let tensor = Tensor::from_bytes(TensorType::new(dtype, shape), data)?.transposed(&reversed);
    Ok(Tensor::from_bytes(tensor.ty().clone(), tensor.to_bytes())?)
}

/// The header, and where the elements start.
pub(crate) fn split_header(file: &[u8]) -> Option<(&str, usize)> {
    let (length, rest) = match *file.strip_prefix(MAGIC)? {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]) as usize, rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        _ => return None,
    };
    Some((str::from_utf8(rest.get(..length)?).ok()?, file.len() - rest.len() + length))
}

/// The header from a key's value on.
fn field<'h>(header: &'h str, key: &str) -> Option<&'h str> {
    Some(header.split_once(key)?.1.split_once(':')?.1.trim_start())
}

fn element_type(description: &str) -> Option<(bool, DType)> {
    let quotes = ['\'', '"'];
    let code = description.strip_prefix(quotes)?.split_once(quotes)?.0;
    let bare = code.trim_start_matches(['<', '>', '|', '=']);
    let dtype = DType::ALL.into_iter().find(|&dtype| type_code(dtype) == Some(bare))?;
    Some((code.starts_with('>'), dtype))
}

fn shape(tuple: &str) -> Option<Vec<usize>> {
    let extents = tuple.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
    extents.filter(|extent| !extent.is_empty()).map(|extent| extent.parse().ok()).collect()
}
