//! Random programs as the bodies of loops and branches, where they are fused and stored otherwise.

use graphshot_compiler::Precision;
use graphshot_ir::{Binary, DType, Graph, Op, Tensor, TypeError, Value};
use rayon::prelude::*;

use crate::support::oracle::Oracle;
use crate::support::random_graph::{Case, seeds};
use crate::{DEFAULT, Setting, run_kernels};

fn with_inputs_of(program: &Graph) -> Result<(Graph, Vec<Value>), TypeError> {
    let mut graph = Graph::new(program.name());
    let inputs = program.inputs().iter().enumerate();
    let inputs =
        inputs.map(|(at, port)| graph.add_input(&format!("x{at}"), program.ty(port.value).clone()));
    let inputs = inputs.collect::<Result<_, _>>()?;
    Ok((graph, inputs))
}

/// A loop of one trip. Each result of the program replaces an input of its type, if one is left.
/// The other inputs change too, so that nothing is hoisted.
fn in_a_loop(program: &Graph) -> Result<Graph, TypeError> {
    let (mut outer, mut starts) = with_inputs_of(program)?;
    let (mut body, inputs) = with_inputs_of(program)?;
    let (mut next, mut places) = (vec![None; inputs.len()], Vec::new());
    for result in body.inline(program, &inputs)? {
        let ty = body.ty(result).clone();
        let free = (0..inputs.len()).find(|&at| next[at].is_none() && *body.ty(inputs[at]) == ty);
        places.push(free.unwrap_or(next.len()));
        if let Some(at) = free {
            next[at] = Some(result);
        } else {
            let zero = outer.scalar(ty.dtype, 0.0);
            starts.push(outer.broadcast(zero, &ty.shape)?);
            body.add_input(&format!("x{}", next.len()), ty)?;
            next.push(Some(result));
        }
    }
    let never = body.scalar(DType::Bool, 0.0);
    body.add_output("condition", never);
    for (at, value) in next.into_iter().enumerate() {
        let value = value.map_or_else(|| body.binary_scalar(Binary::Max, inputs[at], 1.0), Ok)?;
        body.add_output(&format!("y{at}"), value);
    }
    starts.insert(0, outer.scalar(DType::Bool, 1.0));
    let results = outer.add_node(Op::While { body: body.into(), limit: 9 }, &starts)?;
    program
        .outputs()
        .iter()
        .zip(places)
        .for_each(|(port, at)| outer.add_output(&port.name, results[at]));
    Ok(outer)
}

fn in_a_branch(program: &Graph) -> Result<Graph, TypeError> {
    let (mut outer, mut operands) = with_inputs_of(program)?;
    operands.insert(0, outer.constant(Tensor::scalar(false)));
    let sides = [program.clone().into(), program.clone().into()];
    let results = outer.add_node(Op::If { sides }, &operands)?;
    program.outputs().iter().zip(results).for_each(|(port, x)| outer.add_output(&port.name, x));
    Ok(outer)
}

#[test]
fn a_program_gives_the_same_results_in_a_body() {
    check(seeds(0..80), DEFAULT);
}

#[test]
fn so_it_does_in_a_resident_loop() {
    check(seeds(80..160), Setting { resident: true, ..DEFAULT });
}

fn check(seeds: std::ops::Range<u64>, setting: Setting) {
    let seeds = Vec::from_iter(seeds);
    let cases: Vec<_> = seeds.par_iter().map(|&seed| Case::random(seed)).collect();
    let wrapped = cases.iter().zip(&seeds).map(|(Case { graph, inputs }, seed)| {
        let graph = if seed % 8 == 0 { in_a_branch(graph) } else { in_a_loop(graph) };
        Case { graph: graph.unwrap(), inputs: inputs.clone() }
    });
    let wrapped = Vec::from_iter(wrapped);
    let results = run_kernels(&Vec::from_iter(wrapped.iter().map(|case| (case, setting))));
    let failures =
        cases.par_iter().zip(&wrapped).zip(results).filter_map(|((case, wrapped), outputs)| {
            let oracle = Oracle::new(&case.graph, &case.inputs, Precision::F32).unwrap();
            let why = outputs.and_then(|outputs| oracle.check(&outputs)).err()?;
            Some(format!("{why}, in\n{:#}", wrapped.graph))
        });
    let mut failures: Vec<_> = failures.collect();
    failures.sort_by_key(String::len);
    assert!(failures.is_empty(), "{} failed, among them:\n{}", failures.len(), failures[0]);
}
