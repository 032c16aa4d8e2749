//! Pack and Unpack: small codes in a stream of words, low bits first.

use graphshot_ir::{Binary, DType, Tensor};

use crate::onnx::error::{Lowered, invalid, require};
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};

/// Each group of codes is stored as one number, whose digits they are.
#[derive(Clone, Copy)]
struct Digits {
    radix: i64,
    count: usize,
}

impl Digits {
    const fn binary(count: usize) -> Self {
        Self { radix: 2, count }
    }

    /// The bits of the stream's elements.
    fn word(dtype: DType) -> Lowered<Self> {
        require!(matches!(dtype, DType::U8 | DType::U32), "its words are u8 or u32, not {dtype}");
        Ok(Self::binary(8 * dtype.size()))
    }

    /// A group's codes, and the bits of its number.
    fn read(s: Site) -> Lowered<[Self; 2]> {
        let (radix, count) = match (s.optional_int("bits")?, s.optional_int("radix")?) {
            (Some(bits @ 1..=8), None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256)) => (radix, s.count("group_size")?),
            _ => {
                return Err(invalid!("it needs either bits from 1 to 8, or a radix from 2 to 256"));
            }
        };
        let range = radix.checked_pow(count as u32).ok_or(invalid!("its groups do not fit i64"))?;
        Ok([Self { radix, count }, Self::binary((range - 1).ilog2() as usize + 1)])
    }

    fn places(self, beside: Val) -> Val {
        let places = (0..self.count).map(|place| self.radix.pow(place as u32));
        beside.builder.constant(Tensor::vector(places.collect()))
    }

    /// The numbers that the last axis spells, once it is padded with zeros.
    fn join(self, digits: Val) -> Built {
        let last = digits.rank() - 1;
        let (length, groups) = (digits.shape()[last], digits.shape()[last].div_ceil(self.count));
        let padded = digits.pad_axis(last, [0, groups * self.count - length], 0.0)?;
        let grouped = padded.reshape_axes(last..last + 1, &[groups, self.count])?;
        grouped.times(self.places(digits))?.sum(&[last + 1])?.squeeze(&[last + 1])
    }

    /// The first `length` digits of the numbers on the last axis.
    fn split(self, numbers: Val, length: usize) -> Built {
        let last = numbers.rank() - 1;
        let shifted = numbers.reshape_axes(last + 1..last + 1, &[1])?.over(self.places(numbers))?;
        let digits = shifted.binary(Binary::Rem, self.radix as f64)?;
        let all = digits.reshape_axes(last..last + 2, &[numbers.shape()[last] * self.count])?;
        all.slice(last, 0, 1, length)
    }
}

/// Gives `convert` the node's axis as the last, in i64, and that axis's extent.
fn along_axis<'a>(s: Site<'a>, convert: impl Fn(Val<'a>, usize) -> Built<'a>) -> Built<'a> {
    let (x, axis) = (s.input(0)?, s.axis(-1)?);
    let converted = convert(x.swap_axes(axis, x.rank() - 1)?.cast(DType::I64)?, x.shape()[axis])?;
    converted.swap_axes(axis, x.rank() - 1)
}

pub fn pack(s: Site) -> Built {
    let ([codes, bits], x) = (Digits::read(s)?, s.input(0)?);
    require!(x.dtype() == DType::U8, "it takes u8, not {}", x.ty());
    let dtype = s.dtype("output_type")?.unwrap_or(DType::U8);
    let word = Digits::word(dtype)?;
    along_axis(s, |x, length| {
        let stream = bits.split(codes.join(x)?, length.div_ceil(codes.count) * bits.count)?;
        word.join(stream)?.cast(dtype)
    })
}

pub fn unpack(s: Site) -> Built {
    let ([codes, bits], count) = (Digits::read(s)?, size(s.known_int(1)?)?);
    let (word, used) =
        (Digits::word(s.input(0)?.dtype())?, count.div_ceil(codes.count) * bits.count);
    along_axis(s, |x, words| {
        require!(
            words == used.div_ceil(word.count),
            "{words} words do not hold just {count} codes"
        );
        codes.split(bits.join(word.split(x, used)?)?, count)?.cast(DType::U8)
    })
}
