//! Evaluating the values that decide shapes. Every other constant is left to the optimizer.

use graphshot_ir::{Graph, Op, Tensor, Value, WeightSource};

use super::error::{Lowered, invalid, unsupported};
use crate::analysis::{Folder, mark_constants};
use crate::graphs::reached;

/// The most elements that the importer computes for one tensor.
const MAX_COMPUTED: usize = 1 << 24;

#[derive(Default)]
pub struct KnownValues {
    is_constant: Vec<bool>,
    folder: Folder,
    /// The weights that have gone into an evaluation.
    pub consulted: Vec<WeightSource>,
}

impl KnownValues {
    pub fn varies(&mut self, graph: &Graph, value: Value) -> bool {
        mark_constants(graph, &mut self.is_constant, true);
        !self.is_constant[value.index()]
    }

    pub fn evaluate(&mut self, graph: &Graph, value: Value) -> Lowered<Tensor> {
        if self.varies(graph, value) {
            return Err(unsupported!(
                "it is needed at compile time, but depends on the model's inputs. Export the model \
                 with a constant there, or fix the input with --set"
            ));
        }
        let takes_memory = |&x: &Value| {
            let op = graph.producer(x).filter(|_| x != value).map(|node| &node.op);
            !matches!(op, Some(Op::Constant(_) | Op::Broadcast { .. } | Op::Slice { .. }))
        };
        let needed = reached(graph, &[value], |x| self.folder.knows(x));
        for node in needed.iter().filter_map(|&x| graph.producer(x)) {
            let inner = node.op.regions().iter().flat_map(|region| region.all_nodes());
            self.consulted.extend(inner.chain([node]).filter_map(|node| match &node.op {
                Op::Constant(constant) => constant.source.clone(),
                _ => None,
            }));
        }
        let mut types = needed.into_iter().rev().filter(takes_memory).map(|x| graph.ty(x));
        match types.find(|ty| ty.elements() > MAX_COMPUTED) {
            Some(ty) => Err(unsupported!(
                "it is needed at compile time, but comes from a constant as large as {ty}"
            )),
            None => self.folder.evaluate(graph, value).map_err(|error| invalid!("{error}")),
        }
    }
}
