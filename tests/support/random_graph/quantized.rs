//! Steps that quantize. Codes are small and scales are powers of two, so that a product is mostly
//! exact and can be quantized in turn.

use graphshot_ir::{Binary, DType, Op, TensorType, Unary, Value, Window};

use super::steps::{Theme, activation, with_scalar};
use super::{Generator, tensor_of};

pub const THEME: Theme = Theme {
    first: activations,
    steps: &[&[of_bytes, of_bytes, of_weights], &[of_bytes, round_trip, rectify, activation]],
};

/// A type, and the code that stands for zero.
#[derive(Clone, Copy)]
enum Code {
    Integer(DType, f64),
    Fp8,
}

const CODES: [Code; 7] = {
    use Code::{Fp8, Integer};
    use DType::{I8, U8};
    [
        Integer(I8, 0.0),
        Integer(I8, 0.0),
        Integer(I8, -3.0),
        Integer(U8, 0.0),
        Integer(U8, 128.0),
        Fp8,
        Fp8,
    ]
};

fn activations(g: &mut Generator) -> (DType, Vec<usize>) {
    let (channels, side) = (g.rng.pick(&[16, 24, 32, 33, 64, 129]), g.rng.within(3..=8));
    let shape = match g.rng.below(3) {
        0 => vec![g.rng.within(1..=2), channels, side, side],
        1 => vec![2, side * side, channels],
        _ => vec![g.extent(), channels],
    };
    (g.rng.pick(&[DType::F32, DType::F32, DType::F32, DType::F16]), shape)
}

fn to_codes(g: &mut Generator, steps: Value, code: Code) -> Option<Value> {
    let Code::Integer(dtype, zero) = code else { return g.add(Op::ToFp8, &[steps]) };
    let whole = g.add(Op::Unary(Unary::Round), &[steps])?;
    let shifted = if zero == 0.0 { whole } else { with_scalar(g, Binary::Add, whole, zero)? };
    g.add(Op::Cast(dtype), &[shifted])
}

fn to_steps(g: &mut Generator, codes: Value, code: Code) -> Option<Value> {
    let Code::Integer(_, zero) = code else { return g.add(Op::FromFp8, &[codes]) };
    let wide = g.add(Op::Cast(DType::F32), &[codes])?;
    if zero == 0.0 { Some(wide) } else { with_scalar(g, Binary::Sub, wide, zero) }
}

fn cast(g: &mut Generator, x: Value, dtype: DType) -> Option<Value> {
    if g.dtype(x) == dtype { Some(x) } else { g.add(Op::Cast(dtype), &[x]) }
}

fn through(g: &mut Generator, x: Value, code: Code) -> Option<Value> {
    let (wide, scale) = (cast(g, x, DType::F32)?, g.rng.pick(&[0.5, 1.0, 2.0]));
    let steps = with_scalar(g, Binary::Mul, wide, 1.0 / scale)?;
    let steps = to_codes(g, steps, code).and_then(|codes| to_steps(g, codes, code))?;
    with_scalar(g, Binary::Mul, steps, scale).and_then(|y| cast(g, y, g.dtype(x)))
}

fn round_trip(g: &mut Generator, x: Value) -> Option<Value> {
    let code = g.rng.pick(&CODES);
    through(g, x, code)
}

fn rectify(g: &mut Generator, x: Value) -> Option<Value> {
    g.add(Op::Unary(Unary::Relu), &[x])
}

/// From -1 to 1 steps, with a scale for each element of `grid`.
fn weights(g: &mut Generator, shape: &[usize], grid: &[usize], code: Code) -> Option<Value> {
    let steps = tensor_of(&TensorType::new(DType::F32, shape), || g.rng.below(3) as f64 - 1.0);
    let scales = tensor_of(&TensorType::new(DType::F32, grid), || g.rng.pick(&[0.0625, 0.125]));
    let (steps, scales) = (g.constant_of(steps)?, g.constant_of(scales)?);
    let steps = to_codes(g, steps, code).and_then(|codes| to_steps(g, codes, code))?;
    g.add(Op::Binary(Binary::Mul), &[steps, scales])
}

/// Mostly, the 8-bit tensor cores take both codes.
fn of_bytes(g: &mut Generator, x: Value) -> Option<Value> {
    let (of_input, other) = (g.rng.pick(&CODES), g.rng.pick(&CODES));
    let is_fp8 = matches!(of_input, Code::Fp8);
    let code = if is_fp8 && !g.rng.one_in(5) { of_input } else { other };
    let (x, shape, columns) = (through(g, x, of_input)?, g.shape(x), g.rng.pick(&[16, 24, 33, 64]));
    let (op, weights) = if let [_, channels, _, _] = shape[..] {
        let size = g.rng.pick(&[1, 3]);
        let pads = vec![size / 2; 2];
        let window = Window { before: pads.clone(), after: pads, ..Window::unit(2) };
        let filters = weights(g, &[columns, channels, size, size], &[columns, 1, 1, 1], code);
        (Op::Conv { window, groups: 1 }, filters?)
    } else {
        (Op::MatMul, weights(g, &[*shape.last()?, columns], &[columns], code)?)
    };
    let weights = cast(g, weights, g.dtype(x))?;
    g.add(op, &[x, weights])
}

/// Floats, times weights in blocks along the depth that are just many enough to stay quantized.
fn of_weights(g: &mut Generator, x: Value) -> Option<Value> {
    let (depth, code) = (*g.shape(x).last()?, g.rng.pick(&CODES));
    let block = if depth.is_multiple_of(32) { 32 } else { depth };
    let (blocks, columns) = (depth / block, usize::div_ceil(1 << 14, depth) + g.rng.below(9));
    let lines = weights(g, &[columns, blocks, block], &[columns, blocks, 1], code)?;
    let lines = g.add(Op::Reshape { shape: vec![columns, depth] }, &[lines])?;
    let weights = g.add(Op::Transpose { order: vec![1, 0] }, &[lines])?;
    let weights = cast(g, weights, g.dtype(x))?;
    g.add(Op::MatMul, &[x, weights])
}
