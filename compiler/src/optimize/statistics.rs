//! Keeps the statistics of a norm in f32, where a 16-bit model spells the norm out in single ops.
//!
//! In `x / sqrt(mean(x * x) + epsilon)` the square overflows f16 from 256 on, and the quotient is then
//! zero. So the terms of a sum, the sum, what is computed from sums alone, and the ops that apply
//! those to a tensor are all done in f32. They are rounded where any other op reads them.

use std::collections::HashMap;

use graphshot_ir::{Binary, Composite, DType, Graph, Node, Op, Reduction, Unary};

use crate::analysis::{Readers, constant_values};
use crate::graphs;
use crate::precision::is_square;

/// `graph` is as it is written, so that a cast in it is the model's own, and still rounds.
pub fn widen_statistics(graph: &Graph) -> Graph {
    let is_wide = wide_values(graph);
    let mut wide_images = HashMap::new();
    graphs::translate(graph, |new, node, operands| {
        let result = node.results[0];
        if !is_wide[result.index()] {
            return new.add_node(node.op.map_regions(widen_statistics), operands);
        }
        let mut wide_operands = Vec::new();
        for (&operand, &image) in node.operands.iter().zip(operands) {
            let wide = wide_images.get(&operand).copied();
            let wide = wide.map_or_else(|| new.cast(image, DType::F32), Ok)?;
            wide_operands.push(*wide_images.entry(operand).or_insert(wide));
        }
        let wide = new.add(node.op.clone(), &wide_operands)?;
        wide_images.insert(result, wide);
        Ok(vec![new.cast(wide, graph.dtype(result))?])
    })
}

/// By value: whether it is declared in 16 bits, and is to be computed in f32.
fn wide_values(graph: &Graph) -> Vec<bool> {
    let is_constant = constant_values(graph);
    let is_candidate = |node: &&Node| {
        let result = node.results[0];
        matches!(graph.dtype(result), DType::F16 | DType::BF16) && !is_constant[result.index()]
    };
    let mut is_wide = vec![false; is_constant.len()];
    let mut is_statistic = is_wide.clone();
    for node in graph.nodes().iter().filter(is_candidate) {
        let (result, varying) =
            (node.results[0].index(), node.operands.iter().filter(|x| !is_constant[x.index()]));
        let reads_statistic = || varying.clone().map(|x| is_statistic[x.index()]);
        let (any, all) = (reads_statistic().any(|is| is), reads_statistic().all(|is| is));
        is_wide[result] = is_sum(graph, node) || (is_arithmetic(&node.op) && any);
        is_statistic[result] = is_sum(graph, node) || (is_wide[result] && all);
    }
    let (readers, mut is_term) = (Readers::new(graph), vec![false; is_wide.len()]);
    for node in graph.nodes().iter().rev().filter(is_candidate) {
        let result = node.results[0];
        let sums = |reader: &Node| is_sum(graph, reader) || is_term[reader.results[0].index()];
        let is_summed_square = is_square(node) && readers.of(result).iter().any(|x| sums(x));
        is_term[result.index()] =
            is_summed_square || (is_arithmetic(&node.op) && readers.all(result, sums));
        is_wide[result.index()] |= is_term[result.index()];
    }
    is_wide
}

/// A softmax's sum does not count: it is at most its length, and fused attention must recognise it.
fn is_sum(graph: &Graph, node: &Node) -> bool {
    matches!(
        node.op,
        Op::Reduce { kind: Reduction::Sum, .. } | Op::Composite(Composite::Mean { .. })
    ) && graph.producer(node.operands[0]).is_none_or(|terms| terms.op != Op::Unary(Unary::Exp))
}

/// Whether the op takes floats of one type, and has no steps that a rounding could move.
fn is_arithmetic(op: &Op) -> bool {
    use Binary::{Add, Div, Max, Min, Mul, Pow, Sub};
    match op {
        Op::Unary(op) => matches!(op, Unary::Neg | Unary::Abs | Unary::Sqrt | Unary::Log),
        Op::Binary(op) => matches!(op, Add | Sub | Mul | Div | Pow | Min | Max),
        op => op.is_view() || *op == Op::Composite(Composite::Clip),
    }
}
