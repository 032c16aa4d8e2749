//! How types, numbers and scalar ops are spelled in CUDA. `cuda/math.cuh` has the functions.

use graphshot_ir::{Binary, DType, Unary};

use crate::element::{Dag, Expr, Scalar};

pub fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F64 => "double",
        DType::F32 => "float",
        DType::I64 => "i64",
        DType::I32 => "int",
        _ => dtype.name(),
    }
}

pub fn literal(dtype: DType, bits: u64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    // Rust prints the shortest digits that read back as the same bits.
    let text = match dtype {
        DType::F32 if single.is_normal() || single == 0.0 => format!("{single:?}f"),
        DType::F32 => format!("__uint_as_float({bits:#x}u)"),
        DType::F64 if double.is_normal() || double == 0.0 => format!("{double:?}"),
        DType::F64 => format!("__longlong_as_double(i64({bits:#x}ull))"),
        DType::Bool => (bits != 0).to_string(),
        _ if i32::try_from(bits as i64).is_ok() => format!("{}({})", type_name(dtype), bits as i64),
        _ => format!("{}({bits:#x}ull)", type_name(dtype)),
    };
    if text.starts_with('-') { format!("({text})") } else { text }
}

pub fn unary(op: Unary, dtype: DType, x: &str) -> String {
    let suffix = if dtype == DType::F32 { "f" } else { "" };
    match op {
        Unary::Neg if dtype.is_float() => format!("-{x}"),
        Unary::Neg => format!("wrapping_sub({}, {x})", literal(dtype, 0)),
        Unary::Abs if dtype.is_float() => format!("fabs{suffix}({x})"),
        Unary::Abs => format!("wrapping_abs({x})"),
        Unary::Relu => format!("maximum({x}, {})", literal(dtype, 0)),
        Unary::Not if dtype == DType::Bool => format!("!{x}"),
        Unary::Not => format!("~{x}"),
        Unary::Sign | Unary::Sigmoid => format!("{}({x})", op.name()),
        Unary::Round => format!("rint{suffix}({x})"),
        _ => format!("{}{suffix}({x})", op.name()),
    }
}

/// `dtype` is the operands' type.
pub fn binary(op: Binary, dtype: DType, a: &str, b: &str) -> String {
    let infix = |symbol: &str| format!("{a} {symbol} {b}");
    let call = |function: &str| format!("{function}({a}, {b})");
    match (op, dtype) {
        (Binary::Add, DType::F32 | DType::F64) => infix("+"),
        (Binary::Sub, DType::F32 | DType::F64) => infix("-"),
        (Binary::Mul, DType::F32 | DType::F64) => infix("*"),
        (Binary::Div, DType::F32 | DType::F64) => infix("/"),
        (Binary::Rem, DType::F32) => call("fmodf"),
        (Binary::Rem, DType::F64) => call("fmod"),
        (Binary::Pow, DType::F32) => call("powf"),
        (Binary::Pow, DType::F64) => call("pow"),
        (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Rem | Binary::Pow, _) => {
            call(&format!("wrapping_{}", op.name()))
        }
        (Binary::Min, _) => call("minimum"),
        (Binary::Max, _) => call("maximum"),
        (Binary::Shl, _) => call("shift_left"),
        (Binary::Shr, _) => call("shift_right"),
        (Binary::And, _) => infix("&"),
        (Binary::Or, _) => infix("|"),
        (Binary::Xor, _) => infix("^"),
        (Binary::Eq, _) => infix("=="),
        (Binary::Ne, _) => infix("!="),
        (Binary::Lt, _) => infix("<"),
        (Binary::Le, _) => infix("<="),
        (Binary::Gt, _) => infix(">"),
        (Binary::Ge, _) => infix(">="),
    }
}

/// The function of `cuda/resident.cuh` that computes a scalar, if there is one, and its operands.
pub fn without_branch(dag: &Dag, scalar: Scalar) -> Option<(&'static str, Vec<Scalar>)> {
    let is_moderate = |x: Scalar| match *dag.expr(x) {
        Expr::Literal(bits) => (1e-6..=1e6).contains(&f32::from_bits(bits as u32).abs()),
        _ => false,
    };
    match *dag.expr(scalar) {
        _ if dag.dtype(scalar) != DType::F32 => None,
        Expr::Unary(Unary::Sin, x) => Some(("sine", vec![x])),
        Expr::Unary(Unary::Cos, x) => Some(("cosine", vec![x])),
        Expr::Binary(Binary::Div, a, b) if is_moderate(b) => Some(("over_constant", vec![a, b])),
        _ => None,
    }
}

pub fn convert(from: DType, to: DType, x: &str) -> String {
    match (from, to) {
        (DType::F16 | DType::BF16, _) => format!("widen({x})"),
        (_, DType::F16 | DType::BF16) => format!("to_{to}({x})"),
        (_, DType::Bool) => format!("{x} != 0"),
        _ if from.is_float() && to.is_integer() => format!("saturate_to<{}>({x})", type_name(to)),
        _ => format!("{}({x})", type_name(to)),
    }
}
