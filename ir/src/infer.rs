//! Type and shape inference.

use crate::{Binary, DType, Op, Reduction, TensorType, Unary, Window, broadcast_shapes};

/// An op that does not fit its operands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{op}({}): {reason}", operands.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))]
pub struct TypeError {
    pub op: &'static str,
    pub operands: Vec<TensorType>,
    pub reason: String,
}

impl TypeError {
    pub fn new(op: &'static str, operands: &[&TensorType], reason: impl Into<String>) -> Self {
        Self {
            op,
            operands: operands.iter().map(|&ty| ty.clone()).collect(),
            reason: reason.into(),
        }
    }

    pub(crate) fn too_large(op: &'static str, operands: &[&TensorType]) -> Self {
        let (rank, bits) = (TensorType::MAX_RANK, TensorType::MAX_ELEMENTS.ilog2());
        Self::new(
            op,
            operands,
            format!("a tensor may have at most {rank} axes and 2^{bits} elements"),
        )
    }
}

macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err(format!($($reason)+).into());
        }
    };
}
pub(crate) use require;

impl Op {
    /// The types of this op's results on operands of the given types.
    pub fn infer(&self, operands: &[&TensorType]) -> Result<Vec<TensorType>, TypeError> {
        if let Op::Composite(composite) = self {
            return composite.infer(operands);
        }
        if self.is_control() {
            let refusal = |reason| TypeError::new(self.name(), operands, reason);
            return crate::control::infer(self, operands).map_err(refusal);
        }
        let ty = infer_core(self, operands)
            .map_err(|reason| TypeError::new(self.name(), operands, reason))?;
        if ty.is_within_limits() {
            Ok(vec![ty])
        } else {
            Err(TypeError::too_large(self.name(), operands))
        }
    }
}

type Inferred<T = TensorType> = Result<T, String>;

fn infer_core(op: &Op, operands: &[&TensorType]) -> Inferred {
    let shaped = |x: &TensorType, shape: &[usize]| Ok(TensorType::new(x.dtype, shape));
    match (op, operands) {
        (Op::Constant(constant), []) => Ok(constant.tensor.ty().clone()),
        (Op::Random { ty, .. }, []) => {
            require!(ty.dtype.is_float(), "random values are floats, not {}", ty.dtype);
            Ok(ty.clone())
        }
        (Op::Kernel { kernel, result }, _) => kernel.infer(operands, *result),
        (Op::Iota { length }, []) => Ok(TensorType::new(DType::I64, [*length])),
        (Op::Unary(op), &[x]) => {
            require!(unary_takes(*op, x.dtype), "it is not defined on {}", x.dtype);
            Ok(x.clone())
        }
        (Op::Binary(op), [a, b]) => {
            let dtype = common_dtype(a, b)?;
            require!(binary_takes(*op, dtype), "it is not defined on {dtype}");
            let result = if op.is_comparison() { DType::Bool } else { dtype };
            Ok(TensorType::new(result, broadcast(&a.shape, &b.shape)?))
        }
        (Op::Select, [condition, a, b]) => {
            require!(condition.dtype == DType::Bool, "the condition must be bool");
            let shape = broadcast(&condition.shape, &broadcast(&a.shape, &b.shape)?)?;
            Ok(TensorType::new(common_dtype(a, b)?, shape))
        }
        (Op::Cast(dtype), [x]) => Ok(TensorType::new(*dtype, x.shape.clone())),
        (Op::Narrow { .. }, [x]) => {
            require!(x.dtype == DType::F32, "it takes f32, not {}", x.dtype);
            Ok(TensorType::new(x.dtype, x.shape.clone()))
        }
        (Op::ToFp8 | Op::FromFp8, [x]) => {
            let (from, to) =
                if *op == Op::ToFp8 { (DType::F32, DType::U8) } else { (DType::U8, DType::F32) };
            require!(x.dtype == from, "it takes {from}, not {}", x.dtype);
            Ok(TensorType::new(to, x.shape.clone()))
        }
        (Op::WrapIndex { extent }, [indices]) => {
            check_indices(indices, *extent)?;
            Ok(TensorType::new(DType::I64, indices.shape.clone()))
        }
        (Op::Assert(_), [condition]) => {
            require!(condition.dtype == DType::Bool, "the condition must be bool");
            Ok(TensorType::new(DType::I64, condition.shape.clone()))
        }
        (Op::Reshape { shape }, [x]) => {
            let result = TensorType::new(x.dtype, shape.clone());
            require!(result.elements() == x.elements(), "{shape:?} has another number of elements");
            Ok(result)
        }
        (Op::Transpose { order }, [x]) => {
            let is_permutation =
                order.len() == x.rank() && (0..x.rank()).all(|a| order.contains(&a));
            require!(is_permutation, "{order:?} must name each axis once");
            shaped(x, &order.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>())
        }
        (Op::Broadcast { shape }, [x]) => {
            require!(broadcast(&x.shape, shape)? == *shape, "it does not broadcast to {shape:?}");
            shaped(x, shape)
        }
        (Op::Slice { starts, steps, shape }, [x]) => slice(x, starts, steps, shape),
        (Op::Pad { before, after }, [x, fill]) => {
            require!(fill.rank() == 0, "the fill must be a scalar");
            require!([before.len(), after.len()] == [x.rank(); 2], "each axis needs its padding");
            let padded = |a: usize| x.shape[a].saturating_add(before[a]).saturating_add(after[a]);
            Ok(TensorType::new(
                common_dtype(x, fill)?,
                (0..x.rank()).map(padded).collect::<Vec<_>>(),
            ))
        }
        (Op::Concat { axis }, [first, rest @ ..]) => concat(first, rest, *axis),
        (Op::Gather { axis }, [data, indices]) => {
            check_indices(indices, extent_of(data, *axis)?)?;
            shaped(data, &[&data.shape[..*axis], &indices.shape, &data.shape[axis + 1..]].concat())
        }
        (Op::Scatter { axis, combine }, &[data, indices, updates]) => {
            check_indices(indices, extent_of(data, *axis)?)?;
            common_dtype(data, updates)?;
            require!(indices.shape == updates.shape, "indices and updates must have one shape");
            let fits = |a: usize| a == *axis || updates.shape[a] <= data.shape[a];
            let all_fit = updates.rank() == data.rank() && (0..data.rank()).all(fits);
            require!(all_fit, "the updates must fit the data on every axis but {axis}");
            combine.map_or(Ok(()), |kind| check_reduction(kind, data))?;
            Ok(data.clone())
        }
        (Op::Reduce { kind, axes }, &[x]) => {
            check_reduction(*kind, x)?;
            require!(
                axes.is_sorted_by(|a, b| a < b),
                "the axes {axes:?} must be distinct and sorted"
            );
            let mut result = x.clone();
            for &axis in axes {
                extent_of(x, axis)?;
                result.shape[axis] = 1;
            }
            Ok(result)
        }
        (Op::Scan { kind, axis }, &[x]) => {
            check_reduction(*kind, x)?;
            extent_of(x, *axis).map(|_| x.clone())
        }
        (Op::ArgSort { axis, .. }, [x]) => {
            extent_of(x, *axis).map(|_| TensorType::new(DType::I64, x.shape.clone()))
        }
        (Op::Conv { window, groups }, [x, weights]) => conv(x, weights, window, *groups),
        (Op::MatMul, [a, b]) => matmul(a, b),
        (Op::SparseMatMul(pattern), [x, values]) => {
            let ([rows, columns], entries) = (pattern.shape(), pattern.indices().len());
            require!(
                matches!(common_dtype(x, values)?, DType::F32 | DType::F64),
                "it takes f32 or f64"
            );
            let fits = x.rank() <= 2 && x.shape.first() == Some(&columns);
            require!(
                fits,
                "the matrix has {columns} columns, so it takes [{columns}] or [{columns}, K]"
            );
            require!(
                values.shape == [entries],
                "the matrix has {entries} entries, and each needs a value"
            );
            shaped(x, &[&[rows], &x.shape[1..]].concat())
        }
        (Op::Pool { kind, size, window }, [x]) => {
            check_reduction(*kind, x)?;
            let positions = window_positions(x, size, window)?;
            shaped(x, &[&x.shape[..2], &positions].concat())
        }
        _ => Err(format!("it does not take {} operands", operands.len())),
    }
}

fn unary_takes(op: Unary, dtype: DType) -> bool {
    match op {
        Unary::Neg | Unary::Abs | Unary::Sign | Unary::Relu => dtype != DType::Bool,
        Unary::Not => !dtype.is_float(),
        _ => dtype.is_float(),
    }
}

fn binary_takes(op: Binary, dtype: DType) -> bool {
    match op {
        Binary::And | Binary::Or | Binary::Xor => !dtype.is_float(),
        Binary::Shl | Binary::Shr => dtype.is_integer(),
        Binary::Min | Binary::Max => true,
        _ => op.is_comparison() || dtype != DType::Bool,
    }
}

fn common_dtype(a: &TensorType, b: &TensorType) -> Inferred<DType> {
    require!(a.dtype == b.dtype, "the element types {} and {} differ; cast one", a.dtype, b.dtype);
    Ok(a.dtype)
}

fn broadcast(a: &[usize], b: &[usize]) -> Inferred<Vec<usize>> {
    broadcast_shapes(a, b).ok_or_else(|| format!("the shapes {a:?} and {b:?} do not broadcast"))
}

pub(crate) fn extent_of(x: &TensorType, axis: usize) -> Inferred<usize> {
    x.shape.get(axis).copied().ok_or_else(|| format!("{x} has no axis {axis}"))
}

fn check_indices(indices: &TensorType, extent: usize) -> Inferred<()> {
    require!(matches!(indices.dtype, DType::I32 | DType::I64), "indices must be i32 or i64");
    require!(extent > 0 || indices.elements() == 0, "no index fits an empty axis");
    require!(extent <= TensorType::MAX_ELEMENTS, "no axis is as long as {extent}");
    Ok(())
}

fn check_reduction(kind: Reduction, x: &TensorType) -> Inferred<()> {
    require!(binary_takes(kind.binary(), x.dtype), "it is not defined on {}", x.dtype);
    Ok(())
}

fn slice(x: &TensorType, starts: &[usize], steps: &[isize], shape: &[usize]) -> Inferred {
    let ranks = [starts.len(), steps.len(), shape.len()];
    require!(ranks == [x.rank(); 3], "each axis needs a start, a step and an extent");
    for axis in (0..x.rank()).filter(|&axis| shape[axis] > 0) {
        let first = starts[axis] as i128;
        let last = first + (shape[axis] as i128 - 1) * steps[axis] as i128;
        let inside = 0..x.shape[axis] as i128;
        require!(inside.contains(&first) && inside.contains(&last), "it leaves axis {axis}");
    }
    Ok(TensorType::new(x.dtype, shape))
}

fn concat(first: &TensorType, rest: &[&TensorType], axis: usize) -> Inferred {
    extent_of(first, axis)?;
    let mut result = first.clone();
    for part in rest {
        common_dtype(first, part)?;
        let agrees = |a: usize| a == axis || part.shape[a] == first.shape[a];
        let all_agree = part.rank() == first.rank() && (0..first.rank()).all(agrees);
        require!(all_agree, "the shapes must agree on every axis but {axis}");
        result.shape[axis] = result.shape[axis].saturating_add(part.shape[axis]);
    }
    Ok(result)
}

fn conv(x: &TensorType, weights: &TensorType, window: &Window, groups: usize) -> Inferred {
    require!(common_dtype(x, weights)?.is_float(), "it takes floats");
    require!(x.rank() >= 3 && weights.rank() == x.rank(), "both need the same rank, 3 or more");
    let (channels, filters, depth) = (x.shape[1], weights.shape[0], weights.shape[1]);
    require!(
        groups > 0 && filters.is_multiple_of(groups),
        "{groups} groups do not divide {filters} filters"
    );
    let wanted = depth.saturating_mul(groups);
    require!(
        channels == wanted,
        "the weights take {wanted} channels, but the input has {channels}"
    );
    let positions = window_positions(x, &weights.shape[2..], window)?;
    Ok(TensorType::new(x.dtype, [&[x.shape[0], filters], &positions[..]].concat()))
}

fn matmul(a: &TensorType, b: &TensorType) -> Inferred {
    require!(common_dtype(a, b)? != DType::Bool, "it takes numbers");
    let ([a_batch @ .., m, k], [b_batch @ .., b_k, n]) = (&a.shape[..], &b.shape[..]) else {
        return Err("both need at least two axes".into());
    };
    require!(k == b_k, "the inner extents {k} and {b_k} differ");
    Ok(TensorType::new(a.dtype, [broadcast(a_batch, b_batch)?, vec![*m, *n]].concat()))
}

/// How many places a filter of `size` takes on each spatial axis of `x`.
fn window_positions(x: &TensorType, size: &[usize], window: &Window) -> Inferred<Vec<usize>> {
    require!(x.rank() >= 3, "it takes a batch axis, a channel axis and spatial axes");
    let Window { strides, dilations, before, after } = window;
    let (lists, rank) = ([size, strides, dilations, before, after], x.rank() - 2);
    require!(
        lists.iter().all(|list| list.len() == rank),
        "the window must have {rank} spatial axes"
    );
    require!(lists.concat().iter().all(|&n| n <= i32::MAX as usize), "the window is too large");
    require!(!lists[..3].concat().contains(&0), "sizes, strides and dilations must be positive");
    (0..rank)
        .map(|axis| {
            let padded = x.shape[axis + 2] + before[axis] + after[axis];
            let reach = (size[axis] - 1) * dilations[axis] + 1;
            require!(
                reach <= padded,
                "a window of {reach} does not fit a padded extent of {padded}"
            );
            Ok((padded - reach) / strides[axis] + 1)
        })
        .collect()
}
