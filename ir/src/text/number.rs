//! Bare numbers, which have no element type until they meet a tensor.

use std::fmt;

use crate::{
    Binary, Composite, DType, Element, Op, Tensor, TensorType, Unary, interpret, with_element,
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i128),
    Float(f64),
    Bool(bool),
    /// Written in hexadecimal: the bits of an element, which is how a NaN keeps its payload.
    Bits(u64),
}

impl Number {
    pub fn float(self) -> Option<f64> {
        match self {
            Self::Integer(n) => Some(n as f64),
            Self::Float(x) => Some(x),
            Self::Bool(_) | Self::Bits(_) => None,
        }
    }

    pub fn integer(self) -> Option<i128> {
        match self {
            Self::Integer(n) => Some(n),
            Self::Float(x) if x.fract() == 0.0 => Some(x as i128),
            _ => None,
        }
    }

    pub fn unary(self, op: Unary) -> Result<Self, String> {
        let exact = if let Self::Integer(n) = self { exact_unary(op, n) } else { None };
        exact.map_or_else(|| evaluate(&Op::Unary(op), &[self]), |n| Ok(Self::Integer(n)))
    }

    /// Arithmetic on integers is exact, and a result that is not whole becomes a float.
    pub fn binary(self, op: Binary, other: Self) -> Result<Self, String> {
        let exact = match (self, other) {
            (Self::Integer(a), Self::Integer(b)) if op.is_comparison() => {
                // As floats, two large integers may be equal. Their order is exact in any type.
                return Self::Float(f64::from(a.cmp(&b) as i8)).binary(op, Self::Float(0.0));
            }
            (Self::Integer(a), Self::Integer(b)) => exact_binary(op, a, b),
            _ => None,
        };
        exact.map_or_else(|| evaluate(&Op::Binary(op), &[self, other]), |n| Ok(Self::Integer(n)))
    }

    /// The remainder with the divisor's sign.
    pub fn modulo(self, divisor: Self) -> Result<Self, String> {
        if let (Self::Integer(a), Self::Integer(b)) = (self, divisor)
            && let Some(rest) = a.checked_rem(b)
        {
            return Ok(Self::Integer(if rest.signum() == -b.signum() { rest + b } else { rest }));
        }
        evaluate(&Op::Composite(Composite::Mod), &[self, divisor])
    }

    /// The bits of this number as a `dtype`. A float may round, but not to infinity.
    fn bits(self, dtype: DType) -> Option<u64> {
        let width = 8 * dtype.size() as u32;
        match self {
            Self::Bits(bits) => (u128::from(bits) >> width == 0).then_some(bits),
            Self::Bool(truth) => (dtype == DType::Bool).then_some(truth.into()),
            _ if dtype.is_float() => with_element!(dtype, T => {
                let exact = self.float()?;
                let rounded = <T as Element>::from_f64(exact);
                let overflows = exact.is_finite() && !Element::to_f64(rounded).is_finite();
                (!overflows).then(|| word(bytemuck::bytes_of(&rounded)))
            }),
            _ => {
                let range = match dtype {
                    DType::Bool => 0..2,
                    _ if dtype.is_unsigned() => 0..1 << width,
                    _ => -(1 << (width - 1))..1 << (width - 1),
                };
                self.integer()
                    .filter(|n| range.contains(n))
                    .map(|n| n as u64 & (u64::MAX >> (64 - width)))
            }
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(n) => write!(f, "{n}"),
            Self::Float(x) if x.is_nan() => f.write_str("nan"),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Bits(bits) => write!(f, "{bits:#x}"),
        }
    }
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

fn exact_unary(op: Unary, n: i128) -> Option<i128> {
    match op {
        Unary::Neg => n.checked_neg(),
        Unary::Abs => n.checked_abs(),
        Unary::Relu => Some(n.max(0)),
        Unary::Not => Some(!n),
        Unary::Floor | Unary::Ceil | Unary::Round => Some(n),
        _ => None,
    }
}

fn exact_binary(op: Binary, a: i128, b: i128) -> Option<i128> {
    match op {
        Binary::Add => a.checked_add(b),
        Binary::Sub => a.checked_sub(b),
        Binary::Mul => a.checked_mul(b),
        Binary::Div => (a.checked_rem(b)? == 0).then(|| a / b),
        Binary::Rem => a.checked_rem(b),
        Binary::Pow => a.checked_pow(b.try_into().ok()?),
        Binary::Min => Some(a.min(b)),
        Binary::Max => Some(a.max(b)),
        Binary::And => Some(a & b),
        Binary::Or => Some(a | b),
        Binary::Xor => Some(a ^ b),
        _ => None,
    }
}

pub(super) fn evaluate(op: &Op, operands: &[Number]) -> Result<Number, String> {
    let refusal = || format!("`{}` is not defined on these bare numbers", op.name());
    let scalar = |number: &Number| match *number {
        Number::Bool(truth) => Ok(Tensor::scalar(truth)),
        number => number.float().map(Tensor::scalar).ok_or_else(refusal),
    };
    let operands = operands.iter().map(scalar).collect::<Result<Vec<_>, _>>()?;
    let results = interpret::evaluate(op, &Vec::from_iter(&operands)).map_err(|_| refusal())?;
    let value = results[0].to_f64()[0];
    Ok(match results[0].dtype() {
        DType::Bool => Number::Bool(value != 0.0),
        _ => Number::Float(value),
    })
}

/// A tensor of `numbers` in row-major order.
pub(super) fn tensor(ty: TensorType, numbers: &[Number]) -> Result<Tensor, String> {
    if numbers.len() != ty.elements() {
        return Err(format!("{ty} has {} elements, not {}", ty.elements(), numbers.len()));
    }
    let (dtype, mut bytes) = (ty.dtype, Vec::new());
    for number in numbers {
        let bits = number.bits(dtype).ok_or_else(|| format!("{number} does not fit {dtype}"))?;
        bytes.extend(&bits.to_le_bytes()[..dtype.size()]);
    }
    Tensor::from_bytes(ty, bytes).map_err(|error| error.to_string())
}

/// A short number that [`tensor`] turns back into just these bytes.
pub(super) fn from_element(dtype: DType, bytes: &[u8]) -> Number {
    let (bits, unused) = (word(bytes), 64 - 8 * bytes.len());
    let wide = match dtype {
        DType::Bool => return Number::Bool(bits != 0),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => return Number::Integer(bits.into()),
        DType::I64 | DType::I32 | DType::I16 | DType::I8 => {
            return Number::Integer(((bits << unused) as i64 >> unused).into());
        }
        DType::F64 => f64::from_bits(bits),
        DType::F32 => f32::from_bits(bits as u32).into(),
        DType::F16 => crate::f16::from_bits(bits as u16).into(),
        DType::BF16 => crate::bf16::from_bits(bits as u16).into(),
    };
    let shortened = (wide as f32).to_string().parse().unwrap_or(wide);
    let spellings = if wide.is_nan() { [f64::NAN; 2] } else { [shortened, wide] };
    let exact = spellings.map(Number::Float).into_iter().find(|x| x.bits(dtype) == Some(bits));
    exact.unwrap_or(Number::Bits(bits))
}
