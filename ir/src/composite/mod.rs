//! Ops that are defined by their expansion into the core.

mod activation;
mod draw;
mod norm;
mod order;
mod window;

use crate::infer::require;
use crate::{Binary, DType, Graph, TensorType, TypeError, Value, Window};
pub use draw::Distribution;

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
    /// `(seed, stream)`, one i64 each: random numbers, which those two decide.
    Draw {
        kind: Distribution,
        ty: TensorType,
    },
}

impl Composite {
    /// The op's name in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Self::BatchNorm { .. } => "batch_norm",
            Self::LayerNorm { .. } => "layer_norm",
            Self::Softmax { .. } => "softmax",
            Self::LogSoftmax { .. } => "log_softmax",
            Self::Gelu { .. } => "gelu",
            Self::Silu => "silu",
            Self::Clip => "clip",
            Self::Mean { .. } => "mean",
            Self::AveragePool { .. } => "average_pool",
            Self::ConvTranspose { .. } => "conv_transpose",
            Self::ArgExtreme { greatest: true, .. } => "argmax",
            Self::ArgExtreme { greatest: false, .. } => "argmin",
            Self::TopK { .. } => "top_k",
            Self::Split { .. } => "split",
            Self::Draw { kind: Distribution::Bits, .. } => "random_bits",
            Self::Draw { kind: Distribution::Uniform, .. } => "uniform",
            Self::Draw { kind: Distribution::Normal, .. } => "normal",
        }
    }

    /// Adds the core nodes that define this op to `graph`, and returns its results.
    pub fn expand(&self, graph: &mut Graph, operands: &[Value]) -> Result<Vec<Value>, TypeError> {
        self.define(graph, operands).map_err(|Refusal(reason)| {
            let types: Vec<_> = operands.iter().map(|&value| graph.ty(value)).collect();
            TypeError::new(self.name(), &types, reason)
        })
    }

    /// The expansion, as a graph whose inputs and outputs are this op's operands and results.
    pub(crate) fn body(&self, operands: &[&TensorType]) -> Result<Graph, TypeError> {
        let mut body = Graph::new(self.name());
        let inputs = operands.iter().map(|&ty| body.add_input("operand", ty.clone()));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        for result in self.expand(&mut body, &inputs)? {
            body.add_output("result", result);
        }
        Ok(body)
    }

    pub(crate) fn infer(&self, operands: &[&TensorType]) -> Result<Vec<TensorType>, TypeError> {
        let body = self.body(operands)?;
        Ok(body.outputs().iter().map(|port| body.ty(port.value).clone()).collect())
    }

    fn define(&self, g: &mut Graph, operands: &[Value]) -> Expanded<Vec<Value>> {
        let result = match (self, operands) {
            (Self::BatchNorm { epsilon }, &[x, scale, shift, mean, variance]) => {
                norm::batch_norm(g, x, [scale, shift, mean, variance], *epsilon)
            }
            (Self::LayerNorm { axis, epsilon }, &[x, scale, shift]) => {
                widened(g, x, |g, x| norm::layer_norm(g, x, [scale, shift], *axis, *epsilon))
            }
            (Self::Softmax { axis }, &[x]) => widened(g, x, |g, x| norm::softmax(g, x, *axis)),
            (Self::LogSoftmax { axis }, &[x]) => {
                widened(g, x, |g, x| norm::log_softmax(g, x, *axis))
            }
            (Self::Gelu { tanh }, &[x]) => widened(g, x, |g, x| activation::gelu(g, x, *tanh)),
            (Self::Silu, &[x]) => widened(g, x, activation::silu),
            (Self::Clip, &[x, low, high]) => {
                let raised = g.binary(Binary::Max, x, low)?;
                Ok(g.binary(Binary::Min, raised, high)?)
            }
            (Self::Mean { axes }, &[x]) => norm::mean(g, x, axes),
            (Self::AveragePool { size, window, count_padding }, &[x]) => {
                widened(g, x, |g, x| window::average_pool(g, x, size, window, *count_padding))
            }
            (Self::ConvTranspose { window, groups, extra }, &[x, weights]) => {
                window::conv_transpose(g, x, weights, window, *groups, extra)
            }
            (Self::ArgExtreme { axis, greatest, last }, &[x]) => {
                order::arg_extreme(g, x, *axis, *greatest, *last)
            }
            (Self::TopK { axis, count, greatest }, &[x]) => {
                return order::top_k(g, x, *axis, *count, *greatest);
            }
            (Self::Draw { kind, ty }, &[seed, stream]) => draw::draw(g, [seed, stream], *kind, ty),
            (Self::Split { axis, sizes }, &[x]) => return split(g, x, *axis, sizes),
            _ => Err(format!("it does not take {} operands", operands.len()).into()),
        };
        Ok(vec![result?])
    }
}

/// Why a composite does not fit its operands.
struct Refusal(String);

impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self(reason)
    }
}

impl From<TypeError> for Refusal {
    fn from(error: TypeError) -> Self {
        Self(error.reason)
    }
}

type Expanded<T = Value> = Result<T, Refusal>;

/// Applies `body` to the float `x` in its arithmetic type, and rounds once at the end.
fn widened(g: &mut Graph, x: Value, body: impl FnOnce(&mut Graph, Value) -> Expanded) -> Expanded {
    let dtype = g.dtype(x);
    let wide = cast_float(g, x, dtype.arithmetic())?;
    let result = body(g, wide)?;
    Ok(g.cast(result, dtype)?)
}

fn cast_float(g: &mut Graph, x: Value, dtype: DType) -> Expanded {
    require!(g.dtype(x).is_float(), "it takes floats, not {}", g.dtype(x));
    Ok(g.cast(x, dtype)?)
}

fn extent(g: &Graph, x: Value, axis: usize) -> Expanded<usize> {
    Ok(crate::infer::extent_of(g.ty(x), axis)?)
}

fn split(g: &mut Graph, x: Value, axis: usize, sizes: &[usize]) -> Expanded<Vec<Value>> {
    let extent = extent(g, x, axis)?;
    let total = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
    require!(!sizes.is_empty() && total == extent, "the sizes {sizes:?} must add up to {extent}");
    let (mut parts, mut start) = (Vec::new(), 0);
    for &size in sizes {
        parts.push(g.slice_axis(x, axis, start, 1, size)?);
        start += size;
    }
    Ok(parts)
}
