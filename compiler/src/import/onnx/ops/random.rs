//! The random ops. Their numbers come from a seed that the model gains as an input.

use graphshot_ir::{Binary, Composite, DType, Distribution, Op, Reduction, TensorType, Unary};

use crate::onnx::counts::{Size, sizes_of};
use crate::onnx::error::{invalid, require};
use crate::onnx::site::{Site, sizes};
use crate::onnx::val::Built;

/// Each node has a stream of its own, and another on each trip of the loops around it.
fn draw<'a>(s: Site<'a>, kind: Distribution, dtype: DType, shape: &[Size]) -> Built<'a> {
    require!(dtype.is_float(), "it takes floats, not {dtype}");
    let (seed, stream) = s.builder.next_stream((s.float("seed", 0.0)? as f32).to_bits())?;
    let drawn = |shape: Vec<usize>| {
        let ty = TensorType::new(dtype.arithmetic(), shape);
        seed.composite(Composite::Draw { kind, ty }, &[stream])
    };
    if !shape.iter().any(Size::varies) {
        return drawn(shape.iter().map(Size::capacity).collect());
    }
    // A number depends on its place among the real elements, so no capacity changes it.
    let total = [Size::product(shape)];
    s.builder.counted(&total, || drawn(vec![total[0].capacity()]))?.reshape_to(shape)
}

/// RandomNormal and RandomUniform, and their forms that take the shape and type of an input.
pub fn numbers(s: Site, kind: Distribution) -> Built {
    let (shape, dtype) = match s.optional(0) {
        Some(like) => (like.sizes(), like.dtype()),
        None => (
            sizes_of(&sizes(&s.ints("shape")?.ok_or(invalid!("it needs its shape"))?)?),
            DType::F32,
        ),
    };
    let dtype = s.dtype("dtype")?.unwrap_or(dtype);
    let (origin, spread) = match kind {
        Distribution::Normal => (s.float("mean", 0.0)?, s.float("scale", 1.0)?),
        _ => (s.float("low", 0.0)?, s.float("high", 1.0)? - s.float("low", 0.0)?),
    };
    let drawn = draw(s, kind, dtype, &shape)?.scaled(spread)?.plus(origin)?.cast(dtype)?;
    if kind == Distribution::Normal || spread <= 0.0 {
        return Ok(drawn);
    }
    // A number may round up to `high`, which the range leaves out.
    drawn.binary(Binary::Lt, origin + spread)?.select(drawn, origin)
}

pub fn bernoulli(s: Site) -> Built {
    let chances = s.input(0)?;
    let drawn = draw(s, Distribution::Uniform, chances.dtype(), &chances.sizes())?;
    drawn.binary(Binary::Lt, chances.widen()?)?.cast(s.dtype("dtype")?.unwrap_or(chances.dtype()))
}

/// A sample is the count of classes whose running total falls short of a uniform share of the whole.
pub fn multinomial(s: Site) -> Built {
    let (logits, samples) = (s.input(0)?, s.count_or("sample_size", 1)?);
    let [batch, classes] = logits.dims()?;
    require!(classes > 0, "it has no classes");
    // In f64, no `--precision` rounds the totals, and the rarest classes still move them.
    let logits = logits.cast(DType::F64)?.reshape(&[batch, 1, classes])?;
    let weights = logits.minus(logits.reduce(Reduction::Max, &[2])?)?.unary(Unary::Exp)?;
    let totals = weights.apply(Op::Scan { kind: Reduction::Sum, axis: 2 }, &[])?;
    let shares = draw(s, Distribution::Uniform, DType::F64, &sizes_of(&[batch, samples, 1]))?;
    let marks = shares.times(totals.slice(2, classes - 1, 1, 1)?)?;
    let chosen = totals.binary(Binary::Lt, marks)?.cast(DType::I32)?.sum(&[2])?.squeeze(&[2])?;
    chosen.cast(s.dtype("dtype")?.unwrap_or(DType::I32))
}
