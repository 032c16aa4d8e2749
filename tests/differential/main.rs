//! Programs as written, against the same programs optimized and as kernels run on the host.

#[path = "../support/mod.rs"]
mod support;

mod aliasing;
mod bodies;
mod decoder;
mod edges;
mod examples;
mod gemv;
mod kernels;
mod layers;
mod lines;
mod outliers;
mod planted;
mod quantized;
mod quantizing;
mod random;
mod refits;
mod spare;
mod state;
mod tiles;

use std::panic::{AssertUnwindSafe, catch_unwind};

use graphshot_compiler::{Model, Options, Precision, Program};
use graphshot_ir::{Bindings, Graph, Tensor, text};
use rayon::prelude::*;

use support::host::run_all_on_host;
use support::oracle::Oracle;
use support::random_graph::Case;

#[track_caller]
fn parse(source: &str) -> Graph {
    text::parse(source, "test.gsir".as_ref(), &Bindings::default())
        .unwrap_or_else(|error| panic!("{error}"))
}

#[derive(Clone, Copy, Debug)]
struct Setting {
    precision: Precision,
    optimize: bool,
    /// Whether every loop that can be one kernel is, or none.
    resident: bool,
}

const DEFAULT: Setting = Setting { precision: Precision::F32, optimize: true, resident: false };

fn optimized(graph: &Graph) -> Graph {
    Model::from_graph(graph.clone(), &Options::new()).unwrap().optimized()[0].clone()
}

fn generate(graph: &Graph, setting: Setting) -> Result<Program, String> {
    let Setting { precision, optimize, resident } = setting;
    let targets = ["sm_80".parse().unwrap()];
    let options = Options::new()
        .targets(&targets)
        .precision(precision)
        .optimize(optimize)
        .resident_loops(resident)
        .tensor_cores(false);
    let compile = || Model::from_graph(graph.clone(), &options)?.generate();
    // A panic fails one case, which can then be shrunk.
    let compiled = catch_unwind(AssertUnwindSafe(compile)).map_err(|_| "the compiler panics")?;
    compiled.map_err(|error| error.to_string())
}

/// Compiles each case, and runs its kernels on the host.
fn run_kernels(cases: &[(&Case, Setting)]) -> Vec<Result<Vec<Tensor>, String>> {
    let programs = cases.par_iter().map(|(case, setting)| generate(&case.graph, *setting));
    let programs: Vec<_> = programs.collect();
    let calls = programs.iter().zip(cases);
    let calls =
        calls.filter_map(|(program, (case, _))| Some((program.as_ref().ok()?, &*case.inputs)));
    let mut results = run_all_on_host(&Vec::from_iter(calls)).into_iter();
    let result = |program: Result<_, String>| {
        program.and_then(|_| results.next().unwrap().map_err(|error| error.to_string()))
    };
    programs.into_iter().map(result).collect()
}

/// For each case, whether its kernels give what the oracle expects.
fn check_kernels(cases: &[(&Case, Setting)]) -> Vec<Result<(), String>> {
    let results = run_kernels(cases).into_par_iter().zip(cases);
    let checks = results.map(|(outputs, (case, setting))| {
        Oracle::new(&case.graph, &case.inputs, setting.precision).unwrap().check(&outputs?)
    });
    checks.collect()
}
