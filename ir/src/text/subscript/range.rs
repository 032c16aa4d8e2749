//! The positions that `start:stop:step` stands for.

use std::collections::BTreeMap;

use super::part::Pick;
use crate::text::builtins::Emitter;
use crate::text::error::{Parsed, Span};
use crate::text::item::{Item, Located};
use crate::{Binary, Graph, Op, Value};

/// The most ops that are looked through to find the length of a range.
const MAX_TRACED: usize = 256;

type Bounds = [Option<Located>; 3];

/// Evenly spaced positions that are known as the file is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Run {
    pub start: usize,
    pub step: isize,
    pub length: usize,
}

impl Run {
    pub fn whole(extent: usize) -> Self {
        Self { start: 0, step: 1, length: extent }
    }

    /// As in Python, a negative bound counts from the end, and one beyond an end stops there.
    pub fn new([start, stop, step]: &Bounds, extent: usize) -> Parsed<Self> {
        let (step, extent) = (step_of(step)?, extent as isize);
        let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
        let place = |bound: &Option<Located>, default| -> Parsed<isize> {
            let given = bound.as_ref().map(Located::integer).transpose()?;
            Ok(given.map_or(default, |at| (if at < 0 { at + extent } else { at }).clamp(low, high)))
        };
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let (start, stop) = (place(start, first)?, place(stop, last)?);
        let distance = ((stop - start) * step.signum()).max(0) as usize;
        Ok(match distance.div_ceil(step.unsigned_abs()) {
            0 => Self::whole(0),
            1 => Self { start: start as usize, step: 1, length: 1 },
            length => Self { start: start as usize, step, length },
        })
    }

    pub fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.length as isize).map(move |at| self.start.wrapping_add_signed(at * self.step))
    }
}

fn step_of(step: &Option<Located>) -> Parsed<isize> {
    let Some(given) = step else { return Ok(1) };
    Some(given.integer()?)
        .filter(|&step| step != 0)
        .ok_or_else(|| given.span.fault("a step cannot be 0"))
}

pub(super) fn pick(
    emitter: &mut Emitter,
    bounds: &Bounds,
    extent: usize,
    span: Span,
) -> Parsed<Pick> {
    let is_computed = |bound: &Located| matches!(bound.item, Item::Tensor(_));
    if !bounds[..2].iter().flatten().any(is_computed) {
        return Run::new(bounds, extent).map(Pick::Run);
    }
    let unknown = || span.fault("a range that is computed needs a fixed length, as in `i:i + 3`");
    let [Some(start), Some(stop), step] = bounds else { return Err(unknown()) };
    let (start, stop, step) = (emitter.position(start)?, emitter.position(stop)?, step_of(step)?);
    let g = &mut emitter.graph;
    let distance = difference(g, stop, start).ok_or_else(unknown)?;
    let (Ok(distance), 1..) = (usize::try_from(distance), step) else {
        return Err(span.fault("a range that is computed must go forward"));
    };
    let length = distance.div_ceil(step as usize);
    if length > 0 && (length - 1) * step as usize >= extent {
        return Err(span.fault(format!("this range is longer than its axis of {extent}")));
    }
    // With only the start wrapped, a range that crosses either end fails the run.
    let indices = g.add(Op::WrapIndex { extent }, &[start]).and_then(|first| {
        let offsets = Pick::Run(Run { start: 0, step, length }).indices(g)?;
        g.binary(Binary::Add, first, offsets)
    });
    indices.map(Pick::Indices).map_err(|error| span.fault(error))
}

/// `a - b`, if they are sums and multiples in which all but the constants cancel.
fn difference(g: &Graph, a: Value, b: Value) -> Option<i64> {
    let constant = |x: Value| match &g.producer(x)?.op {
        Op::Constant(constant) => Some(*constant.tensor.to_f64().first()? as i64),
        _ => None,
    };
    let (mut factors, mut total) = (BTreeMap::<Value, i64>::new(), 0i64);
    let mut terms = vec![(a, 1), (b, -1)];
    for _ in 0..MAX_TRACED {
        for (value, more) in terms {
            let factor = factors.entry(value).or_default();
            *factor = factor.checked_add(more)?;
        }
        factors.retain(|_, factor| *factor != 0);
        // The latest value first, so that what both sides share cancels before it is opened.
        let Some((value, factor)) = factors.pop_last() else { return Some(total) };
        let node = g.producer(value)?;
        terms = match (&node.op, &node.operands[..]) {
            (Op::Binary(Binary::Add), &[a, b]) => vec![(a, factor), (b, factor)],
            (Op::Binary(Binary::Sub), &[a, b]) => vec![(a, factor), (b, factor.checked_neg()?)],
            (Op::Binary(Binary::Mul), &[a, b]) => {
                let (x, times) = constant(b).map(|by| (a, by)).or(constant(a).map(|by| (b, by)))?;
                vec![(x, factor.checked_mul(times)?)]
            }
            (Op::Cast(_) | Op::Reshape { .. }, &[x]) if g.dtype(x).is_integer() => {
                vec![(x, factor)]
            }
            _ => {
                total = total.checked_add(factor.checked_mul(constant(value)?)?)?;
                Vec::new()
            }
        };
    }
    None
}
