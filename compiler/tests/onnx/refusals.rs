//! A refusal names every node at fault, and the way out.

use super::*;

fn detector() -> Model {
    let lines = [
        "scores = Relu(x)",
        "found = StringSplit(scores)",
        "kept = Neg(found)",
        "bits = ImageDecoder(kept)",
        "y = com.example.Rank(bits)",
    ];
    Model::new("y", &lines).input("x", F32, &["2"])
}

#[test]
fn every_unsupported_node_is_listed_at_once() {
    let Err(ImportError::Nodes(problems)) = detector().import() else { panic!("it was imported") };
    let nodes = Vec::from_iter(problems.nodes.iter().map(|p| (&*p.node, &*p.op, p.is_unsupported)));
    let expected = [
        ("make_found", "StringSplit", true),
        ("make_bits", "ImageDecoder", true),
        ("make_y", "com.example.Rank", true),
    ];
    assert_eq!(nodes, expected);
    let ways_out = ["`--cut scores`", "written in simpler ones", "standard ops only"];
    assert_says(&problems.to_string(), &ways_out);
}

#[test]
fn nodes_of_one_op_share_a_line() {
    let mut lines = Vec::new();
    for n in 0..54 {
        lines.push(format!("q{n} = ImageDecoder(x)"));
        lines.extend([format!("s{n} = Neg(shape)"), format!("r{n} = ReduceSum(x, s{n})")]);
    }
    let outputs = Vec::from_iter((0..54).map(|n| format!("q{n}, r{n}"))).join(", ");
    let model = Model::new(&outputs, &Vec::from_iter(lines.iter().map(String::as_str)));
    let refusal = model.input("x", F32, &["4"]).input("shape", I64, &["2"]).refusal();
    let expected = [
        "cannot import 108 nodes",
        "54 ImageDecoder nodes (make_q0, make_q1, make_q2, ...) are not supported: ",
        "54 ReduceSum nodes (make_r0, make_r1, make_r2, ...) are not supported: input s0: it is",
        "--cut s0",
    ];
    assert_eq!(refusal.lines().count(), expected.len(), "{refusal}");
    refusal.lines().zip(expected).for_each(|(line, part)| assert_says(line, &[part]));
}

#[test]
fn unsupported_nodes_come_before_unbound_sizes() {
    let model = Model::new("y", &["y = StringSplit(x)"]).input("x", F32, &["N"]);
    assert_says(&model.refusal(), &["make_y (StringSplit)"]);
}

#[test]
fn a_cut_leaves_out_the_nodes_and_inputs_after_it() {
    let bytes = detector().input("unused", F32, &["N"]).bytes();
    let graph = import_bytes(&bytes, &Bindings::default(), &["scores"]).unwrap();
    assert_eq!(graph.outputs()[0].name, "scores");
    assert_eq!(run(&graph, &[-1.0, 2.0]), [0.0, 2.0]);
}

#[test]
fn a_cut_at_a_node_suggests_its_tensor() {
    let error = import_bytes(&detector().bytes(), &Bindings::default(), &["make_scores"]);
    assert_says(&error.unwrap_err().to_string(), &["did you mean scores?"]);
}

#[test]
fn axes_from_the_data_are_refused() {
    let model = Model::new("y", &["y = ReduceSum(x, axes)"]).input("x", F32, &["4"]);
    let refusal = model.input("axes", I64, &["1"]).refusal();
    assert_says(&refusal, &["make_y (ReduceSum) is not supported", "input axes", "compile time"]);
}

#[test]
fn an_ill_typed_node_is_named_with_both_types() {
    for (dtype, extent, ty) in [(I64, "2", "i64[2]"), (F32, "3", "f32[3]")] {
        let model = Model::new("y", &["y = Add(a, b)"]).input("a", F32, &["2"]);
        let refusal = model.input("b", dtype, &[extent]).refusal();
        assert_says(&refusal, &["make_y (Add) is invalid", "f32[2]", ty]);
    }
}

#[test]
fn a_constant_index_out_of_range_is_named() {
    let model = Model::new("y", &["y = Gather(x, at)"]).input("x", F32, &["5"]);
    assert_says(&model.weight(ints("at", &[0, 3, 5])).refusal(), &["make_y", "index 5", "f32[5]"]);
}

#[test]
fn a_cycle_is_refused() {
    let model = Model::new("y", &["a = Neg(y)", "y = Neg(a)"]);
    assert_says(&model.refusal(), &["make_y", "nothing before it defines a"]);
}

#[test]
fn a_function_that_calls_itself_is_refused() {
    let mut model = Model::new("y", &["y = local.Again(x)"]).input("x", F32, &["2"]);
    model.functions.push(proto::Function {
        name: "Again".into(),
        domain: "local".into(),
        inputs: names("a"),
        outputs: names("b"),
        nodes: vec![node("b = local.Again(a)")],
        ..Default::default()
    });
    assert_says(&model.refusal(), &["make_y/make_b", "functions nest"]);
}

/// Operands of every rank and of odd types are taken or refused, but never cause a panic.
#[test]
fn no_op_panics_on_operands_that_do_not_fit() {
    let shapes: [&[&str]; 6] =
        [&[], &["0"], &["3"], &["2", "0"], &["1", "2", "3"], &["1", "2", "2", "2"]];
    let mut refused = 0;
    for (op, shape) in listed_ops("").iter().flat_map(|op| shapes.map(|shape| (op, shape))) {
        for operands in ["", "x", "i", "x, x", "x, i", "x, k", "x, x, x", "x, i, x", "x, k, k"] {
            let model = Model::new("y", &[&format!("y = {op}({operands})")]);
            let model = model.input("x", F32, shape).input("i", I64, shape);
            refused += usize::from(model.weight(ints("k", &[i64::MIN])).import().is_err());
        }
    }
    assert!(refused > 0);
}
