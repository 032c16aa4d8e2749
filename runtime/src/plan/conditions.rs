//! Checks that each loop and branch has a condition of its own, and that something sets it in time.

use std::collections::BTreeSet;

use super::format::{Ancestry, Argument, Node, NodeGraph, Work};

/// The graph's edges must have been checked.
pub fn check(graph: &NodeGraph) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    let mut conditions = graph.all_nodes().filter_map(|node| node.work.condition());
    match conditions.find(|&condition| !seen.insert(condition)) {
        Some(shared) => Err(format!("two nodes have the condition {shared}")),
        None => check_within(&graph.nodes, None),
    }
}

impl NodeGraph {
    /// Whether its first `count` nodes make a graph. The driver refuses one in which a kernel sets the
    /// condition of a loop or a branch that is left out.
    pub fn can_end_after(&self, count: usize) -> bool {
        let (kept, rest) = self.nodes.split_at(count);
        kept.iter()
            .flat_map(Node::conditions_set)
            .all(|set| rest.iter().all(|x| x.work.condition() != Some(set)))
    }
}

/// `own` is the condition of the loop whose body the nodes are.
fn check_within(nodes: &[Node], own: Option<usize>) -> Result<(), String> {
    let mut ancestry = Ancestry::default();
    nodes.iter().for_each(|node| _ = ancestry.push(node.after.iter().map(|edge| edge.node)));
    let setters = |condition| {
        (0..nodes.len()).filter(move |&i| nodes[i].conditions_set().any(|c| c == condition))
    };
    if own.is_some_and(|condition| setters(condition).count() != 1) {
        return Err("one kernel of its body must set its condition".into());
    }
    for (index, node) in nodes.iter().enumerate() {
        let blame = |why: &str| format!("node {index} ({}): {why}", node.label);
        let is_near =
            |set| own == Some(set) || nodes.iter().any(|n| n.work.condition() == Some(set));
        if !node.conditions_set().all(is_near) {
            return Err(blame("it sets the condition of no node in or around its graph"));
        }
        let Some(condition) = node.work.condition() else { continue };
        if !matches!(Vec::from_iter(setters(condition))[..], [one] if one < index && ancestry.precedes(one, index))
        {
            return Err(blame("one kernel before it must set its condition"));
        }
        let own = matches!(node.work, Work::While { .. }).then_some(condition);
        for body in node.work.bodies() {
            check_within(&body.nodes, own).map_err(|why| blame(&why))?;
        }
    }
    Ok(())
}

impl Node {
    pub(crate) fn conditions_set(&self) -> impl Iterator<Item = usize> {
        let arguments =
            if let Work::Kernel(launch) = &self.work { &launch.arguments[..] } else { &[] };
        arguments.iter().filter_map(|argument| match argument {
            Argument::Condition(condition) => Some(*condition),
            _ => None,
        })
    }
}
