//! Counted loops: those whose number of trips is known, and their induction variables.

use std::collections::BTreeMap;

use graphshot_ir::{Binary, DType, Graph, Node, Op, Unary, Value};

use super::Folder;
use crate::graphs::reached;

/// No constant that comes from a larger tensor is worth computing for a count.
const MOST_ELEMENTS: usize = 1 << 12;
const NEVER: i128 = i128::MAX;

/// A whole number that is `start + step * trip` on each trip.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Induction {
    pub start: i64,
    pub step: i64,
}

pub struct Count {
    /// It is at least one, and within the loop's limit.
    pub trips: usize,
    /// The body's values of one element that follow the trip.
    pub inductions: Inductions,
}

type Inductions = BTreeMap<Value, Induction>;

impl Induction {
    pub fn at(self, trip: usize) -> i128 {
        i128::from(self.start) + i128::from(self.step) * trip as i128
    }

    /// Whether `dtype` holds it exactly on so many trips.
    fn fits(self, dtype: DType, trips: usize) -> bool {
        let bits = match dtype {
            DType::F32 => 24,
            DType::I32 => 31,
            DType::I64 | DType::F64 => 48,
            _ => return false,
        };
        [0, trips - 1].iter().all(|&trip| self.at(trip).abs() < 1 << bits)
    }
}

impl Count {
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let Op::While { body, limit } = &node.op else { return None };
        whole_number(graph, node.operands[0]).filter(|&enters| enters == 1)?;
        let counter = |i: usize| {
            let current = body.inputs()[i].value;
            let step = rise(body, current, body.outputs()[i + 1].value)?;
            Some((current, Induction { start: whole_number(graph, node.operands[i + 1])?, step }))
        };
        let counters = Inductions::from_iter((0..node.results.len()).filter_map(counter));
        let last_trip = |inductions| first_trip(body, inductions, body.outputs()[0].value, false);
        let first_guess = inductions(body, &counters, 1);
        let last = last_trip(&first_guess).filter(|&last| last < *limit as i128)?;
        // Whatever would wrap or round by then is left out, and the test must not have needed it.
        let (trips, inductions) =
            (last as usize + 1, inductions(body, &counters, last as usize + 1));
        (last_trip(&inductions) == Some(last)).then_some(Self { trips, inductions })
    }
}

/// The elements of a small constant that no refit can change.
pub fn small_constant(graph: &Graph, value: Value) -> Option<Vec<f64>> {
    let is_plain = |x: Value| {
        graph.ty(x).elements() <= MOST_ELEMENTS.max(graph.ty(value).elements())
            && graph.producer(x).is_some_and(|Node { op, .. }| {
                !op.is_control() && op.replaceable_weight().is_none()
            })
    };
    let is_constant = reached(graph, &[value], |x| !is_plain(x)).into_iter().all(is_plain);
    Some(is_constant.then(|| Folder::default().evaluate(graph, value).ok())??.to_f64())
}

fn whole_number(graph: &Graph, value: Value) -> Option<i64> {
    let number = (graph.ty(value).elements() == 1).then(|| small_constant(graph, value))??[0];
    let whole = number as i64;
    (number.abs() < 2f64.powi(48) && (whole as f64).to_bits() == number.to_bits()).then_some(whole)
}

/// What `next` adds to `current`, if that is a constant.
fn rise(body: &Graph, current: Value, mut next: Value) -> Option<i64> {
    let mut step = 0i64;
    while next != current {
        let Node { op, operands, .. } = body.producer(next)?;
        let number = |at: usize| whole_number(body, operands[at]);
        let (rest, more) = match op {
            Op::Reshape { .. } => (0, 0),
            Op::Binary(Binary::Add) => {
                number(1).map(|n| (0, n)).or_else(|| Some((1, number(0)?)))?
            }
            Op::Binary(Binary::Sub) => (0, -number(1)?),
            _ => return None,
        };
        (next, step) = (operands[rest], step.checked_add(more)?);
    }
    Some(step)
}

fn operand(body: &Graph, known: &Inductions, x: Value) -> Option<Induction> {
    known.get(&x).copied().or_else(|| Some(Induction { start: whole_number(body, x)?, step: 0 }))
}

fn inductions(body: &Graph, counters: &Inductions, trips: usize) -> Inductions {
    let mut known = counters.clone();
    // The trip after the last checks the sums that give each next value.
    known.retain(|&value, counter| counter.fits(body.dtype(value), trips + 1));
    for Node { op, operands, results, .. } in body.nodes() {
        let ty = body.ty(results[0]);
        if ty.elements() != 1 || !operands.iter().any(|x| known.contains_key(x)) {
            continue;
        }
        let derived = || {
            let x =
                operands.iter().map(|&x| operand(body, &known, x)).collect::<Option<Vec<_>>>()?;
            let (start, step) = match (op, &x[..]) {
                (Op::Reshape { .. } | Op::Broadcast { .. } | Op::Cast(_), [a]) => (a.start, a.step),
                (Op::Binary(Binary::Add), [a, b]) => (a.start + b.start, a.step + b.step),
                (Op::Binary(Binary::Sub), [a, b]) => (a.start - b.start, a.step - b.step),
                // A float's zero would have a sign.
                _ if ty.dtype.is_float() => return None,
                (Op::Unary(Unary::Neg), [a]) => (-a.start, -a.step),
                (Op::Binary(Binary::Mul), [a, b] | [b, a]) if b.step == 0 => {
                    (a.start.checked_mul(b.start)?, a.step.checked_mul(b.start)?)
                }
                _ => return None,
            };
            Some(Induction { start, step }).filter(|x| x.fits(ty.dtype, trips.max(2)))
        };
        known.extend(derived().map(|induction| (results[0], induction)));
    }
    known
}

/// The first trip on which a test is as `wanted`.
fn first_trip(body: &Graph, known: &Inductions, test: Value, wanted: bool) -> Option<i128> {
    let (mut pending, mut seen, mut first) = (vec![(test, wanted)], Vec::new(), NEVER);
    while let Some((test, wanted)) = pending.pop() {
        if seen.contains(&(test, wanted)) {
            continue;
        }
        seen.push((test, wanted));
        let Node { op, operands, .. } = body.producer(test)?;
        match (op, wanted) {
            _ if let Some(truth) = whole_number(body, test) => {
                first = first.min(if truth == i64::from(wanted) { 0 } else { NEVER });
            }
            (Op::Reshape { .. }, _) => pending.push((operands[0], wanted)),
            (Op::Unary(Unary::Not), _) => pending.push((operands[0], !wanted)),
            (Op::Binary(Binary::And), false) | (Op::Binary(Binary::Or), true) => {
                pending.extend(operands.iter().map(|&x| (x, wanted)));
            }
            (&Op::Binary(op), _) => {
                let [a, b] = [0, 1].map(|at| operand(body, known, operands[at]));
                let difference = [a?.start - b?.start, a?.step - b?.step].map(i128::from);
                first = first.min(first_comparison(op, difference, wanted)?);
            }
            _ => return None,
        }
    }
    Some(first)
}

/// The first trip on which the comparison of `start + step * trip` with zero is as `wanted`.
fn first_comparison(op: Binary, [start, step]: [i128; 2], wanted: bool) -> Option<i128> {
    let negative = |start: i128, step: i128| match (start, step) {
        (..0, _) => 0,
        (_, 0..) => NEVER,
        _ => start / -step + 1,
    };
    Some(match (op, wanted) {
        (Binary::Lt, true) | (Binary::Ge, false) => negative(start, step),
        (Binary::Le, true) | (Binary::Gt, false) => negative(start - 1, step),
        (Binary::Gt, true) | (Binary::Le, false) => negative(-start, -step),
        (Binary::Ge, true) | (Binary::Lt, false) => negative(-start - 1, -step),
        (Binary::Ne, true) | (Binary::Eq, false) => {
            negative(start, step).min(negative(-start, -step))
        }
        (Binary::Eq, true) | (Binary::Ne, false) => match start.checked_rem(step) {
            _ if start == 0 => 0,
            Some(0) if start / step < 0 => -start / step,
            _ => NEVER,
        },
        _ => return None,
    })
}
