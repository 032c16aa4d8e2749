//! The operations of recipes, on little-endian bytes.

use graphshot_ir::{DType, Element, bf16, f16, nearest_tf32};

use super::{Operation, Unfit};

type Operand<'a> = (DType, &'a [u8]);

/// The elements that are computed at a time.
const BLOCK: usize = 512;

fn integers(table: &[u8]) -> impl Iterator<Item = i64> {
    table.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes))
}

/// It fails if a table points outside the array.
pub fn pick(operands: &[Operand]) -> Option<Vec<u8>> {
    let (&(dtype, from), tables) = operands.split_first()?;
    let count: usize = tables.iter().map(|table| table.1.len() / 8).product();
    let mut picked = Vec::with_capacity(count * dtype.size());
    pick_from(from, dtype.size(), 0, tables, &mut picked).map(|()| picked)
}

/// `start` is the sum of the entries so far, or negative if one of them is.
fn pick_from(
    from: &[u8],
    size: usize,
    start: i64,
    tables: &[Operand],
    to: &mut Vec<u8>,
) -> Option<()> {
    let ((_, table), inner) = tables.split_first()?;
    let places = integers(table)
        .map(|entry| if start | entry < 0 { -1 } else { start.saturating_add(entry) });
    fn fill<const SIZE: usize>(
        from: &[u8],
        places: impl Iterator<Item = i64>,
        to: &mut [u8],
    ) -> Option<()> {
        for (element, place) in to.as_chunks_mut::<SIZE>().0.iter_mut().zip(places) {
            if place >= 0 {
                *element = *from.as_chunks().0.get(place as usize)?;
            }
        }
        Some(())
    }
    if !inner.is_empty() {
        return { places }.try_for_each(|place| pick_from(from, size, place, inner, to));
    }
    let end = to.len();
    to.resize(end + table.len() / 8 * size, 0);
    match size {
        1 => fill::<1>(from, places, &mut to[end..]),
        2 => fill::<2>(from, places, &mut to[end..]),
        4 => fill::<4>(from, places, &mut to[end..]),
        _ => fill::<8>(from, places, &mut to[end..]),
    }
}

pub fn join(operands: &[Operand]) -> Option<Vec<u8>> {
    let ((_, rows), parts) = operands.split_first()?;
    let bytes = parts.iter().map(|part| part.1.len()).sum();
    let rows = usize::try_from(integers(rows).next()?).ok().filter(|&rows| rows <= bytes)?;
    let mut joined = Vec::with_capacity(bytes);
    for row in 0..rows {
        for (_, part) in parts {
            joined.extend_from_slice(&part[row * (part.len() / rows)..][..part.len() / rows]);
        }
    }
    Some(joined)
}

/// The result, and how its type fails to hold it, if it does. The operands must have one length.
pub fn map(operation: Operation, operands: &[Operand], dtype: DType) -> (Vec<u8>, Option<Unfit>) {
    let count = operands[0].1.len() / operands[0].0.size();
    let mut result = vec![0; count * dtype.size()];
    // The bits of magnitudes sort as the magnitudes do, with NaN last.
    let (mut blocks, mut peak) = ([[0.0; BLOCK]; 2], 0);
    for (number, to) in result.chunks_mut(BLOCK * dtype.size()).enumerate() {
        for (block, &(dtype, bytes)) in blocks.iter_mut().zip(operands) {
            read(dtype, &bytes[number * BLOCK * dtype.size()..], block);
        }
        let [left, right] = &mut blocks;
        let left = &mut left[..to.len() / dtype.size()];
        combine(operation, left, right);
        peak = left.iter().fold(peak, |peak: u64, x| peak.max(x.abs().to_bits()));
        write(dtype, left, to);
    }
    let (peak, mut bits, mut rounded) = (f64::from_bits(peak), [0; 8], [0.0]);
    write(dtype, &[peak], &mut bits);
    read(dtype, &bits, &mut rounded);
    let scales = matches!(operation, Operation::Cast | Operation::Mul | Operation::Div);
    let vanishes = scales && dtype == DType::F16 && 0.0 < peak && peak < f16::MIN_POSITIVE.to_f64();
    let fault = match rounded[0].is_finite() {
        true => vanishes.then_some(Unfit::Vanishes),
        false => Some(if peak.is_nan() { Unfit::IsNan } else { Unfit::Overflows }),
    };
    (result, fault)
}

fn combine(operation: Operation, left: &mut [f64], right: &[f64]) {
    let pairs = left.iter_mut().zip(right);
    match operation {
        Operation::Given | Operation::Pick | Operation::Join | Operation::Cast => {}
        Operation::RoundToTf32 => pairs.for_each(|(x, _)| *x = nearest_tf32(*x as f32).into()),
        Operation::Neg => pairs.for_each(|(x, _)| *x = -*x),
        Operation::Abs => pairs.for_each(|(x, _)| *x = x.abs()),
        Operation::Sqrt => pairs.for_each(|(x, _)| *x = x.sqrt()),
        Operation::Add => pairs.for_each(|(x, y)| *x += y),
        Operation::Sub => pairs.for_each(|(x, y)| *x -= y),
        Operation::Mul => pairs.for_each(|(x, y)| *x *= y),
        Operation::Div => pairs.for_each(|(x, y)| *x /= y),
    }
}

/// Weights are floats or bytes.
#[inline(never)]
fn read(dtype: DType, bytes: &[u8], to: &mut [f64]) {
    fn each<const SIZE: usize>(bytes: &[u8], to: &mut [f64], number: impl Fn([u8; SIZE]) -> f64) {
        to.iter_mut().zip(bytes.as_chunks().0).for_each(|(x, &bytes)| *x = number(bytes));
    }
    match dtype {
        DType::F64 => each(bytes, to, f64::from_le_bytes),
        DType::F32 => each(bytes, to, |x| f32::from_le_bytes(x).into()),
        DType::F16 => each(bytes, to, |x| f16::from_le_bytes(x).to_f32().into()),
        DType::BF16 => each(bytes, to, |x| bf16::from_le_bytes(x).to_f32().into()),
        DType::I8 => each(bytes, to, |x| i8::from_le_bytes(x).into()),
        _ => each(bytes, to, |x| u8::from_le_bytes(x).into()),
    }
}

/// Results are floats.
#[inline(never)]
fn write(dtype: DType, numbers: &[f64], to: &mut [u8]) {
    fn each<const SIZE: usize>(numbers: &[f64], to: &mut [u8], bytes: impl Fn(f64) -> [u8; SIZE]) {
        to.as_chunks_mut().0.iter_mut().zip(numbers).for_each(|(to, &x)| *to = bytes(x));
    }
    match dtype {
        DType::F32 => each(numbers, to, |x| (x as f32).to_le_bytes()),
        DType::F16 => each(numbers, to, |x| <f16 as Element>::from_f64(x).to_le_bytes()),
        DType::BF16 => each(numbers, to, |x| <bf16 as Element>::from_f64(x).to_le_bytes()),
        _ => each(numbers, to, f64::to_le_bytes),
    }
}
