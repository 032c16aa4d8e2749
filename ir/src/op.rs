//! The ops. Their documentation is the contract that the interpreter and the kernels both keep.

use std::path::PathBuf;
use std::sync::Arc;

use crate::sparse::Pattern;
use crate::{Composite, DType, Region, Tensor, TensorType, UserKernel};

/// An operation, with its attributes. Axes are counted from zero, and are never negative.
///
/// All but [`Op::Composite`] are the core, which the back ends implement.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Constant(Constant),
    /// Seeded, normally distributed floats with mean zero and deviation `scale`.
    Random {
        ty: TensorType,
        seed: u64,
        scale: f64,
    },
    /// The i64 vector 0, 1, ... `length - 1`.
    Iota {
        length: usize,
    },

    Unary(Unary),
    /// Both operands have one element type, and broadcast as in NumPy.
    Binary(Binary),
    /// `(condition, if_true, if_false)`, which all broadcast.
    Select,
    /// Floats round to nearest; f64 and integers reach the 16-bit floats through f32. From a float
    /// to an integer it truncates and saturates, and NaN gives 0. Between integers it wraps.
    /// To bool it is `x != 0`.
    Cast(DType),
    /// Rounds an f32 to the precision of `dtype`, where F32 stands for TF32, and leaves it an f32.
    /// With an `overflow`, a finite number that becomes infinite fails the run. It is for the
    /// interpreter alone, to round where a plan does.
    Narrow {
        dtype: DType,
        overflow: Option<Arc<Overflow>>,
    },
    /// From f32 to the u8 that stands for the nearest 8-bit float, in the format E4M3. Whatever lies
    /// beyond its largest number, which is 448, becomes that.
    ToFp8,
    FromFp8,
    /// Maps i32 or i64 indices in `-extent..extent` to i64 ones in `0..extent`. Others fail the run.
    WrapIndex {
        extent: usize,
    },
    /// Maps true to the i64 zero. False fails the run with this message.
    Assert(Arc<str>),

    Reshape {
        shape: Vec<usize>,
    },
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Transpose {
        order: Vec<usize>,
    },
    Broadcast {
        shape: Vec<usize>,
    },
    /// On each axis, element `i` of the result is element `start + i * step` of the operand.
    Slice {
        starts: Vec<usize>,
        steps: Vec<isize>,
        shape: Vec<usize>,
    },
    /// `(x, fill)`, where `fill` has rank zero.
    Pad {
        before: Vec<usize>,
        after: Vec<usize>,
    },
    Concat {
        axis: usize,
    },
    /// `(data, indices)`: the indices' axes take the place of `axis`. They wrap as in `WrapIndex`.
    Gather {
        axis: usize,
    },

    /// `(data, indices, updates)`, of one rank. Each update goes to its own position in `data`, but
    /// for `axis`, where its index says. Updates apply in order, and replace where `combine` is `None`.
    Scatter {
        axis: usize,
        combine: Option<Reduction>,
    },
    /// The reduced axes, which are sorted, stay with extent one.
    Reduce {
        kind: Reduction,
        axes: Vec<usize>,
    },
    /// The inclusive running reduction along an axis.
    Scan {
        kind: Reduction,
        axis: usize,
    },
    /// The i64 positions that sort an axis. It is stable, and NaN is greater than every number.
    ArgSort {
        axis: usize,
        descending: bool,
    },

    /// `(x: [N, C, ...], weights: [K, C / groups, ...])`, on floats. Padding is zero.
    Conv {
        window: Window,
        groups: usize,
    },
    /// `([..., M, K], [..., K, N])`, where the leading axes broadcast.
    MatMul,
    /// `(x: [columns] or [columns, K], values: [entries])`, in f32 or f64: the matrix with this
    /// pattern and those values, times `x`.
    SparseMatMul(Arc<Pattern>),
    /// Reduces windows of `size` over `[N, C, ...]`. Padding takes no part.
    Pool {
        kind: Reduction,
        size: Vec<usize>,
        window: Window,
    },

    /// One result of a user's kernel. The nodes for its results share one launch.
    Kernel {
        kernel: Arc<UserKernel>,
        result: usize,
    },

    /// `(condition, carried..., invariants...)`. While the condition holds, the body takes all but
    /// the condition, and gives the next condition and the next carried values. The results are the
    /// last carried values. A condition that still holds after `limit` trips fails the run.
    While {
        body: Region,
        limit: usize,
    },
    /// `(condition, inputs...)`: the outputs of the first side if it holds, else those of the second.
    If {
        sides: [Region; 2],
    },

    Composite(Composite),
}

/// What a user is told when a value is too large for the type that it is narrowed to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overflow {
    pub message: String,
    /// The names of the nodes to keep in f32.
    pub cure: Vec<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Constant {
    pub tensor: Tensor,
    /// Where it was read from, which is printed in place of the elements.
    pub source: Option<WeightSource>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightSource {
    pub file: PathBuf,
    pub name: String,
    /// Whether a refit may change the elements, so that no pass may rely on them.
    pub is_replaceable: bool,
}

impl Op {
    /// The name of the weight that it is, if a refit may replace that.
    pub fn replaceable_weight(&self) -> Option<&str> {
        let Self::Constant(Constant { source: Some(source), .. }) = self else { return None };
        source.is_replaceable.then_some(&source.name)
    }
}

/// How a filter moves over the spatial axes. Each list has one entry for each of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
}

impl Window {
    /// Unit strides and dilations, and no padding.
    pub fn unit(rank: usize) -> Self {
        let (ones, zeros) = (vec![1; rank], vec![0; rank]);
        Self { strides: ones.clone(), dilations: ones, before: zeros.clone(), after: zeros }
    }
}

/// An empty reduction gives the identity: 0, 1, or the type's far end, which for floats is infinite.
/// `Max` and `Min` pass NaN on, and on bool are "any" and "all". 16-bit floats accumulate in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
}

impl Reduction {
    /// The op that combines two elements.
    pub fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Prod => Binary::Mul,
            Self::Max => Binary::Max,
            Self::Min => Binary::Min,
        }
    }

    /// The identity, which [`Element::from_f64`](crate::Element::from_f64) makes exact for `dtype`.
    pub fn identity(self, dtype: DType) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Prod => 1.0,
            Self::Max if dtype == DType::Bool => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}

macro_rules! named {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident $name:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $($variant),*
        }

        impl $enum {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }
        }
    };
}

named! {
    /// `Neg`, `Abs`, `Sign` and `Relu` take any number, and integers wrap. `Not` is logical on bool
    /// and bitwise on integers. The rest take floats. `Round` sends halves to even. `Sign` leaves
    /// zeros and NaN as they are, and `Relu` is `max(x, 0)`.
    Unary {
        Neg "neg", Abs "abs", Sign "sign", Relu "relu", Not "not",
        Floor "floor", Ceil "ceil", Round "round",
        Sqrt "sqrt", Exp "exp", Expm1 "expm1", Log "log", Log1p "log1p", Erf "erf", Sigmoid "sigmoid",
        Sin "sin", Cos "cos", Tan "tan", Asin "asin", Acos "acos", Atan "atan",
        Sinh "sinh", Cosh "cosh", Tanh "tanh", Asinh "asinh", Acosh "acosh", Atanh "atanh",
    }
}

named! {
    /// Integers wrap. `Div` and `Rem` truncate, and give 0 for an integer divisor of 0. An integer
    /// to a negative power is 0, unless it is 1 or -1. `Min` and `Max` pass NaN on, and hold -0.0 to
    /// be less than 0.0. `And`, `Or` and `Xor` take bool or integers. A shift by a negative count,
    /// or by the width or more, shifts everything out. Comparisons give bool.
    Binary {
        Add "add", Sub "sub", Mul "mul", Div "div", Rem "rem", Pow "pow", Min "min", Max "max",
        And "and", Or "or", Xor "xor", Shl "shl", Shr "shr",
        Eq "eq", Ne "ne", Lt "lt", Le "le", Gt "gt", Ge "ge",
    }
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}

impl Op {
    /// The op's name in the text form.
    pub fn name(&self) -> &'static str {
        let pick = |kind: &Reduction, names: [&'static str; 4]| names[*kind as usize];
        match self {
            Self::Constant(_) => "constant",
            Self::Random { .. } => "random",
            Self::Iota { .. } => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Select => "select",
            Self::Cast(_) => "cast",
            Self::Narrow { .. } => "narrow",
            Self::ToFp8 => "to_fp8",
            Self::FromFp8 => "from_fp8",
            Self::WrapIndex { .. } => "wrap_index",
            Self::Assert(_) => "assert",
            Self::Reshape { .. } => "reshape",
            Self::Transpose { .. } => "transpose",
            Self::Broadcast { .. } => "broadcast",
            Self::Slice { .. } => "slice",
            Self::Pad { .. } => "pad",
            Self::Concat { .. } => "concat",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Reduce { kind, .. } => pick(kind, ["sum", "prod", "reduce_max", "reduce_min"]),
            Self::Scan { kind, .. } => pick(kind, ["cumsum", "cumprod", "cummax", "cummin"]),
            Self::ArgSort { .. } => "argsort",
            Self::Conv { .. } => "conv",
            Self::SparseMatMul(_) => "sparse_matmul",
            Self::MatMul => "matmul",
            Self::Pool { kind, .. } => {
                pick(kind, ["sum_pool", "prod_pool", "max_pool", "min_pool"])
            }
            Self::Kernel { .. } => "kernel",
            Self::While { .. } => "while",
            Self::If { .. } => "if",
            Self::Composite(op) => op.name(),
        }
    }

    /// Whether each element of the result depends on just that element of the broadcast operands.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Self::Unary(_)
                | Self::Binary(_)
                | Self::Select
                | Self::Cast(_)
                | Self::Narrow { .. }
                | Self::ToFp8
                | Self::FromFp8
                | Self::WrapIndex { .. }
                | Self::Assert(_)
        )
    }

    /// Whether each element of the result is one of its only operand's, whatever the data.
    pub fn is_view(&self) -> bool {
        matches!(
            self,
            Self::Reshape { .. }
                | Self::Transpose { .. }
                | Self::Broadcast { .. }
                | Self::Slice { .. }
        )
    }

    /// Whether it is a convolution or a matrix product.
    pub fn is_product(&self) -> bool {
        matches!(self, Self::Conv { .. } | Self::MatMul)
    }

    /// Whether it takes indices from the data, or checks it, and so can fail the run.
    pub fn checks_indices(&self) -> bool {
        matches!(
            self,
            Self::Gather { .. } | Self::Scatter { .. } | Self::WrapIndex { .. } | Self::Assert(_)
        )
    }
}
