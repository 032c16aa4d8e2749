//! Values that know their graph, so that a formula can be written as a chain of calls.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use graphshot_ir::{
    Binary, Composite, DType, Graph, Op, Reduction, Tensor, TensorType, TypeError, Unary, Value,
};

use super::error::{Lowered, invalid, require};
use super::fold::KnownValues;
use super::format::Format;
use super::seed::Streams;

pub type Built<'g> = Lowered<Val<'g>>;

#[derive(Default)]
pub struct GraphBuilder {
    pub graph: RefCell<Graph>,
    /// Of the values that stand for elements of a type that the IR lacks.
    pub formats: RefCell<HashMap<Value, Format>>,
    pub streams: RefCell<Streams>,
    folder: RefCell<KnownValues>,
}

impl GraphBuilder {
    pub fn val(&self, value: Value) -> Val<'_> {
        Val { builder: self, value }
    }

    pub fn constant(&self, tensor: Tensor) -> Val<'_> {
        self.val(self.graph.borrow_mut().constant(tensor))
    }

    pub fn scalar(&self, dtype: DType, number: f64) -> Val<'_> {
        self.val(self.graph.borrow_mut().scalar(dtype, number))
    }

    /// The i64 positions along `axis`, shaped to broadcast against `shape`.
    pub fn positions(&self, shape: &[usize], axis: usize) -> Built<'_> {
        self.build(|g| g.positions(shape, axis))
    }

    pub fn build(&self, add: impl FnOnce(&mut Graph) -> Result<Value, TypeError>) -> Built<'_> {
        Ok(self.val(add(&mut self.graph.borrow_mut())?))
    }
}

#[derive(Clone, Copy)]
pub struct Val<'g> {
    pub builder: &'g GraphBuilder,
    pub value: Value,
}

/// A value, or a number that takes its neighbour's type.
pub trait Operand<'g> {
    fn beside(self, neighbour: Val<'g>) -> Val<'g>;
}

impl<'g> Operand<'g> for Val<'g> {
    fn beside(self, _: Val<'g>) -> Val<'g> {
        self
    }
}

impl<'g> Operand<'g> for f64 {
    fn beside(self, neighbour: Val<'g>) -> Val<'g> {
        neighbour.builder.scalar(neighbour.dtype(), self)
    }
}

/// Counts a negative axis from the end.
pub fn axis_among(axis: i64, rank: usize) -> Lowered<usize> {
    let count = rank as i64;
    require!((-count..count).contains(&axis), "there is no axis {axis} among {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

pub fn axes_among(axes: &[i64], rank: usize) -> Lowered<Vec<usize>> {
    let found = axes.iter().map(|&axis| axis_among(axis, rank)).collect::<Lowered<Vec<_>>>()?;
    let repeats = (0..found.len()).any(|at| found[..at].contains(&found[at]));
    require!(!repeats, "the axes {axes:?} name one twice");
    Ok(found)
}

/// Types and constants.
impl<'g> Val<'g> {
    pub fn ty(self) -> TensorType {
        self.builder.graph.borrow().ty(self.value).clone()
    }

    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    pub fn format(self) -> Option<Format> {
        self.builder.formats.borrow().get(&self.value).copied()
    }

    pub fn shape(self) -> Vec<usize> {
        self.ty().shape
    }

    pub fn rank(self) -> usize {
        self.ty().rank()
    }

    pub fn elements(self) -> usize {
        self.ty().elements()
    }

    /// The shape, which must have `N` axes.
    pub fn dims<const N: usize>(self) -> Lowered<[usize; N]> {
        self.shape().try_into().map_err(|_| invalid!("{} must have {N} axes", self.ty()))
    }

    /// The shape, which must have at least `rank` axes.
    pub fn shape_from_rank(self, rank: usize) -> Lowered<Vec<usize>> {
        require!(self.rank() >= rank, "{} must have at least {rank} axes", self.ty());
        Ok(self.shape())
    }

    pub fn axis(self, axis: i64) -> Lowered<usize> {
        axis_among(axis, self.rank()).map_err(|_| invalid!("{} has no axis {axis}", self.ty()))
    }

    pub fn is_constant(self) -> bool {
        !self.builder.folder.borrow_mut().varies(&self.builder.graph.borrow(), self.value)
    }

    pub fn evaluate(self) -> Lowered<Tensor> {
        self.builder.folder.borrow_mut().evaluate(&self.builder.graph.borrow(), self.value)
    }

    pub fn evaluate_ints(self) -> Lowered<Vec<i64>> {
        require!(self.dtype().is_integer(), "it must hold integers, not {}", self.dtype());
        Ok(self.cast(DType::I64)?.evaluate()?.values::<i64>()?.into_owned())
    }

    /// A scalar of this value's type.
    pub fn like(self, number: f64) -> Val<'g> {
        number.beside(self)
    }
}

/// Arithmetic.
impl<'g> Val<'g> {
    /// Adds an op on this value and `others`, and returns all its results.
    pub fn apply_many(self, op: Op, others: &[Val<'g>]) -> Lowered<Vec<Val<'g>>> {
        let operands: Vec<_> = [self].iter().chain(others).map(|x| x.value).collect();
        let results = self.builder.graph.borrow_mut().add_node(op, &operands)?;
        Ok(results.into_iter().map(|value| self.builder.val(value)).collect())
    }

    pub fn apply(self, op: Op, others: &[Val<'g>]) -> Built<'g> {
        Ok(self.apply_many(op, others)?[0])
    }

    pub fn composite(self, op: Composite, others: &[Val<'g>]) -> Built<'g> {
        self.apply(Op::Composite(op), others)
    }

    pub fn unary(self, op: Unary) -> Built<'g> {
        self.apply(Op::Unary(op), &[])
    }

    pub fn binary(self, op: Binary, other: impl Operand<'g>) -> Built<'g> {
        self.apply(Op::Binary(op), &[other.beside(self)])
    }

    pub fn plus(self, other: impl Operand<'g>) -> Built<'g> {
        self.binary(Binary::Add, other)
    }

    pub fn minus(self, other: impl Operand<'g>) -> Built<'g> {
        self.binary(Binary::Sub, other)
    }

    pub fn times(self, other: impl Operand<'g>) -> Built<'g> {
        self.binary(Binary::Mul, other)
    }

    pub fn over(self, other: impl Operand<'g>) -> Built<'g> {
        self.binary(Binary::Div, other)
    }

    /// `self * factor`, which adds nothing for a factor of one.
    pub fn scaled(self, factor: f64) -> Built<'g> {
        if factor == 1.0 { Ok(self) } else { self.times(factor) }
    }

    pub fn squared(self) -> Built<'g> {
        self.times(self)
    }

    pub fn reciprocal(self) -> Built<'g> {
        self.like(1.0).over(self)
    }

    pub fn clip(self, low: impl Operand<'g>, high: impl Operand<'g>) -> Built<'g> {
        self.composite(Composite::Clip, &[low.beside(self), high.beside(self)])
    }

    pub fn select(self, if_true: Val<'g>, if_false: impl Operand<'g>) -> Built<'g> {
        self.apply(Op::Select, &[if_true, if_false.beside(if_true)])
    }

    pub fn cast(self, dtype: DType) -> Built<'g> {
        self.builder.build(|g| g.cast(self.value, dtype))
    }

    /// This value in the type that its arithmetic is done in.
    pub fn widen(self) -> Built<'g> {
        self.cast(self.dtype().arithmetic())
    }

    /// Applies `body` in the arithmetic type, and rounds once at the end.
    pub fn widened(self, body: impl FnOnce(Val<'g>) -> Built<'g>) -> Built<'g> {
        body(self.widen()?)?.cast(self.dtype())
    }

    pub fn reduce(self, kind: Reduction, axes: &[usize]) -> Built<'g> {
        if axes.is_empty() {
            return Ok(self);
        }
        self.builder.build(|g| g.reduce(kind, self.value, axes))
    }

    pub fn sum(self, axes: &[usize]) -> Built<'g> {
        self.reduce(Reduction::Sum, axes)
    }

    pub fn mean(self, axes: &[usize]) -> Built<'g> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        if axes.is_empty() { Ok(self) } else { self.composite(Composite::Mean { axes }, &[]) }
    }

    pub fn matmul(self, other: Val<'g>) -> Built<'g> {
        self.builder.build(|g| g.matmul(self.value, other.value))
    }
}

/// Moving elements. An axis given to these must exist.
impl<'g> Val<'g> {
    pub fn reshape(self, shape: &[usize]) -> Built<'g> {
        self.builder.build(|g| g.reshape(self.value, shape))
    }

    /// Reshapes a run of axes, and keeps the others.
    pub fn reshape_axes(self, axes: Range<usize>, extents: &[usize]) -> Built<'g> {
        self.builder.build(|g| g.reshape_axes(self.value, axes, extents))
    }

    /// Drops axes of extent one.
    pub fn squeeze(self, axes: &[usize]) -> Built<'g> {
        let shape = self.shape();
        require!(axes.iter().all(|&a| shape[a] == 1), "the axes {axes:?} of {shape:?} must be 1");
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
        self.reshape(&kept.map(|axis| shape[axis]).collect::<Vec<_>>())
    }

    /// Lays this vector along one axis of `other`, so that the two broadcast.
    pub fn along(self, axis: usize, other: Val<'g>) -> Built<'g> {
        let mut column = vec![1; other.rank()];
        column[axis] = other.shape()[axis];
        require!(
            self.shape() == [column[axis]],
            "{} must have one element for each on axis {axis} of {}",
            self.ty(),
            other.ty()
        );
        self.reshape(&column)
    }

    pub fn transpose(self, order: &[usize]) -> Built<'g> {
        self.builder.build(|g| g.transpose(self.value, order))
    }

    pub fn swap_axes(self, first: usize, second: usize) -> Built<'g> {
        let mut order = Vec::from_iter(0..self.rank());
        order.swap(first, second);
        self.transpose(&order)
    }

    pub fn broadcast(self, shape: &[usize]) -> Built<'g> {
        self.builder.build(|g| g.broadcast(self.value, shape))
    }

    /// Repeats each element of an axis `count` times.
    pub fn stretch(self, axis: usize, count: usize) -> Built<'g> {
        self.builder.build(|g| g.repeat(self.value, axis, axis + 1, count))
    }

    /// Repeats a whole axis `count` times.
    pub fn tile(self, axis: usize, count: usize) -> Built<'g> {
        self.builder.build(|g| g.repeat(self.value, axis, axis, count))
    }

    pub fn slice(self, axis: usize, start: usize, step: isize, length: usize) -> Built<'g> {
        self.builder.build(|g| g.slice_axis(self.value, axis, start, step, length))
    }

    pub fn reverse(self, axis: usize) -> Built<'g> {
        match self.shape()[axis] {
            0 | 1 => Ok(self),
            extent => self.slice(axis, extent - 1, -1, extent),
        }
    }

    pub fn pad(self, before: Vec<usize>, after: Vec<usize>, fill: impl Operand<'g>) -> Built<'g> {
        if before.iter().chain(&after).all(|&width| width == 0) {
            return Ok(self);
        }
        self.apply(Op::Pad { before, after }, &[fill.beside(self)])
    }

    pub fn pad_axis(self, axis: usize, widths: [usize; 2], fill: f64) -> Built<'g> {
        let [mut before, mut after] = [(); 2].map(|()| vec![0; self.rank()]);
        [before[axis], after[axis]] = widths;
        self.pad(before, after, fill)
    }

    pub fn concat(self, axis: usize, rest: &[Val<'g>]) -> Built<'g> {
        if rest.is_empty() { Ok(self) } else { self.apply(Op::Concat { axis }, rest) }
    }

    pub fn gather(self, axis: usize, indices: Val<'g>) -> Built<'g> {
        self.apply(Op::Gather { axis }, &[indices])
    }

    pub fn gather_elements(self, axis: usize, indices: Val<'g>) -> Built<'g> {
        self.builder.build(|g| g.gather_elements(self.value, indices.value, axis))
    }

    pub fn evenly_spaced(self, axis: usize, positions: &[i64]) -> Option<Built<'g>> {
        let slice = self.builder.graph.borrow_mut().evenly_spaced(self.value, axis, positions)?;
        Some(self.builder.build(|_| slice))
    }

    /// The i64 positions along one of this value's axes, shaped to broadcast against it.
    pub fn positions(self, axis: usize) -> Built<'g> {
        self.builder.positions(&self.shape(), axis)
    }
}
