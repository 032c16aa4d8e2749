//! Which nodes to import, and in what order.

use std::collections::{HashMap, HashSet};

use super::proto::Node;

/// The nodes that `outputs` depend on, each after those that it reads, and every name that they read.
pub fn needed<'m>(nodes: &'m [Node], outputs: &[&'m str]) -> (Vec<&'m Node>, HashSet<&'m str>) {
    let (mut kept, mut read) = (Vec::new(), HashSet::from_iter(outputs.iter().copied()));
    for node in sorted(nodes).into_iter().rev() {
        if node.outputs.iter().any(|name| !name.is_empty() && read.contains(name.as_str())) {
            read.extend(reads(node));
            kept.push(node);
        }
    }
    kept.reverse();
    (kept, read)
}

/// Nodes that are in order stay so. In a cycle, one of them comes before what it reads.
fn sorted(nodes: &[Node]) -> Vec<&Node> {
    let mut makers = HashMap::new();
    for (at, node) in nodes.iter().enumerate().rev() {
        makers
            .extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (&**name, at)));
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

/// The node's inputs, and the names that its subgraphs take from around it.
fn reads(node: &Node) -> Vec<&str> {
    let mut names = Vec::from_iter(node.inputs.iter().map(String::as_str));
    for graph in node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref()) {
        let given = graph.inputs.iter().map(|input| &input.name);
        let stored = graph.initializers.iter().map(|tensor| &tensor.name);
        let made = graph.nodes.iter().flat_map(|inner| &inner.outputs);
        let own: HashSet<_> = given.chain(stored).chain(made).map(String::as_str).collect();
        let results = graph.outputs.iter().map(|output| output.name.as_str());
        let all = graph.nodes.iter().flat_map(reads).chain(results);
        names.extend(all.filter(|name| !own.contains(name)));
    }
    names
}
