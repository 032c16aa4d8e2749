//! When two ops, or two constants of different graphs, are the same.

use std::collections::HashMap;

use bytes::Bytes;
use graphshot_ir::{Graph, Op, Tensor, TensorType, Value};

use crate::graphs::reached;

/// Literals of up to this many elements are one literal when their contents are equal.
const MAX_COMPARED: usize = 64;

#[derive(PartialEq, Eq, Hash)]
pub enum OpKey {
    /// The debug form, which has every attribute, and tells -0.0 from 0.0.
    Attributes(String),
    /// Replaceable weights that are equal now may come to differ.
    Name(String),
    Contents(TensorType, Bytes),
    /// Whoever has the key keeps the tensor alive, so no other takes its address.
    View(TensorType, usize, Vec<isize>),
}

impl OpKey {
    pub fn of(op: &Op) -> Self {
        let Op::Constant(constant) = op else { return Self::Attributes(format!("{op:?}")) };
        let (tensor, ty) = (&constant.tensor, constant.tensor.ty().clone());
        if let Some(name) = op.replaceable_weight() {
            Self::Name(name.into())
        } else if ty.elements() <= MAX_COMPARED {
            Self::Contents(ty, tensor.to_bytes())
        } else {
            Self::View(ty, address(tensor), tensor.strides().into())
        }
    }
}

fn address(tensor: &Tensor) -> usize {
    tensor.view(Vec::new(), tensor.offset(), Vec::new()).to_bytes().as_ptr().addr()
}

/// Numbers constants by how they are computed, without computing them.
#[derive(Default)]
pub struct Identities(HashMap<(OpKey, Vec<usize>), (usize, Op)>);

impl Identities {
    pub fn of(&mut self, graph: &Graph, constant: Value) -> usize {
        let mut numbers = HashMap::new();
        for value in reached(graph, &[constant], |_| false) {
            let node = graph.producer(value).expect("a constant is no input");
            let key = (OpKey::of(&node.op), node.operands.iter().map(|x| numbers[x]).collect());
            let next = self.0.len();
            numbers.insert(value, self.0.entry(key).or_insert_with(|| (next, node.op.clone())).0);
        }
        numbers[&constant]
    }
}
