//! The ops that run another graph: loops, branches, and the definitions of users' kernels.

use super::{Computed, Fault, describe, execute};
use crate::{Graph, Region, Tensor, UserKernel};

pub(super) fn repeat(body: &Graph, limit: usize, operands: &[&Tensor]) -> Computed<Vec<Tensor>> {
    let mut goes_on = holds(operands[0]);
    let mut inputs: Vec<_> = operands[1..].iter().copied().cloned().collect();
    let mut trips = 0..limit;
    while goes_on {
        trips.next().ok_or(Fault::TripLimit { limit })?;
        let outputs = enter(body, inputs.clone())?;
        goes_on = holds(&outputs[0]);
        inputs.splice(..outputs.len() - 1, outputs.into_iter().skip(1));
    }
    inputs.truncate(body.outputs().len() - 1);
    Ok(inputs)
}

pub(super) fn branch(sides: &[Region; 2], operands: &[&Tensor]) -> Computed<Vec<Tensor>> {
    let side = &sides[usize::from(!holds(operands[0]))];
    enter(side, operands[1..].iter().copied().cloned().collect())
}

pub(super) fn define(kernel: &UserKernel, result: usize, operands: &[&Tensor]) -> Computed {
    let undefined = || Fault::Undefined { kernel: kernel.name.clone() };
    let definition = kernel.definition.as_ref().ok_or_else(undefined)?;
    Ok(enter(definition, operands.iter().copied().cloned().collect())?.swap_remove(result))
}

fn holds(condition: &Tensor) -> bool {
    condition.to_f64()[0] != 0.0
}

fn enter(region: &Graph, inputs: Vec<Tensor>) -> Computed<Vec<Tensor>> {
    execute(region, inputs, &mut |_, _| {})
        .map_err(|(node, fault)| Fault::Blamed(Box::new(fault.at(describe(region, node)))))
}
