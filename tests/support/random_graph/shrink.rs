//! Cuts a failing case down to the ops that matter.

use std::{env, fs};

use graphshot_ir::interpret::run_observed;
use graphshot_ir::{Graph, Node, Op, Region, Tensor, Value, files};

use super::Case;
use super::known::{Known, judge_graph};

impl Case {
    /// A small case that still fails. `failing` says of each of several cases whether it does.
    pub fn shrink(mut self, failing: impl Fn(&[Case]) -> Vec<bool>) -> Case {
        loop {
            let mut smaller = self.parts();
            smaller.extend(bypasses(&self.graph).into_iter().filter_map(|graph| {
                let given = Vec::from_iter(self.inputs.iter().map(Known::given));
                judge_graph(&graph, &given).map(|_| Case { graph, inputs: self.inputs.clone() })
            }));
            smaller.retain(|case| case.size() < self.size());
            smaller.sort_by_key(Case::size);
            match failing(&smaller).into_iter().position(|fails| fails) {
                Some(smallest) => self = smaller.swap_remove(smallest),
                None => return self,
            }
        }
    }

    /// Writes the program and its inputs for `graphshot verify`, and says where they are.
    pub fn save(&self) -> String {
        let folder = env::temp_dir().join("graphshot-failures");
        let [program, inputs] =
            ["gsir", "safetensors"].map(|kind| folder.join(self.graph.name()).with_extension(kind));
        let names = self.graph.inputs().iter().map(|port| port.name.clone());
        fs::create_dir_all(&folder).unwrap();
        fs::write(&program, self.graph.to_string()).unwrap();
        files::write(&inputs, &Vec::from_iter(names.zip(self.inputs.iter().cloned()))).unwrap();
        format!("{:#}saved as {} and {}", self.graph, program.display(), inputs.display())
    }

    fn size(&self) -> (usize, usize, usize) {
        (self.graph.all_nodes().len(), self.graph.outputs().len(), self.inputs.len())
    }

    /// The case with one value as its only output, with one output less, or with one value given.
    fn parts(&self) -> Vec<Case> {
        let outputs = Vec::from_iter(self.graph.outputs().iter().map(|port| port.value));
        let mut parts = Vec::new();
        let observed = run_observed(&self.graph, &self.inputs, |value, tensor| {
            if self.graph.producer(value).is_some_and(|node| !node.operands.is_empty()) {
                parts.push(self.part(&[value], None));
                parts.push(self.part(&outputs, Some((value, tensor))));
            }
        });
        observed.expect("the case runs on the interpreter");
        for dropped in 0..outputs.len() {
            parts.push(self.part(&[&outputs[..dropped], &outputs[dropped + 1..]].concat(), None));
        }
        parts
    }

    /// What `outputs` need, where the value `given` is an input.
    fn part(&self, outputs: &[Value], given: Option<(Value, &Tensor)>) -> Case {
        let old = &self.graph;
        let (nodes, needed) = needed_for(old, outputs, given.map(|(value, _)| value));
        let (mut graph, mut inputs) = (Graph::new(old.name()), Vec::new());
        let mut images = vec![None; needed.len()];
        let sources = old.inputs().iter().map(|port| port.value).zip(&self.inputs).chain(given);
        for (value, tensor) in sources.filter(|(value, _)| needed[value.index()]) {
            let name = format!("x{}", inputs.len());
            images[value.index()] = graph.add_input(&name, tensor.ty().clone()).ok();
            inputs.push(tensor.clone());
        }
        for node in nodes {
            let operands = Vec::from_iter(node.operands.iter().map(|x| images[x.index()].unwrap()));
            let results = graph.add_node(node.op.clone(), &operands).unwrap();
            for (value, image) in node.results.iter().zip(results) {
                images[value.index()].get_or_insert(image);
            }
        }
        for (index, value) in outputs.iter().enumerate() {
            graph.add_output(&format!("y{index}"), images[value.index()].unwrap());
        }
        Case { graph, inputs }
    }
}

/// The graph with one op left out, at any depth, in each way that an operand can take its place.
fn bypasses(graph: &Graph) -> Vec<Graph> {
    let mut all = Vec::new();
    for node in graph.nodes() {
        if let [result] = node.results[..] {
            for at in (0..node.operands.len())
                .filter(|&at| graph.ty(node.operands[at]) == graph.ty(result))
            {
                all.push(with_node(graph, node, |_, operands| vec![operands[at]]));
            }
        }
        for (side, region) in node.op.regions().iter().enumerate() {
            all.extend(bypasses(region).into_iter().map(|smaller| {
                let op = with_region(&node.op, side, smaller.into());
                with_node(graph, node, |new, operands| new.add_node(op.clone(), operands).unwrap())
            }));
        }
    }
    all
}

fn with_region(op: &Op, side: usize, region: Region) -> Op {
    let mut op = op.clone();
    match &mut op {
        Op::While { body, .. } => *body = region,
        Op::If { sides } => sides[side] = region,
        _ => unreachable!("it has no region"),
    }
    op
}

fn with_node(
    old: &Graph,
    node: &Node,
    replace: impl Fn(&mut Graph, &[Value]) -> Vec<Value>,
) -> Graph {
    let replaced = edited(old, |new, own, operands| {
        (own.results == node.results).then(|| replace(new, operands))
    });
    edited(&replaced, |_, _, _| None)
}

/// A copy of the nodes that the outputs need. `edit` may add others in the place of a node.
pub fn edited(
    old: &Graph,
    edit: impl Fn(&mut Graph, &Node, &[Value]) -> Option<Vec<Value>>,
) -> Graph {
    let outputs = Vec::from_iter(old.outputs().iter().map(|port| port.value));
    let (mut new, mut images) = (Graph::new(old.name()), vec![None; old.values().len()]);
    for port in old.inputs() {
        images[port.value.index()] = new.add_input(&port.name, old.ty(port.value).clone()).ok();
    }
    for node in needed_for(old, &outputs, None).0 {
        let operands = Vec::from_iter(node.operands.iter().map(|x| images[x.index()].unwrap()));
        let results = edit(&mut new, node, &operands)
            .unwrap_or_else(|| new.add_node(node.op.clone(), &operands).unwrap());
        node.results.iter().zip(results).for_each(|(value, x)| images[value.index()] = Some(x));
    }
    for port in old.outputs() {
        new.add_output(&port.name, images[port.value.index()].unwrap());
    }
    new
}

/// The nodes that `outputs` need if the value `given` is known, and for each value whether they do.
fn needed_for<'g>(
    graph: &'g Graph,
    outputs: &[Value],
    given: Option<Value>,
) -> (Vec<&'g Node>, Vec<bool>) {
    let (mut nodes, mut needed) = (Vec::new(), vec![false; graph.values().len()]);
    outputs.iter().for_each(|value| needed[value.index()] = true);
    for node in graph.nodes().iter().rev() {
        if node.results.iter().any(|&result| needed[result.index()] && given != Some(result)) {
            node.operands.iter().for_each(|operand| needed[operand.index()] = true);
            nodes.push(node);
        }
    }
    nodes.reverse();
    (nodes, needed)
}
