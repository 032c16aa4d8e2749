//! Graphs that are built by calls, and what they refuse.

use graphshot_ir::interpret::{RunError, run};
use graphshot_ir::{Binary, DType, Graph, Tensor, TensorType, Unary};

use crate::parse;

fn floats(shape: &[usize]) -> TensorType {
    TensorType::new(DType::F32, shape)
}

#[test]
fn an_ill_typed_node_is_not_added() {
    let mut graph = Graph::new("g");
    let a = graph.add_input("a", floats(&[2, 3])).unwrap();
    let b = graph.add_input("b", floats(&[4])).unwrap();
    assert_eq!(
        graph.binary(Binary::Add, a, b).unwrap_err().to_string(),
        "add(f32[2, 3], f32[4]): the shapes [2, 3] and [4] do not broadcast"
    );
    assert_eq!((graph.nodes().len(), graph.values().len()), (0, 2));
}

#[test]
fn the_verifier_reports_every_fault() {
    let mut graph = Graph::new("g");
    let x = graph.add_input("x", floats(&[2])).unwrap();
    let y = graph.unary(Unary::Exp, x).unwrap();
    graph.add_output("y", y);
    assert_eq!(graph.verify(), Ok(()));

    let other = parse("graph other(x: f32[]) -> (y) { y = x + x + x + x + x }");
    graph.add_input("w", floats(&[])).unwrap();
    graph.add_input("w", floats(&[])).unwrap();
    graph.name_value(y, "x");
    graph.add_output("y", other.outputs()[0].value);
    let expected = [
        "the output `y` is undefined",
        "2 inputs are named `w`",
        "2 outputs are named `y`",
        "2 values are named `x`",
    ];
    assert_eq!(graph.verify().unwrap_err().faults(), expected);
}

#[test]
fn wrong_inputs_are_refused() {
    let graph = parse("graph g(x: f32[2]) -> (x) {}");
    assert_eq!(run(&graph, &[]), Err(RunError::InputCount { expected: 1, found: 0 }));
    let error = run(&graph, &[Tensor::vector(vec![1i32, 2, 3])]).unwrap_err();
    assert_eq!(error.to_string(), "the input x must be f32[2], but it is i32[3]");
}

#[test]
fn the_widened_graph_rounds_only_at_casts() {
    let graph =
        parse("graph g(x: f32[]) -> (sum = x + 1 - x, cast = cast(x / 16384 + 0.5, f16)) {}");
    let results = |graph: &Graph| {
        let outputs = run(graph, &[Tensor::scalar(33_554_432f32)]).unwrap();
        outputs.iter().flat_map(Tensor::to_f64).collect::<Vec<_>>()
    };
    assert_eq!(results(&graph), [0.0, 2048.0]);
    assert_eq!(results(&graph.widened()), [1.0, 2048.0]);
}
