//! Which f32 values `--precision f16` and `bf16` store in 16 bits.
//!
//! They are the activations around products, which are nearly all of a model's traffic. Values that
//! are apt to leave f16's range stay as they are: sums that are not yet divided, and masked scores.

use graphshot_ir::{Binary, DType, Graph, Node, Op, Reduction, Unary, Value, f16};

use crate::constants::Constants;
use crate::fuse::is_view;
use crate::{Error, Options};

#[derive(Clone, Copy, Default)]
struct Traits {
    after_product: bool,
    /// It comes from sums alone.
    statistic: bool,
    /// It comes from a constant beyond f16's range.
    huge: bool,
}

/// By value: whether it may be stored in 16 bits.
pub fn narrowable(
    graph: &Graph,
    constants: &mut Constants,
    options: &Options,
) -> Result<Vec<bool>, Error> {
    let mut traits = vec![Traits::default(); graph.values().len()];
    let mut feeds_product = vec![false; traits.len()];
    for node in graph.nodes().iter().filter(|node| node.results.len() == 1) {
        if constants.contains(node.results[0]) {
            continue;
        }
        if matches!(node.op, Op::Conv { .. } | Op::MatMul) {
            node.operands.iter().for_each(|operand| feeds_product[operand.index()] = true);
            traits[node.results[0].index()].after_product = true;
            continue;
        }
        let mut own = Traits { statistic: true, ..Traits::default() };
        for &operand in &node.operands {
            if constants.contains(operand) {
                own.huge |= is_huge(graph, constants, operand)?;
            } else {
                let theirs = traits[operand.index()];
                own.after_product |= theirs.after_product;
                own.statistic &= theirs.statistic;
                own.huge |= theirs.huge;
            }
        }
        match node.op {
            Op::Reduce { .. } | Op::Scan { .. } | Op::Scatter { combine: Some(_), .. } => {
                own.statistic = true;
            }
            Op::Pool { kind: Reduction::Prod, .. } => own.statistic = true,
            Op::Unary(Unary::Exp | Unary::Sigmoid | Unary::Tanh) => own.huge = false,
            _ => {}
        }
        own.huge &= graph.dtype(node.results[0]).is_float();
        traits[node.results[0].index()] = own;
    }
    let kept = kept_wide(graph, options);
    let narrows = |value: Value| {
        let Traits { after_product, statistic, huge } = traits[value.index()];
        let is_activation = feeds_product[value.index()] || (after_product && !statistic && !huge);
        is_activation && !kept[value.index()] && graph.dtype(value) == DType::F32
    };
    Ok(graph.values().map(narrows).collect())
}

/// By value: whether the user keeps it in f32, or it holds a softmax's scores, which a mask from an
/// input may have taken to any size.
fn kept_wide(graph: &Graph, options: &Options) -> Vec<bool> {
    let mut kept = vec![false; graph.values().len()];
    let mut keep = |values: &[Value]| values.iter().for_each(|value| kept[value.index()] = true);
    for node in graph.nodes() {
        if options.keeps_f32(node) {
            keep(&node.operands);
            keep(&node.results);
        } else if matches!(node.op, Op::Reduce { kind: Reduction::Max, .. }) {
            keep(&node.operands);
        }
    }
    // What is stored may be a view of such a value, or the value that it is a view of.
    let moves = |node: &&Node| is_view(&node.op) || matches!(node.op, Op::Concat { .. });
    for node in graph.nodes().iter().rev().filter(moves) {
        if kept[node.results[0].index()] {
            node.operands.iter().for_each(|operand| kept[operand.index()] = true);
        }
    }
    for node in graph.nodes().iter().filter(moves) {
        kept[node.results[0].index()] |= node.operands.iter().any(|operand| kept[operand.index()]);
    }
    kept
}

/// By value: whether it is f16, or f32 that only products, quotients and sums take to a cast to f16.
pub fn bound_for_f16(graph: &Graph) -> Vec<bool> {
    let mut bound: Vec<_> = graph.values().map(|value| graph.dtype(value) == DType::F32).collect();
    graph.outputs().iter().for_each(|port| bound[port.value.index()] = false);
    for node in graph.nodes().iter().rev() {
        let passes_on = match node.op {
            Op::Cast(dtype) => dtype == DType::F16,
            Op::Binary(Binary::Mul | Binary::Div) | Op::Reduce { kind: Reduction::Sum, .. } => {
                bound[node.results[0].index()]
            }
            _ => false,
        };
        node.operands.iter().for_each(|operand| bound[operand.index()] &= passes_on);
    }
    graph.values().map(|value| bound[value.index()] || graph.dtype(value) == DType::F16).collect()
}

fn is_huge(graph: &Graph, constants: &mut Constants, value: Value) -> Result<bool, Error> {
    if graph.dtype(value) != DType::F32 {
        return Ok(false);
    }
    let tensor = constants.evaluate(value)?.without_repeats();
    let numbers = tensor.values::<f32>().map_err(Error::input)?;
    let is_huge = numbers.iter().any(|number| number.abs() > f16::MAX.to_f32());
    constants.forget_large();
    Ok(is_huge)
}
