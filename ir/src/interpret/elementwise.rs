//! Elementwise ops. An axis that every operand is broadcast on stays broadcast in the result.

use std::sync::Arc;

use super::arithmetic::Number;
use super::lanes::{BLOCK, Lane, Reader, generate, with_number};
use super::{Computed, Fault, RunError};
use crate::{Binary, DType, Overflow, Tensor, TensorType, Unary, bf16, f16, nearest_tf32};

/// Turns a block of the first operand into the result, given the same block of the others.
type Combine<'a, L> = dyn Fn(&mut [L], &[[L; BLOCK]]) -> Computed<()> + Sync + 'a;

fn map<L: Lane, const N: usize>(
    operands: [&Tensor; N],
    ty: &TensorType,
    combine: &Combine<L>,
) -> Computed {
    let operands = operands.map(|operand| operand.broadcast(&ty.shape));
    let varies = |axis: usize| operands.iter().any(|operand| operand.strides()[axis] != 0);
    let shape = (0..ty.rank()).map(|axis| if varies(axis) { ty.shape[axis] } else { 1 });
    let distinct = TensorType::new(ty.dtype, Vec::from_iter(shape));
    let operands = operands.map(|x| x.view(distinct.shape.clone(), x.offset(), x.strides().into()));

    let readers = operands.each_ref().map(Reader::new);
    let result = generate(&distinct, N, &|start, lanes| {
        let mut others = vec![[L::default(); BLOCK]; N - 1];
        readers[0].read(start, lanes);
        for (reader, block) in readers[1..].iter().zip(&mut others) {
            reader.read(start, &mut block[..lanes.len()]);
        }
        combine(lanes, &others)
    })?;
    Ok(result.broadcast(&ty.shape))
}

pub(super) fn unary(op: Unary, x: &Tensor, ty: &TensorType) -> Computed {
    with_number!(ty.dtype, L => map([x], ty, &|lanes, _| {
        L::unary(op, ty.dtype, lanes);
        Ok(())
    }))
}

pub(super) fn binary(op: Binary, operands: [&Tensor; 2], ty: &TensorType) -> Computed {
    with_number!(operands[0].dtype(), L => map(operands, ty, &|lanes, others| {
        L::binary_block(op, lanes, &others[0]);
        Ok(())
    }))
}

pub(super) fn select(operands: [&Tensor; 3], ty: &TensorType) -> Computed {
    map::<u64, 3>(operands, ty, &|lanes, choices| {
        for (position, condition) in lanes.iter_mut().enumerate() {
            *condition = choices[usize::from(*condition == 0)][position];
        }
        Ok(())
    })
}

/// Storing a lane converts it, but for a u64, which is stored as its bits.
pub(super) fn cast(x: &Tensor, ty: &TensorType) -> Computed {
    if x.dtype() == DType::U64 {
        let convert: fn(u64) -> u64 = match ty.dtype {
            DType::F64 => |x| (x as f64).to_bits(),
            DType::F32 => |x| (x as f32).to_bits().into(),
            DType::F16 => |x| f16::from_f32(x as f32).to_bits().into(),
            DType::BF16 => |x| bf16::from_f32(x as f32).to_bits().into(),
            DType::Bool => |x| x.min(1),
            _ => |x| x,
        };
        return map::<u64, 1>([x], ty, &|lanes, _| {
            lanes.iter_mut().for_each(|lane| *lane = convert(*lane));
            Ok(())
        });
    }
    with_number!(x.dtype(), L => map::<L, 1>([x], ty, &|_, _| Ok(())))
}

pub(super) fn convert(x: &Tensor, ty: &TensorType, each: fn(f64) -> f64) -> Computed {
    map::<f64, 1>([x], ty, &|lanes, _| {
        lanes.iter_mut().for_each(|lane| *lane = each(*lane));
        Ok(())
    })
}

pub(super) fn narrow(x: &Tensor, dtype: DType, overflow: Option<&Arc<Overflow>>) -> Computed {
    map::<f64, 1>([x], x.ty(), &|lanes, _| {
        for lane in lanes {
            let rounded = match dtype {
                DType::F16 => f16::from_f32(*lane as f32).to_f32(),
                DType::BF16 => bf16::from_f32(*lane as f32).to_f32(),
                _ => nearest_tf32(*lane as f32),
            };
            if let Some(overflow) = overflow.filter(|_| rounded.is_infinite() && lane.is_finite()) {
                return Err(Fault::Blamed(RunError::Overflow(overflow.clone()).into()));
            }
            *lane = rounded.into();
        }
        Ok(())
    })
}

pub(super) fn wrap_indices(indices: &Tensor, extent: usize, ty: &TensorType) -> Computed {
    map::<i64, 1>([indices], ty, &|lanes, _| {
        for index in lanes {
            *index = wrap_index(*index, extent)? as i64;
        }
        Ok(())
    })
}

pub(super) fn assert(condition: &Tensor, message: &Arc<str>, ty: &TensorType) -> Computed {
    if condition.without_repeats().to_f64().contains(&0.0) {
        return Err(Fault::Blamed(Box::new(RunError::Assertion(message.clone()))));
    }
    Ok(Tensor::scalar(0i64).broadcast(&ty.shape))
}

pub(super) fn wrap_index(index: i64, extent: usize) -> Computed<usize> {
    let wrapped = if index < 0 { index + extent as i64 } else { index };
    usize::try_from(wrapped).ok().filter(|&at| at < extent).ok_or(Fault::Index { index, extent })
}
