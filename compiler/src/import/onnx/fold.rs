//! Evaluating the values that decide shapes. Every other constant is left to the optimizer.

use std::collections::HashMap;

use graphshot_ir::{Graph, Op, Tensor, Value, interpret};

use super::error::{Lowered, invalid, unsupported};

/// The most elements that the importer computes for one tensor.
pub const MAX_COMPUTED: usize = 1 << 24;

#[derive(Default)]
pub struct Folder {
    /// For each value so far: whether it depends on an input's elements.
    varies: Vec<bool>,
    known: HashMap<Value, Tensor>,
}

impl Folder {
    pub fn varies(&mut self, graph: &Graph, value: Value) -> bool {
        for new in graph.values().skip(self.varies.len()) {
            let reads = |operands: &[Value]| operands.iter().any(|x| self.varies[x.index()]);
            self.varies.push(graph.producer(new).is_none_or(|node| reads(&node.operands)));
        }
        self.varies[value.index()]
    }

    pub fn evaluate(&mut self, graph: &Graph, value: Value) -> Lowered<Tensor> {
        if self.varies(graph, value) {
            return Err(unsupported!(
                "it is needed at compile time, but depends on the model's inputs. Export the model \
                 with a constant there"
            ));
        }
        check_size(graph, value)?;
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            let node = graph.producer(next).expect("only inputs have no producer, and they vary");
            let waiting = pending.len();
            pending.extend(node.operands.iter().filter(|x| !self.known.contains_key(x)));
            if pending.len() > waiting {
                continue;
            }
            pending.pop();
            if self.known.contains_key(&next) {
                continue;
            }
            if !matches!(node.op, Op::Constant(_) | Op::Broadcast { .. } | Op::Slice { .. }) {
                check_size(graph, next)?;
            }
            let operands: Vec<_> = node.operands.iter().map(|x| &self.known[x]).collect();
            let results = interpret::evaluate(&node.op, &operands).map_err(|e| invalid!("{e}"))?;
            self.known.extend(node.results.iter().copied().zip(results));
        }
        Ok(self.known[&value].clone())
    }
}

fn check_size(graph: &Graph, value: Value) -> Lowered<()> {
    match graph.ty(value) {
        ty if ty.elements() > MAX_COMPUTED => Err(unsupported!(
            "it is needed at compile time, but comes from a constant as large as {ty}"
        )),
        _ => Ok(()),
    }
}
