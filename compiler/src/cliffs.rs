//! Cliffs: kernels that are expected to take far longer than their work needs, and to matter.

use std::collections::{BTreeMap, HashSet};

use graphshot_runtime::format::{Estimate, Node, NodeGraph, Variant, Work};

const TIMES_THE_ROOFLINE: f64 = 20.0;
const LARGE_SHARE: f64 = 0.25;
/// Twenty launches are soon over, so a shorter kernel is not worth a notice.
const LEAST_MICROSECONDS: f64 = 50.0;
const SHOWN_NAMES: usize = 3;

/// A notice for each cliff, from the first variant that has it.
pub fn notices(variants: &[Variant]) -> Vec<String> {
    let (mut notices, mut seen) = (Vec::new(), HashSet::new());
    for Variant { target, graph, .. } in variants {
        // The trips of a loop are not known, so its kernels are set against its body alone.
        let bodies = graph.all_nodes().filter_map(|node| match &node.work {
            Work::While { body, .. } => Some((body, "its loop")),
            _ => None,
        });
        for (graph, whole) in [(graph, "a replay")].into_iter().chain(bodies) {
            for (node, estimate, share) in cliffs(graph) {
                let (time, roofline) = (estimate.microseconds(), estimate.roofline_microseconds());
                if seen.insert(&node.origins) {
                    notices.push(format!(
                        "{}: its kernel `{}` is expected to take {time:.0} µs on {target}, which is \
                         {:.0} times its roofline of {roofline:.1} µs, and {:.0}% of {whole}",
                        names(node),
                        node.label,
                        time / roofline,
                        100.0 * share
                    ));
                }
            }
        }
    }
    notices
}

/// Each with its share of the graph, in which an inner loop counts as one trip.
fn cliffs(graph: &NodeGraph) -> Vec<(&Node, Estimate, f64)> {
    let whole: f64 = graph.all_nodes().filter_map(|node| Some(node.estimate?.microseconds())).sum();
    // A short loop has several repeats of its body in a trip, and they make one share.
    let mut kernels = BTreeMap::new();
    for node in outside_loops(graph) {
        let Some(estimate) = node.estimate else { continue };
        // The trips of a resident loop follow each other, so no roofline bounds it.
        if node.label.starts_with("loop ") {
            continue;
        }
        let bound = LEAST_MICROSECONDS.max(TIMES_THE_ROOFLINE * estimate.roofline_microseconds());
        if estimate.microseconds() > bound {
            let (_, _, share) = kernels.entry(&node.origins).or_insert((node, estimate, 0.0));
            *share += estimate.microseconds() / whole;
        }
    }
    kernels.into_values().filter(|&(_, _, share)| share >= LARGE_SHARE).collect()
}

fn outside_loops(graph: &NodeGraph) -> Vec<&Node> {
    let each = graph.nodes.iter().flat_map(|node| match &node.work {
        Work::If { sides, .. } => sides.iter().flat_map(outside_loops).collect(),
        _ => vec![node],
    });
    each.collect()
}

fn names(node: &Node) -> String {
    match node.origins.split_at_checked(SHOWN_NAMES) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => node.origins.join(", "),
    }
}
