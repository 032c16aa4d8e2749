//! Encoding a plan's tensor-map recipes, once their addresses are known.

use std::ptr;

use cudarc::driver::sys::{self, CUtensorMapDataType as DataType};
use graphshot_ir::DType;

use super::{Parameter, Result, call, driver_version};
use crate::Device;
use crate::format::{TensorMap, TensorMapMode};

const MAX_RANK: usize = 5;

pub fn encode_tensor_map(device: &Device, recipe: &TensorMap, base: u64) -> Result<Parameter> {
    let data_type = match recipe.dtype {
        DType::F16 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        DType::BF16 => DataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        // The validator allows nothing else but f32.
        _ => DataType::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
    };
    let rank = recipe.extents.len() as u32;
    let base = ptr::without_provenance_mut(base as usize);
    let (extents, strides) = (padded(&recipe.extents), padded(&recipe.strides));
    let mut element_steps = [1; MAX_RANK];
    let interleave = sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
    let swizzle = sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B;
    let promotion = sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE;
    let zeros = sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;

    let mut map = sys::CUtensorMap { opaque: [0; 16] };
    device
        .context
        .enter(|| match &recipe.mode {
            // SAFETY: the map is aligned, and every array has the largest rank's length.
            TensorMapMode::Tiled { tile } => unsafe {
                call!(cuTensorMapEncodeTiled(
                    &mut map,
                    data_type,
                    rank,
                    base,
                    extents.as_ptr(),
                    strides.as_ptr(),
                    padded(tile).as_ptr(),
                    element_steps.as_ptr(),
                    interleave,
                    swizzle,
                    promotion,
                    zeros,
                ))
            },
            TensorMapMode::Im2col { lower, upper, steps, channels, pixels } => {
                // The driver wants a step for the channels and the batch too.
                element_steps[1..=steps.len()].copy_from_slice(steps);
                // SAFETY: as above.
                unsafe {
                    call!(cuTensorMapEncodeIm2col(
                        &mut map,
                        data_type,
                        rank,
                        base,
                        extents.as_ptr(),
                        strides.as_ptr(),
                        padded(lower).as_ptr(),
                        padded(upper).as_ptr(),
                        *channels,
                        *pixels,
                        element_steps.as_ptr(),
                        interleave,
                        swizzle,
                        promotion,
                        zeros,
                    ))
                }
            }
        })
        .map_err(|error| error.within(&format!("{recipe:?}")))?;
    // For Blackwell, these drivers set a bit that has copies fault on a small tensor.
    if device.capability() >= (10, 0) && recipe.span() < 128 << 10 && driver_version()? <= (13, 1) {
        map.opaque[1] &= !(1 << 21);
    }
    Ok(Parameter(map))
}

fn padded<T: Copy + Default>(values: &[T]) -> [T; MAX_RANK] {
    std::array::from_fn(|axis| values.get(axis).copied().unwrap_or_default())
}
