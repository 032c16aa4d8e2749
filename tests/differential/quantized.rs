//! Quantized products, on the host.

use crate::layers::check_all;
use crate::support::quantized::{bytes, case, integers, weights_only};

#[test]
fn quantized_weights_stay_small_in_every_kind_of_product() {
    let cases = (0..36).map(|seed| case(seed, weights_only, "sm_80".parse().unwrap()));
    let cases = Vec::from_iter(cases);
    for (program, case) in check_all(&cases).iter().zip(&cases) {
        let graph = case.graph();
        let products = graph.nodes().iter().filter(|node| node.op.name() == "matmul");
        let weights: usize = products.map(|node| graph.ty(node.operands[1]).elements()).sum();
        // Written out they would take two bytes or four. A table may lie loose for each of its readers.
        let bytes = program.constants.len() / (1 + usize::from(case.source.contains("gather")));
        assert!(bytes < 2 * weights, "{bytes} bytes for {weights} weights:\n{}", case.source);
    }
}

#[test]
fn products_of_bytes_are_on_the_tensor_cores_and_store_bytes() {
    let cases = Vec::from_iter((0..24).map(|seed| case(seed, bytes, "sm_89".parse().unwrap())));
    for (program, case) in check_all(&cases).iter().zip(&cases) {
        let of_bytes = program.sources.iter().filter(|source| source.text.contains("m16n8k32"));
        assert_eq!(of_bytes.count(), 2, "{}", case.source);
        let nodes = &program.variants[0].graph.nodes;
        let first = nodes.iter().find(|node| node.label.starts_with("tensor-core")).unwrap();
        let (stored, graph) = (first.writes.iter().map(|x| x.width * x.rows), case.graph());
        assert_eq!(stored.sum::<u64>() as usize, graph.ty(graph.inputs()[0].value).elements());
    }
}

#[test]
fn products_of_integers_are_exact() {
    let cases = Vec::from_iter((0..6).map(|seed| case(seed, integers, "sm_80".parse().unwrap())));
    for program in check_all(&cases) {
        assert!(program.sources.iter().any(|source| source.text.contains("m16n8k32")));
    }
}

#[test]
fn a_gpu_with_no_cores_for_fp8_computes_the_same_values() {
    let cases = (0..24).map(|seed| case(seed, bytes, "sm_80".parse().unwrap()));
    check_all(&Vec::from_iter(cases.filter(|case| case.source.contains("sign("))));
}

#[test]
fn turing_computes_the_same_values() {
    let programs = [weights_only, bytes, integers];
    let cases =
        (0..12).map(|seed| case(seed, programs[seed as usize % 3], "sm_75".parse().unwrap()));
    check_all(&Vec::from_iter(cases));
}
