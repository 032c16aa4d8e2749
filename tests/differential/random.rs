//! Seeded random programs. `GRAPHSHOT_SEEDS=1000..5000` runs others than the usual ones.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use graphshot_compiler::lower::lower;
use graphshot_compiler::{Model, Options, Precision};
use graphshot_ir::interpret::run;
use graphshot_ir::{DType, Graph, text};
use graphshot_runtime::format::validate;
use rayon::prelude::*;

use crate::support::oracle::Oracle;
use crate::support::random_graph::{Case, seeds, tensor_of};
use crate::{DEFAULT, Setting, check_kernels, optimized, parse};

const USUAL_SEEDS: Range<u64> = 0..1000;
const HOST_SEEDS: Range<u64> = 0..300;
/// Bounds the memory that a long run takes, and lets it stop soon after a failure.
const CASES_AT_ONCE: usize = 500;
const COMPILED_ONE_IN: u64 = 20;
const FAILURES_SHRUNK: usize = 3;

fn setting(seed: u64) -> Setting {
    match seed % 10 {
        0 => Setting { optimize: false, ..DEFAULT },
        1 | 2 => Setting { precision: Precision::F16, ..DEFAULT },
        3 => Setting { precision: Precision::BF16, ..DEFAULT },
        _ => Setting { resident: seed.is_multiple_of(2), ..DEFAULT },
    }
}

#[test]
fn printed_programs_parse_back() {
    seeds(USUAL_SEEDS).into_par_iter().for_each(|seed| {
        let written = Case::random(seed).graph;
        for graph in [&written, &lower(&written)] {
            let again = parse(&graph.to_string());
            let nodes = |graph: &Graph| {
                let nodes = graph.nodes().iter();
                Vec::from_iter(nodes.map(|node| (node.op.clone(), node.operands.len())))
            };
            assert_eq!(again.to_string(), graph.to_string());
            assert_eq!(nodes(&again), nodes(graph), "{graph:#}");
        }
    });
}

#[test]
fn the_interpreter_gives_the_results() {
    seeds(0..300).into_par_iter().for_each(|seed| {
        let Case { graph, inputs } = Case::random(seed);
        let oracle = Oracle::new(&graph, &inputs, Precision::F32).unwrap();
        let checked = oracle.check(&run(&graph, &inputs).unwrap());
        checked.unwrap_or_else(|why| panic!("{why}, in\n{graph:#}"));
    });
}

#[test]
fn rewriting_keeps_the_results() {
    let check = |Case { graph, inputs }: &Case| -> Result<(), String> {
        let rewritten = catch_unwind(AssertUnwindSafe(|| optimized(graph)));
        let rewritten = rewritten.map_err(|_| "the compiler panics")?;
        rewritten.verify().unwrap();
        let outputs = run(&rewritten, inputs).map_err(|error| error.to_string())?;
        // Most programs keep their bits, and the oracle takes far longer than a run.
        if outputs == run(graph, inputs).unwrap() {
            return Ok(());
        }
        Oracle::new(graph, inputs, Precision::F32).unwrap().check(&outputs)
    };
    let failures = seeds(USUAL_SEEDS).into_par_iter().map(Case::random).filter(|case| {
        check(case).inspect_err(|why| println!("{}: {why}", case.graph.name())).is_err()
    });
    let failures: Vec<_> = failures.collect();
    for case in failures.iter().take(FAILURES_SHRUNK) {
        let small =
            case.clone().shrink(|cases| cases.par_iter().map(|c| check(c).is_err()).collect());
        println!("\n{}\n{}", small.save(), check(&small).unwrap_err());
    }
    assert!(failures.is_empty(), "{} programs fail", failures.len());
}

#[test]
fn kernels_give_the_results() {
    for seeds in Vec::from_iter(seeds(HOST_SEEDS)).chunks(CASES_AT_ONCE) {
        let cases: Vec<_> = seeds.par_iter().map(|&seed| Case::random(seed)).collect();
        let cases = Vec::from_iter(cases.iter().zip(seeds.iter().map(|&seed| setting(seed))));
        let mut failures = Vec::new();
        for (&(case, setting), checked) in cases.iter().zip(check_kernels(&cases)) {
            let Err(why) = checked else { continue };
            println!("{}: {}", case.graph.name(), why.lines().next().unwrap_or_default());
            failures.push((case, setting));
        }
        for &(case, setting) in failures.iter().take(FAILURES_SHRUNK) {
            let check =
                |cases: &[Case]| check_kernels(&Vec::from_iter(cases.iter().map(|c| (c, setting))));
            let small =
                case.clone().shrink(|cases| check(cases).iter().map(Result::is_err).collect());
            let why = check(std::slice::from_ref(&small)).remove(0).unwrap_err();
            println!("\n{}\nwith {setting:?}: {why}", small.save());
        }
        assert!(failures.is_empty(), "{} of {} programs fail", failures.len(), cases.len());
    }
}

/// Tensor-core kernels cannot run here, but their plans can be checked, and some can be compiled.
#[test]
fn plans_for_hopper_are_valid() {
    let precisions = [Precision::F16, Precision::BF16, Precision::TF32];
    seeds(USUAL_SEEDS).into_par_iter().for_each(|seed| {
        let (graph, precision) = (Case::random(seed).graph, precisions[seed as usize % 3]);
        let options = Options::new().targets(&["sm_90a".parse().unwrap()]).precision(precision);
        let check = || -> Result<(), Box<dyn std::error::Error>> {
            let program = Model::from_graph(graph.clone(), &options)?.generate()?;
            validate(&program.variants[0], program.sources.len(), program.constants.len() as u64)?;
            if seed.is_multiple_of(COMPILED_ONE_IN) {
                program.build()?;
            }
            Ok(())
        };
        check().unwrap_or_else(|why| panic!("{why}, with {precision} in\n{graph:#}"));
    });
}

#[test]
fn the_usual_programs_use_every_op_and_type() {
    let cases: Vec<_> = USUAL_SEEDS.into_par_iter().map(Case::random).collect();
    let (mut ops, mut dtypes) = (BTreeSet::new(), BTreeSet::new());
    for Case { graph, .. } in &cases {
        ops.extend(graph.nodes().iter().map(|node| node.op.name()));
        dtypes.extend(graph.values().map(|value| graph.dtype(value)));
    }
    assert_eq!(dtypes, DType::ALL.into());
    assert_eq!(ops, text::op_names().collect());
}

/// A bound that is too wide would let every other test here pass.
#[test]
fn the_oracle_refuses_outputs_that_are_one_element_out_of_step() {
    let caught = USUAL_SEEDS.into_par_iter().filter_map(|seed| {
        let Case { graph, inputs } = Case::random(seed);
        let mut outputs = run(&graph, &inputs).unwrap();
        let last = outputs.pop()?;
        let elements = last.to_f64();
        let mut later = elements.iter().copied().cycle().skip(1);
        outputs.push(tensor_of(last.ty(), || later.next().unwrap()));
        let oracle = Oracle::new(&graph, &inputs, setting(seed).precision).unwrap();
        (outputs.last() != Some(&last)).then(|| oracle.check(&outputs).is_err())
    });
    let caught: Vec<_> = caught.collect();
    let missed = caught.iter().filter(|&&caught| !caught).count();
    assert!(missed * 50 <= caught.len(), "it accepts {missed} of {}", caught.len());
}

#[test]
fn the_oracle_allows_for_roundings_that_lean_one_way() {
    let graph = parse("graph g(x: bf16[4096]) -> (y = mean(x + 0.003 - x)) {}");
    let inputs = [tensor_of(graph.ty(graph.inputs()[0].value), || 1.0)];
    let oracle = Oracle::new(&graph, &inputs, Precision::F32).unwrap();
    oracle.check(&run(&graph, &inputs).unwrap()).unwrap();
}
