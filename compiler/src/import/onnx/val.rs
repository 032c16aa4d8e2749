//! Values that know their graph, so that a formula can be written as a chain of calls.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use graphshot_ir::{
    Binary, Composite, DType, Graph, Op, Reduction, Tensor, TensorType, TypeError, Unary, Value,
};

use super::counts::{self, Ledger, Size, lost_count, sizes_of};
use super::error::{Lowered, invalid, require, unsupported};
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
    pub ledger: RefCell<Ledger>,
    pub folder: RefCell<KnownValues>,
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

    /// Adds nodes that know nothing of counts.
    pub fn build(&self, add: impl FnOnce(&mut Graph) -> Result<Value, TypeError>) -> Built<'_> {
        let first = self.graph.borrow().nodes().len();
        let result = add(&mut self.graph.borrow_mut())?;
        let graph = self.graph.borrow();
        graph.nodes()[first..]
            .iter()
            .flat_map(|node| &node.operands)
            .for_each(|&x| self.take_whole(x));
        Ok(self.val(result))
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
    /// For a value that is not [counted](super::counts), as is all that reads its shape.
    pub fn ty(self) -> TensorType {
        self.builder.take_whole(self.value);
        self.builder.graph.borrow().ty(self.value).clone()
    }

    pub fn dtype(self) -> DType {
        self.builder.graph.borrow().dtype(self.value)
    }

    pub fn format(self) -> Option<Format> {
        self.builder.formats.borrow().get(&self.value).copied()
    }

    pub fn shape(self) -> Vec<usize> {
        self.ty().shape
    }

    pub fn rank(self) -> usize {
        self.builder.graph.borrow().ty(self.value).rank()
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
        self.rank_from(rank).map(|_| self.shape())
    }

    /// The rank, which must be at least this.
    pub fn rank_from(self, rank: usize) -> Lowered<usize> {
        require!(self.rank() >= rank, "{} must have at least {rank} axes", self.ty());
        Ok(self.rank())
    }

    pub fn axis(self, axis: i64) -> Lowered<usize> {
        axis_among(axis, self.rank()).map_err(|_| invalid!("{} has no axis {axis}", self.ty()))
    }

    pub fn is_constant(self) -> bool {
        !self.is_counted()
            && !self.builder.folder.borrow_mut().varies(&self.builder.graph.borrow(), self.value)
    }

    pub fn evaluate(self) -> Lowered<Tensor> {
        if self.is_counted() {
            return Err(unsupported!(
                "it is needed at compile time, but its size is known only at run time"
            ));
        }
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
        if self.is_counted() || others.iter().any(|x| x.is_counted()) {
            return counts::rules::apply(op, &[&[self], others].concat());
        }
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
        if self.dtype() == dtype { Ok(self) } else { self.apply(Op::Cast(dtype), &[]) }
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
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        self.apply(Op::Reduce { kind, axes }, &[])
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
        if !self.is_counted() && !other.is_counted() {
            return self.builder.build(|g| g.matmul(self.value, other.value));
        }
        match (self.rank(), other.rank()) {
            (_, 1) => {
                self.matmul(other.reshape_axes(1..1, &[1])?)?.squeeze(&[self.rank().max(1) - 1])
            }
            (1, rank @ 2..) => self.reshape_axes(0..0, &[1])?.matmul(other)?.squeeze(&[rank - 2]),
            _ => self.apply(Op::MatMul, &[other]),
        }
    }
}

/// Moving elements. An axis given to these must exist.
impl<'g> Val<'g> {
    pub fn reshape(self, shape: &[usize]) -> Built<'g> {
        if self.is_counted() {
            return self.reshape_to(&sizes_of(shape));
        }
        self.builder.build(|g| g.reshape(self.value, shape))
    }

    /// Reshapes a run of axes, and keeps the others.
    pub fn reshape_axes(self, axes: Range<usize>, extents: &[usize]) -> Built<'g> {
        if self.is_counted() {
            return self.reshape_axes_to(axes, &sizes_of(extents));
        }
        self.builder.build(|g| g.reshape_axes(self.value, axes, extents))
    }

    /// Drops axes of extent one.
    pub fn squeeze(self, axes: &[usize]) -> Built<'g> {
        let shape = self.sizes();
        let may_be_one = |&axis: &usize| shape[axis].is(1) || shape[axis].varies();
        require!(axes.iter().all(may_be_one), "the axes {axes:?} of {shape:?} must be 1");
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
        self.reshape_to(&kept.map(|axis| shape[axis].clone()).collect::<Vec<_>>())
    }

    /// Lays this vector along one axis of `other`, so that the two broadcast.
    pub fn along(self, axis: usize, other: Val<'g>) -> Built<'g> {
        require!(
            self.may_have(&[other.size(axis)]),
            "{} must have one element for each on axis {axis} of {}",
            self.ty(),
            other.ty()
        );
        let mut column = vec![Size::from(1); other.rank()];
        column[axis] = self.size(0);
        self.reshape_to(&column)
    }

    pub fn transpose(self, order: &[usize]) -> Built<'g> {
        let is_same = order.iter().copied().eq(0..self.rank());
        if is_same { Ok(self) } else { self.apply(Op::Transpose { order: order.into() }, &[]) }
    }

    pub fn swap_axes(self, first: usize, second: usize) -> Built<'g> {
        let mut order = Vec::from_iter(0..self.rank());
        order.swap(first, second);
        self.transpose(&order)
    }

    pub fn broadcast(self, shape: &[usize]) -> Built<'g> {
        if self.is_counted() {
            return self.broadcast_to(&sizes_of(shape));
        }
        self.builder.build(|g| g.broadcast(self.value, shape))
    }

    /// Repeats each element of an axis `count` times.
    pub fn stretch(self, axis: usize, count: usize) -> Built<'g> {
        self.repeated(axis, axis + 1, &count.into())
    }

    pub fn slice(self, axis: usize, start: usize, step: isize, length: usize) -> Built<'g> {
        if self.is_counted() {
            let slice = || self.slice(axis, start, step, length);
            return match self.size(axis).varies() {
                true => Err(lost_count()),
                false => self.builder.counted(&self.sizes_with(axis, length), slice),
            };
        }
        self.builder.build(|g| g.slice_axis(self.value, axis, start, step, length))
    }

    pub fn reverse(self, axis: usize) -> Built<'g> {
        let size = self.size(axis);
        self.window(axis, &(size.clone() - 1), -1, &size)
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
        if self.is_counted() || indices.is_counted() {
            return self.gather_counted_elements(axis, indices);
        }
        self.builder.build(|g| g.gather_elements(self.value, indices.value, axis))
    }

    /// The listed positions of a fixed axis as a slice, if they are one.
    pub fn evenly_spaced(self, axis: usize, positions: &[i64]) -> Option<Built<'g>> {
        let (start, step) = graphshot_ir::even_spacing(positions)?;
        Some(self.slice(axis, start, step, positions.len()))
    }

    /// The i64 positions along one of this value's axes, shaped to broadcast against it.
    pub fn positions(self, axis: usize) -> Built<'g> {
        if self.size(axis).varies() {
            return self.builder.count_up(&self.size(axis))?.along(axis, self);
        }
        self.builder.positions(&self.capacities(), axis)
    }
}
