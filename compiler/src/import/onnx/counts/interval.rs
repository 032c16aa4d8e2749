//! How large a computed size can be, such as a sum of flags or a clipped length.
//!
//! It only suggests a capacity. A run still checks the size against that.

use std::collections::HashMap;

use graphshot_ir::{Binary, Composite, DType, Op, Reduction, Unary, Value};

use crate::onnx::val::Val;

/// The least and the greatest of a value's elements.
type Interval = [f64; 2];

const ANY: Interval = [f64::NEG_INFINITY, f64::INFINITY];
const MAX_DEPTH: usize = 48;
/// A larger constant is not read.
const MAX_INSPECTED: usize = 1 << 16;

impl Val<'_> {
    pub(super) fn interval(self) -> Interval {
        self.builder.uncounted(|| self.interval_within(MAX_DEPTH, &mut HashMap::new()))
    }

    fn interval_within(self, depth: usize, known: &mut HashMap<Value, Interval>) -> Interval {
        if let Some(&interval) = known.get(&self.value) {
            return interval;
        }
        let mut interval = match self.dtype() {
            DType::Bool => [0.0, 1.0],
            DType::U8 => [0.0, 255.0],
            _ if self.is_constant() && self.elements() <= MAX_INSPECTED => {
                self.evaluate().map_or(ANY, |tensor| spanning(tensor.to_f64()))
            }
            _ if depth == 0 => ANY,
            _ => self.interval_of_op(|x| x.interval_within(depth - 1, known)),
        };
        if let Some(Some(sizes)) = self.builder.ledger.borrow().contents.get(&self.value) {
            let [least, most] =
                spanning(sizes.iter().flat_map(|x| [x.least(), x.most()]).map(|x| x as f64));
            interval = [interval[0].max(least), interval[1].min(most)];
        }
        *known.entry(self.value).or_insert(interval)
    }

    fn interval_of_op(self, mut of: impl FnMut(Self) -> Interval) -> Interval {
        let Some(node) = self.builder.graph.borrow().producer(self.value).cloned() else {
            return ANY;
        };
        let x = Vec::from_iter(node.operands.iter().map(|&x| self.builder.val(x)));
        let summed = |[least, most]: Interval, terms: usize| {
            spanning([0.0, least * terms as f64, most * terms as f64])
        };
        match node.op {
            Op::Cast(_) | Op::Gather { .. } => of(x[0]),
            ref op if op.is_view() => of(x[0]),
            Op::Concat { .. } | Op::Pad { .. } => spanning(x.into_iter().flat_map(of)),
            Op::Select => spanning([of(x[1]), of(x[2])].concat()),
            Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round) => {
                let [least, most] = of(x[0]);
                [least.floor(), most.ceil()]
            }
            Op::Unary(Unary::Neg) => spanning(of(x[0]).map(|end| -end)),
            Op::Unary(Unary::Relu) => of(x[0]).map(|end| end.max(0.0)),
            Op::Unary(Unary::Abs) => [0.0, spanning(of(x[0]).map(f64::abs))[1]],
            Op::Unary(Unary::Sigmoid) => [0.0, 1.0],
            Op::Binary(op) => binary(op, of(x[0]), of(x[1])),
            Op::Composite(Composite::Clip) => {
                binary(Binary::Min, binary(Binary::Max, of(x[0]), of(x[1])), of(x[2]))
            }
            Op::Composite(Composite::Mod) => binary(Binary::Rem, ANY, of(x[1])),
            Op::Reduce { kind: Reduction::Sum, ref axes } => {
                summed(of(x[0]), axes.iter().map(|&axis| x[0].shape()[axis]).product())
            }
            Op::Scan { kind: Reduction::Sum, axis } => summed(of(x[0]), x[0].shape()[axis]),
            Op::Reduce { kind: Reduction::Max | Reduction::Min, .. } => of(x[0]),
            Op::Composite(Composite::ArgExtreme { axis, .. }) => [0.0, x[0].shape()[axis] as f64],
            _ => ANY,
        }
    }
}

/// A NaN, as from zero times infinity, is passed over.
fn spanning(numbers: impl IntoIterator<Item = f64>) -> Interval {
    let widen = |[least, most]: Interval, x: f64| [least.min(x), most.max(x)];
    let [least, most] = numbers.into_iter().fold([ANY[1], ANY[0]], widen);
    if least <= most { [least, most] } else { ANY }
}

fn binary(op: Binary, a: Interval, b: Interval) -> Interval {
    let corners = |f: fn(f64, f64) -> f64| spanning(a.into_iter().flat_map(|x| b.map(|y| f(x, y))));
    match op {
        Binary::Add => corners(|x, y| x + y),
        Binary::Sub => corners(|x, y| x - y),
        Binary::Mul => corners(|x, y| x * y),
        Binary::Div if b[0] > 0.0 || b[1] < 0.0 => corners(|x, y| x / y),
        Binary::Rem => spanning([b[0], b[1], -b[0], -b[1]]),
        Binary::Min => corners(f64::min),
        Binary::Max => corners(f64::max),
        _ => ANY,
    }
}
