//! The statistics of a norm, which a product's kernel takes from its left operand.

use graphshot_ir::DType;

use crate::codegen::Context;
use crate::fuse::Moment;

const MOMENTS: &str = include_str!("../cuda/moments.cuh");

/// Defines `MomentsOfLines`, if the kernel needs it.
pub fn support(cx: Context, dtype: DType) -> String {
    if cx.moments().next().is_none() {
        return String::new();
    }
    let (depth, is_centred) =
        (cx.products()[0].depth(), cx.moments().any(|own| own.1 == Moment::Deviations));
    format!(
        "\nusing Factor = {dtype};\nconstexpr int DEPTH = {depth};\nconstexpr bool CENTRED = {is_centred};\n\
         __device__ inline unsigned to_pair(float x) {{ return to_{dtype}_pair(x, x); }}\n\n{MOMENTS}"
    )
}
