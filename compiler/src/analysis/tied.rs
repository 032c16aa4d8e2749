//! Tables that are also a product's weights, as a language model's tied embedding is.

use std::collections::HashMap;

use graphshot_ir::{DType, Graph, Node, Op, Value};

use super::Product;

/// By the result of a gather of rows from a constant: the product whose packed columns are those rows.
/// The gather reads them there, so that a plan holds them once.
pub fn find_tied_tables(graph: &Graph, is_constant: &[bool]) -> HashMap<Value, Value> {
    let products = graph.values().filter_map(|value| Product::of(graph, value));
    let packed = products.filter(|product| {
        product.window.is_none()
            && !is_constant[product.result.index()]
            && is_constant[product.right.index()]
            && product.pairs_columns(is_constant)
    });
    let transposed = |product: Product| match graph.producer(unwidened(graph, product.right))? {
        Node { op: Op::Transpose { order }, operands, .. } if order == &[1, 0] => {
            Some((unwidened(graph, operands[0]), product.result))
        }
        _ => None,
    };
    let by_table: HashMap<_, _> = packed.filter_map(transposed).collect();
    let gathers = graph.nodes().iter().filter(|node| node.op == Op::Gather { axis: 0 });
    let tied = |node: &Node| by_table.get(&unwidened(graph, node.operands[0])).copied();
    gathers.filter_map(|node| Some((node.results[0], tied(node)?))).collect()
}

fn unwidened(graph: &Graph, value: Value) -> Value {
    match graph.producer(value) {
        Some(Node { op: Op::Cast(DType::F32), operands, .. })
            if graph.dtype(operands[0]).arithmetic() == DType::F32 =>
        {
            operands[0]
        }
        _ => value,
    }
}
