//! Ops that are defined by their expansion into the core.

mod activation;
mod arithmetic;
mod boxes;
mod draw;
mod einsum;
mod fourier;
mod linear;
mod movement;
mod norm;
mod order;
mod window;

use crate::infer::require;
use crate::resample::Filter;
use crate::{Binary, DType, Graph, TensorType, TypeError, Value, Window, broadcast_shapes};
pub use draw::Distribution;
pub use movement::Border;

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
    Rsqrt,
    /// `(y, x)`.
    Atan2,
    /// The remainder that has the divisor's sign.
    Mod,
    /// The operands broadcast, and `axis` is one of the result's.
    Stack {
        axis: usize,
    },
    /// Element `i` goes to `i + shift`, and those that pass one end come in at the other.
    Roll {
        shift: isize,
        axis: usize,
    },
    /// Pads with the operand's own elements.
    Extend {
        border: Border,
        before: Vec<usize>,
        after: Vec<usize>,
    },
    /// `size` has the new extents of the last axes.
    Resize {
        size: Vec<usize>,
        filter: Filter,
        align_corners: bool,
        antialias: bool,
    },
    Einsum {
        equation: String,
    },
    /// `(boxes: [..., N, 4], scores: [..., N])`. Two i64 results: `count` positions, the best first
    /// and then -1, and how many of them are boxes.
    Nms {
        count: usize,
        overlap: f64,
        threshold: f64,
    },
    /// `(a: [..., N, N], b)`, where `b` is `[..., N, K]`, `[N]`, or a vector for each matrix.
    Solve,
    /// Like [`Self::Solve`], and reads one triangle of `a`.
    SolveTriangular {
        lower: bool,
    },
    /// The lower factor, from the lower triangle.
    Cholesky,
    /// `(real, imaginary)`, and two such results. The inverse divides by the length.
    Fourier {
        axes: Vec<usize>,
        inverse: bool,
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
            Self::Rsqrt => "rsqrt",
            Self::Atan2 => "atan2",
            Self::Mod => "mod",
            Self::Stack { .. } => "stack",
            Self::Roll { .. } => "roll",
            Self::Extend { border: Border::Edge, .. } => "pad_edge",
            Self::Extend { border: Border::Wrap, .. } => "pad_wrap",
            Self::Extend { border: Border::Reflect, .. } => "pad_reflect",
            Self::Resize { .. } => "resize",
            Self::Einsum { .. } => "einsum",
            Self::Nms { .. } => "nms",
            Self::Solve => "solve",
            Self::SolveTriangular { .. } => "solve_triangular",
            Self::Cholesky => "cholesky",
            Self::Fourier { inverse: false, .. } => "fft",
            Self::Fourier { inverse: true, .. } => "ifft",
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
            (Self::Rsqrt, &[x]) => widened(g, x, arithmetic::rsqrt),
            (Self::Atan2, &[y, x]) => {
                return both_widened(g, [y, x], |g, [y, x]| Ok(vec![arithmetic::atan2(g, y, x)?]));
            }
            (Self::Mod, &[x, divisor]) => arithmetic::modulo(g, x, divisor),
            (Self::Stack { axis }, [_, ..]) => movement::stack(g, operands, *axis),
            (Self::Roll { shift, axis }, &[x]) => movement::roll(g, x, *shift, *axis),
            (Self::Extend { border, before, after }, &[x]) => {
                movement::extend(g, x, *border, before, after)
            }
            (Self::Resize { size, filter, align_corners, antialias }, &[x]) => {
                movement::resize(g, x, size, *filter, *align_corners, *antialias)
            }
            (Self::Einsum { equation }, _) => einsum::einsum(g, equation, operands),
            (Self::Nms { count, overlap, threshold }, &[boxes, scores]) => {
                let [boxes, scores] =
                    [boxes, scores].map(|x| cast_float(g, x, g.dtype(x).arithmetic()));
                return boxes::suppress(g, boxes?, scores?, *count, *overlap, *threshold);
            }
            (Self::Solve, &[a, b]) => {
                return both_widened(g, [a, b], |g, [a, b]| Ok(vec![linear::solve(g, a, b)?]));
            }
            (Self::SolveTriangular { lower }, &[a, b]) => {
                let solve = |g: &mut Graph, [a, b]: [Value; 2]| {
                    Ok(vec![linear::solve_triangular(g, a, b, *lower)?])
                };
                return both_widened(g, [a, b], solve);
            }
            (Self::Cholesky, &[a]) => widened(g, a, linear::cholesky),
            (Self::Fourier { axes, inverse }, &[real, imaginary]) => {
                return both_widened(g, [real, imaginary], |g, z| {
                    fourier::fourier(g, z, axes, *inverse)
                });
            }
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

/// Like [`widened`], for two floats of one type.
fn both_widened(
    g: &mut Graph,
    operands: [Value; 2],
    body: impl FnOnce(&mut Graph, [Value; 2]) -> Expanded<Vec<Value>>,
) -> Expanded<Vec<Value>> {
    let [dtype, other] = operands.map(|x| g.dtype(x));
    require!(dtype == other, "the element types {dtype} and {other} differ; cast one");
    let [a, b] = operands.map(|x| cast_float(g, x, dtype.arithmetic()));
    body(g, [a?, b?])?.into_iter().map(|result| Ok(g.cast(result, dtype)?)).collect()
}

fn select_or(g: &mut Graph, condition: Value, x: Value, otherwise: f64) -> Expanded {
    let otherwise = g.scalar(g.dtype(x), otherwise);
    Ok(g.select(condition, x, otherwise)?)
}

fn reciprocal(g: &mut Graph, x: Value) -> Expanded {
    let one = g.scalar(g.dtype(x), 1.0);
    Ok(g.binary(Binary::Div, one, x)?)
}

fn common_shape<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Expanded<Vec<usize>> {
    shapes.into_iter().try_fold(Vec::new(), |common, shape| {
        let misfit = || format!("the shapes {common:?} and {shape:?} do not broadcast").into();
        broadcast_shapes(&common, shape).ok_or_else(misfit)
    })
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
