//! Seeded random programs, with inputs on which their results are well defined.
//!
//! Each value is computed as it is added. One that is not finite or is large is turned down, and an
//! op with steps (a floor, a comparison, a sort) is only given values that no rounding can move.

mod control;
mod kernels;
mod known;
mod numerics;
mod outliers;
mod products;
mod quantized;
mod shrink;
mod steps;
mod windows;

use std::env;
use std::ops::{Range, RangeInclusive};

use graphshot_ir::{Constant, DType, Element, Graph, Op, Tensor, TensorType, Value, with_element};

use super::rng::Rng;
use known::{Known, MAX_MAGNITUDE, judge};
#[allow(unused_imports)]
pub use shrink::edited;
use steps::Theme;

const MAX_ELEMENTS: usize = 20_000;
/// A few programs go up to this, to reach the choices that the compiler makes by size.
const MAX_LARGE_ELEMENTS: usize = 600_000;

/// Around the widths of vectors, warps and tiles.
const EXTENTS: [usize; 28] = [
    1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 13, 16, 16, 17, 24, 31, 32, 33, 40, 64, 65, 129,
    130,
];
const LONG_EXTENTS: [usize; 6] = [256, 257, 1024, 1031, 4100, 9001];

/// The seeds in `GRAPHSHOT_SEEDS`, such as `1000..5000`, or else the usual ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(range) = env::var("GRAPHSHOT_SEEDS") else { return usual };
    let bounds = range.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    bounds.expect("GRAPHSHOT_SEEDS is a range, such as 1000..5000")
}

/// A program, which prints as text that parses, and inputs for it.
#[derive(Clone)]
pub struct Case {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
}

impl Case {
    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let (theme, max_elements) = if rng.one_in(30) {
            (rng.pick(&steps::LARGE_THEMES), MAX_LARGE_ELEMENTS)
        } else if seed % 13 == 12 {
            (numerics::THEME, MAX_ELEMENTS)
        } else if seed % 23 == 22 {
            (quantized::THEME, MAX_ELEMENTS)
        } else if seed % 17 == 16 {
            (rng.pick(&steps::KERNEL_THEMES), MAX_ELEMENTS)
        } else {
            (rng.pick(&steps::THEMES), MAX_ELEMENTS)
        };
        let mut generator = Generator::new(&format!("seed_{seed}"), rng, theme, max_elements);
        let (dtype, shape) = (theme.first)(&mut generator);
        let first = generator.input(dtype, &shape);
        generator.live.push(first);
        generator.grow(1..=11);
        generator.finish()
    }

    /// A program with seeded round inputs, from -2 to 2.
    pub fn with_round_inputs(graph: Graph) -> Self {
        let mut rng = Rng::new(0);
        let inputs = graph.inputs().iter().map(|port| round_tensor(graph.ty(port.value), &mut rng));
        Self { inputs: inputs.collect(), graph }
    }
}

pub fn tensor_of(ty: &TensorType, mut element: impl FnMut() -> f64) -> Tensor {
    with_element!(ty.dtype, T => {
        let elements = (0..ty.elements()).map(|_| <T as Element>::from_f64(element()));
        Tensor::new(&ty.shape, elements.collect()).unwrap()
    })
}

fn round_tensor(ty: &TensorType, rng: &mut Rng) -> Tensor {
    tensor_of(ty, || match ty.dtype {
        dtype if dtype == DType::Bool || dtype.is_unsigned() => rng.below(3) as f64,
        dtype if dtype.is_integer() => rng.below(5) as f64 - 2.0,
        _ => rng.below(17) as f64 / 4.0 - 2.0,
    })
}

struct Generator {
    graph: Graph,
    /// Those that it has added itself. A body's first inputs are its caller's.
    inputs: Vec<Tensor>,
    rng: Rng,
    theme: Theme,
    /// How many loops and branches it lies in.
    depth: usize,
    max_elements: usize,
    max_magnitude: f64,
    /// For each value of the graph.
    known: Vec<Known>,
    /// The results of the steps so far.
    live: Vec<Value>,
}

impl Generator {
    fn new(name: &str, rng: Rng, theme: Theme, max_elements: usize) -> Self {
        let (inputs, known, live) = Default::default();
        let (graph, max_magnitude) = (Graph::new(name), MAX_MAGNITUDE);
        Self { graph, inputs, rng, theme, depth: 0, max_elements, max_magnitude, known, live }
    }

    /// Adds about so many results.
    fn grow(&mut self, count: RangeInclusive<usize>) {
        let wanted = self.live.len() + self.rng.within(count);
        while self.live.len() < wanted {
            let steps = self.rng.pick(self.theme.steps);
            let (step, x) = (self.rng.pick(steps), self.recent());
            // A step that is turned down may leave dead code, which is a test too.
            if let Some(value) = step(self, x) {
                self.live.push(value);
            }
        }
    }

    fn finish(mut self) -> Case {
        let mut is_read = vec![false; self.known.len()];
        let operands = self.graph.nodes().iter().flat_map(|node| &node.operands);
        operands.for_each(|operand| is_read[operand.index()] = true);
        let last = *self.live.last().unwrap();
        for (step, &value) in self.live.iter().enumerate() {
            self.graph.name_value(value, format!("v{step}"));
            if value == last || !is_read[value.index()] || self.rng.one_in(8) {
                self.graph.add_output(&format!("y{step}"), value);
            }
        }
        Case { graph: self.graph, inputs: self.inputs }
    }

    fn shape(&self, x: Value) -> Vec<usize> {
        self.graph.shape(x).to_vec()
    }

    fn dtype(&self, x: Value) -> DType {
        self.graph.dtype(x)
    }

    fn axis(&mut self, x: Value) -> Option<usize> {
        let rank = self.graph.shape(x).len();
        (rank > 0).then(|| self.rng.below(rank))
    }

    /// Mostly the last result, so that chains form, and sometimes another, so that values are shared.
    fn recent(&mut self) -> Value {
        if self.rng.one_in(4) { self.rng.pick(&self.live) } else { *self.live.last().unwrap() }
    }

    fn extent(&mut self) -> usize {
        self.rng.pick(&EXTENTS)
    }

    fn any_shape(&mut self) -> Vec<usize> {
        loop {
            let rank = self.rng.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5]);
            let shape = Vec::from_iter((0..rank).map(|_| match self.rng.below(200) {
                0 => 0,
                1..=20 => self.rng.pick(&LONG_EXTENTS),
                _ => self.extent(),
            }));
            if shape.iter().map(|&extent| extent.max(1)).product::<usize>() <= MAX_ELEMENTS {
                return shape;
            }
        }
    }

    fn float_dtype(&mut self) -> DType {
        use DType::{BF16, F16, F32, F64};
        self.rng.pick(&[F32, F32, F32, F32, F16, F16, BF16, F64])
    }

    fn any_dtype(&mut self) -> DType {
        if self.rng.one_in(2) { self.float_dtype() } else { self.rng.pick(&DType::ALL) }
    }

    fn input(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let tensor = round_tensor(&TensorType::new(dtype, shape), &mut self.rng);
        self.input_of(tensor)
    }

    fn input_of(&mut self, tensor: Tensor) -> Value {
        let name = format!("x{}", self.graph.inputs().len());
        self.known.push(Known::given(&tensor));
        self.inputs.push(tensor.clone());
        self.graph.add_input(&name, tensor.ty().clone()).unwrap()
    }

    fn constant_of(&mut self, tensor: Tensor) -> Option<Value> {
        self.add(Op::Constant(Constant { tensor, source: None }), &[])
    }

    fn scalar(&mut self, dtype: DType, number: f64) -> Option<Value> {
        self.constant_of(tensor_of(&TensorType::new(dtype, []), || number))
    }

    /// A new input or constant.
    fn fresh(&mut self, dtype: DType, shape: &[usize]) -> Option<Value> {
        let ty = TensorType::new(dtype, shape);
        if ty.elements() > self.max_elements {
            return None;
        }
        let tensor = round_tensor(&ty, &mut self.rng);
        if self.rng.one_in(2) { Some(self.input_of(tensor)) } else { self.constant_of(tensor) }
    }

    /// An earlier result of this type if there is one, mostly, and else a fresh value.
    fn value(&mut self, dtype: DType, shape: &[usize]) -> Option<Value> {
        let ty = TensorType::new(dtype, shape);
        let fitting = Vec::from_iter(self.live.iter().filter(|&&x| *self.graph.ty(x) == ty));
        if fitting.is_empty() || self.rng.one_in(3) {
            return self.fresh(dtype, shape);
        }
        Some(*self.rng.pick(&fitting))
    }

    /// Floats that keep a sum of so many products near one.
    fn weights(&mut self, dtype: DType, shape: &[usize], terms: usize) -> Option<Value> {
        if !dtype.is_float() || self.rng.one_in(4) {
            return self.value(dtype, shape);
        }
        let (seed, scale) = (self.rng.below(1000) as u64, (terms.max(1) as f64).sqrt().recip());
        self.add(Op::Random { ty: TensorType::new(dtype, shape), seed, scale }, &[])
    }

    /// Adds a node, and returns one of its results, unless it does not fit or they are unsuitable.
    fn add(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        let values = self.add_all(op, operands)?;
        Some(self.rng.pick(&values))
    }

    fn add_all(&mut self, op: Op, operands: &[Value]) -> Option<Vec<Value>> {
        let types = op.infer(&Vec::from_iter(operands.iter().map(|&x| self.graph.ty(x)))).ok()?;
        if types.iter().any(|ty| ty.elements() > self.max_elements) {
            return None;
        }
        let given = Vec::from_iter(operands.iter().map(|x| &self.known[x.index()]));
        let known = judge(&op, &given, self.max_magnitude)?;
        self.known.extend(known);
        Some(self.graph.add_node(op, operands).unwrap())
    }
}
