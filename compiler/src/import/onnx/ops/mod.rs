//! The table of ONNX ops. It drives the importer, and docs/onnx.md is generated from it.

mod activation;
pub mod attention;
mod bits;
mod boxes;
pub mod contrib;
mod elementwise;
mod index;
mod integer;
pub mod legacy;
mod loss;
mod norm;
mod packing;
mod patches;
mod product;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
pub mod rows;
mod sample;
mod selection;
mod shape;
mod signal;
mod stateful;
mod suppression;
mod window;

use graphshot_ir::{Binary as B, Distribution, Reduction as R, Unary as U};

use super::error::{Lowered, invalid, require, unsupported};
use super::format::Format;
use super::proto::is_standard;
use super::site::Site;
use super::val::{Built, Val};
use Lower::{Binary, Float, Holding, Many, Nested, One, Unary, Variadic};

type Results<'a> = Lowered<Vec<Val<'a>>>;

/// How an op becomes IR.
#[derive(Clone, Copy)]
pub enum Lower {
    Unary(U),
    Binary(B),
    /// Combines any number of inputs.
    Variadic(B),
    /// A formula of the first input. 16-bit floats go through it in f32, and round once.
    Float(for<'a> fn(Site<'a>, Val<'a>) -> Built<'a>),
    One(fn(Site) -> Built),
    Many(fn(Site) -> Results),
    /// Has subgraphs, which only the walk can import.
    Nested(Control),
    /// Takes or gives sequences or optionals, which only the walk knows of.
    Holding(Container),
}

#[derive(Clone, Copy)]
pub enum Control {
    If,
    Loop,
    Scan,
    SequenceMap,
    FlexAttention,
}

#[derive(Clone, Copy)]
pub enum Container {
    Same,
    Element,
    HasElement,
    At,
    Concat,
    Construct,
    Erase,
    Insert,
    Length,
    Split,
}

impl Lower {
    pub fn apply(self, s: Site) -> Results {
        let result = match self {
            Unary(op) => s.input(0)?.unary(op),
            Binary(op) => s.input(0)?.binary(op, s.input(1)?),
            Variadic(op) => elementwise::variadic(s, op),
            Float(formula) => {
                let x = s.input(0)?;
                require!(x.dtype().is_float(), "it takes floats, not {}", x.ty());
                x.widened(|x| formula(s, x))
            }
            One(lower) => lower(s),
            Many(lower) => return lower(s),
            Nested(_) | Holding(_) => Err(invalid!("it needs more than tensors")),
        };
        Ok(vec![result?])
    }
}

pub fn find(domain: &str, op: &str) -> Lowered<Lower> {
    let tables: &[_] = match domain {
        _ if is_standard(domain) => &[SUPPORTED, contrib::IN_STANDARD_DOMAIN],
        PREVIEW_DOMAIN => &[PREVIEW],
        contrib::DOMAIN => &[contrib::SUPPORTED],
        _ => Err(unsupported!(
            "graphshot does not know the domain {domain}. Export the model with standard ops only, or \
             define the function `{domain}.{op}` in a file for --custom-ops"
        ))?,
    };
    let mut rows = tables.iter().copied().flatten().flat_map(|(_, rows)| rows.iter());
    if let Some(&(_, lower)) = rows.find(|(name, _)| *name == op) {
        return Ok(lower);
    }
    Err(unsupported!("{NOT_IMPLEMENTED}"))
}

/// Refuses elements of a [`Format`] to an op that would take them for the type that holds them.
/// An op that only moves them passes their format on.
pub fn format_of_results(s: Site) -> Lowered<Option<Format>> {
    let Some(format) = s.inputs.iter().flatten().find_map(|x| x.format()) else { return Ok(None) };
    match &*s.node.op {
        "Concat" | "Expand" | "Flatten" | "Gather" | "Identity" | "Reshape" | "Slice" | "Split"
        | "Squeeze" | "Tile" | "Transpose" | "Unsqueeze" => Ok(s.input(0)?.format()),
        "Cast"
        | "DequantizeLinear"
        | "GatherBlockQuantized"
        | "QuantizeLinear"
        | "Shape"
        | "Size" => Ok(None),
        _ => Err(format.refusal()),
    }
}

const NOT_IMPLEMENTED: &str =
    "graphshot does not have this op. Export the model with it written in simpler ones";

/// Ops by topic.
pub const SUPPORTED: &[(&str, &[(&str, Lower)])] = &[
    ("Arithmetic", ARITHMETIC),
    ("Logic and bits", LOGIC),
    ("Activations", ACTIVATIONS),
    ("Products", PRODUCTS),
    ("Convolution, pooling and sampling", WINDOWS),
    ("Normalisation", NORMS),
    ("Reductions and losses", REDUCTIONS),
    ("Shapes and constants", SHAPES),
    ("Indexing", INDEXING),
    ("Sizes that depend on the data", SELECTIONS),
    ("Control flow", CONTROL),
    ("Sequences and optionals", CONTAINERS),
    ("Signals", SIGNALS),
    ("Random numbers", RANDOM),
    ("Quantization", QUANTIZATION),
];

/// The domain of the ops that the standard has yet to settle.
pub const PREVIEW_DOMAIN: &str = "ai.onnx.preview";
pub const PREVIEW: &[(&str, &[(&str, Lower)])] =
    &[("Products", &[("FlexAttention", Nested(Control::FlexAttention))])];

const SELECTIONS: &[(&str, Lower)] = &[
    ("Compress", One(selection::compress)),
    ("NonMaxSuppression", One(suppression::non_max_suppression)),
    ("NonZero", One(selection::non_zero)),
    ("Unique", Many(selection::unique)),
];

const CONTROL: &[(&str, Lower)] = &[
    ("GRU", Many(recurrent::gru)),
    ("If", Nested(Control::If)),
    ("LSTM", Many(recurrent::lstm)),
    ("Loop", Nested(Control::Loop)),
    ("RNN", Many(recurrent::rnn)),
    ("Scan", Nested(Control::Scan)),
];

const CONTAINERS: &[(&str, Lower)] = &[
    ("ConcatFromSequence", Holding(Container::Concat)),
    ("Optional", Holding(Container::Same)),
    ("OptionalGetElement", Holding(Container::Element)),
    ("OptionalHasElement", Holding(Container::HasElement)),
    ("SequenceAt", Holding(Container::At)),
    ("SequenceConstruct", Holding(Container::Construct)),
    ("SequenceEmpty", Holding(Container::Construct)),
    ("SequenceErase", Holding(Container::Erase)),
    ("SequenceInsert", Holding(Container::Insert)),
    ("SequenceLength", Holding(Container::Length)),
    ("SequenceMap", Nested(Control::SequenceMap)),
    ("SplitToSequence", Holding(Container::Split)),
];

const SIGNALS: &[(&str, Lower)] = &[
    ("BlackmanWindow", One(|s| signal::cosine_window(s, &[0.42, -0.5, 0.08]))),
    ("DFT", Float(signal::dft)),
    ("HammingWindow", One(signal::hamming_window)),
    ("HannWindow", One(|s| signal::cosine_window(s, &[0.5, -0.5]))),
    ("MelWeightMatrix", One(signal::mel_weight_matrix)),
    ("STFT", Float(signal::stft)),
];

const RANDOM: &[(&str, Lower)] = &[
    ("Bernoulli", One(random::bernoulli)),
    ("Multinomial", One(random::multinomial)),
    ("RandomNormal", One(|s| random::numbers(s, Distribution::Normal))),
    ("RandomNormalLike", One(|s| random::numbers(s, Distribution::Normal))),
    ("RandomUniform", One(|s| random::numbers(s, Distribution::Uniform))),
    ("RandomUniformLike", One(|s| random::numbers(s, Distribution::Uniform))),
];

const QUANTIZATION: &[(&str, Lower)] = &[
    ("ConvInteger", One(integer::conv_integer)),
    ("DequantizeLinear", One(quantize::dequantize_linear)),
    ("DynamicQuantizeLinear", Many(quantize::dynamic_quantize_linear)),
    ("MatMulInteger", One(integer::matmul_integer)),
    ("Pack", One(packing::pack)),
    ("QLinearConv", One(integer::qlinear_conv)),
    ("QLinearMatMul", One(integer::qlinear_matmul)),
    ("QuantizeLinear", One(quantize::quantize_linear)),
    ("Unpack", One(packing::unpack)),
];

const ARITHMETIC: &[(&str, Lower)] = &[
    ("Abs", Unary(U::Abs)),
    ("Acos", Unary(U::Acos)),
    ("Acosh", Unary(U::Acosh)),
    ("Add", Binary(B::Add)),
    ("Asin", Unary(U::Asin)),
    ("Asinh", Unary(U::Asinh)),
    ("Atan", Unary(U::Atan)),
    ("Atanh", Unary(U::Atanh)),
    ("Cast", One(elementwise::cast)),
    ("CastLike", One(|s| s.input(0)?.cast(s.input(1)?.dtype()))),
    ("Ceil", Unary(U::Ceil)),
    ("Cos", Unary(U::Cos)),
    ("Cosh", Unary(U::Cosh)),
    ("Div", Binary(B::Div)),
    ("Erf", Unary(U::Erf)),
    ("Exp", Unary(U::Exp)),
    ("Expm1", Unary(U::Expm1)),
    ("Floor", Unary(U::Floor)),
    ("Log", Unary(U::Log)),
    ("Log1p", Unary(U::Log1p)),
    ("Max", Variadic(B::Max)),
    ("Mean", One(elementwise::mean)),
    ("Min", Variadic(B::Min)),
    ("Mod", One(elementwise::modulo)),
    ("Mul", Binary(B::Mul)),
    ("Neg", Unary(U::Neg)),
    ("Pow", One(elementwise::pow)),
    ("Reciprocal", One(|s| s.input(0)?.reciprocal())),
    ("Round", Unary(U::Round)),
    ("Sign", Unary(U::Sign)),
    ("Sin", Unary(U::Sin)),
    ("Sinh", Unary(U::Sinh)),
    ("Sqrt", Unary(U::Sqrt)),
    ("Sub", Binary(B::Sub)),
    ("Sum", Variadic(B::Add)),
    ("Tan", Unary(U::Tan)),
];

const LOGIC: &[(&str, Lower)] = &[
    ("And", Binary(B::And)),
    ("BitCast", One(bits::bit_cast)),
    ("BitShift", One(elementwise::shift)),
    ("BitwiseAnd", Binary(B::And)),
    ("BitwiseNot", Unary(U::Not)),
    ("BitwiseOr", Binary(B::Or)),
    ("BitwiseXor", Binary(B::Xor)),
    ("Equal", Binary(B::Eq)),
    ("Greater", Binary(B::Gt)),
    ("GreaterOrEqual", Binary(B::Ge)),
    ("IsInf", One(elementwise::is_infinite)),
    ("IsNaN", One(|s| s.input(0)?.binary(B::Ne, s.input(0)?))),
    ("Less", Binary(B::Lt)),
    ("LessOrEqual", Binary(B::Le)),
    ("Not", Unary(U::Not)),
    ("Or", Binary(B::Or)),
    ("Where", One(|s| s.input(0)?.select(s.input(1)?, s.input(2)?))),
    ("Xor", Binary(B::Xor)),
];

const ACTIVATIONS: &[(&str, Lower)] = &[
    ("Celu", Float(activation::celu)),
    ("Clip", One(activation::clip)),
    ("Dropout", Many(activation::dropout)),
    ("Elu", Float(|s, x| activation::elu(x, s.float("alpha", 1.0)?))),
    ("GeGLU", Float(|s, x| activation::gelu(s, x)?.times(s.input(1)?.widen()?))),
    ("Gelu", One(|s| activation::gelu(s, s.input(0)?))),
    ("HardSigmoid", Float(activation::hard_sigmoid)),
    ("HardSwish", Float(|_, x| x.times(x.times(1.0 / 6.0)?.plus(0.5)?.clip(0.0, 1.0)?))),
    ("Hardmax", One(|s| activation::over_classes(s, activation::hardmax))),
    ("LeakyRelu", Float(|s, x| activation::leaky(x, x.like(s.float("alpha", 0.01)?)))),
    ("LogSoftmax", One(|s| activation::over_classes(s, activation::log_softmax))),
    ("Mish", Float(|_, x| x.times(activation::softplus(x)?.unary(U::Tanh)?))),
    ("PRelu", One(|s| activation::leaky(s.input(0)?, s.input(1)?))),
    ("Relu", Unary(U::Relu)),
    ("Selu", Float(activation::selu)),
    ("Shrink", One(activation::shrink)),
    ("Sigmoid", Unary(U::Sigmoid)),
    ("Softmax", One(|s| activation::over_classes(s, activation::softmax))),
    ("Softplus", Float(|_, x| activation::softplus(x))),
    ("Softsign", Float(|_, x| x.over(x.unary(U::Abs)?.plus(1.0)?))),
    ("SwiGLU", Float(|s, x| activation::swish(s, x)?.times(s.input(1)?.widen()?))),
    ("Swish", Float(activation::swish)),
    ("Tanh", Unary(U::Tanh)),
    ("ThresholdedRelu", Float(|s, x| x.binary(B::Gt, s.float("alpha", 1.0)?)?.select(x, 0.0))),
];

const PRODUCTS: &[(&str, Lower)] = &[
    ("Attention", Many(attention::attention)),
    ("Det", Float(product::determinant)),
    ("Einsum", One(product::einsum)),
    ("Gemm", One(product::gemm)),
    ("GroupedMatMul", One(product::grouped_matmul)),
    ("LinearAttention", Many(stateful::linear_attention)),
    ("MatMul", One(|s| s.input(0)?.matmul(s.input(1)?))),
    ("RotaryEmbedding", Float(attention::rotary_embedding)),
];

const WINDOWS: &[(&str, Lower)] = &[
    ("AffineGrid", Float(sample::affine_grid)),
    ("AveragePool", One(window::average_pool)),
    ("CausalConvWithState", Many(stateful::causal_conv)),
    ("Col2Im", One(patches::col_to_im)),
    ("Conv", One(window::conv)),
    ("ConvTranspose", One(window::conv_transpose)),
    ("DeformConv", Float(patches::deform_conv)),
    ("GlobalAveragePool", One(|s| window::global(s.input(0)?, Val::mean))),
    ("GlobalLpPool", Float(window::global_lp_pool)),
    ("GlobalMaxPool", One(|s| window::global(s.input(0)?, |x, axes| x.reduce(R::Max, axes)))),
    ("GridSample", Float(sample::grid_sample)),
    ("LpPool", Float(window::lp_pool)),
    ("MaxPool", Many(window::max_pool)),
    ("MaxUnpool", One(window::max_unpool)),
    ("Resize", One(resize::resize)),
    ("RoiAlign", Float(boxes::roi_align)),
    ("Upsample", One(resize::resize)),
];

const NORMS: &[(&str, Lower)] = &[
    ("BatchNormalization", One(norm::batch)),
    ("GroupNormalization", Float(norm::group)),
    ("InstanceNormalization", Float(norm::instance)),
    ("LRN", Float(norm::local_response)),
    ("LayerNormalization", Many(norm::layer)),
    ("LpNormalization", Float(norm::lp)),
    ("MeanVarianceNormalization", Float(norm::mean_variance)),
    ("RMSNormalization", Many(norm::root_mean_square)),
];

const REDUCTIONS: &[(&str, Lower)] = &[
    ("ArgMax", One(|s| reduce::arg_extreme(s, true))),
    ("ArgMin", One(|s| reduce::arg_extreme(s, false))),
    ("CumProd", One(|s| reduce::scan(s, R::Prod))),
    ("CumSum", One(|s| reduce::scan(s, R::Sum))),
    ("LogCumSumExp", Float(reduce::log_cum_sum_exp)),
    ("NegativeLogLikelihoodLoss", Float(loss::negative_log_likelihood)),
    ("ReduceL1", One(|s| reduce::over_axes(s, |x, axes| x.unary(U::Abs)?.sum(axes)))),
    ("ReduceL2", One(|s| reduce::real(s, |x, axes| x.squared()?.sum(axes)?.unary(U::Sqrt)))),
    ("ReduceLogSum", One(|s| reduce::real(s, |x, axes| x.sum(axes)?.unary(U::Log)))),
    ("ReduceLogSumExp", One(|s| reduce::real(s, reduce::log_sum_exp))),
    ("ReduceMax", One(|s| reduce::plain(s, R::Max))),
    ("ReduceMean", One(|s| reduce::over_axes(s, Val::mean))),
    ("ReduceMin", One(|s| reduce::plain(s, R::Min))),
    ("ReduceProd", One(|s| reduce::plain(s, R::Prod))),
    ("ReduceSum", One(|s| reduce::plain(s, R::Sum))),
    ("ReduceSumSquare", One(|s| reduce::over_axes(s, |x, axes| x.squared()?.sum(axes)))),
    ("SoftmaxCrossEntropyLoss", Many(loss::softmax_cross_entropy)),
    ("TopK", Many(reduce::top_k)),
];

const SHAPES: &[(&str, Lower)] = &[
    ("CenterCropPad", One(shape::center_crop_pad)),
    ("Concat", One(shape::concat)),
    ("Constant", One(shape::constant)),
    ("ConstantOfShape", One(shape::constant_of_shape)),
    ("DepthToSpace", One(shape::depth_to_space)),
    ("Expand", One(shape::expand)),
    ("EyeLike", One(index::eye_like)),
    ("Flatten", One(shape::flatten)),
    ("Identity", Holding(Container::Same)),
    ("Pad", One(shape::pad)),
    ("Range", One(shape::range)),
    ("Reshape", One(shape::reshape)),
    ("Shape", One(shape::shape)),
    ("Size", One(shape::element_count)),
    ("Slice", One(shape::slice)),
    ("SpaceToDepth", One(shape::space_to_depth)),
    ("Split", Many(shape::split)),
    ("Squeeze", One(shape::squeeze)),
    ("Tile", One(shape::tile)),
    ("Transpose", One(shape::transpose)),
    ("Unsqueeze", One(shape::unsqueeze)),
];

const INDEXING: &[(&str, Lower)] = &[
    ("Gather", One(index::gather)),
    ("GatherElements", One(|s| s.input(0)?.gather_elements(s.axis(0)?, s.input(1)?))),
    ("GatherND", One(index::gather_nd)),
    ("OneHot", One(index::one_hot)),
    ("ReverseSequence", One(index::reverse_sequence)),
    ("Scatter", One(index::scatter_elements)),
    ("ScatterElements", One(index::scatter_elements)),
    ("ScatterND", One(index::scatter_nd)),
    ("TensorScatter", One(index::tensor_scatter)),
    ("Trilu", One(index::triangle)),
];
