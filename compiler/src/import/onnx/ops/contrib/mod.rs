//! The ops that onnxruntime's quantizers and optimizers write, in a domain of their own.

mod attention;
mod blocks;
mod fused;
mod grouped;
mod qlinear;
mod rotary;

use graphshot_ir::{Binary, Unary};

use super::Lower::{self, Float, Many, One};
use super::{activation, integer, norm, quantize, recurrent, reduce};
use crate::onnx::val::Val;

pub const DOMAIN: &str = "com.microsoft";

/// Ops by topic.
pub const SUPPORTED: &[(&str, &[(&str, Lower)])] =
    &[("Quantization", QUANTIZATION), ("Fusions", FUSIONS)];

/// onnxruntime writes these as if they were the standard's.
pub const IN_STANDARD_DOMAIN: &[(&str, &[(&str, Lower)])] =
    &[("Fusions", &[("SimplifiedLayerNormalization", Many(norm::root_mean_square))])];

const QUANTIZATION: &[(&str, Lower)] = &[
    ("DequantizeLinear", One(quantize::dequantize_linear)),
    ("DynamicQuantizeLSTM", Many(recurrent::quantized_lstm)),
    ("DynamicQuantizeMatMul", One(integer::dynamic_quantize_matmul)),
    ("GatherBlockQuantized", One(blocks::gather)),
    ("MatMulIntegerToFloat", One(integer::matmul_integer_to_float)),
    ("MatMulNBits", One(blocks::matmul)),
    ("QAttention", Many(attention::quantized)),
    ("QEmbedLayerNormalization", Many(fused::quantized_embed_layer_norm)),
    ("QGemm", One(integer::qgemm)),
    ("QLinearAdd", One(|s| qlinear::binary(s, Binary::Add))),
    ("QLinearAveragePool", One(qlinear::average_pool)),
    ("QLinearConcat", One(qlinear::concat)),
    ("QLinearConv", One(integer::qlinear_conv)),
    ("QLinearGlobalAveragePool", One(qlinear::global_average_pool)),
    ("QLinearLeakyRelu", One(qlinear::leaky_relu)),
    ("QLinearMul", One(|s| qlinear::binary(s, Binary::Mul))),
    (
        "QLinearReduceMean",
        One(|s| qlinear::unary(s, |x| s.as_if(&[x], |s| reduce::over_axes(s, Val::mean)))),
    ),
    ("QLinearSigmoid", One(|s| qlinear::unary(s, |x| x.unary(Unary::Sigmoid)))),
    ("QLinearSoftmax", One(qlinear::softmax)),
    ("QLinearWhere", One(qlinear::select)),
    ("QuantizeLinear", One(quantize::quantize_linear)),
];

const FUSIONS: &[(&str, Lower)] = &[
    ("Attention", Many(attention::attention)),
    ("BiasGelu", Float(|s, x| fused::biased_gelu(s, x, false))),
    ("EmbedLayerNormalization", Many(fused::embed_layer_norm)),
    ("FastGelu", Float(|s, x| fused::biased_gelu(s, x, true))),
    ("FusedMatMul", One(fused::matmul)),
    ("Gelu", One(|s| activation::gelu(s, s.input(0)?))),
    ("GroupQueryAttention", Many(grouped::attention)),
    ("MultiHeadAttention", Many(attention::multi_head)),
    ("QuickGelu", Float(fused::quick_gelu)),
    ("RotaryEmbedding", Float(rotary::embedding)),
    ("SkipLayerNormalization", Many(fused::skip_layer_norm)),
    ("SkipSimplifiedLayerNormalization", Many(fused::skip_root_mean_square)),
];
