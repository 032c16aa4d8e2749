//! A matrix of weights as codes, and a scale for each block of them.

use std::fmt;

use graphshot_ir::interpret::fp8;
use graphshot_ir::{Element, Tensor, TensorType, f16, with_element};
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use crate::analysis::Code;

/// A task takes so many lines, block by block, so that a transposed matrix stays in the cache.
const LINES_OF_TASK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Int4,
    Int8,
    Fp8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scheme {
    pub format: Format,
    /// How many neighbours along the depth share a scale. With none, a whole line does.
    pub block: Option<usize>,
}

pub struct Codes {
    pub scheme: Scheme,
    /// `[lines, blocks, block]`. Zeros fill the last block.
    pub codes: Tensor,
    /// `[lines, blocks, 1]`, in f32.
    pub scales: Tensor,
    /// The relative error of the weights, by norm.
    pub error: f64,
    /// A hash of the codes and the scales.
    pub fingerprint: u128,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    squares: f64,
    squared_errors: f64,
    largest_scale: f32,
}

impl Format {
    pub fn code(self) -> Code {
        if self == Self::Fp8 { Code::Fp8 } else { Code::I8 }
    }

    /// `extreme` is the block's number of the largest magnitude.
    fn scale(self, extreme: f32) -> f32 {
        match self {
            // With the sign in the scale, all 16 codes are of use.
            Self::Int4 => extreme / -8.0,
            Self::Int8 => extreme.abs() / 127.0,
            Self::Fp8 => extreme.abs() / fp8::LARGEST,
        }
    }

    /// The nearest code, and the number that it stands for.
    fn nearest(self, x: f32) -> (u8, f32) {
        /// A sum with this has no fraction, so it rounds with no call.
        const WHOLE: f32 = (3 << 22) as f32;
        let bounded = match self {
            Self::Int4 => x.clamp(-8.0, 7.0),
            Self::Int8 => x.clamp(-127.0, 127.0),
            Self::Fp8 => {
                let code = fp8::encode(x);
                return (code, fp8::decode(code));
            }
        };
        let sum = bounded + WHOLE;
        (sum.to_bits() as u8, sum - WHOLE)
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = format!("{:?}", self.format).to_lowercase();
        match self.block {
            Some(block) => write!(f, "{format} in blocks of {block}"),
            None => write!(f, "{format} by channel"),
        }
    }
}

impl Codes {
    /// Of floats `[lines, depth]` with any strides, if they are all finite.
    pub fn of(matrix: &Tensor, scheme: Scheme) -> Option<Self> {
        let (lines, depth) = (matrix.shape()[0], matrix.shape()[1]);
        let block = scheme.block.map_or(depth, |block| block.min(depth));
        let blocks = depth.div_ceil(block);
        let (mut codes, mut scales) = (vec![0; lines * blocks * block], vec![0.0; lines * blocks]);
        let mut fill = |round: fn(f32) -> f32| {
            let tasks = codes
                .par_chunks_mut(LINES_OF_TASK * blocks * block)
                .zip(scales.par_chunks_mut(LINES_OF_TASK * blocks));
            let each = tasks.enumerate().map(|(task, (codes, scales))| {
                let (mut totals, mut numbers) = (Totals::default(), vec![0.0; block]);
                for nth in 0..blocks {
                    let numbers = &mut numbers[..block.min(depth - nth * block)];
                    for line in 0..scales.len() / blocks {
                        let (start, at) =
                            ([task * LINES_OF_TASK + line, nth * block], line * blocks + nth);
                        with_element!(matrix.dtype(), T => read::<T>(matrix, start, numbers));
                        let codes = &mut codes[at * block..];
                        scales[at] = totals.encode(numbers, scheme.format, round, codes);
                    }
                }
                totals
            });
            each.collect::<Vec<_>>().into_iter().fold(Totals::default(), Totals::with)
        };
        // A plan holds scales in f16 if that changes none of them.
        let mut totals = fill(|scale| f16::from_f32(scale).to_f32());
        if !(f16::MIN_POSITIVE.to_f32()..=f16::MAX.to_f32()).contains(&totals.largest_scale) {
            totals = fill(|scale| scale);
        }
        if !(totals.squares + totals.squared_errors).is_finite() {
            return None;
        }
        let mut hash = Xxh3::new();
        hash.update(&codes);
        hash.update(bytemuck::cast_slice(&scales));
        hash.update(format!("{scheme} {lines} {depth}").as_bytes());
        let ty = TensorType::new(scheme.format.code().dtype(), [lines, blocks, block]);
        Some(Self {
            scheme,
            codes: Tensor::from_bytes(ty, codes).ok()?,
            scales: Tensor::new(&[lines, blocks, 1], scales).ok()?,
            error: (totals.squared_errors / totals.squares.max(f64::MIN_POSITIVE)).sqrt(),
            fingerprint: hash.digest128(),
        })
    }
}

/// The neighbours along a line, from `start` on.
fn read<T: Element>(matrix: &Tensor, [line, term]: [usize; 2], numbers: &mut [f32]) {
    let (storage, strides) = (matrix.storage::<T>(), matrix.strides());
    let mut at = matrix.offset() as isize + line as isize * strides[0] + term as isize * strides[1];
    for number in numbers {
        *number = storage[at as usize].to_f64() as f32;
        at += strides[1];
    }
}

impl Totals {
    /// Writes a block's codes, and returns its scale.
    fn encode(
        &mut self,
        numbers: &[f32],
        format: Format,
        round: fn(f32) -> f32,
        codes: &mut [u8],
    ) -> f32 {
        let larger = |most: f32, &x: &f32| if x.abs() > most.abs() { x } else { most };
        let exact = format.scale(numbers.iter().fold(0.0, larger));
        self.largest_scale = self.largest_scale.max(exact.abs());
        let scale = round(exact);
        let inverse = if scale.is_normal() { scale.recip() } else { 0.0 };
        for (code, &x) in codes.iter_mut().zip(numbers) {
            let steps;
            (*code, steps) = format.nearest(x * inverse);
            let (x, error) = (f64::from(x), f64::from(steps * scale - x));
            self.squares += x * x;
            self.squared_errors += error * error;
        }
        scale
    }

    fn with(self, other: Self) -> Self {
        Self {
            squares: self.squares + other.squares,
            squared_errors: self.squared_errors + other.squared_errors,
            largest_scale: self.largest_scale.max(other.largest_scale),
        }
    }
}
