//! The sizes of constants, which say whether arithmetic on them is safe to move.

use std::cell::RefCell;
use std::collections::HashMap;

use egg::Id;
use graphshot_ir::{Binary, DType, Element, Op, Tensor, Unary, bf16, f16, with_element};

use super::algebra::{Algebra, Form};
use super::facts::MAX_EVALUATED;

/// No draw of [`Op::Random`] lies further out: its uniform numbers are at least 2^-33.
const MAX_DEVIATIONS: f64 = 6.8;

/// The bounds found so far, so that each weight is read at most once, and only if a rule asks.
#[derive(Default)]
pub(super) struct Peaks(RefCell<HashMap<Id, f64>>);

impl Algebra {
    /// The elements of a small constant, without the repeats of a broadcast.
    pub fn elements(&self, x: Id) -> Option<Vec<f64>> {
        few_elements(self.value(x)?)
    }

    /// The number that every element of a constant equals.
    pub fn uniform(&self, x: Id) -> Option<f64> {
        let elements = self.elements(x)?;
        elements.first().copied().filter(|first| elements.iter().all(|other| other == first))
    }

    /// The magnitude that no element of the constant `x` exceeds, rounding aside. It is infinite
    /// where an element may be infinite or NaN, or nothing is known.
    pub fn peak(&self, x: Id) -> f64 {
        let mut peaks = self.peaks.0.borrow_mut();
        let mut pending = vec![self.class(x)];
        while let Some(&class) = pending.last() {
            if peaks.contains_key(&class) {
                pending.pop();
            } else if let Some(value) = self.present_value(class) {
                peaks.insert(class, largest_magnitude(value));
            } else {
                let Some(form) = self.forms(class).last() else { return f64::INFINITY };
                let known = form.operands.iter().map(|x| peaks.get(x).copied());
                match known.collect::<Option<Vec<_>>>() {
                    Some(operands) => _ = peaks.insert(class, self.bound(&form, &operands)),
                    None => pending.extend(&form.operands),
                }
            }
        }
        peaks[&self.class(x)]
    }

    /// A bound on the magnitude of `1 / x`, as [`peak`](Self::peak) is on that of `x`.
    pub fn reciprocal_peak(&self, x: Id) -> f64 {
        let present = self.present_value(x).and_then(few_elements);
        let finite = present.filter(|elements| elements.iter().all(|x| x.is_finite()));
        finite.map_or(f64::INFINITY, |all| all.iter().map(|x| x.abs().recip()).fold(0.0, f64::max))
    }

    fn bound(&self, form: &Form, operands: &[f64]) -> f64 {
        let bound = match *form.op {
            Op::Random { scale, .. } => MAX_DEVIATIONS * scale.abs(),
            Op::Binary(Binary::Add | Binary::Sub) => operands[0] + operands[1],
            Op::Binary(Binary::Mul) => operands[0] * operands[1],
            Op::Binary(Binary::Div) => operands[0] * self.reciprocal_peak(form.operands[1]),
            Op::Unary(Unary::Neg | Unary::Abs) | Op::Cast(_) | Op::Gather { .. } => operands[0],
            Op::Reshape { .. }
            | Op::Transpose { .. }
            | Op::Broadcast { .. }
            | Op::Slice { .. }
            | Op::Pad { .. }
            | Op::Concat { .. } => operands.iter().copied().fold(0.0, f64::max),
            _ => f64::INFINITY,
        };
        let fits = normal_range(self.dtype(form.term)).is_some_and(|[_, most]| bound <= most);
        if fits { bound } else { f64::INFINITY }
    }
}

fn few_elements(tensor: &Tensor) -> Option<Vec<f64>> {
    let distinct = tensor.without_repeats();
    (distinct.ty().elements() <= MAX_EVALUATED).then(|| distinct.to_f64())
}

/// The least and the greatest positive normal numbers of a float type.
pub(super) fn normal_range(dtype: DType) -> Option<[f64; 2]> {
    match dtype {
        DType::F64 => Some([f64::MIN_POSITIVE, f64::MAX]),
        DType::F32 => Some([f32::MIN_POSITIVE, f32::MAX].map(f64::from)),
        DType::F16 => Some([f16::MIN_POSITIVE, f16::MAX].map(f64::from)),
        DType::BF16 => Some([bf16::MIN_POSITIVE, bf16::MAX].map(f64::from)),
        _ => None,
    }
}

fn largest_magnitude(tensor: &Tensor) -> f64 {
    let distinct = tensor.distinct_in_memory_order();
    // The bits of magnitudes sort as the magnitudes do, with NaN last.
    let bits = with_element!(tensor.dtype(), T => {
        let elements = distinct.values::<T>().expect("the type is the tensor's own");
        elements.iter().map(|&x| Element::to_f64(x).abs().to_bits()).max()
    });
    f64::from_bits(bits.unwrap_or(0).min(f64::INFINITY.to_bits()))
}
