//! Convolutions and matrix products, both seen as batches of `[rows, depth] × [depth, columns]`.
//! That is a GEMM, whose M, K and N are the rows, the depth and the columns.

use std::fmt;

use graphshot_ir::{DType, Graph, Op, Value, Window};

use super::Code;
use crate::index::maps::channels_last;
use crate::index::{Condition, Index, maps};

#[derive(Clone, Copy, Debug)]
pub struct Product<'g> {
    graph: &'g Graph,
    pub result: Value,
    pub left: Value,
    pub right: Value,
    /// A matrix product has no window.
    pub window: Option<&'g Window>,
    /// A convolution's groups, or the leading axes of a product whose right operand has some.
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    /// The depth is `channels * taps`.
    pub channels: usize,
    pub taps: usize,
    /// If it multiplies bytes: what those of `left` stand for. Those of `right` are of the same kind.
    pub bytes: Option<Code>,
    /// Whether its weights are quantized in a way that only a loader can unpack.
    pub has_loose_codes: bool,
}

/// How a convolution's channels and taps lie along the depth. Places that only fill a pitch hold
/// zeros: with 3 channels and a pitch of 4, the depth is `r g b 0 r g b 0 ...`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DepthOrder {
    /// Tap by tap, each with its channels in `pitch` places.
    Channels { pitch: usize },
    /// Channel by channel, each row of the filter in `pitch` places.
    FilterRows { pitch: usize },
}

/// A place along the depth.
pub struct Term {
    pub channel: Index,
    pub tap: Vec<Index>,
    /// Where this does not hold the place is padding, and the coordinates are only safe to read.
    pub is_real: Condition,
}

impl<'g> Product<'g> {
    /// A product of fewer multiplications than this is not worth a tile.
    pub const TINY: usize = 1 << 13;
    /// A product of so few rows is a few matrix-vector products, bound by reading its weights.
    pub const FEW_ROWS: usize = 4;
    /// Up to so many rows take hardly longer than one, if each weight is read once for all.
    pub const GEMV_ROWS: usize = 16;

    pub fn of(graph: &'g Graph, result: Value) -> Option<Self> {
        let node = graph.producer(result)?;
        let &[left, right] = &node.operands[..] else { return None };
        let (shape, weights) = (graph.shape(result), graph.shape(right));
        let count = |axes: &[usize]| axes.iter().product::<usize>();
        let (window, batch, columns, channels, taps) = match &node.op {
            Op::Conv { window, groups } => {
                (Some(window), *groups, shape[1] / groups, weights[1], count(&weights[2..]))
            }
            Op::MatMul => {
                let (leading, matrix) = weights.split_at(weights.len() - 2);
                let batch = if count(leading) == 1 { 1 } else { count(&shape[..shape.len() - 2]) };
                (None, batch, matrix[1], matrix[0], 1)
            }
            _ => return None,
        };
        let rows = count(shape) / (batch * columns);
        Some(Self {
            graph,
            result,
            left,
            right,
            window,
            batch,
            rows,
            columns,
            channels,
            taps,
            bytes: None,
            has_loose_codes: false,
        })
    }

    pub fn depth(&self) -> usize {
        self.channels * self.taps
    }

    /// The extents of a convolution's filter.
    pub fn filter(&self) -> &'g [usize] {
        if self.window.is_some() { &self.graph.shape(self.right)[2..] } else { &[] }
    }

    /// Whether it is a few rows times one matrix of weights, as in decoding, and has the columns to
    /// keep blocks busy that each take the whole depth. `is_constant` is by value.
    pub fn is_gemv(&self, is_constant: &[bool]) -> bool {
        self.window.is_none()
            && (self.bytes, self.has_loose_codes) == (None, false)
            && self.batch == 1
            && self.rows <= Self::GEMV_ROWS
            && is_constant[self.right.index()]
            && self.graph.dtype(self.result).arithmetic() == DType::F32
            && self.columns >= if self.depth() > 4096 { 512 } else { 32 }
            && self.depth() >= 64
            && self.depth() * self.columns >= 1 << 14
    }

    /// Whether the tensor cores would be quicker on its operands as bytes, if they are bytes.
    pub fn suits_bytes(&self, is_constant: &[bool]) -> bool {
        is_constant[self.right.index()]
            && !is_constant[self.left.index()]
            && !self.is_gemv(is_constant)
            && (self.window.is_some() || self.graph.ty(self.right).rank() == 2)
            && self.channels.min(self.columns) >= 16
            // Their sum then fits i32.
            && self.depth() <= 1 << 15
    }

    /// Whether a thread ends with the sums of two neighbouring columns, and so can combine them.
    pub fn pairs_columns(&self, is_constant: &[bool]) -> bool {
        !self.is_thin() || self.is_gemv(is_constant)
    }

    /// Whether tiles would be mostly empty, so that each result is better summed by itself.
    pub fn is_thin(&self) -> bool {
        if self.bytes.is_some() {
            return false;
        }
        let is_grouped = self.window.is_some() && self.batch > 1;
        let is_narrow = self.window.is_some()
            && self.columns.max(self.channels) <= 8
            && self.columns * self.depth() <= 256;
        !self.graph.dtype(self.result).is_float()
            || self.has_few_rows()
            || self.has_few_columns()
            || (is_grouped && self.columns < 16)
            || is_narrow
            || (self.rows * self.columns).saturating_mul(self.depth()) < Self::TINY
    }

    pub fn has_few_rows(&self) -> bool {
        self.rows <= Self::FEW_ROWS
    }

    /// Whether it is a few matrix-vector products, with the vectors on the right.
    pub fn has_few_columns(&self) -> bool {
        self.window.is_none() && self.columns <= Self::FEW_ROWS
    }

    /// Whether several tiles read each part of the right operand.
    pub fn reuses_right(&self) -> bool {
        !self.is_thin() && self.rows > 128
    }

    /// Whether it is a convolution like those on images, whose channels fill no vector.
    pub fn has_few_channels(&self) -> bool {
        self.taps > 1 && self.channels * self.batch <= 4
    }

    /// Whether the two can be summed in one set of accumulators.
    pub fn can_share_sums_with(&self, other: &Self) -> bool {
        let form =
            |p: &Self| (p.window.is_some(), p.batch, p.is_thin(), p.bytes, p.graph.ty(p.result));
        form(self) == form(other)
    }

    /// The order of the axes of its result and its left operand that suits it, slowest first.
    pub fn axis_order(&self, rank: usize) -> Vec<usize> {
        if self.window.is_some() { channels_last(rank) } else { (0..rank).collect() }
    }

    pub fn dense_order(&self) -> DepthOrder {
        DepthOrder::Channels { pitch: self.channels }
    }

    pub fn padded_depth(&self, order: DepthOrder) -> usize {
        match order {
            DepthOrder::Channels { pitch } => self.taps * pitch,
            DepthOrder::FilterRows { pitch } => self.depth() / self.filter_width() * pitch,
        }
    }

    pub fn filter_width(&self) -> usize {
        self.filter().last().copied().unwrap_or(1)
    }

    /// The term at any position, within the padded depth or not.
    pub fn term(&self, order: DepthOrder, position: &Index) -> Term {
        let (depth, filter) = (self.padded_depth(order), self.filter());
        let (DepthOrder::Channels { pitch } | DepthOrder::FilterRows { pitch }) = order;
        let (outer, inner) = position.confined(depth).div_rem(pitch);
        let real = match order {
            DepthOrder::Channels { .. } => self.channels,
            DepthOrder::FilterRows { .. } => self.filter_width(),
        };
        let is_real = Condition::within(position, depth).and(&Condition::below(&inner, real));
        let inner = inner.confined(real);
        match order {
            DepthOrder::Channels { .. } => {
                Term { channel: inner, tap: maps::unravel(&outer, filter), is_real }
            }
            DepthOrder::FilterRows { .. } => {
                let (channel, row) = outer.div_rem(self.taps / real);
                let mut tap = maps::unravel(&row, &filter[..filter.len() - 1]);
                tap.push(inner);
                Term { channel, tap, is_real }
            }
        }
    }

    /// The coordinates of a result.
    pub fn result_point(&self, batch: &Index, row: &Index, column: &Index) -> Vec<Index> {
        let shape = self.graph.shape(self.result);
        let order = self.axis_order(shape.len());
        let (column_axis, row_axes) = order.split_last().expect("a product has axes");
        let (row, column) = match self.window {
            Some(_) => (row.clone(), batch.clone() * self.columns + column),
            None => (batch.clone() * self.rows + row, column.clone()),
        };
        let mut point = maps::unravel_in(&row, shape, row_axes);
        point[*column_axis] = column;
        point
    }

    /// The left factor of a result's term. A convolution's may lie in the padding.
    pub fn left_point(&self, result: &[Index], term: &Term) -> Vec<Index> {
        match self.window {
            Some(window) => {
                let channel = result[1].div_rem(self.columns).0 * self.channels + &term.channel;
                let mut point = vec![result[0].clone(), channel];
                point.extend(maps::under_window(window, &result[2..], &term.tap));
                point
            }
            None => self.matrix_point(self.left, result, result.len() - 1, term),
        }
    }

    pub fn right_point(&self, result: &[Index], term: &Term) -> Vec<Index> {
        match self.window {
            Some(_) => [&[result[1].clone(), term.channel.clone()], &term.tap[..]].concat(),
            None => self.matrix_point(self.right, result, result.len() - 2, term),
        }
    }

    fn matrix_point(&self, x: Value, result: &[Index], axis: usize, term: &Term) -> Vec<Index> {
        let mut point = result.to_vec();
        point[axis] = term.channel.clone();
        maps::broadcast(&point, self.graph.shape(x))
    }
}

impl fmt::Display for Product<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, rows, columns, channels, .. } = self;
        write!(f, "{batch}x{rows}x{columns}x{channels}")?;
        match self.window {
            Some(window) => write!(f, " filter {:?} by {:?}", self.filter(), window.strides),
            None => Ok(()),
        }
    }
}
