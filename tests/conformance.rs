//! The ONNX standard's node tests: each gives the right answer, or is refused clearly.

#[path = "support/onnx_cases.rs"]
mod onnx_cases;

use graphshot_compiler::onnx::ImportError;
use graphshot_compiler::{lower::lower, rewrite::rewrite};
use graphshot_ir::{Graph, interpret};
use rayon::prelude::*;

use onnx_cases::{Case, SUITE, is_standard};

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
    assert_interpreted(|graph| rewrite(&lower(graph)));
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
