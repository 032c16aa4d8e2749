//! Element types of quantized tensors that the IR lacks: 2 and 4-bit integers, and small floats.
//!
//! A weight of such a type stays the file's bytes, which ops unpack. The IR value then holds the
//! numbers themselves, in a wider type, and the builder remembers their format.

use graphshot_ir::{Binary, DType, Op, Tensor, Unary};

use super::error::{Refusal, unsupported};
use super::val::{Built, Val};

#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    name: &'static str,
    pub bits: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unsigned,
    Signed,
    Float(Float),
}

#[derive(Clone, Copy, PartialEq)]
struct Float {
    fraction_bits: i32,
    bias: i32,
    largest: f64,
    specials: Specials,
}

#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// Any codes beyond the largest number are NaN.
    Finite,
    /// The first code beyond the largest number is infinity.
    Infinite,
    /// The code of -0.0 is NaN.
    UnsignedZero,
}

/// The float that the IR converts to and from, and that tensor cores multiply.
const E4M3: Float = Float { fraction_bits: 3, bias: 7, largest: 448.0, specials: Specials::Finite };

impl Format {
    pub const U8: Self = Self { name: "uint8", bits: 8, kind: Kind::Unsigned };
    pub const I8: Self = Self { name: "int8", bits: 8, kind: Kind::Signed };
    pub const U16: Self = Self { name: "uint16", bits: 16, kind: Kind::Unsigned };
    pub const I16: Self = Self { name: "int16", bits: 16, kind: Kind::Signed };

    /// The format that ONNX gives this number, unless the IR has that type.
    pub fn numbered(code: i64) -> Option<Self> {
        let float = |fraction_bits, bias, largest, specials| {
            Kind::Float(Float { fraction_bits, bias, largest, specials })
        };
        let (name, bits, kind) = match code {
            17 => ("float8e4m3fn", 8, Kind::Float(E4M3)),
            18 => ("float8e4m3fnuz", 8, float(3, 8, 240.0, Specials::UnsignedZero)),
            19 => ("float8e5m2", 8, float(2, 15, 57344.0, Specials::Infinite)),
            20 => ("float8e5m2fnuz", 8, float(2, 16, 57344.0, Specials::UnsignedZero)),
            21 => ("uint4", 4, Kind::Unsigned),
            22 => ("int4", 4, Kind::Signed),
            23 => ("float4e2m1", 4, float(1, 1, 6.0, Specials::Finite)),
            25 => ("uint2", 2, Kind::Unsigned),
            26 => ("int2", 2, Kind::Signed),
            _ => return None,
        };
        Some(Self { name, bits, kind })
    }

    /// For a value of this format where only the IR's own types will do.
    pub fn refusal(self) -> Refusal {
        unsupported!(
            "graphshot has {} elements only on their way to a DequantizeLinear. Use floats here",
            self.name
        )
    }

    /// The IR type that holds the numbers.
    fn holder(self) -> DType {
        match self.kind {
            Kind::Float(_) => DType::F32,
            Kind::Signed if self.bits > 8 => DType::I16,
            Kind::Unsigned if self.bits > 8 => DType::U16,
            Kind::Signed => DType::I8,
            Kind::Unsigned => DType::U8,
        }
    }

    /// Notes that a new value stands for elements of this format.
    pub fn mark(self, x: Val) -> Val {
        if self.bits < 8 || matches!(self.kind, Kind::Float(_)) {
            x.builder.formats.borrow_mut().insert(x.value, self);
        }
        x
    }

    /// The tensor of this shape that a vector of bytes stores.
    pub fn decode<'a>(self, bytes: Val<'a>, shape: &[usize]) -> Built<'a> {
        let count = shape.iter().product();
        let codes = unpack(bytes, self.bits, count)?;
        let numbers = match self.kind {
            Kind::Unsigned => codes,
            Kind::Signed => {
                let sign = f64::from(1 << (self.bits - 1));
                codes.cast(self.holder())?.binary(Binary::Xor, sign)?.minus(sign)?
            }
            Kind::Float(float) if float == E4M3 => codes.reshape(shape)?.apply(Op::FromFp8, &[])?,
            Kind::Float(float) => {
                let table = (0..1 << self.bits).map(|code| float.number(code, self.bits) as f32);
                let table = bytes.builder.constant(Tensor::vector(table.collect()));
                table.gather(0, codes.cast(DType::I32)?)?
            }
        };
        Ok(self.mark(numbers.reshape(shape)?))
    }

    /// The element nearest to `x + zero`. To integers, `x` is rounded before `zero` is added.
    pub fn nearest<'a>(self, x: Val<'a>, zero: Option<Val<'a>>, saturate: bool) -> Built<'a> {
        let shifted = |x: Val<'a>| {
            let x = x.cast(DType::F32)?;
            zero.map_or(Ok(x), |zero| x.plus(zero.cast(DType::F32)?))
        };
        let count = f64::from(1 << self.bits);
        let least = match self.kind {
            // Four bits leave no code for an overflow.
            Kind::Float(float) => return float.nearest(shifted(x)?, saturate || self.bits < 8),
            Kind::Signed => -count / 2.0,
            Kind::Unsigned => 0.0,
        };
        shifted(x.unary(Unary::Round)?)?.clip(least, least + count - 1.0)?.cast(self.holder())
    }
}

impl Float {
    fn number(self, code: i32, bits: usize) -> f64 {
        let (sign, one) = (1 << (bits - 1), 1 << self.fraction_bits);
        let (exponent, fraction) = (code % sign / one, code % one);
        let steps = if exponent == 0 { fraction } else { one + fraction };
        let size = f64::from(steps) * self.step(exponent.max(1));
        let size = match self.specials {
            Specials::UnsignedZero if code == sign => return f64::NAN,
            Specials::Infinite if size > self.largest && fraction == 0 => f64::INFINITY,
            _ if size > self.largest => return f64::NAN,
            _ => size,
        };
        if code < sign { size } else { -size }
    }

    /// The distance between the numbers that have this stored exponent.
    fn step(self, exponent: i32) -> f64 {
        2f64.powi(exponent - self.bias - self.fraction_bits)
    }

    fn nearest(self, x: Val, saturate: bool) -> Built {
        if self == E4M3 && saturate {
            return x.apply(Op::ToFp8, &[])?.apply(Op::FromFp8, &[]);
        }
        // The logarithm may err only next to a power of two, which the steps on both sides round to.
        let top = self.largest.log2() as i32 + self.bias;
        let exponent = x.unary(Unary::Abs)?.unary(Unary::Log)?.times(std::f64::consts::LOG2_E)?;
        let exponent = exponent.plus(f64::from(self.bias))?.clip(0.0, f64::from(top))?;
        let steps = (0..=top).map(|exponent| self.step(exponent.max(1)) as f32);
        let steps = x.builder.constant(Tensor::vector(steps.collect()));
        let step = steps.gather(0, exponent.cast(DType::I32)?)?;
        let mut rounded = x.over(step)?.unary(Unary::Round)?.times(step)?;
        if self.specials == Specials::UnsignedZero {
            rounded = rounded.plus(0.0)?;
        }
        if saturate {
            return rounded.clip(-self.largest, self.largest);
        }
        let beyond = if self.specials == Specials::Infinite { f64::INFINITY } else { f64::NAN };
        let overflows = rounded.unary(Unary::Abs)?.binary(Binary::Gt, self.largest)?;
        overflows.select(rounded.times(beyond)?, rounded)
    }
}

/// The first `count` fields of 2, 4 or 8 bits along the last axis of `bytes`, low bits first.
pub fn unpack(bytes: Val, bits: usize, count: usize) -> Built {
    let last = bytes.axis(-1)?;
    let mut fields = bytes;
    if bits < 8 {
        let shifts = bytes.builder.constant(Tensor::vector((0..8u8).step_by(bits).collect()));
        let shifted = bytes.reshape_axes(last + 1..last + 1, &[1])?.binary(Binary::Shr, shifts)?;
        fields = shifted.binary(Binary::And, f64::from((1 << bits) - 1))?;
        fields = fields.reshape_axes(last..last + 2, &[bytes.shape()[last] * (8 / bits)])?;
    }
    fields.slice(last, 0, 1, count)
}
