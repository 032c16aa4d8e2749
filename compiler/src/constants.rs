//! Values that depend on no input, computed when a kernel first needs them.

use std::collections::{BTreeSet, HashMap};

use graphshot_ir::{Graph, Op, Tensor, Value, interpret};

use crate::Error;

/// An op on constants is folded if its result has at most this many elements...
const SMALL_ELEMENTS: usize = 1 << 22;
/// ...or at most this many times those of the weights that it comes from.
const GROWTH: usize = 8;
/// Larger tensors are not kept from one kernel to the next.
const KEPT_ELEMENTS: usize = 1 << 14;

pub struct Constants<'g> {
    graph: &'g Graph,
    folded: Vec<bool>,
    tensors: HashMap<Value, Tensor>,
}

impl<'g> Constants<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        let mut folded = vec![false; graph.values().len()];
        let mut source_elements = vec![0; folded.len()];
        for node in graph.nodes() {
            let (result, elements) =
                (node.results[0].index(), graph.ty(node.results[0]).elements());
            let sources = node.operands.iter().map(|operand| source_elements[operand.index()]);
            source_elements[result] = match node.op {
                Op::Constant(_) | Op::Random { .. } => elements,
                _ => sources.fold(0, usize::saturating_add).min(elements),
            };
            let budget = SMALL_ELEMENTS.max(source_elements[result].saturating_mul(GROWTH));
            folded[result] =
                elements <= budget && node.operands.iter().all(|operand| folded[operand.index()]);
        }
        Self { graph, folded, tensors: HashMap::new() }
    }

    /// Whether a value is computed here. Kernels compute the constants that are too large.
    pub fn contains(&self, value: Value) -> bool {
        self.folded[value.index()]
    }

    /// Computes a constant, so that [`get`](Self::get) has it.
    pub fn evaluate(&mut self, value: Value) -> Result<&Tensor, Error> {
        let node = |value| self.graph.producer(value).expect("a constant is no input");
        let (mut missing, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(next) = pending.pop() {
            if !self.tensors.contains_key(&next) && missing.insert(next) {
                pending.extend(&node(next).operands);
            }
        }
        for next in missing {
            let node = node(next);
            let operands: Vec<_> = node.operands.iter().map(|x| &self.tensors[x]).collect();
            let mut results = interpret::evaluate(&node.op, &operands).map_err(|error| {
                let name = node.origin.nodes.first().map_or("a constant", |name| name);
                Error::input(format!("{name}: {error}"))
            })?;
            self.tensors.insert(next, results.remove(0));
        }
        Ok(self.get(value))
    }

    pub fn get(&self, value: Value) -> &Tensor {
        &self.tensors[&value]
    }

    pub fn forget_large(&mut self) {
        self.tensors.retain(|_, tensor| tensor.ty().elements() <= KEPT_ELEMENTS);
    }
}

/// A tensor with each axis that it is broadcast on cut to one element.
pub fn without_repeats(tensor: &Tensor) -> Tensor {
    let axes = tensor.shape().iter().zip(tensor.strides());
    let shape = axes.map(|(&extent, &stride)| if stride == 0 { 1 } else { extent }).collect();
    tensor.view(shape, tensor.offset(), tensor.strides().into())
}
