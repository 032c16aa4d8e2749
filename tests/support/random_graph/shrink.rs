//! Cuts a failing case down to the ops that matter.

use graphshot_ir::interpret::run_observed;
use graphshot_ir::{Graph, Tensor, Value};

use super::Case;

impl Case {
    /// A small case that still fails. `failing` says of each of several cases whether it does.
    pub fn shrink(mut self, failing: impl Fn(&[Case]) -> Vec<bool>) -> Case {
        loop {
            let mut smaller = self.parts();
            smaller.retain(|case| case.size() < self.size());
            smaller.sort_by_key(Case::size);
            match failing(&smaller).into_iter().position(|fails| fails) {
                Some(smallest) => self = smaller.swap_remove(smallest),
                None => return self,
            }
        }
    }

    fn size(&self) -> (usize, usize) {
        (self.graph.nodes().len(), self.graph.outputs().len())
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
        let is_given = |value| given.is_some_and(|(given, _)| given == value);
        let mut needed = vec![false; old.values().len()];
        outputs.iter().for_each(|value| needed[value.index()] = true);
        let mut nodes = Vec::new();
        for node in old.nodes().iter().rev() {
            if node.results.iter().any(|&result| needed[result.index()] && !is_given(result)) {
                node.operands.iter().for_each(|operand| needed[operand.index()] = true);
                nodes.push(node);
            }
        }

        let (mut graph, mut inputs) = (Graph::new(old.name()), Vec::new());
        let mut images = vec![None; needed.len()];
        let sources = old.inputs().iter().map(|port| port.value).zip(&self.inputs).chain(given);
        for (value, tensor) in sources.filter(|(value, _)| needed[value.index()]) {
            let name = format!("x{}", inputs.len());
            images[value.index()] = graph.add_input(&name, tensor.ty().clone()).ok();
            inputs.push(tensor.clone());
        }
        for node in nodes.into_iter().rev() {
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
