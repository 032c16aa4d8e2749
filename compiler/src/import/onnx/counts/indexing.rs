//! Gathers and scatters under counts. An index counts from the real end of its axis, and one in a
//! spare place neither fails nor writes.

use graphshot_ir::{Binary, DType, Op};

use super::Size;
use super::movement::unify;
use crate::onnx::error::{Lowered, require};
use crate::onnx::val::{Built, Val};

const BAD_INDEX: &str = "an index is out of range for the size that its axis has in this run";

impl<'g> Val<'g> {
    /// These indices as i64 from zero, on an axis of `data`. Any that are off it fail the run.
    pub fn wrapped(self, data: Self, axis: usize) -> Built<'g> {
        let (builder, size) = (self.builder, data.size(axis));
        if !size.varies() {
            return self.apply(Op::WrapIndex { extent: size.capacity() }, &[]);
        }
        require!(matches!(self.dtype(), DType::I32 | DType::I64), "indices must be i32 or i64");
        let (given, count) = (self.cast(DType::I64)?, builder.value_of(&size)?);
        let wrapped = given.binary(Binary::Lt, 0.0)?.select(given.plus(count)?, given)?;
        let fits = wrapped
            .binary(Binary::Ge, 0.0)?
            .binary(Binary::And, wrapped.binary(Binary::Lt, count)?)?;
        let last = data.capacities()[axis].saturating_sub(1);
        wrapped.clip(0.0, last as f64)?.plus(builder.assertion(fits, BAD_INDEX)?)
    }

    /// Indices that an uncounted op can take, for an axis of `data`.
    fn usable(self, data: Self, axis: usize) -> Built<'g> {
        if data.size(axis).varies() { self.wrapped(data, axis) } else { self.cleared() }
    }

    /// [`gather_elements`](Self::gather_elements), where either value is counted.
    pub fn gather_counted_elements(self, axis: usize, indices: Self) -> Built<'g> {
        let [data, indices] = nested(self, indices.usable(self, axis)?, axis)?;
        self.builder.counted(&indices.sizes(), || data.gather_elements(axis, indices))
    }
}

/// `data` and a value that must fit in it on every axis but one, with capacities that fit too.
fn nested<'g>(mut data: Val<'g>, mut inner: Val<'g>, axis: usize) -> Lowered<[Val<'g>; 2]> {
    require!(inner.rank() == data.rank(), "its indices must have the rank of its data");
    for other in (0..data.rank()).filter(|&other| other != axis) {
        let (size, room) = (inner.size(other), data.size(other));
        data.builder.require_at_most(&size, &room, "its indices do not fit its data")?;
        let [wanted, available] = [inner, data].map(|x| x.capacities()[other]);
        if wanted > available && size.varies() {
            inner = inner.refitted(other, available, &size)?;
        } else if wanted > available {
            data = data.refitted(other, wanted, &room)?;
        }
    }
    Ok([data, inner])
}

pub fn gather<'g>(data: Val<'g>, indices: Val<'g>, axis: usize) -> Built<'g> {
    let (mut sizes, indices): (Vec<Size>, _) = (data.sizes(), indices.usable(data, axis)?);
    sizes.splice(axis..axis + 1, indices.sizes());
    let extent = data.capacities()[axis];
    if extent == 0 {
        let wanted = Size::product(&indices.sizes());
        data.builder.require_at_most(&wanted, &0.into(), BAD_INDEX)?;
    }
    data.builder.counted(&sizes, || data.fitted(axis, extent.max(1))?.gather(axis, indices))
}

/// The updates in spare places go to one more place at the end of the axis, which is then cut off.
pub fn scatter<'g>(op: Op, [data, indices, updates]: [Val<'g>; 3], axis: usize) -> Built<'g> {
    require!(indices.rank() == updates.rank(), "indices and updates must have one shape");
    let mut pair = [indices, updates];
    (0..indices.rank()).try_for_each(|each| unify(&mut pair, &[(0, each), (1, each)]))?;
    let [data, indices] = nested(data, pair[0], axis)?;
    let [data, updates] = nested(data, pair[1], axis)?;
    let (extent, all) = (data.capacities()[axis], Vec::from_iter(0..indices.rank()));
    let places = indices.wrapped(data, axis)?.masked(&all, extent as f64)?;
    let room = extent + usize::from(indices.is_counted());
    data.builder.counted(&data.sizes(), || {
        data.fitted(axis, room)?.apply(op, &[places, updates])?.fitted(axis, extent)
    })
}
