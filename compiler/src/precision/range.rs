//! Which values are apt to leave f16's range, as far as the ops that make and read them can tell.

use graphshot_ir::{Binary, DType, Graph, Node, Op, Reduction, Unary, Value, f16};

use crate::analysis::{Constants, Readers};

#[derive(Clone, Copy, Default)]
pub struct Range {
    /// A larger operand makes the value larger. Not so for a product, a norm's quotient or a `tanh`.
    pub passes_size: bool,
    /// The value takes its size from a cast of 16-bit floats to f32, which the model wrote for a reason.
    pub is_widened: bool,
    /// The value takes its size from a cast to f32, a constant beyond f16's range, a node that the
    /// user keeps in f32, or the residual stream of an RMS norm.
    is_large: bool,
    /// The value comes from sums alone, as a variance does.
    is_statistic: bool,
    /// The value comes from sums, powers and exponentials alone, which spread values over many magnitudes.
    is_spread: bool,
    /// The value takes its size from a power of an activation, as the cubic in a GELU does.
    is_power: bool,
    /// If it is stored at all, that is for a reduction's sake.
    is_term: bool,
}

impl Range {
    pub fn suits_16_bits(&self) -> bool {
        !(self.is_large || self.is_spread || self.is_power || self.is_term)
    }
}

/// Whether the node is `x * x` or a power.
pub fn is_square(node: &Node) -> bool {
    match node.op {
        Op::Binary(Binary::Mul) => node.operands[0] == node.operands[1],
        _ => node.op == Op::Binary(Binary::Pow),
    }
}

fn is_reduction(op: &Op) -> bool {
    matches!(
        op,
        Op::Reduce { .. }
            | Op::Scan { .. }
            | Op::Scatter { combine: Some(_), .. }
            | Op::Pool { kind: Reduction::Prod, .. }
    )
}

/// By value. `kept` says which values' nodes the user keeps in f32.
pub fn of_all(
    graph: &Graph,
    constants: &Constants,
    readers: &Readers,
    kept: &[bool],
) -> Vec<Range> {
    let mut ranges = vec![Range::default(); graph.values().len()];
    for value in graph.values() {
        let mut range = match graph.producer(value) {
            _ if constants.contains(value) => continue,
            Some(node) => follow(graph, constants, &ranges, node),
            None => Range::default(),
        };
        let wants_it_wide =
            |reader: &&Node| kept[reader.results[0].index()] || reader.op == Op::Cast(DType::F32);
        range.is_large |= kept[value.index()] || readers.of(value).iter().any(wants_it_wide);
        range.is_large |= is_stream_of_rms_norm(graph, constants, readers, value);
        range.is_large &= graph.dtype(value) == DType::F32;
        range.is_widened &= graph.dtype(value) == DType::F32;
        ranges[value.index()] = range;
    }
    for value in graph.values().rev() {
        let reduces = |reader: &Node| {
            let moves_on = reader.op.is_elementwise() || reader.op.is_view();
            is_reduction(&reader.op) || (moves_on && ranges[reader.results[0].index()].is_term)
        };
        ranges[value.index()].is_term = readers.all(value, reduces);
    }
    ranges
}

/// Whether it is a sum of activations that is then squared. Nothing bounds such a stream: in small
/// language models it reaches 24,000 on ordinary text.
fn is_stream_of_rms_norm(
    graph: &Graph,
    constants: &Constants,
    readers: &Readers,
    x: Value,
) -> bool {
    let is_residual_sum = |node: &Node| {
        node.op == Op::Binary(Binary::Add) && !node.operands.iter().any(|&x| constants.contains(x))
    };
    graph.producer(x).is_some_and(is_residual_sum) && readers.of(x).iter().any(|&x| is_square(x))
}

/// The range of a node's result, from those of its operands.
fn follow(graph: &Graph, constants: &Constants, ranges: &[Range], node: &Node) -> Range {
    let (fixed, varying): (Vec<Value>, Vec<_>) =
        node.operands.iter().partition(|&&operand| constants.contains(operand));
    let operands = || varying.iter().map(|operand| ranges[operand.index()]);
    if node.op.is_product() {
        return Range { is_large: operands().any(|x| x.is_widened), ..Range::default() };
    }
    let is_statistic = is_reduction(&node.op) || operands().all(|x| x.is_statistic);
    let spreads = is_square(node) || matches!(node.op, Op::Unary(Unary::Exp));
    let is_spread = is_statistic || spreads || operands().all(|x| x.is_spread);
    let passes_size = match node.op {
        Op::Unary(op) => matches!(op, Unary::Neg | Unary::Abs | Unary::Relu | Unary::Sqrt),
        Op::Binary(Binary::Mul | Binary::Div) => {
            is_statistic || !operands().any(|x| x.is_statistic)
        }
        _ => true,
    };
    let mut range = Range { passes_size, is_statistic, is_spread, ..Range::default() };
    if passes_size {
        range.is_power = !is_statistic && (is_square(node) || operands().any(|x| x.is_power));
        let cast_from = (node.op == Op::Cast(DType::F32)).then(|| graph.dtype(node.operands[0]));
        range.is_widened =
            matches!(cast_from, Some(DType::F16 | DType::BF16)) || operands().any(|x| x.is_widened);
        range.is_large = range.is_widened || operands().any(|x| x.is_large);
        for constant in fixed.into_iter().filter(|&x| graph.dtype(x) == DType::F32) {
            let facts = constants.facts(constant);
            range.is_large |= facts.has_infinity || facts.peak > f16::MAX.to_f64();
        }
    }
    range
}
