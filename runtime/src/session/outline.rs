//! A plan's nodes, with a session's transfers and events around them.

use super::options::Wiring;
use crate::format::{Argument, Edge, Node, Space, Work};
use crate::plan::accesses;

#[derive(Debug, PartialEq)]
pub enum Job<E> {
    Wait(E),
    /// Between a port and its twin on the host.
    Transfer(Space),
    Node(usize),
    Signal(E),
}

pub struct Task<E> {
    pub job: Job<E>,
    pub after: Vec<Edge>,
    /// The inputs, outputs and states that it has to do with.
    pub ports: Vec<Space>,
}

/// Each task comes after all that it depends on.
pub fn outline<E: Clone>(nodes: &[Node], wiring: &Wiring<E>) -> Vec<Task<E>> {
    let task = |job, port: Space| Task { job, after: Vec::new(), ports: vec![port] };
    let transfers = |inputs: bool| {
        let ports =
            wiring.copies.iter().filter(move |port| matches!(port, Space::Input(_)) == inputs);
        ports.map(move |&port| task(Job::Transfer(port), port))
    };
    let waits = wiring.waits.iter().map(|(port, event)| task(Job::Wait(event.clone()), *port));
    let mut tasks: Vec<_> = waits.chain(transfers(true)).collect();
    let first_node = tasks.len();
    tasks.extend(nodes.iter().enumerate().map(|(index, node)| {
        let after = node.after.iter().map(|&edge| Edge { node: first_node + edge.node, ..edge });
        Task { job: Job::Node(index), after: after.collect(), ports: ports(node) }
    }));
    tasks.extend(transfers(false));
    tasks
        .extend(wiring.signals.iter().map(|(port, event)| task(Job::Signal(event.clone()), *port)));

    // The plan orders its own nodes. Any other two tasks that share a port keep the list's order.
    for later in 0..tasks.len() {
        let (earlier, [task, ..]) = tasks.split_at_mut(later) else { break };
        let rivals =
            if matches!(task.job, Job::Node(_)) { &earlier[..first_node] } else { earlier };
        for (node, rival) in rivals.iter().enumerate() {
            if rival.ports.iter().any(|port| task.ports.contains(port)) {
                task.after.push(Edge { node, programmatic: false });
            }
        }
    }
    tasks
}

fn ports(node: &Node) -> Vec<Space> {
    let arguments = node.with_nested().into_iter().flat_map(|node| match &node.work {
        Work::Kernel(launch) => launch.arguments.as_slice(),
        _ => &[],
    });
    let passed = arguments.filter_map(|argument| match argument {
        Argument::Pointer(address) => Some(address.space),
        Argument::Scalar(input) => Some(Space::Input(*input)),
        Argument::TensorMap(map) => Some(map.base.space),
        Argument::Condition(_) => None,
    });
    let touched = accesses(node).map(|(region, _)| region.start.space);
    let is_port =
        |space: &Space| matches!(space, Space::Input(_) | Space::Output(_) | Space::State(_));
    let mut ports: Vec<_> = passed.chain(touched).filter(is_port).collect();
    ports.sort();
    ports.dedup();
    ports
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Address;

    fn copy(from: Space, to: Space, after: &[usize]) -> Node {
        let start = |space| Address { space, offset: 0 };
        Node {
            label: "copy".into(),
            origins: Vec::new(),
            effort: Default::default(),
            estimate: None,
            work: Work::Copy { from: start(from), to: start(to), bytes: 4 },
            after: after.iter().map(|&node| Edge { node, programmatic: false }).collect(),
            reads: Vec::new(),
            writes: Vec::new(),
        }
    }

    #[test]
    fn an_event_or_a_transfer_holds_up_only_what_uses_its_port() {
        use Space::{Arena, Input, Output};
        let nodes = [
            copy(Input(0), Arena, &[]),
            copy(Arena, Output(0), &[0]),
            copy(Input(1), Output(1), &[]),
        ];
        let wiring = Wiring {
            copies: vec![Input(1), Output(0)],
            waits: vec![(Input(1), "ready")],
            signals: vec![(Output(0), "early"), (Input(0), "free")],
        };
        let tasks = outline(&nodes, &wiring).into_iter();
        let tasks: Vec<(_, Vec<_>)> = tasks
            .map(|task| (task.job, task.after.iter().map(|edge| edge.node).collect()))
            .collect();
        let expected = [
            (Job::Wait("ready"), vec![]),
            (Job::Transfer(Input(1)), vec![0]),
            (Job::Node(0), vec![]),
            (Job::Node(1), vec![2]),
            (Job::Node(2), vec![0, 1]),
            (Job::Transfer(Output(0)), vec![3]),
            (Job::Signal("early"), vec![3, 5]),
            (Job::Signal("free"), vec![2]),
        ];
        assert_eq!(tasks, expected);
    }

    #[test]
    fn a_node_follows_the_binding_of_a_state_and_gains_no_edge_by_it() {
        use Space::{Arena, Output, State};
        let nodes = [copy(State(0), Arena, &[]), copy(State(0), Output(0), &[])];
        let wiring = Wiring::<()> { copies: vec![], waits: vec![], signals: vec![] };
        for task in outline(&nodes, &wiring) {
            assert!(task.ports.contains(&State(0)) && task.after.is_empty());
        }
    }
}
