//! What a program's outputs should be, and how far rounding may move them.
//!
//! The program runs in f64, and then a few more times with every inexact value shaken by about one
//! rounding of its type. How far the outputs move shows how much the program magnifies rounding.
//! A last run rounds each value to its type, since true errors can all lean one way and add up.

use graphshot_compiler::Precision;
use graphshot_compiler::lower::lower;
use graphshot_ir::interpret::{RunError, evaluate};
use graphshot_ir::{Binary, DType, Graph, Op, Reduction, Tensor, Unary, bf16};

use super::rng::Rng;

const SHAKEN_RUNS: u64 = 4;
/// How many times the largest move of the shaken runs an output may be off by.
const MARGIN: f64 = 6.0;
/// CUDA's functions are within four units in the last place, which is eight roundings.
const FUNCTION_ROUNDINGS: f64 = 8.0;

pub struct Oracle {
    outputs: Vec<Expected>,
}

struct Expected {
    name: String,
    dtype: DType,
    /// In f64, if it is a float.
    tensor: Tensor,
    bound: f64,
}

impl Oracle {
    /// Integer results must not hang on a rounding: they are compared exactly.
    pub fn new(graph: &Graph, inputs: &[Tensor], precision: Precision) -> Result<Self, RunError> {
        let core = lower(graph);
        let exact = run(&core, inputs, &mut None)?;
        let mut moves = vec![0f64; exact.len()];
        for rng in (0..SHAKEN_RUNS).map(|seed| Some(Rng::new(seed))).chain([None]) {
            let shaken = run(&core, inputs, &mut Some(Shaker { precision, rng }))?;
            for (most, (a, b)) in moves.iter_mut().zip(exact.iter().zip(&shaken)) {
                let distances = a.to_f64().into_iter().zip(b.to_f64()).map(|(a, b)| (a - b).abs());
                *most = distances.filter(|x| x.is_finite()).fold(*most, f64::max);
            }
        }
        let outputs = graph.outputs().iter().zip(exact).zip(moves).map(|((port, tensor), most)| {
            let (name, dtype) = (port.name.clone(), graph.dtype(port.value));
            Expected { name, dtype, tensor, bound: MARGIN * most }
        });
        Ok(Self { outputs: outputs.collect() })
    }

    /// Says where the first output that is wrong goes wrong.
    pub fn check(&self, outputs: &[Tensor]) -> Result<(), String> {
        assert_eq!(outputs.len(), self.outputs.len());
        self.outputs.iter().zip(outputs).try_for_each(|(expected, found)| expected.check(found))
    }
}

impl Expected {
    fn check(&self, found: &Tensor) -> Result<(), String> {
        let Self { name, dtype, tensor, bound } = self;
        if (found.dtype(), found.shape()) != (*dtype, tensor.shape()) {
            return Err(format!("{name} is {}, not {dtype}{:?}", found.ty(), tensor.shape()));
        }
        let (found_values, expected) = (found.to_f64(), tensor.to_f64());
        let wrong: Vec<_> = if dtype.is_float() {
            let near =
                |a: f64, b: f64| a == b || (a - b).abs() <= *bound || (a.is_nan() && b.is_nan());
            (0..expected.len()).filter(|&i| !near(found_values[i], expected[i])).collect()
        } else {
            let (a, b, size) = (found.to_bytes(), tensor.to_bytes(), dtype.size());
            (0..expected.len()).filter(|i| a[i * size..][..size] != b[i * size..][..size]).collect()
        };
        let Some(&first) = wrong.first() else { return Ok(()) };
        Err(format!(
            "{} of {} elements of {name} are wrong: element {first} is {}, not within {bound:e} of {}",
            wrong.len(),
            expected.len(),
            found_values[first],
            expected[first]
        ))
    }
}

/// A small multiple of 1/64 that even bf16 holds. Sums and products of such are exact in f32.
pub fn is_round(x: f64) -> bool {
    x.abs() <= 256.0 && (x * 64.0).fract() == 0.0 && bf16::from_f64(x).to_f64() == x
}

/// Whether an op may miss a result that its type can hold.
pub fn is_approximate(op: &Op) -> bool {
    use Unary::{Abs, Ceil, Floor, Neg, Not, Relu, Round, Sign};
    match op {
        Op::Unary(op) => !matches!(op, Neg | Abs | Sign | Relu | Not | Floor | Ceil | Round),
        op => matches!(op, Op::Binary(Binary::Div | Binary::Pow)),
    }
}

/// An op's results with f64 for every float. Casts between floats do nothing.
pub fn evaluate_wide(op: &Op, operands: &[&Tensor]) -> Result<Vec<Tensor>, RunError> {
    let results = match op {
        Op::Cast(dtype) if dtype.is_float() => evaluate(&Op::Cast(DType::F64), operands),
        Op::ToFp8 => evaluate(op, &[&evaluate(&Op::Cast(DType::F32), operands)?[0]]),
        Op::Kernel { kernel, result } => {
            let definition = lower(kernel.definition.as_ref().expect("a test defines its kernels"));
            let inputs = Vec::from_iter(operands.iter().copied().cloned());
            Ok(vec![run(&definition, &inputs, &mut None)?.swap_remove(*result)])
        }
        op => evaluate(op, operands),
    };
    Ok(results?.iter().map(widen).collect())
}

pub fn widen(x: &Tensor) -> Tensor {
    if x.dtype().is_float() { Tensor::new(x.shape(), x.to_f64()).unwrap() } else { x.clone() }
}

/// The results of a loop or a branch, where `enter` runs a body. None if that fails, or if the loop
/// meets its limit.
pub fn run_regions<T: Clone>(
    op: &Op,
    operands: &[&T],
    tensor: fn(&T) -> &Tensor,
    mut enter: impl FnMut(&Graph, &[T]) -> Option<Vec<T>>,
) -> Option<Vec<T>> {
    let holds = |condition: &T| tensor(condition).to_f64()[0] != 0.0;
    let mut goes_on = holds(operands[0]);
    let mut inputs = Vec::from_iter(operands[1..].iter().copied().cloned());
    let Op::While { body, limit } = op else {
        return enter(&op.regions()[usize::from(!goes_on)], &inputs);
    };
    let (carried, mut trips) = (body.outputs().len() - 1, 0..*limit);
    while goes_on {
        trips.next()?;
        let mut outputs = enter(body, &inputs)?;
        goes_on = holds(&outputs.remove(0));
        inputs.splice(..carried, outputs);
    }
    inputs.truncate(carried);
    Some(inputs)
}

fn run(
    core: &Graph,
    inputs: &[Tensor],
    shaker: &mut Option<Shaker>,
) -> Result<Vec<Tensor>, RunError> {
    // Lowering puts the inputs first, and gives each node but a loop or a branch one result.
    let mut values = Vec::from_iter(inputs.iter().map(widen));
    for node in core.nodes() {
        let operands = Vec::from_iter(node.operands.iter().map(|x| &values[x.index()]));
        let dtype = core.dtype(node.results[0]);
        let results = match shaker {
            _ if node.op.is_control() => {
                let enter = |body: &Graph, inputs: &[Tensor]| run(body, inputs, shaker).ok();
                run_regions(&node.op, &operands, |x| x, enter).expect("the program runs")
            }
            Some(shaker) if dtype.is_float() => vec![shaker.evaluate(&node.op, &operands, dtype)?],
            _ => evaluate_wide(&node.op, &operands)?,
        };
        values.extend(results);
    }
    Ok(core.outputs().iter().map(|port| values[port.value.index()].clone()).collect())
}

struct Shaker {
    precision: Precision,
    /// With none, it rounds to the nearest.
    rng: Option<Rng>,
}

impl Shaker {
    fn evaluate(
        &mut self,
        op: &Op,
        operands: &[&Tensor],
        dtype: DType,
    ) -> Result<Tensor, RunError> {
        let storage = match (dtype, self.precision) {
            (DType::F32, Precision::F16 | Precision::TF32) => DType::F16,
            (DType::F32, Precision::BF16) => DType::BF16,
            _ => dtype,
        };
        let (stored, computed) = (rounding(storage), rounding(dtype.arithmetic()));
        // Terms that cancel leave their errors behind, which a shaken result alone would not show.
        let accumulated = terms(op, operands).map(|terms| computed * (terms as f64).sqrt());
        let result = match accumulated {
            None => evaluate_wide(op, operands)?.remove(0),
            Some(error) => {
                let shaken = operands.iter().map(|x| self.shake(x, stored + error, storage, false));
                evaluate_wide(op, &Vec::from_iter(&Vec::from_iter(shaken)))?.remove(0)
            }
        };
        let approximate = is_approximate(op);
        let function = if approximate { FUNCTION_ROUNDINGS * computed } else { 0.0 };
        let error = stored + function + accumulated.unwrap_or(0.0);
        Ok(self.shake(&result, error, storage, approximate))
    }

    fn shake(&mut self, x: &Tensor, error: f64, storage: DType, even_round: bool) -> Tensor {
        if !x.dtype().is_float() {
            return x.clone();
        }
        let Some(rng) = &mut self.rng else {
            // An overflow is no rounding, and must not widen the bound.
            let rounded = evaluate(&Op::Cast(storage), &[x]).unwrap()[0].to_f64();
            let pairs = rounded.into_iter().zip(x.to_f64());
            let kept = pairs.map(|(rounded, x)| if rounded.is_finite() { rounded } else { x });
            return Tensor::new(x.shape(), kept.collect()).unwrap();
        };
        // Below this, the spacing of the type shrinks no further.
        let smallest_normal = match storage {
            DType::F16 => 2f64.powi(-14),
            DType::F64 => f64::MIN_POSITIVE,
            _ => f32::MIN_POSITIVE.into(),
        };
        let shaken = x.to_f64().into_iter().map(|x| {
            if !x.is_finite() || (is_round(x) && !even_round) {
                return x;
            }
            let size = rng.pick(&[-1.25, -1.0, -0.75, 0.75, 1.0, 1.25]);
            x + size * error * x.abs().max(smallest_normal)
        });
        Tensor::new(x.shape(), shaken.collect()).unwrap()
    }
}

/// The largest relative error of one rounding. For f64 it covers the oracle's own error too.
fn rounding(dtype: DType) -> f64 {
    2f64.powi(match dtype {
        DType::BF16 => -8,
        DType::F16 => -11,
        DType::F32 => -24,
        _ => -52,
    })
}

/// The most terms that an op adds or multiplies into one result, if it accumulates.
fn terms(op: &Op, operands: &[&Tensor]) -> Option<usize> {
    use Reduction::{Prod, Sum};
    let shape = |operand: usize| operands[operand].shape();
    Some(match op {
        Op::Reduce { kind: Sum | Prod, axes } => axes.iter().map(|&axis| shape(0)[axis]).product(),
        Op::Scan { kind: Sum | Prod, axis } => shape(0)[*axis],
        Op::Scatter { combine: Some(Sum | Prod), axis } => shape(2)[*axis] + 1,
        Op::Pool { kind: Sum | Prod, size, .. } => size.iter().product(),
        Op::Conv { .. } => shape(1)[1..].iter().product(),
        Op::MatMul => *shape(0).last()?,
        Op::SparseMatMul(pattern) => {
            (0..pattern.shape()[0]).map(|row| pattern.row(row).len()).max()?
        }
        _ => return None,
    })
}
