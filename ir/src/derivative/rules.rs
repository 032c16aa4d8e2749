//! The derivative of each core op.

use std::cell::RefCell;
use std::f64::consts::FRAC_2_SQRT_PI;
use std::ops::{Add, Div, Mul, Sub};

use crate::{Binary, Graph, Op, Reduction, TypeError, Unary, Value};

pub(super) fn zeros_like(g: &mut Graph, value: Value) -> Result<Value, TypeError> {
    let (zero, shape) = (g.scalar(g.dtype(value), 0.0), g.shape(value).to_vec());
    g.broadcast(zero, &shape)
}

/// The tangent of the float `result`, unless the op has no rule. Some operand has a tangent.
pub(super) fn tangent(
    g: &mut Graph,
    op: &Op,
    operands: &[Value],
    tangents: &[Option<Value>],
    result: Value,
) -> Result<Option<Value>, TypeError> {
    let mut full = Vec::new();
    for (&operand, tangent) in operands.iter().zip(tangents) {
        let is_float = g.dtype(operand).is_float();
        full.push(
            tangent
                .map_or_else(|| if is_float { zeros_like(g, operand) } else { Ok(operand) }, Ok)?,
        );
    }
    let shape = g.shape(result).to_vec();
    let graph = RefCell::new(std::mem::take(g));
    let term = |value| Term { graph: &graph, value };
    let [x, dx] = [operands, &full].map(|values| Vec::from_iter(values.iter().copied().map(term)));
    let varies = Vec::from_iter(tangents.iter().map(Option::is_some));
    let tangent = rule(op, &x, &dx, &varies, term(result)).map(|tangent| tangent.value);
    *g = graph.into_inner();
    tangent.map(|tangent| g.broadcast(tangent, &shape)).transpose()
}

/// In `dx`, an operand that is no float stands for itself.
fn rule<'g>(
    op: &Op,
    x: &[Term<'g>],
    dx: &[Term<'g>],
    varies: &[bool],
    y: Term<'g>,
) -> Option<Term<'g>> {
    // The part of an operand that does not vary is left out, since zero times infinity is not zero.
    let by_parts = |first: &dyn Fn() -> Term<'g>, second: &dyn Fn() -> Term<'g>| {
        let parts = [first, second].into_iter().zip(varies).filter(|part| *part.1);
        parts.map(|part| part.0()).reduce(Add::add)
    };
    Some(match op {
        Op::Unary(op) => return unary(*op, x[0], dx[0], y),
        Op::Binary(Binary::Add) => by_parts(&|| dx[0], &|| dx[1])?,
        Op::Binary(Binary::Sub) => by_parts(&|| dx[0], &|| dx[1].unary(Unary::Neg))?,
        Op::Binary(Binary::Div) => by_parts(&|| dx[0], &|| dx[1].unary(Unary::Neg) * y)? / x[1],
        Op::Binary(Binary::Rem) => {
            by_parts(&|| dx[0], &|| dx[1] * ((y - x[0]) / x[1]).unary(Unary::Round))?
        }
        Op::Binary(Binary::Pow) => by_parts(
            &|| {
                x[1].is_zero()
                    .select(y.like(0.0), x[1] * x[0].with(Binary::Pow, x[1] - y.like(1.0)) * dx[0])
            },
            &|| y.is_zero().select(y, y * x[0].unary(Unary::Log) * dx[1]),
        )?,
        Op::Binary(Binary::Min | Binary::Max) => y.with(Binary::Eq, x[0]).select(dx[0], dx[1]),
        Op::Binary(Binary::Mul) | Op::MatMul | Op::Conv { .. } | Op::SparseMatMul(_) => {
            by_parts(&|| y.apply(op, &[dx[0], x[1]]), &|| y.apply(op, &[x[0], dx[1]]))?
        }
        Op::Reduce { kind: Reduction::Max | Reduction::Min, axes } => {
            // Elements that tie share the result equally.
            let is_extreme = x[0].with(Binary::Eq, y);
            let count = is_extreme.select(y.like(1.0), y.like(0.0)).sum(axes);
            is_extreme.select(dx[0], y.like(0.0)).sum(axes) / count
        }
        Op::Reduce { kind: Reduction::Prod, axes } => {
            let (is_zero, zero, one) = (x[0].is_zero(), y.like(0.0), y.like(1.0));
            let (zeros, others) =
                (is_zero.select(one, zero).sum(axes), y.apply(op, &[is_zero.select(one, x[0])]));
            let with_one_zero =
                zeros.with(Binary::Eq, one).select(is_zero.select(dx[0], zero).sum(axes), zero);
            others * zeros.is_zero().select((dx[0] / x[0]).sum(axes), with_one_zero)
        }
        // These are linear.
        Op::Select
        | Op::Cast(_)
        | Op::Reshape { .. }
        | Op::Transpose { .. }
        | Op::Broadcast { .. }
        | Op::Slice { .. }
        | Op::Pad { .. }
        | Op::Concat { .. }
        | Op::Gather { .. }
        | Op::Scatter { combine: None | Some(Reduction::Sum), .. }
        | Op::Reduce { kind: Reduction::Sum, .. }
        | Op::Scan { kind: Reduction::Sum, .. }
        | Op::Pool { kind: Reduction::Sum, .. } => y.apply(op, dx),
        _ => return None,
    })
}

fn unary<'g>(op: Unary, x: Term<'g>, dx: Term<'g>, y: Term<'g>) -> Option<Term<'g>> {
    let (one, root) = (y.like(1.0), |square: Term<'g>| square.unary(Unary::Sqrt));
    Some(match op {
        Unary::Not => return None,
        Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round => y.like(0.0),
        Unary::Neg => dx.unary(Unary::Neg),
        Unary::Abs => dx * x.unary(Unary::Sign),
        Unary::Relu => y.is_zero().select(y, dx),
        Unary::Sqrt => dx / (y + y),
        Unary::Exp => dx * y,
        Unary::Expm1 => dx * x.unary(Unary::Exp),
        Unary::Log => dx / x,
        Unary::Log1p => dx / (one + x),
        Unary::Erf => dx * y.like(FRAC_2_SQRT_PI) * (x * x).unary(Unary::Neg).unary(Unary::Exp),
        Unary::Sigmoid => dx * y * (one - y),
        Unary::Sin => dx * x.unary(Unary::Cos),
        Unary::Cos => (dx * x.unary(Unary::Sin)).unary(Unary::Neg),
        Unary::Tan => dx * (one + y * y),
        Unary::Asin => dx / root(one - x * x),
        Unary::Acos => (dx / root(one - x * x)).unary(Unary::Neg),
        Unary::Atan => dx / (one + x * x),
        Unary::Sinh => dx * x.unary(Unary::Cosh),
        Unary::Cosh => dx * x.unary(Unary::Sinh),
        Unary::Tanh => dx * (one - y * y),
        Unary::Asinh => dx / root(x * x + one),
        Unary::Acosh => dx / root(x * x - one),
        Unary::Atanh => dx / (one - x * x),
    })
}

/// A value that knows its graph, so that a rule can be written as a formula.
#[derive(Clone, Copy)]
struct Term<'g> {
    graph: &'g RefCell<Graph>,
    value: Value,
}

impl<'g> Term<'g> {
    fn apply(self, op: &Op, operands: &[Self]) -> Self {
        let operands: Vec<_> = operands.iter().map(|term| term.value).collect();
        let value = self.graph.borrow_mut().add(op.clone(), &operands);
        Self { value: value.expect("a tangent has its value's type"), ..self }
    }

    fn like(self, number: f64) -> Self {
        let dtype = self.graph.borrow().dtype(self.value);
        Self { value: self.graph.borrow_mut().scalar(dtype, number), ..self }
    }

    fn unary(self, op: Unary) -> Self {
        self.apply(&Op::Unary(op), &[self])
    }

    fn with(self, op: Binary, other: Self) -> Self {
        self.apply(&Op::Binary(op), &[self, other])
    }

    fn is_zero(self) -> Self {
        self.with(Binary::Eq, self.like(0.0))
    }

    fn select(self, if_true: Self, if_false: Self) -> Self {
        self.apply(&Op::Select, &[self, if_true, if_false])
    }

    fn sum(self, axes: &[usize]) -> Self {
        self.apply(&Op::Reduce { kind: Reduction::Sum, axes: axes.into() }, &[self])
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl $op for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(Binary::$op, other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);
