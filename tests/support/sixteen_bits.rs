//! Programs with outliers, in 16 bits. Each must give the right result, or else the overflow error.

use std::ops::Range;

use graphshot_compiler::{Model, Options, Precision};
use graphshot_ir::interpret::{run, run_observed};
use graphshot_ir::{Binary, Graph, Op, Origin, Tensor, bf16, f16};
use rayon::prelude::*;

use super::oracle::Oracle;
use super::random_graph::{Case, edited, seeds};

const FAILURES_SHRUNK: usize = 3;
/// Bounds the memory that a long run takes.
const CASES_AT_ONCE: usize = 500;
/// Earlier roundings may take a value that is within this share of a type's limit to either side.
const BORDER: f64 = 0.02;
/// A program has fewer products than this.
const MAX_CURES: usize = 20;

/// A program's outputs, or its error.
pub type Found = Result<Vec<Tensor>, String>;
/// Runs each model on its inputs.
pub type Runner<'r> = &'r dyn Fn(&[(Model, &[Tensor])]) -> Vec<Found>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Right,
    Overflow,
}

/// Checks the programs of these seeds, and that they come to both outcomes.
pub fn sweep(usual: Range<u64>, options: &Options, runner: Runner) {
    let mut outcomes = Vec::new();
    for seeds in Vec::from_iter(seeds(usual)).chunks(CASES_AT_ONCE) {
        let cases = seeds.par_iter().map(|&seed| (Case::with_outliers(seed), Way::of(seed)));
        let cases: Vec<_> = cases.collect();
        let mut failures = Vec::new();
        for ((case, way), checked) in cases.iter().zip(check_all(&cases, options, runner)) {
            match checked {
                Ok(outcome) => outcomes.push(outcome),
                Err(why) => {
                    println!("{}, {way:?}: {why}", case.graph.name());
                    failures.push((case, *way));
                }
            }
        }
        for &(case, way) in failures.iter().take(FAILURES_SHRUNK) {
            let check = |cases: &[Case]| {
                let cases = Vec::from_iter(cases.iter().map(|case| (case.clone(), way)));
                check_all(&cases, options, runner)
            };
            let small =
                case.clone().shrink(|cases| check(cases).iter().map(Result::is_err).collect());
            println!("\n{}\nwith {way:?}: {:?}", small.save(), check(std::slice::from_ref(&small)));
        }
        assert!(failures.is_empty(), "{} of {} programs fail", failures.len(), cases.len());
    }
    for wanted in [Outcome::Right, Outcome::Overflow] {
        let count = outcomes.iter().filter(|&&outcome| outcome == wanted).count();
        println!("{wanted:?}: {count} of {}", outcomes.len());
        assert!(count * 10 >= outcomes.len(), "too few programs come to {wanted:?}");
    }
}

#[derive(Clone, Copy, Debug)]
struct Way {
    precision: Precision,
    optimize: bool,
}

impl Way {
    fn of(seed: u64) -> Self {
        let precision = if seed % 4 == 3 { Precision::BF16 } else { Precision::F16 };
        Self { precision, optimize: seed % 9 != 8 }
    }

    fn options(self, base: &Options) -> Options {
        base.clone().precision(self.precision).optimize(self.optimize)
    }
}

fn check_all(
    cases: &[(Case, Way)],
    base: &Options,
    runner: Runner,
) -> Vec<Result<Outcome, String>> {
    let calls =
        cases.par_iter().map(|(case, way)| (model(case, &way.options(base)), &*case.inputs));
    let results = runner(&calls.collect::<Vec<_>>()).into_par_iter().zip(cases);
    results
        .map(|(found, (case, way))| check(case, way.precision, way.options(base), found))
        .collect()
}

/// Each node has a name, as in a file, so that an error can give a cure.
fn model(case: &Case, options: &Options) -> Model {
    let named = edited(&case.graph, |new, node, _| {
        new.set_origin(Origin::named(&format!("n{}", node.results[0].index())));
        None
    });
    Model::from_graph(named, options).unwrap()
}

pub fn interpret(model: &Model, inputs: &[Tensor]) -> Found {
    run(&model.rounded().unwrap()[0], inputs).map_err(|error| error.to_string())
}

fn check(
    case: &Case,
    precision: Precision,
    options: Options,
    found: Found,
) -> Result<Outcome, String> {
    let limit = if precision == Precision::F16 { f16::MAX.to_f64() } else { bf16::MAX.to_f64() };
    let sizes = Vec::from_iter(peaks(&case.graph, &case.inputs).iter().map(|peak| peak / limit));
    let predicted = interpret(&model(case, &options), &case.inputs);
    let is_borderline = sizes.iter().any(|size| (size - 1.0).abs() < BORDER);
    if predicted.is_ok() != found.is_ok() && !is_borderline {
        let errors = (predicted.err(), found.err());
        return Err(format!("the interpreter's error and the kernels' are {errors:?}"));
    }
    let oracle = Oracle::new(&case.graph, &case.inputs, precision).unwrap();
    match found {
        Ok(outputs) => oracle.check(&outputs).map(|()| Outcome::Right),
        Err(error) if !error.contains(&format!("overflows {precision}")) => Err(error),
        Err(error) if sizes.iter().all(|&size| size < 1.0 - BORDER) => {
            Err(format!("every value fits, but {error}"))
        }
        Err(error) => {
            oracle
                .check(&cured(case, options, error)?)
                .map_err(|why| format!("once cured, {why}"))?;
            Ok(Outcome::Overflow)
        }
    }
}

/// The interpreter's outputs, after the advice of this error and of each next one has been taken.
fn cured(case: &Case, mut options: Options, mut error: String) -> Found {
    for _ in 0..MAX_CURES {
        let nodes =
            error.split("--keep-f32 ").skip(1).filter_map(|rest| rest.split([' ', '`']).next());
        options = nodes.fold(options, Options::keep_f32);
        match interpret(&model(case, &options), &case.inputs) {
            Err(next) if next == error => break,
            Err(next) => error = next,
            outputs => return outputs,
        }
    }
    Err(format!("no cure helps: {error}"))
}

/// The largest magnitude of each value whose overflow is a fair error. A constant is known in time,
/// and a norm's squares, and what comes from them alone, must never be narrowed.
fn peaks(graph: &Graph, inputs: &[Tensor]) -> Vec<f64> {
    let (mut peaks, mut is_exempt) = (Vec::new(), vec![false; graph.values().len()]);
    let observed = run_observed(graph, inputs, |value, tensor| {
        is_exempt[value.index()] = graph.producer(value).is_some_and(|node| match node.op {
            Op::Binary(Binary::Pow) => true,
            Op::Binary(Binary::Mul) if node.operands[0] == node.operands[1] => true,
            _ => node.operands.iter().all(|operand| is_exempt[operand.index()]),
        });
        if !is_exempt[value.index()] {
            peaks.push(tensor.to_f64().into_iter().map(f64::abs).fold(0.0, f64::max));
        }
    });
    observed.expect("the case runs in f32");
    peaks
}
