//! What a plan says of its kernels' work and time, with no GPU.

use graphshot_runtime::format::{Effort, Node, Variant};
use serde_json::{Value, json};

pub const HEADINGS: [&str; 4] = ["MFLOP", "MB", "estimate µs", "roofline µs"];

/// What a loop or a branch does depends on the data.
pub fn effort(node: &Node) -> Option<&Effort> {
    node.work.bodies().is_empty().then_some(&node.effort)
}

/// Of its kernels, one after another. None if it has a loop or a branch, or holds no estimates.
pub fn replay_microseconds(variant: &Variant) -> Option<f64> {
    variant.graph.nodes.iter().try_fold(0.0, |sum, node| Some(sum + node.estimate?.microseconds()))
}

pub fn cells(node: &Node) -> [String; HEADINGS.len()] {
    let cells = [
        effort(node).map(|effort| format!("{:.2}", effort.flops as f64 / 1e6)),
        effort(node).map(|effort| format!("{:.3}", effort.bytes as f64 / 1e6)),
        node.estimate.map(|estimate| format!("{:.1}", estimate.microseconds())),
        node.estimate.map(|estimate| format!("{:.1}", estimate.roofline_microseconds())),
    ];
    cells.map(Option::unwrap_or_default)
}

pub fn json(node: &Node) -> Value {
    json!({
        "flops": effort(node).map(|effort| effort.flops),
        "arithmetic": effort(node).map(|effort| effort.arithmetic),
        "bytes": effort(node).map(|effort| effort.bytes),
        "estimate_us": node.estimate.map(|estimate| estimate.microseconds()),
        "roofline_us": node.estimate.map(|estimate| estimate.roofline_microseconds()),
    })
}
