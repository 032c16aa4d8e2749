//! Seeded random programs, dense in what the rules match, optimized against unoptimized.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use graphshot_compiler::lower::lower;
use graphshot_ir::Binary::{Add, Div, Max, Mul, Pow, Sub};
use graphshot_ir::interpret::run_observed;
use graphshot_ir::{
    DType, Graph, Op, Reduction, Tensor, TensorType, TypeError, Unary, Value, Window,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::support::*;

const PROGRAMS: u64 = 1500;

struct Generator {
    graph: Graph,
    seed: u64,
    draws: u64,
    /// All of rank four, and f64, so that a wrong rule stands far out from rounding.
    values: Vec<Value>,
}

impl Generator {
    fn program(seed: u64) -> Graph {
        let mut graph = Graph::new("random");
        let x = graph.add_input("x", TensorType::new(DType::F64, [2, 3, 3, 3])).unwrap();
        let mut generator = Self { graph, seed, draws: 0, values: vec![x] };
        for step in 0..16 {
            // A step that does not fit its operands leaves dead code, which is a test too.
            if let Ok(value) = generator.step() {
                generator.graph.name_value(value, format!("v{step}"));
                generator.values.push(value);
            }
        }
        let (last, other) = (*generator.values.last().unwrap(), generator.any());
        generator.graph.add_output("last", last);
        generator.graph.add_output("other", other);
        generator.graph
    }

    fn below(&mut self, limit: usize) -> usize {
        self.draws += 1;
        xxh3_64_with_seed(&self.draws.to_le_bytes(), self.seed) as usize % limit
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    fn any(&mut self) -> Value {
        self.pick(&self.values.clone())
    }

    fn random(&mut self, shape: &[usize]) -> Result<Value, TypeError> {
        let (ty, seed) = (TensorType::new(DType::F64, shape), self.below(4) as u64);
        self.graph.add(Op::Random { ty, seed, scale: 0.5 }, &[])
    }

    /// A constant that broadcasts to `shape`, and varies on one axis at most.
    fn constant(&mut self, shape: &[usize]) -> Result<Value, TypeError> {
        let Some(axis) = self.pick(&[None, Some(1), Some(1), Some(2), Some(3)]) else {
            let number = self.pick(&[1.0, -1.0, 4.0, 0.3]);
            return Ok(self.graph.scalar(DType::F64, number));
        };
        let constant = self.random(&[&[shape[axis]], &[1, 1, 1][axis..]].concat())?;
        if self.below(4) == 0 { self.graph.broadcast(constant, shape) } else { Ok(constant) }
    }

    fn conv(&mut self, x: Value) -> Result<Value, TypeError> {
        let (size, channels) = (self.pick(&[1, 3]), self.graph.shape(x)[1]);
        let weights = self.random(&[3, channels, size, size])?;
        let window =
            Window { before: vec![size / 2; 2], after: vec![size / 2; 2], ..Window::unit(2) };
        self.graph.add(Op::Conv { window, groups: 1 }, &[x, weights])
    }

    fn step(&mut self) -> Result<Value, TypeError> {
        let x = if self.below(6) == 0 { self.any() } else { *self.values.last().unwrap() };
        let (shape, other, axis) = (self.graph.shape(x).to_vec(), self.any(), self.below(4));
        let (op, mut operands) = match self.below(20) {
            0..=2 => return self.conv(x),
            3 => (Op::MatMul, vec![x, self.random(&[shape[3], shape[3]])?]),
            4 => (Op::MatMul, vec![self.random(&[shape[2], shape[2]])?, x]),
            5..=8 => {
                (Op::Binary(self.pick(&[Add, Add, Sub, Mul])), vec![x, self.constant(&shape)?])
            }
            9 => (Op::Binary(Div), vec![x, self.constant(&shape)?]),
            10 => (Op::Binary(self.pick(&[Add, Sub, Mul, Max])), vec![x, other]),
            11 => (Op::Binary(Add), vec![x, self.conv(other)?]),
            12 => {
                let (bounded, exponent) =
                    (self.graph.unary(Unary::Tanh, x)?, self.pick(&[1.0, 2.0, 3.0]));
                return self.graph.binary_scalar(Pow, bounded, exponent);
            }
            13 => {
                let mut order = vec![0, 1, 2, 3];
                order.swap(axis, self.below(4));
                (Op::Transpose { order }, vec![x])
            }
            14 => {
                let mut shape = shape;
                shape.swap(axis, 0);
                (Op::Reshape { shape }, vec![x])
            }
            15 | 16 => (Op::Concat { axis: axis / 2 }, vec![x, other]),
            17 => return self.graph.slice_axis(x, axis / 2, 0, 1, shape[axis / 2] / 2 + axis % 2),
            18 => {
                let fill = self.pick(&[0.0, 0.0, 1.0]);
                let (before, after) = (vec![0, 0, axis % 2, 1], vec![0, axis / 3, 0, 0]);
                (Op::Pad { before, after }, vec![x, self.graph.scalar(DType::F64, fill)])
            }
            _ => {
                let (kind, size) =
                    (self.pick(&[Reduction::Sum, Reduction::Sum, Reduction::Max]), 2 + axis % 2);
                (Op::Pool { kind, size: vec![size; 2], window: Window::unit(2) }, vec![x])
            }
        };
        if matches!(op, Op::Binary(Add | Sub | Mul) | Op::Concat { .. }) && self.below(3) == 0 {
            operands.reverse();
        }
        self.graph.add(op, &operands)
    }
}

/// The outputs, and each named value that is computed on the way.
fn trace(graph: &Graph, inputs: &[Tensor]) -> HashMap<Arc<str>, Tensor> {
    let mut seen = HashMap::new();
    let outputs = run_observed(graph, inputs, |value, tensor| {
        seen.extend(graph.value_name(value).map(|name| (name.clone(), tensor.clone())));
    });
    seen.extend(graph.outputs().iter().map(|port| port.name.as_str().into()).zip(outputs.unwrap()));
    seen
}

#[test]
fn outputs_and_named_values_agree() {
    let mut fired = BTreeSet::new();
    for seed in 0..PROGRAMS {
        let written = Generator::program(seed);
        let (optimized, inputs) = (optimize(&written), random_inputs(&written, seed));
        let expected = trace(&written, &inputs);
        let all = expected.values().flat_map(Tensor::to_f64).filter(|x| x.is_finite());
        // Sixteen steps of a few dozen roundings each, on numbers no larger than the largest seen.
        let bound = 1024.0 * f64::EPSILON * all.fold(0.0, |most, x| x.abs().max(most));
        for (name, found) in trace(&optimized, &inputs) {
            assert_eq!(found.ty(), expected[&name].ty());
            let mut pairs = found.to_f64().into_iter().zip(expected[&name].to_f64());
            let agree =
                pairs.all(|(a, b)| a == b || (a - b).abs() <= bound || (a.is_nan() && b.is_nan()));
            assert!(agree, "seed {seed}: {name} differs between\n{written:#}and\n{optimized:#}");
        }
        fired.extend(optimized.nodes().iter().flat_map(|node| node.origin.rules.clone()));
    }
    // Every rule but the two on casts, which programs of one type do not have.
    assert_eq!(fired.len(), 18, "{fired:?}");
}

#[test]
fn the_result_is_repeatable_and_has_no_dead_code_or_extra_contraction() {
    for seed in 0..PROGRAMS {
        let written = Generator::program(seed);
        let (lowered, optimized) = (lower(&written), optimize(&written));
        assert_eq!(optimized.to_string(), optimize(&written).to_string(), "seed {seed}");
        assert_eq!(lower(&optimized).nodes().len(), optimized.nodes().len(), "seed {seed}");
        for op in ["conv", "matmul"] {
            assert!(count(&optimized, op) <= count(&lowered, op), "seed {seed}:\n{optimized:#}");
        }
    }
}
