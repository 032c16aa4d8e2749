//! Sequences and optionals, which exist only at compile time.
//!
//! A sequence is a list of values. An optional is what it holds, or else [`Slot::Absent`].

use graphshot_ir::{Composite, DType, Value};

use super::{Slot, Walk};
use crate::onnx::counts::Size;
use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::ops::Container;
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val, axis_among};

/// The most tensors in a sequence, and the most trips of a loop that is written out.
pub const MAX_LENGTH: usize = 1 << 12;
/// Each change to a sequence makes another. This limits the sum of their lengths.
const MAX_HELD: usize = 1 << 25;

fn check_length(length: usize) -> Lowered<()> {
    match length {
        0..=MAX_LENGTH => Ok(()),
        _ => Err(unsupported!("a sequence holds at most {MAX_LENGTH} tensors. Use one tensor")),
    }
}

impl<'m> Walk<'m> {
    pub(super) fn sequence(&mut self, items: &[Val]) -> Lowered<Slot<'m>> {
        check_length(items.len())?;
        let start = self.items.len();
        require!(start < MAX_HELD, "the model's sequences hold over {MAX_HELD} tensors in all");
        require!(items.iter().all(|x| x.dtype() == items[0].dtype()), "its tensors differ in type");
        self.items.extend(items.iter().map(|item| item.value));
        Ok(Slot::Sequence { start, end: self.items.len() })
    }

    /// None for anything but a sequence.
    pub fn items(&self, slot: Slot) -> Option<&[Value]> {
        let Slot::Sequence { start, end } = slot else { return None };
        Some(&self.items[start..end])
    }

    pub(super) fn tensors(&self, slot: Slot) -> Vec<Value> {
        match slot {
            Slot::Ready(value) => vec![value],
            _ => self.items(slot).unwrap_or_default().to_vec(),
        }
    }

    pub(super) fn container(
        &mut self,
        kind: Container,
        s: Site,
        slots: &[Slot<'m>],
    ) -> Lowered<Slot<'m>> {
        let first = slots.first().copied().unwrap_or(Slot::Absent);
        let items = || -> Lowered<Vec<Val>> {
            let items = self.items(first).ok_or(invalid!("its first input must be a sequence"))?;
            Ok(items.iter().map(|&item| s.builder.val(item)).collect())
        };
        let is_there = !matches!(first, Slot::Absent);
        let ready = |x: Val| Ok(Slot::Ready(x.value));
        let changed = match kind {
            Container::Same => return Ok(first),
            Container::Element if is_there => return Ok(first),
            Container::Element => return Err(invalid!("its optional is empty")),
            Container::HasElement => return ready(s.builder.scalar(DType::Bool, is_there.into())),
            Container::Length => return ready(s.builder.scalar(DType::I64, items()?.len() as f64)),
            Container::At => return ready(at(s, &items()?)?),
            Container::Concat => return ready(joined(s, &items()?)?),
            Container::Construct => {
                (0..slots.len()).map(|at| s.input(at)).collect::<Lowered<_>>()?
            }
            Container::Split => split(s)?,
            Container::Insert => {
                let mut items = items()?;
                items.insert(position(s, 2, items.len(), items.len() + 1)?, s.input(1)?);
                items
            }
            Container::Erase => {
                let mut items = items()?;
                items.remove(position(s, 1, items.len(), items.len())?);
                items
            }
        };
        self.sequence(&changed)
    }
}

/// The one of `places` that an input names in a sequence of this length, or else the last.
fn position(s: Site, index: usize, length: usize, places: usize) -> Lowered<usize> {
    let given = if s.optional(index).is_some() { s.known_int(index)? } else { places as i64 - 1 };
    let place = usize::try_from(if given < 0 { given + length as i64 } else { given }).ok();
    let place = place.filter(|&place| place < places);
    place.ok_or_else(|| invalid!("a sequence of {length} has no position {given}"))
}

fn at<'a>(s: Site<'a>, items: &[Val<'a>]) -> Built<'a> {
    let place = s.input(1)?;
    if place.is_constant() || items.is_empty() {
        return Ok(items[position(s, 1, items.len(), items.len())?]);
    }
    if items.iter().any(|item| item.ty() != items[0].ty()) {
        return Err(unsupported!(
            "its position depends on the data, and its tensors differ in shape. Pad them to one"
        ));
    }
    stacked(items, 0)?.gather(0, place.reshape(&[])?)
}

fn stacked<'a>(items: &[Val<'a>], axis: usize) -> Built<'a> {
    require!(items.iter().all(|x| x.ty() == items[0].ty()), "its tensors differ in shape");
    items[0].composite(Composite::Stack { axis }, &items[1..])
}

fn joined<'a>(s: Site<'a>, items: &[Val<'a>]) -> Built<'a> {
    let first = items.first().ok_or(invalid!("its sequence is empty"))?;
    let axis = s.required_int("axis")?;
    match s.flag("new_axis", false)? {
        true => stacked(items, axis_among(axis, first.rank() + 1)?),
        false => first.concat(first.axis(axis)?, &items[1..]),
    }
}

fn split(s: Site) -> Lowered<Vec<Val>> {
    let (x, axis, given) = (s.input(0)?, s.axis(0)?, s.optional(1));
    let sizes: Vec<Size> = match given {
        Some(list) if list.rank() > 0 => {
            check_length(list.elements())?;
            s.known_sizes(1)?
        }
        _ => {
            let extent = x.extent(axis)?;
            let most = if given.is_some() { size(s.known_int(1)?)? } else { 1 };
            require!(most > 0, "its split is zero");
            check_length(extent.div_ceil(most))?;
            (0..extent).step_by(most).map(|start| most.min(extent - start).into()).collect()
        }
    };
    if sizes.is_empty() && x.size(axis).is(0) {
        return Ok(Vec::new());
    }
    let parts = x.split(axis, &sizes)?;
    if given.is_some() || s.flag("keepdims", true)? {
        return Ok(parts);
    }
    parts.into_iter().map(|part| part.squeeze(&[axis])).collect()
}
