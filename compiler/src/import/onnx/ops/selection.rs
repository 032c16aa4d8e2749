//! Ops that keep some of their elements, so that the data decides their size.

use graphshot_ir::{Binary, DType, Op, Reduction, row_major_strides};

use super::Results;
use crate::onnx::counts::Size;
use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

/// Up to so many flags are simply sorted.
const MAX_SORTED: usize = 1 << 14;
/// Unique sorts once for each element of a slice.
const MAX_SLICE: usize = 64;

fn running_sum(x: Val, axis: usize) -> Built {
    x.apply(Op::Scan { kind: Reduction::Sum, axis }, &[])
}

/// An uncounted vector of flags, in rows, with how many of each row are set.
#[derive(Clone, Copy)]
pub struct Flags<'a> {
    flat: Val<'a>,
    rows: Val<'a>,
    counts: Val<'a>,
}

impl<'a> Flags<'a> {
    pub fn new(flags: Val<'a>) -> Lowered<Self> {
        let length = flags.elements();
        if length > i32::MAX as usize {
            return Err(unsupported!("it chooses among over 2^31 elements"));
        }
        let width =
            if length <= MAX_SORTED { length } else { length.isqrt().next_power_of_two() / 2 };
        let (flat, height) = (flags.reshape(&[length])?, length.div_ceil(width.max(1)));
        let rows = flat.fitted(0, height * width)?.reshape(&[height, width])?;
        Ok(Self { flat, rows, counts: rows.cast(DType::I32)?.sum(&[1])? })
    }

    /// How many are set, as an i64.
    pub fn total(self) -> Built<'a> {
        self.counts.sum(&[0])?.reshape(&[])?.cast(DType::I64)
    }

    /// The i64 positions of the first `most` that are set. Any after the last are some valid position.
    pub fn positions(self, most: usize) -> Built<'a> {
        let ([height, width], length) = (self.rows.dims()?, self.flat.elements());
        // A search costs each result a row and a column, and a sort costs each flag about as much.
        if length <= MAX_SORTED || most * (height + width) > 16 * length {
            return self
                .flat
                .apply(Op::ArgSort { axis: 0, descending: true }, &[])?
                .fitted(0, most);
        }
        let ranks = self.flat.builder.positions(&[most, 1], 0)?.cast(DType::I32)?;
        let counts = self.counts.reshape(&[1, height])?;
        let is_before = running_sum(counts, 1)?.binary(Binary::Le, ranks)?;
        let row =
            is_before.cast(DType::I32)?.sum(&[1])?.binary(Binary::Min, (height - 1) as f64)?;
        let rank_in_row = ranks.minus(is_before.select(counts, 0.0)?.sum(&[1])?)?;
        let seen = running_sum(self.rows.gather(0, row.reshape(&[most])?)?.cast(DType::I32)?, 1)?;
        let column = seen.binary(Binary::Le, rank_in_row)?.cast(DType::I32)?.sum(&[1])?;
        let positions = row.times(width as f64)?.plus(column)?;
        positions.binary(Binary::Min, (length - 1) as f64)?.reshape(&[most])?.cast(DType::I64)
    }
}

/// Where the real flags that are set lie, as a counted vector of positions at capacity.
fn chosen(flags: Val) -> Built {
    let (builder, flags) = (flags.builder, flags.cleared()?);
    let length = flags.capacities().iter().product();
    let flags = builder.uncounted(|| Flags::new(flags))?;
    let count = builder.count_found(builder.uncounted(|| flags.total())?, length)?;
    builder.counted(std::slice::from_ref(&count), || flags.positions(count.capacity()))
}

pub fn non_zero(s: Site) -> Built {
    let x = s.input(0)?;
    if let Some(&(known, _)) = s.builder.ledger.borrow().selections.get(&x.value) {
        return Ok(s.builder.val(known));
    }
    let (positions, shape) = (chosen(x.cast(DType::Bool)?)?, x.capacities());
    let row = positions.reshape_axes(0..0, &[1])?;
    let coordinates = shape.iter().zip(row_major_strides(&shape)).map(|(&extent, stride)| {
        let along = if stride > 1 { row.over(stride as f64)? } else { row };
        if extent * stride < shape.iter().product() {
            along.binary(Binary::Rem, extent as f64)
        } else {
            Ok(along)
        }
    });
    let coordinates = coordinates.collect::<Lowered<Vec<_>>>()?;
    let Some((first, rest)) = coordinates.split_first() else {
        return Err(unsupported!(
            "runtimes disagree on its result for a scalar. Reshape that first"
        ));
    };
    let result = first.concat(0, rest)?;
    let known = (result.value, s.builder.open_checks());
    s.builder.ledger.borrow_mut().selections.insert(x.value, known);
    Ok(result)
}

/// The input and its axis, or else the input as a vector.
fn along_axis(s: Site) -> Lowered<(Val, usize)> {
    let x = s.input(0)?;
    match s.optional_int("axis")? {
        Some(axis) => Ok((x, x.axis(axis)?)),
        None => Ok((x.reshape_to(&[Size::product(&x.sizes())])?, 0)),
    }
}

pub fn compress(s: Site) -> Built {
    let ((x, axis), flags) = (along_axis(s)?, s.input(1)?);
    require!(
        flags.dtype() == DType::Bool && flags.rank() == 1,
        "its condition must be a vector of bool"
    );
    let flags = flags.window(0, &0.into(), 1, &flags.size(0).min(&x.size(axis)))?;
    x.gather(axis, chosen(flags)?)
}

pub fn unique(s: Site) -> Results {
    let (x, axis) = along_axis(s)?;
    let (builder, length) = (s.builder, x.size(axis));
    let order =
        Vec::from_iter([axis].into_iter().chain((0..x.rank()).filter(|&other| other != axis)));
    let moved = x.transpose(&order)?;
    let width = Size::product(&moved.sizes()[1..]).fixed()?;
    if !(1..=MAX_SLICE).contains(&width) {
        return Err(unsupported!("it compares slices of 1 to {MAX_SLICE} elements, not {width}"));
    }
    let slices = moved.reshape_to(&[length.clone(), width.into()])?;
    let sort = |keys: Val<'_>| {
        keys.apply(Op::ArgSort { axis: 0, descending: false }, &[]).map(|x| x.value)
    };
    let sort = |keys| sort(keys).map(|order| builder.val(order));

    // Stable sorts, from the last column on, leave equal slices together and in their own order.
    let places = builder.count_up(&length)?;
    let mut order = places;
    for column in (0..width).rev() {
        let keys = slices.slice(1, column, 1, 1)?.squeeze(&[1])?.gather(0, order)?;
        order = order.gather(0, sort(keys)?)?;
    }
    let sorted = slices.gather(0, order)?;
    let earlier = sorted.gather(0, places.minus(1.0)?.binary(Binary::Max, 0.0)?)?;
    let is_number = |x: Val<'_>| x.binary(Binary::Eq, x).map(|x| x.value);
    let any_number =
        builder.val(is_number(sorted)?).binary(Binary::Or, builder.val(is_number(earlier)?))?;
    let differs = sorted.binary(Binary::Ne, earlier)?.binary(Binary::And, any_number)?;
    let differs = differs.reduce(Reduction::Max, &[1])?.squeeze(&[1])?;
    let is_first = differs.binary(Binary::Or, places.binary(Binary::Eq, 0.0)?)?;

    let starts = chosen(is_first)?;
    let (kinds, end) = (starts.size(0), builder.value_of(&length)?);
    let ends = starts.padded(0, [&(-1).into(), &1.into()], Ok(end))?;
    let (mut firsts, mut counts) = (order.gather(0, starts)?, ends.minus(starts)?);
    let kind_by_place = running_sum(is_first.cast(DType::I64)?, 0)?.minus(1.0)?;
    let mut inverse = kind_by_place.gather(0, sort(order)?)?;
    if !s.flag("sorted", true)? {
        let by_arrival = sort(firsts)?;
        (firsts, counts) = (firsts.gather(0, by_arrival)?, counts.gather(0, by_arrival)?);
        let last = builder.value_of(&(kinds - 1))?;
        inverse = sort(by_arrival)?.gather(0, inverse.binary(Binary::Min, last)?)?;
    }
    Ok(vec![x.gather(axis, firsts)?, firsts, inverse, counts])
}
