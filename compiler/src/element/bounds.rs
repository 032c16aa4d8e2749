//! How large a scalar can be. A kernel need not check what cannot overflow, such as a clipped value.

use graphshot_ir::{Binary, DType, Unary, bf16, f16};

use super::{Dag, Expr, Scalar};

/// Whenever the scalar is finite, it lies between these.
#[derive(Clone, Copy)]
pub struct Bounds(f32, f32);

impl Bounds {
    pub fn of_type(dtype: DType) -> Self {
        let greatest = match dtype {
            DType::F16 => f16::MAX.to_f32(),
            DType::BF16 => bf16::MAX.to_f32(),
            DType::Bool | DType::I8 | DType::U8 => 255.0,
            _ => f32::MAX,
        };
        Self(-greatest, greatest)
    }

    pub fn of(dag: &Dag, expr: &Expr, dtype: DType) -> Self {
        let either = |a: Scalar, b: Scalar| {
            let (a, b) = (dag.bounds(a), dag.bounds(b));
            Self(a.0.min(b.0), a.1.max(b.1))
        };
        let number = |expr: &Expr| match *expr {
            Expr::Literal(bits) => Some(f32::from_bits(bits as u32)).filter(|x| x.is_finite()),
            _ => None,
        };
        let limit = |a: Scalar, b: Scalar| number(dag.expr(b)).or(number(dag.expr(a)));
        match *expr {
            _ if dtype != DType::F32 => Self::of_type(dtype),
            Expr::Literal(_) => number(expr).map_or(Self(0.0, 0.0), |x| Self(x, x)),
            Expr::Call("from_fp8", _) => Self(-448.0, 448.0),
            Expr::Convert(x) => dag.bounds(x),
            Expr::Select(_, a, b) => either(a, b),
            Expr::Unary(Unary::Relu, x) => Self(0.0, dag.bounds(x).1.max(0.0)),
            Expr::Unary(Unary::Sigmoid | Unary::Tanh, _) => Self(-1.0, 1.0),
            Expr::Binary(Binary::Max, a, b) => {
                Self(limit(a, b).unwrap_or(either(a, b).0), either(a, b).1)
            }
            Expr::Binary(Binary::Min, a, b) => {
                Self(either(a, b).0, limit(a, b).unwrap_or(either(a, b).1))
            }
            _ => Self::of_type(dtype),
        }
    }

    pub fn is_within(self, other: Self) -> bool {
        other.0 <= self.0 && self.1 <= other.1
    }
}
