//! Ops that are defined by their expansion into the core.

use crate::{Graph, TensorType, TypeError, Value, Window};

/// An op that people write, and that lowering replaces with core ops.
#[derive(Clone, Debug, PartialEq)]
pub enum Composite {
    /// `(x, scale, shift, mean, variance)`, with channels on axis 1.
    BatchNorm {
        epsilon: f64,
    },
    /// `(x, scale, shift)`, normalised over `axis` and all after it.
    LayerNorm {
        axis: usize,
        epsilon: f64,
    },
    Softmax {
        axis: usize,
    },
    LogSoftmax {
        axis: usize,
    },
    Gelu {
        tanh: bool,
    },
    Silu,
    /// `(x, low, high)`.
    Clip,
    /// The reduced axes stay with extent one.
    Mean {
        axes: Vec<usize>,
    },
    /// With `count_padding`, the divisor is the window's size.
    AveragePool {
        size: Vec<usize>,
        window: Window,
        count_padding: bool,
    },
    /// `(x: [N, C, ...], weights: [C, K / groups, ...])`. The window's padding is cut from the
    /// result, after `extra` has been added to the end of each spatial axis.
    ConvTranspose {
        window: Window,
        groups: usize,
        extra: Vec<usize>,
    },
    /// The i64 position of the greatest or least element; the axis stays with extent one.
    ArgExtreme {
        axis: usize,
        greatest: bool,
        last: bool,
    },
    /// Two results: the values, in order, and their i64 positions.
    TopK {
        axis: usize,
        count: usize,
        greatest: bool,
    },
    /// One result for each size.
    Split {
        axis: usize,
        sizes: Vec<usize>,
    },
}

impl Composite {
    pub fn name(&self) -> &'static str {
        todo!()
    }

    /// Adds the core nodes that define this op to `graph`, and returns its results.
    pub fn expand(&self, _graph: &mut Graph, _operands: &[Value]) -> Result<Vec<Value>, TypeError> {
        todo!()
    }

    pub(crate) fn infer(&self, _operands: &[&TensorType]) -> Result<Vec<TensorType>, TypeError> {
        todo!()
    }
}
