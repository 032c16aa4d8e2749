//! Moves values across the borders of regions: constants in, and invariants out. Whatever a region
//! takes or carries for nothing is dropped.

use std::collections::{BTreeSet, HashSet};

use graphshot_ir::{Graph, Node, Op, Port, Value};

use crate::analysis::constant_values;
use crate::graphs::{Copier, Sink, reached};

pub fn simplify(old: &Graph, hoists: bool) -> Graph {
    let mut sink = Sink::new(old.name());
    let copier = Copier::with_inputs(old, &mut sink);
    let operands = old.nodes().iter().flat_map(|node| node.operands.iter().copied());
    let used = operands.chain(values(old.outputs())).collect();
    let mut pass = Pass { old, sink, copier, constant: constant_values(old), used, hoists };
    for node in old.nodes() {
        match &node.op {
            Op::While { body, limit } => pass.repeat(node, body, *limit),
            Op::If { .. } => pass.branch(node),
            op => pass.copier.add(&mut pass.sink, node, op.clone()),
        }
    }
    pass.copier.outputs(&mut pass.sink, 0..old.outputs().len());
    pass.sink.graph
}

struct Pass<'g> {
    old: &'g Graph,
    sink: Sink,
    copier: Copier<'g>,
    constant: Vec<bool>,
    used: HashSet<Value>,
    hoists: bool,
}

impl Pass<'_> {
    fn used_results(&self, node: &Node) -> Vec<usize> {
        (0..node.results.len()).filter(|&i| self.used.contains(&node.results[i])).collect()
    }

    fn branch(&mut self, node: &Node) {
        let results = self.used_results(node);
        let needed = node.op.regions().iter().flat_map(|side| needed_inputs(side, &results));
        let inputs = self.varying(node, needed.collect());
        let op = node.op.map_regions(|side| self.narrow(node, side, &inputs, &results));
        let operands = self.operands(node, &inputs);
        self.add(node, op, &operands, &results);
    }

    fn repeat(&mut self, node: &Node, body: &Graph, limit: usize) {
        let changes = |i: &usize| body.outputs()[i + 1].value != body.inputs()[*i].value;
        let mut carried = self.used_results(node);
        // A loop that changes none of its results must still reach its limit.
        if carried.iter().any(changes) {
            for i in carried.extract_if(.., |i| !changes(i)) {
                let start = self.copier.images(&mut self.sink, &[node.operands[i + 1]]);
                self.copier.bind(node.results[i], start[0]);
            }
        }
        let outputs = |carried: &[usize]| {
            Vec::from_iter([0].into_iter().chain(carried.iter().map(|i| i + 1)))
        };
        let invariants = loop {
            let mut needed = needed_inputs(body, &outputs(&carried));
            needed.retain(|i| !carried.contains(i));
            match needed.iter().find(|&i| *i < node.results.len() && changes(i)) {
                Some(&more) => carried.push(more),
                None => break self.varying(node, needed),
            }
        };
        let inputs = [&carried[..], &invariants].concat();
        let mut body = self.narrow(node, body, &inputs, &outputs(&carried));
        let mut operands = self.operands(node, &inputs);
        if self.hoists {
            body = hoist(&body, &mut self.sink, &mut operands);
        }
        self.add(node, Op::While { body: body.into(), limit }, &operands, &carried);
    }

    fn varying(&self, node: &Node, inputs: BTreeSet<usize>) -> Vec<usize> {
        inputs.into_iter().filter(|i| !self.constant[node.operands[i + 1].index()]).collect()
    }

    /// The region with only these inputs and outputs. Any other input that it reads is a constant.
    fn narrow(&self, node: &Node, region: &Graph, inputs: &[usize], outputs: &[usize]) -> Graph {
        let mut sink = Sink::new(region.name());
        let (mut inner, mut outer) = (Copier::new(region), Copier::new(self.old));
        for value in inputs.iter().map(|&i| region.inputs()[i].value) {
            inner.bind(value, sink.input(region, value));
        }
        for i in needed_inputs(region, outputs).into_iter().filter(|i| !inputs.contains(i)) {
            let constant = outer.images(&mut sink, &[node.operands[i + 1]])[0];
            inner.bind(region.inputs()[i].value, constant);
        }
        inner.outputs(&mut sink, outputs.iter().copied());
        simplify(&sink.graph, self.hoists)
    }

    /// The condition, and the operands for these inputs.
    fn operands(&mut self, node: &Node, inputs: &[usize]) -> Vec<Value> {
        let positions = [0].into_iter().chain(inputs.iter().map(|i| i + 1));
        self.copier.images(&mut self.sink, &Vec::from_iter(positions.map(|i| node.operands[i])))
    }

    fn add(&mut self, node: &Node, op: Op, operands: &[Value], results: &[usize]) {
        self.sink.graph.set_origin(node.origin.clone());
        let images = self.sink.graph.add_node(op, operands).expect("the node was well typed");
        for (&i, image) in results.iter().zip(images) {
            self.copier.adopt(&mut self.sink, node.results[i], image);
        }
    }
}

fn values(ports: &[Port]) -> Vec<Value> {
    ports.iter().map(|port| port.value).collect()
}

fn needed_inputs(region: &Graph, outputs: &[usize]) -> BTreeSet<usize> {
    let roots: Vec<_> = outputs.iter().map(|&i| region.outputs()[i].value).collect();
    let needed = reached(region, &roots, |_| false);
    (0..region.inputs().len()).filter(|&i| needed.contains(&region.inputs()[i].value)).collect()
}

/// Computes in `outer` what is the same on every trip, and returns the body that is left.
fn hoist(body: &Graph, outer: &mut Sink, operands: &mut Vec<Value>) -> Graph {
    let inputs = values(body.inputs());
    let (carried, captured) = inputs.split_at(body.outputs().len() - 1);
    let (constant, mut invariant) = (constant_values(body), HashSet::<&Value>::from_iter(captured));
    for node in body.nodes() {
        // What can fail stays, since a loop of no trips must not.
        let can_fail = node.op.is_control() || node.op.checks_indices();
        if !can_fail && node.operands.iter().all(|x| constant[x.index()] || invariant.contains(x)) {
            invariant.extend(&node.results);
        }
    }
    let is_passed = |value: Value| {
        let is_free = body.producer(value).is_some_and(|node| is_free(&node.op));
        invariant.contains(&value) && !constant[value.index()] && !is_free
    };
    let border = reached(body, &values(body.outputs()), is_passed);
    let passed: Vec<_> = border.into_iter().filter(|&value| is_passed(value)).collect();

    let mut lifter = Copier::new(body);
    let outside = operands.split_off(1 + carried.len());
    captured.iter().zip(outside).for_each(|(&input, operand)| lifter.bind(input, operand));
    operands.extend(lifter.images(outer, &passed));

    let (mut sink, mut copier) = (Sink::new(body.name()), Copier::new(body));
    for &value in carried.iter().chain(&passed) {
        copier.bind(value, sink.input(body, value));
    }
    copier.outputs(&mut sink, 0..body.outputs().len());
    sink.graph
}

/// Such an op costs its readers nothing, and would cost memory if it were hoisted.
fn is_free(op: &Op) -> bool {
    matches!(op, Op::Reshape { .. } | Op::Broadcast { .. } | Op::Slice { .. } | Op::Pad { .. })
}
