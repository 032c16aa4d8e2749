//! Which nodes to import, and in what order.

use std::collections::{HashMap, HashSet};

use super::proto::Node;

/// The nodes that `outputs` depend on, each after those that it reads, and every name that they read.
/// `is_given` says which names have a value before any of the nodes.
pub fn needed<'m>(
    nodes: &'m [Node],
    outputs: &[&'m str],
    is_given: impl Fn(&str) -> bool,
) -> (Vec<&'m Node>, HashSet<&'m str>) {
    let (mut kept, mut read) = (Vec::new(), HashSet::from_iter(outputs.iter().copied()));
    for node in sorted(nodes, is_given).into_iter().rev() {
        if node.outputs.iter().any(|name| !name.is_empty() && read.contains(name.as_str())) {
            read.extend(reads(node));
            kept.push(node);
        }
    }
    kept.reverse();
    (kept, read)
}

/// Nodes that are in order stay so, even if they reuse names. In a cycle, one of them comes before what
/// it reads.
fn sorted(nodes: &[Node], is_given: impl Fn(&str) -> bool) -> Vec<&Node> {
    let mut makers = HashMap::new();
    for (at, node) in nodes.iter().enumerate().rev() {
        makers.extend(
            node.outputs
                .iter()
                .filter(|name| !name.is_empty() && !is_given(name))
                .map(|name| (&**name, at)),
        );
    }
    let (mut order, mut is_met) = (Vec::new(), vec![false; nodes.len()]);
    let mut stack = Vec::from_iter((0..nodes.len()).rev().map(|at| (at, false)));
    while let Some((at, is_ready)) = stack.pop() {
        if is_ready {
            order.push(&nodes[at]);
        } else if !std::mem::replace(&mut is_met[at], true) {
            stack.push((at, true));
            let sources = reads(&nodes[at]).into_iter().rev().filter_map(|name| makers.get(name));
            stack.extend(sources.map(|&source| (source, false)));
        }
    }
    order
}

/// The node's inputs, and the names that its subgraphs may take from around it.
fn reads(node: &Node) -> Vec<&str> {
    let mut names = Vec::from_iter(node.inputs.iter().map(String::as_str));
    for graph in node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref()) {
        let given = graph.inputs.iter().map(|input| &input.name);
        let stored = graph.initializers.iter().map(|tensor| &tensor.name);
        let mut own: HashSet<_> = given.chain(stored).map(String::as_str).collect();
        for inner in &graph.nodes {
            names.extend(reads(inner).into_iter().filter(|name| !own.contains(name)));
            own.extend(inner.outputs.iter().map(String::as_str));
        }
        let results = graph.outputs.iter().map(|output| output.name.as_str());
        names.extend(results.filter(|name| !own.contains(name)));
    }
    names
}
