//! The ONNX standard's node tests: each gives the right answer, or is refused clearly.

mod support;

use graphshot_compiler::onnx::{self, ImportError};
use graphshot_compiler::{Model, Options};
use graphshot_ir::{Bindings, Graph, Tensor, interpret, text};
use rayon::prelude::*;

use support::host::{run_all_on_host, run_on_host};
use support::onnx_cases::{Case, SUITE, folder, is_standard};

fn assert_interpreted(prepare: fn(&Graph) -> Graph) {
    let run = |case: &Case| interpret::call(&prepare(&case.graph), &case.inputs);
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
fn the_cases_pass_when_printed_and_parsed_back() {
    let folder = folder();
    let run = |case: &Case| {
        let (printed, path) = (case.graph.to_string(), folder.join(&case.name).join("a.gsir"));
        let bindings = Bindings::default();
        let again =
            text::parse_with(&printed, &path, &bindings, &onnx::read_weights, &text::no_models);
        let again = again.map_err(|error| error.to_string())?;
        let nodes = |graph: &Graph| {
            let ops = graph.all_nodes().into_iter().filter(|node| !node.op.is_control());
            // The debug form has every attribute, and holds a NaN to be equal to itself.
            Vec::from_iter(ops.map(|node| format!("{:?} {:?}", node.op, node.origin)))
        };
        if again.to_string() != printed || nodes(&again) != nodes(&case.graph) {
            return Err(format!("it parses to another graph:\n{again}"));
        }
        let results = interpret::run(&again, &case.inputs).map_err(|error| error.to_string())?;
        Ok(case.graph.trim(results))
    };
    SUITE.assert_all_pass(SUITE.imported.par_iter().map(run).collect());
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

#[test]
fn a_token_outside_its_cache_fails_the_run() {
    let options = Options::new().targets(&["sm_80".parse().unwrap()]).tensor_cores(false);
    // Each has caches of 12 tokens. The first writes one token to each, and the second three.
    for name in ["grouped_packed", "grouped_capped"] {
        let case = SUITE.imported.iter().find(|case| case.name == name).unwrap();
        let model = Model::from_graph(case.graph.clone(), &options.clone().state("past_*s", "*s"));
        let model = model.unwrap();
        let (graph, program) = (&model.graphs()[0], model.generate().unwrap());
        for (last, fits) in [(11, true), (12, false), (i32::MAX, false), (-2, false)] {
            let inputs = Vec::from_iter(graph.inputs().iter().map(|port| {
                let at = case.graph.inputs().iter().position(|old| old.name == port.name);
                let given = &case.inputs[at.unwrap()];
                match &*port.name {
                    "last" => Tensor::vector(vec![last; given.ty().elements()]),
                    _ => given.clone(),
                }
            }));
            assert_eq!(interpret::run(graph, &inputs).is_ok(), fits, "{name} at {last}");
            let fault = run_on_host(&program, &inputs).err().map(|error| error.to_string());
            let is_reported = fault.map(|fault| fault.contains("out of range"));
            assert_eq!(is_reported, (!fits).then_some(true), "{name} at {last}");
        }
    }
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
