//! The ops that run another graph: loops, branches, and the definitions of users' kernels.

use super::{Computed, Fault, Place, Trace, describe, execute};
use crate::{Graph, Op, Origin, Tensor, UserKernel};

/// Runs a loop or a branch, which comes from `within` if anything traces it.
pub(super) fn run(
    op: &Op,
    within: Option<&Origin>,
    operands: &[&Tensor],
    trace: Trace,
) -> Computed<Vec<Tensor>> {
    let mut goes_on = holds(operands[0]);
    let mut inputs: Vec<_> = operands[1..].iter().copied().cloned().collect();
    let &Op::While { ref body, limit } = op else {
        return enter(Place { graph: &op.regions()[usize::from(!goes_on)], within }, inputs, trace);
    };
    let mut trips = 0..limit;
    while goes_on {
        trips.next().ok_or(Fault::TripLimit { limit })?;
        let outputs = enter(Place { graph: body, within }, inputs.clone(), trace)?;
        goes_on = holds(&outputs[0]);
        inputs.splice(..outputs.len() - 1, outputs.into_iter().skip(1));
    }
    inputs.truncate(body.outputs().len() - 1);
    Ok(inputs)
}

pub(super) fn define(kernel: &UserKernel, result: usize, operands: &[&Tensor]) -> Computed {
    let undefined = || Fault::Undefined { kernel: kernel.name.clone() };
    let graph: &Graph = kernel.definition.as_ref().ok_or_else(undefined)?;
    let inputs = operands.iter().copied().cloned().collect();
    Ok(enter(Place { graph, within: None }, inputs, &mut |_, _, _| {})?.swap_remove(result))
}

fn holds(condition: &Tensor) -> bool {
    condition.to_f64()[0] != 0.0
}

fn enter(place: Place, inputs: Vec<Tensor>, trace: Trace) -> Computed<Vec<Tensor>> {
    execute(place, inputs, trace)
        .map_err(|(node, fault)| Fault::Blamed(Box::new(fault.at(describe(place.graph, node)))))
}
