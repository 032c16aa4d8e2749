//! Which f32 values `--precision f16` and `bf16` store in 16 bits.
//!
//! They are the activations around products, which are nearly all of a model's traffic. Values that
//! are apt to leave f16's range stay as they are: sums that are not yet divided, and masked scores.

use graphshot_ir::{DType, Graph, Op, Reduction, Unary, Value, f16};

use crate::Error;
use crate::constants::{Constants, without_repeats};

#[derive(Clone, Copy, Default)]
struct Traits {
    after_product: bool,
    /// It comes from sums alone.
    statistic: bool,
    /// It comes from a constant beyond f16's range.
    huge: bool,
}

/// By value: whether it may be stored in 16 bits.
pub fn narrowable(graph: &Graph, constants: &mut Constants) -> Result<Vec<bool>, Error> {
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
    let narrows = |value: Value| {
        let Traits { after_product, statistic, huge } = traits[value.index()];
        let is_activation = feeds_product[value.index()] || (after_product && !statistic && !huge);
        is_activation && graph.dtype(value) == DType::F32
    };
    Ok(graph.values().map(narrows).collect())
}

fn is_huge(graph: &Graph, constants: &mut Constants, value: Value) -> Result<bool, Error> {
    if graph.dtype(value) != DType::F32 {
        return Ok(false);
    }
    let tensor = without_repeats(constants.evaluate(value)?);
    let numbers = tensor.values::<f32>().map_err(Error::input)?;
    let is_huge = numbers.iter().any(|number| number.abs() > f16::MAX.to_f32());
    constants.forget_large();
    Ok(is_huge)
}
