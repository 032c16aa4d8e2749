//! Seeded quantized products. Their scales are powers of two, so they are exact in every precision.

use graphshot::{Arch, Precision};

use super::exact::Case;
use super::products::weights;
use super::rng::Rng;

const FUNCTIONS: &str = "
fn quantize(x, scale, zero, least) -> (y = clip(round(x / scale) + zero, least, least + 255)) {}
fn dequantize(q, scale, zero) -> (y = (cast(q, f32) - zero) * scale) {}
fn nibbles(bytes) -> (y = shr(bytes[..., None], constant(u8[2], [0, 4])) & 15) {}";

/// In each precision in turn.
pub fn case(seed: u64, program: fn(&mut Rng) -> String, arch: Arch) -> Case {
    let precision = [Precision::F16, Precision::F32, Precision::BF16][seed as usize % 3];
    let source = format!("{FUNCTIONS}\n{}", program(&mut Rng::new(seed)));
    Case { source, precision, arch, across_layers: false, tolerance: 0.0 }
}

/// Whole numbers from `least` to `most`.
fn numbers(shape: &[usize], [least, most]: [i32; 2], seed: usize) -> String {
    let (middle, reach) = ((least + most) / 2, f64::from(most - least) / 2.0);
    format!(
        "clip(round(random(f32{shape:?}, seed = {seed}) * {reach:?}) + {middle}, {least}, {most})"
    )
}

/// Floats times weights in 4 or 8 bits, by blocks. There are at least 20,000 of those.
pub fn weights_only(rng: &mut Rng) -> String {
    let (rows, columns) = (rng.pick(&[1, 1, 3, 8, 13, 40, 130]), rng.pick(&[104, 136, 160]));
    let (depth, block) = (rng.pick(&[200, 256, 576, 1024]), rng.pick(&[16, 32, 32, 64, 128, 1024]));
    let (blocks, format) = (usize::div_ceil(depth, block), rng.below(5));
    let (shape, grid) = ([columns, blocks, block], [columns, blocks, 1]);
    let (range, dtype) =
        [([0, 15], "u8"), ([-8, 7], "i8"), ([-128, 127], "i8"), ([0, 255], "u8"), ([-2, 2], "")]
            [format];
    let zero = match rng.below(3) {
        _ if format == 4 => "0".into(),
        0 => format!("{}", (range[0] + range[1] + 1) / 2),
        1 if format < 2 => format!("({} + 0.5)", numbers(&grid, range, 7)),
        _ => numbers(&grid, range, 7),
    };
    let matrix = |seed: usize| {
        // The stored constants of a file have a known range, and so does what is unpacked from them.
        let steps = match format {
            0 | 1 => {
                let bytes = numbers(&[columns, blocks, block / 2], [0, 255], seed);
                let codes = format!("reshape(nibbles(cast({bytes}, u8)), {shape:?})");
                format!("cast(cast({codes}, {dtype}) - {}, f32)", -range[0])
            }
            4 => format!("from_fp8(to_fp8({}))", numbers(&shape, range, seed)),
            _ => format!("cast(cast({}, {dtype}), f32)", numbers(&shape, range, seed)),
        };
        let scale = numbers(&grid, [1, 2], seed + 1);
        format!("reshape(({steps} - {zero}) * {scale}, [{columns}, -1])[:, :{depth}]")
    };
    let body = match rng.below(3) {
        0 => format!("y = x @ transpose(w) + {}", weights(&[columns], 5)),
        1 => format!("y = sign(x @ transpose(w)) * (x @ transpose({}))", matrix(3)),
        _ => "y = sign(gather(w, cast(places * 17, i64), 0) + x) @ transpose(w)".into(),
    };
    format!(
        "graph case(x: f32[{rows}, {depth}], places: f32[{rows}]) -> (y) {{\nw = {}\n{body}\n}}",
        matrix(1)
    )
}

/// Two layers whose activations and weights are bytes, with a residual.
pub fn bytes(rng: &mut Rng) -> String {
    let (channels, is_fp8) = (rng.pick(&[32, 48, 64, 144]), rng.one_in(4));
    let (is_conv, side, size) = (rng.one_in(2), rng.within(5..=9), rng.pick(&[1, 3]));
    let (input, filter, by_column) = match is_conv {
        true => (
            vec![2, channels, side, side],
            vec![channels, channels, size, size],
            vec![channels, 1, 1, 1],
        ),
        false => (vec![2, side * side, channels], vec![channels, channels], vec![channels]),
    };
    let (dtype, least) = rng.pick(&[("i8", -128), ("u8", 0)]);
    let zero = least + rng.pick(&[0, 128, 128, 100]);
    let rounded = |x: &str, scale: f64| match is_fp8 {
        true => format!("from_fp8(to_fp8(sign({x}))) * 2"),
        false => format!(
            "dequantize(cast(quantize({x}, {scale:?}, {zero}, {least}), {dtype}), {scale:?}, {zero})"
        ),
    };
    let (weight_type, weight_zero) = match is_conv {
        true => rng.pick(&[("i8", 0), ("u8", 128)]),
        false => rng.pick(&[("i8", 0), ("u8", 128), ("u8", 7), ("i8", -3)]),
    };
    let layer = |x: &str, seed: usize| {
        let (steps, scale) = (weights(&filter, seed), numbers(&by_column, [1, 2], seed + 1));
        let w = match is_fp8 {
            true => format!("from_fp8(to_fp8({steps})) * {scale}"),
            false => format!(
                "dequantize(cast({steps} + {weight_zero}, {weight_type}), {scale}, {weight_zero})"
            ),
        };
        if is_conv {
            format!("conv({x}, {w}, pads = {})", size / 2)
        } else {
            format!("{x} @ ({w})")
        }
    };
    format!(
        "graph case(x: f32{input:?}) -> (y) {{\na = {}\nb = {}\ny = {} + b\n}}",
        rounded("x", 0.5),
        rounded(&layer("a", 1), 4.0),
        layer("b", 3),
    )
}

/// A product of integers, whose sums are too large for f32.
pub fn integers(rng: &mut Rng) -> String {
    let (rows, depth, columns) =
        (rng.pick(&[1, 20, 70]), rng.pick(&[1000, 1536]), rng.pick(&[24, 72]));
    let (right, zero) = (numbers(&[depth, columns], [200, 255], 1), rng.pick(&[0, 9]));
    format!(
        "graph case(x: f32[{rows}, {depth}], zero: u8[]) -> (y) {{
           a = cast(x * 20 + 215, u8)
           y = (cast(a, i32) - cast(zero, i32)) @ (cast(cast({right}, u8), i32) - {zero})
         }}"
    )
}
