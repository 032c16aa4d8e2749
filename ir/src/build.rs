//! Shorthands for adding nodes. Those for views and casts add nothing where nothing would change.

use std::ops::Range;

use crate::infer::extent_of;
use crate::{
    Binary, Constant, DType, Element, Graph, Op, Reduction, Tensor, TypeError, Unary, Value,
    row_major_strides, with_element,
};

pub(crate) type Built = Result<Value, TypeError>;

/// The start and the step of positions that are evenly spaced.
pub fn even_spacing(positions: &[i64]) -> Option<(usize, isize)> {
    let start = *positions.first()?;
    let step = positions.get(1).map_or(1, |second| second - start);
    let is_even = step != 0 && positions.windows(2).all(|pair| pair[1] - pair[0] == step);
    is_even.then_some((start as usize, step as isize))
}

impl Graph {
    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let op = Op::Constant(Constant { tensor, source: None });
        self.add(op, &[]).expect("a tensor's type is within limits")
    }

    /// A constant of rank zero.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Value {
        self.constant(with_element!(dtype, T => Tensor::scalar(<T as Element>::from_f64(value))))
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Built {
        self.add(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Built {
        self.add(Op::Binary(op), &[a, b])
    }

    /// `x op number`, with the number in the type of `x`.
    pub fn binary_scalar(&mut self, op: Binary, x: Value, number: f64) -> Built {
        let number = self.scalar(self.dtype(x), number);
        self.binary(op, x, number)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Built {
        self.add(Op::Select, &[condition, if_true, if_false])
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Built {
        if self.dtype(x) == dtype { Ok(x) } else { self.add(Op::Cast(dtype), &[x]) }
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Built {
        if self.shape(x) == shape {
            Ok(x)
        } else {
            self.add(Op::Reshape { shape: shape.into() }, &[x])
        }
    }

    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Built {
        let unchanged = order.iter().copied().eq(0..self.shape(x).len());
        if unchanged { Ok(x) } else { self.add(Op::Transpose { order: order.into() }, &[x]) }
    }

    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Built {
        if self.shape(x) == shape {
            Ok(x)
        } else {
            self.add(Op::Broadcast { shape: shape.into() }, &[x])
        }
    }

    /// `length` elements of one axis, from `start` on in steps of `step`.
    pub fn slice_axis(
        &mut self,
        x: Value,
        axis: usize,
        start: usize,
        step: isize,
        length: usize,
    ) -> Built {
        let mut shape = self.shape(x).to_vec();
        if axis >= shape.len() {
            return Err(TypeError::new("slice", &[self.ty(x)], format!("it has no axis {axis}")));
        }
        if (start, step, length) == (0, 1, shape[axis]) {
            return Ok(x);
        }
        let (mut starts, mut steps) = (vec![0; shape.len()], vec![1; shape.len()]);
        (starts[axis], steps[axis], shape[axis]) = (start, step, length);
        self.add(Op::Slice { starts, steps, shape }, &[x])
    }

    /// The reduced axes, which may come in any order, stay with extent one.
    pub fn reduce(&mut self, kind: Reduction, x: Value, axes: &[usize]) -> Built {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        self.add(Op::Reduce { kind, axes }, &[x])
    }

    /// The i64 positions along `axis`, shaped to broadcast against a tensor of `shape`.
    pub fn positions(&mut self, shape: &[usize], axis: usize) -> Built {
        let iota = self.add(Op::Iota { length: shape[axis] }, &[])?;
        self.along(iota, axis, shape.len())
    }

    /// Lays a vector along one of `rank` axes.
    pub(crate) fn along(&mut self, vector: Value, axis: usize, rank: usize) -> Built {
        let mut column = vec![1; rank];
        column[axis] = self.ty(vector).elements();
        self.reshape(vector, &column)
    }

    /// Reshapes a run of axes, which must exist, and keeps the others.
    pub fn reshape_axes(&mut self, x: Value, axes: Range<usize>, extents: &[usize]) -> Built {
        let shape = self.shape(x);
        let shape = [&shape[..axes.start], extents, &shape[axes.end..]].concat();
        self.reshape(x, &shape)
    }

    /// Broadcasts over a new axis at `beside`, and merges that into `axis`.
    pub fn repeat(&mut self, x: Value, axis: usize, beside: usize, count: usize) -> Built {
        if count == 1 {
            return Ok(x);
        }
        let mut shape = self.shape(x).to_vec();
        shape.insert(beside, count);
        let spread = self.reshape_axes(x, beside..beside, &[1])?;
        let repeated = self.broadcast(spread, &shape)?;
        self.reshape_axes(repeated, axis..axis + 2, &[shape[axis] * shape[axis + 1]])
    }

    /// The listed positions as a slice, if they are one. A slice needs no table and no check.
    pub fn evenly_spaced(&mut self, x: Value, axis: usize, positions: &[i64]) -> Option<Built> {
        let (start, step) = even_spacing(positions)?;
        Some(self.slice_axis(x, axis, start, step, positions.len()))
    }

    /// As in NumPy: a vector is a row on the left, and a column on the right.
    pub fn matmul(&mut self, a: Value, b: Value) -> Built {
        let [is_row, is_column] = [a, b].map(|x| self.shape(x).len() == 1);
        let left = if is_row { self.reshape_axes(a, 0..0, &[1])? } else { a };
        let right = if is_column { self.reshape_axes(b, 1..1, &[1])? } else { b };
        let product = self.add(Op::MatMul, &[left, right])?;
        let last = self.shape(product).len() - 1;
        self.reshape_axes(product, last - usize::from(is_row)..last + usize::from(is_column), &[])
    }

    /// For each index, the element of `data` at the index's own position, but for `axis`, where the
    /// index says. Indices wrap as in [`Op::WrapIndex`].
    pub fn gather_elements(&mut self, data: Value, indices: Value, axis: usize) -> Built {
        let (extents, shape) = (self.shape(data).to_vec(), self.shape(indices).to_vec());
        let types = [self.ty(data).clone(), self.ty(indices).clone()];
        let refuse = |reason| TypeError::new("gather_elements", &types.each_ref(), reason);
        let extent = extent_of(&types[0], axis).map_err(refuse)?;
        let others = (0..extents.len()).filter(|&other| other != axis);
        if shape.len() != extents.len() || others.clone().any(|a| shape[a] > extents[a]) {
            return Err(refuse(format!("the indices must fit the data on every axis but {axis}")));
        }
        let strides = row_major_strides(&extents);
        let wrapped = self.add(Op::WrapIndex { extent }, &[indices]);
        let mut offsets =
            self.scaled(wrapped.map_err(|e| refuse(e.reason))?, strides[axis] as f64)?;
        for other in others.filter(|&other| shape[other] != 1) {
            let positions = self.positions(&shape, other)?;
            let steps = self.scaled(positions, strides[other] as f64)?;
            offsets = self.binary(Binary::Add, offsets, steps)?;
        }
        let flat = self.reshape(data, &[types[0].elements()])?;
        self.add(Op::Gather { axis: 0 }, &[flat, offsets])
    }

    pub(crate) fn scaled(&mut self, x: Value, factor: f64) -> Built {
        if factor == 1.0 { Ok(x) } else { self.binary_scalar(Binary::Mul, x, factor) }
    }
}
