//! Faults that are planted in the compiler's output, to show that the other tests here can fail.

use graphshot_compiler::{Precision, Program};
use graphshot_ir::interpret::run;
use graphshot_ir::{Binary, Graph, Op, Unary};
use graphshot_runtime::format::Region;
use rayon::prelude::*;

use crate::support::host::run_all_on_host;
use crate::support::oracle::Oracle;
use crate::support::random_graph::{Case, edited};
use crate::{DEFAULT, generate, optimized};

/// `relu(a * b) = relu(a) * b`, which holds only where `b` is not negative.
fn with_a_wrong_rule(graph: &Graph) -> Graph {
    edited(graph, |new, node, operands| {
        let product = new.producer(*operands.first()?)?.clone();
        ((&node.op, &product.op) == (&Op::Unary(Unary::Relu), &Op::Binary(Binary::Mul))).then(
            || {
                let positive = new.unary(Unary::Relu, product.operands[0]).unwrap();
                vec![new.binary(Binary::Mul, positive, product.operands[1]).unwrap()]
            },
        )
    })
}

fn oracle(case: &Case) -> Oracle {
    Oracle::new(&case.graph, &case.inputs, Precision::F32).unwrap()
}

#[test]
fn a_wrong_rule_is_caught_and_shrunk_to_its_two_ops() {
    let fails = |case: &Case| {
        let outputs = run(&with_a_wrong_rule(&optimized(&case.graph)), &case.inputs).unwrap();
        oracle(case).check(&outputs).is_err()
    };
    let mut cases = (0..1000).map(Case::random).filter(|case| case.graph.nodes().len() > 8);
    let small = cases.find(fails).unwrap().shrink(|cases| cases.par_iter().map(fails).collect());
    let ops = small.graph.nodes().iter().filter(|node| !node.operands.is_empty());
    assert_eq!(Vec::from_iter(ops.map(|node| node.op.name())), ["mul", "relu"], "{}", small.graph);
}

/// Why each program fails on the host, if it does, for each of the first that `plant` can spoil.
fn verdicts(count: usize, plant: impl Fn(&mut Program) -> Option<()>) -> Vec<Option<String>> {
    let spoiled = (0..1000).map(Case::random).filter_map(|case| {
        let mut program = generate(&case.graph, DEFAULT).unwrap();
        plant(&mut program).map(|()| (program, case))
    });
    let spoiled = Vec::from_iter(spoiled.take(count));
    assert_eq!(spoiled.len(), count);
    let calls = Vec::from_iter(spoiled.iter().map(|(program, case)| (program, &*case.inputs)));
    let results = run_all_on_host(&calls).into_iter().zip(&spoiled);
    let verdict = |(outputs, (_, case)): (Result<Vec<_>, _>, &(_, _))| match outputs {
        Ok(outputs) => oracle(case).check(&outputs).err(),
        Err(error) => Some(format!("{error}")),
    };
    results.map(verdict).collect()
}

#[test]
fn a_missing_edge_is_caught() {
    let without_an_edge = |program: &mut Program| {
        let mut nodes = program.variants[0].graph.nodes.iter_mut();
        nodes
            .find(|node| !node.after.is_empty() && !node.reads.is_empty())
            .map(|node| _ = node.after.pop())
    };
    for why in verdicts(30, without_an_edge) {
        assert!(why.as_ref().is_some_and(|why| why.contains("the plan is invalid")), "{why:?}");
    }
}

/// The validator takes a kernel's word for what it reads, so only running it can show this.
#[test]
fn an_edge_that_is_missing_because_a_read_was_forgotten_is_caught() {
    let verdicts = verdicts(8, |program| {
        let [first, second] = &mut program.variants[0].graph.nodes[..] else { return None };
        let apart = |a: &[_], b: &[_]| a.iter().all(|a| b.iter().all(|b| !Region::overlaps(a, b)));
        let reads = second.reads.len();
        second.reads.retain(|&read| apart(&[read], &first.writes));
        second.after.clear();
        (second.reads.len() < reads && apart(&first.writes, &second.writes)).then_some(())
    });
    for why in verdicts {
        assert!(why.as_ref().is_some_and(|why| !why.contains("the plan is invalid")), "{why:?}");
    }
}

/// The address of a load loses its first term. It stays within the tensor, so only values show it.
#[test]
fn a_wrong_index_is_caught() {
    let verdicts = verdicts(12, |program| {
        let [source] = &mut program.sources[..] else { return None };
        let starts = ["in0[block * ", "in0[thread", "(in0 + (block * "];
        let start = starts.into_iter().find(|start| source.text.contains(start))?;
        let spoiled = start.replace("block", "0 * block").replace("thread", "0 * thread");
        source.text = source.text.replace(start, &spoiled);
        Some(())
    });
    let caught = verdicts.iter().flatten().filter(|why| why.contains("are wrong")).count();
    // A program need not depend on which element it reads, as `x - x` does not.
    assert!(caught >= 11, "{verdicts:#?}");
}
