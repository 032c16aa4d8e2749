//! The inputs of products in 8 bits, with one scale that comes from samples.

use std::collections::{HashMap, HashSet};

use graphshot_ir::interpret::{self, RunError, fp8};
use graphshot_ir::{Binary, DType, Graph, Op, Tensor, Unary, Value};

use super::codes::{Format, Scheme};
use super::weights::{Depth, QuantizedWeights, Store};
use super::{Built, Survey, widened};
use crate::analysis::{Code, Product};
use crate::options::Ranges;
use crate::{Error, Options, Precision};

/// The steps of fp8 grow with its numbers, so room for inputs beyond the samples costs no accuracy.
const FP8_HEADROOM: f32 = 4.0;

#[derive(Clone, Copy)]
pub struct QuantizedInput {
    pub code: Code,
    scale: f32,
}

/// A product that the 8-bit tensor cores can take, if it has the rows.
pub struct Candidate {
    pub result: Value,
    pub input: Value,
    pub weights: QuantizedWeights,
    /// Fewer rows are bound by reading the weights.
    pub has_rows: bool,
}

pub fn candidates(
    survey: &Survey,
    options: &Options,
    store: &mut Store,
) -> Result<Vec<Candidate>, Error> {
    let format = match options.precision {
        Precision::Int8 => Format::Int8,
        Precision::Fp8 => Format::Fp8,
        _ => return Ok(Vec::new()),
    };
    let (graph, mut found) = (survey.graph, Vec::new());
    for mut product in graph.values().filter_map(|value| Product::of(graph, value)) {
        let Product { result, left: input, right, window, rows, .. } = product;
        product.rows = Product::GEMV_ROWS + 1;
        if product.suits_bytes(&survey.is_constant) && survey.may_quantize(result, right) {
            let depth = if window.is_some() { Depth::AllButFirst } else { Depth::BeforeLast };
            let weights = store.quantized(graph, right, depth, Scheme { format, block: None })?;
            let has_rows = rows > Product::GEMV_ROWS;
            found.extend(weights.map(|weights| Candidate { result, input, weights, has_rows }));
        }
    }
    Ok(found)
}

/// By value: the code and the scale that suit all the products that read it.
pub fn inputs(products: &[Candidate], ranges: &Ranges) -> HashMap<Value, QuantizedInput> {
    let mut hulls = HashMap::new();
    for Candidate { input, weights, .. } in products {
        let range = ranges[&weights.codes.fingerprint];
        let known = hulls.entry(*input).or_insert((range, weights.codes.scheme.format));
        known.0 = hull(known.0, range);
    }
    let chosen = |(value, ([least, most], format)): (Value, ([f32; 2], Format))| {
        let (code, largest) = match format {
            Format::Fp8 => (Code::Fp8, fp8::LARGEST / FP8_HEADROOM),
            _ if least >= 0.0 => (Code::U8, 255.0),
            _ => (Code::I8, 127.0),
        };
        let scale = most.max(-least) / largest;
        scale.is_normal().then_some((value, QuantizedInput { code, scale }))
    };
    hulls.into_iter().filter_map(chosen).collect()
}

fn hull(a: [f32; 2], b: [f32; 2]) -> [f32; 2] {
    [a[0].min(b[0]), a[1].max(b[1])]
}

impl QuantizedInput {
    pub fn type_name(self) -> &'static str {
        if self.code == Code::Fp8 { "fp8" } else { self.code.dtype().name() }
    }

    /// Adds the ops that take a value to its codes and back. Either way to a byte saturates.
    pub fn spell(self, g: &mut Graph, x: Value) -> Built {
        let wide = g.cast(x, DType::F32)?;
        let steps = g.binary_scalar(Binary::Mul, wide, self.scale.recip().into())?;
        let codes = match self.code {
            Code::Fp8 => g.add(Op::ToFp8, &[steps])?,
            code => g.unary(Unary::Round, steps).and_then(|x| g.cast(x, code.dtype()))?,
        };
        let steps = widened(g, codes, self.code)?;
        g.binary_scalar(Binary::Mul, steps, self.scale.into()).and_then(|y| g.cast(y, g.dtype(x)))
    }
}

/// Runs a graph, and widens the range of each of these products to hold its input.
pub fn run_for_ranges(
    graph: &Graph,
    inputs: &[Tensor],
    products: &[Candidate],
    ranges: &mut Ranges,
) -> Result<Vec<Tensor>, RunError> {
    let watched: HashSet<_> = products.iter().map(|product| product.input).collect();
    interpret::call_observed(graph, inputs, |value, tensor| {
        if watched.contains(&value) {
            let numbers = tensor.distinct_in_memory_order().to_f64();
            let seen = numbers.iter().fold([0.0; 2], |range, &x| hull(range, [x as f32; 2]));
            for product in products.iter().filter(|product| product.input == value) {
                let range = ranges.entry(product.weights.codes.fingerprint).or_insert(seen);
                *range = hull(*range, seen);
            }
        }
    })
}
