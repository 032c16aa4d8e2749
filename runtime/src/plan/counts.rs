//! Checks that a variant's counts name its own ports.

use graphshot_ir::counts::{CountedAxis, Counts};
use graphshot_ir::{DType, TensorType};

use super::format::{Port, Variant};

pub fn are_valid(Variant { counts, inputs, outputs, scalars, .. }: &Variant) -> bool {
    let Counts { ranges, has_sizes, .. } = counts;
    let Some(first_size) = inputs.len().checked_sub(ranges.len()) else { return false };
    let is_size =
        |at: usize| inputs[at].ty == TensorType::new(DType::I64, []) && scalars.contains(&at);
    let sizes = match outputs.last().map(|port| (port.ty.dtype, &port.ty.shape[..])) {
        _ if !has_sizes => 0,
        Some((DType::I64, &[length])) => length,
        _ => return false,
    };
    let extent = |ports: &[Port], counted: &CountedAxis| {
        ports.iter().find(|port| port.name == counted.port)?.ty.shape.get(counted.axis).copied()
    };
    let fills_input = |counted: &CountedAxis| {
        let most = ranges.get(counted.count).map(|range| range.most);
        most.is_some() && most == extent(&inputs[..first_size], counted)
    };
    let fills_output =
        |counted: &CountedAxis| counted.count < sizes && extent(outputs, counted).is_some();
    (first_size..inputs.len()).all(is_size)
        && counts.inputs.iter().all(fills_input)
        && counts.outputs.iter().all(fills_output)
}

/// Whether two variants hide the same ports, and count the same axes of their inputs.
pub fn are_alike(a: &Counts, b: &Counts) -> bool {
    (a.ranges.len(), &a.inputs, a.has_sizes) == (b.ranges.len(), &b.inputs, b.has_sizes)
}
