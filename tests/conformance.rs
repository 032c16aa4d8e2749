//! The ONNX standard's node tests: each gives the right answer, or is refused clearly.

mod support;

use graphshot_compiler::onnx::ImportError;
use graphshot_compiler::{Model, Options};
use graphshot_ir::{Graph, interpret};
use rayon::prelude::*;

use support::host::run_all_on_host;
use support::onnx_cases::{Case, SUITE, is_standard};

fn assert_interpreted(prepare: fn(&Graph) -> Graph) {
    let run = |case: &Case| interpret::run(&prepare(&case.graph), &case.inputs);
    let outputs = SUITE.imported.par_iter().map(|case| run(case).map_err(|e| e.to_string()));
    SUITE.assert_all_pass(outputs.collect());
}

#[test]
fn the_cases_pass_as_written() {
    assert_interpreted(Graph::clone);
}

#[test]
fn the_cases_pass_when_optimized() {
    assert_interpreted(|graph| {
        Model::from_graph(graph.clone(), &Options::new()).unwrap().optimized()[0].clone()
    });
}

#[test]
fn the_cases_pass_as_generated_kernels() {
    let options = Options::new().targets(&["sm_80".parse().unwrap()]).tensor_cores(false);
    let programs: Vec<_> = SUITE.imported.par_iter().map(|case| case.generate(&options)).collect();
    let calls = programs.iter().zip(&SUITE.imported);
    let calls = calls.filter_map(|(program, case)| Some((program.as_ref().ok()?, &*case.inputs)));
    let mut results = run_all_on_host(&Vec::from_iter(calls)).into_iter();
    let outputs = programs.into_iter().map(|program| {
        program.and_then(|_| results.next().unwrap().map_err(|error| error.to_string()))
    });
    SUITE.assert_all_pass(outputs.collect());
}

/// They are valid, so a refusal must own up to what graphshot lacks, and not blame the file.
#[test]
fn the_other_cases_are_refused_clearly() {
    let is_clear = |error: &ImportError| match error {
        ImportError::Nodes(problems) => problems.nodes.iter().all(|node| node.is_unsupported),
        error => matches!(error, ImportError::Opset(_)),
    };
    let unclear =
        SUITE.refused.iter().filter(|(name, error)| !is_standard(name) || !is_clear(error));
    let unclear = Vec::from_iter(unclear.map(|(name, error)| format!("{name}: {error}")));
    assert!(unclear.is_empty(), "{}", unclear.join("\n"));
}
