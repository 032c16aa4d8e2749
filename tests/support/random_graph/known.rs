//! Whether an op's results are well defined on given operands, so that a test can check them.

use graphshot_ir::{Binary, Composite, Graph, Op, Reduction, Tensor, Unary};

use crate::support::oracle::{evaluate_wide, is_approximate, is_round, run_regions, widen};

/// Far enough below f16's limit that sums and squares on the way fit too.
pub const MAX_MAGNITUDE: f64 = 200.0;

/// What is known of a value on the case's inputs.
#[derive(Clone)]
pub struct Known {
    /// In f64, if it is a float.
    pub tensor: Tensor,
    /// Whether every way of computing it gives the same elements.
    pub exact: bool,
}

impl Known {
    pub fn given(tensor: &Tensor) -> Self {
        Self { tensor: widen(tensor), exact: true }
    }
}

/// An op's results, unless one is not finite, is large, or hangs on a rounding. In a loop that goes
/// for every op of every trip.
pub fn judge(op: &Op, operands: &[&Known], max_magnitude: f64) -> Option<Vec<Known>> {
    if op.is_control() {
        return run_regions(op, operands, |x| &x.tensor, judge_graph);
    }
    let results = evaluate_wide(op, &Vec::from_iter(operands.iter().map(|x| &x.tensor))).ok()?;
    if overflows_in_some_order(op, operands) {
        return None;
    }
    let floats = results.iter().filter(|x| x.dtype().is_float());
    let floats = Vec::from_iter(floats.flat_map(Tensor::to_f64));
    let operands_exact = operands.iter().all(|x| x.exact);
    let has_steps = has_steps(op) || results.iter().any(|x| !x.dtype().is_float());
    if (has_steps && !operands_exact) || !floats.iter().all(|x| x.abs() <= max_magnitude) {
        return None;
    }
    let rounds = match op {
        Op::Composite(Composite::Clip | Composite::Split { .. } | Composite::TopK { .. }) => false,
        op => matches!(op, Op::Composite(_)) || is_approximate(op),
    };
    let exact = operands_exact && floats.iter().all(|&x| !rounds && is_round(x));
    Some(results.into_iter().map(|tensor| Known { tensor, exact }).collect())
}

pub fn judge_graph(graph: &Graph, inputs: &[Known]) -> Option<Vec<Known>> {
    let mut known = vec![None; graph.values().len()];
    graph
        .inputs()
        .iter()
        .zip(inputs)
        .for_each(|(port, x)| known[port.value.index()] = Some(x.clone()));
    for node in graph.nodes() {
        let operands = node.operands.iter().map(|x| known[x.index()].as_ref().unwrap());
        let results = judge(&node.op, &Vec::from_iter(operands), MAX_MAGNITUDE)?;
        node.results.iter().zip(results).for_each(|(value, x)| known[value.index()] = Some(x));
    }
    graph.outputs().iter().map(|port| known[port.value.index()].clone()).collect()
}

/// Whether a product's large factors overflow if they meet first. A zero then makes it NaN, not 0.
fn overflows_in_some_order(op: &Op, operands: &[&Known]) -> bool {
    use Reduction::Prod;
    let (Op::Reduce { kind: Prod, .. } | Op::Scan { kind: Prod, .. } | Op::Pool { kind: Prod, .. }) =
        op
    else {
        return false;
    };
    let factors = &operands[0].tensor;
    if !factors.dtype().is_float() {
        return false;
    }
    let large = Vec::from_iter(factors.to_f64().into_iter().map(|x| x.abs().max(1.0)));
    let most = evaluate_wide(op, &[&Tensor::new(factors.shape(), large).unwrap()]).unwrap();
    most[0].to_f64().into_iter().any(|x| x > f32::MAX.into())
}

/// Whether a float result can jump when an operand moves by one rounding.
fn has_steps(op: &Op) -> bool {
    use Unary::{Ceil, Floor, Round, Sign};
    matches!(
        op,
        Op::Unary(Floor | Ceil | Round | Sign)
            | Op::Binary(Binary::Rem)
            | Op::Composite(Composite::Mod)
    )
}
