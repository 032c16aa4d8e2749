//! The codes of a graph's constants, which are found once for all the graphs that have them.

use std::collections::HashMap;
use std::sync::Arc;

use graphshot_ir::{Binary, DType, Graph, Op, TensorType, Value, interpret};

use super::codes::{Codes, Scheme};
use super::{Built, widened};
use crate::Error;
use crate::analysis::{Folder, Identities};

/// Which axes of some weights are summed over.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Depth {
    Last,
    BeforeLast,
    AllButFirst,
}

#[derive(Default)]
pub struct Store {
    identities: Identities,
    by_identity: HashMap<(usize, Depth, Scheme), Option<Arc<Codes>>>,
    /// Equal weights that are stored twice, or read twice from their file, share their codes too.
    by_fingerprint: HashMap<u128, Arc<Codes>>,
}

#[derive(Clone)]
pub struct QuantizedWeights {
    pub codes: Arc<Codes>,
    pub ty: TensorType,
    depth: Depth,
}

impl Depth {
    /// The order of the axes that has the depth last. It is its own inverse.
    fn order(self, rank: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..rank);
        if self == Self::BeforeLast {
            order.swap(rank - 2, rank - 1);
        }
        order
    }

    pub fn extent(self, shape: &[usize]) -> usize {
        match self {
            Self::Last => shape[shape.len() - 1],
            Self::BeforeLast => shape[shape.len() - 2],
            Self::AllButFirst => shape[1..].iter().product(),
        }
    }
}

impl Store {
    /// None if a weight is not finite.
    pub fn quantized(
        &mut self,
        graph: &Graph,
        weights: Value,
        depth: Depth,
        scheme: Scheme,
    ) -> Result<Option<QuantizedWeights>, Error> {
        let (source, of_source) = source(graph, weights, depth);
        let key = (self.identities.of(graph, source), of_source, scheme);
        if !self.by_identity.contains_key(&key) {
            let tensor = Folder::default().evaluate_unwidened(graph, source)?;
            let extent = of_source.extent(tensor.shape());
            let shape = vec![tensor.ty().elements() / extent, extent];
            let mut matrix = tensor.transposed(&of_source.order(tensor.ty().rank()));
            if matrix.shape() != shape {
                let reshaped = interpret::evaluate(&Op::Reshape { shape }, &[&matrix]);
                matrix = reshaped.map_err(Error::input)?.remove(0);
            }
            let shared = Codes::of(&matrix, scheme).map(|codes| {
                self.by_fingerprint.entry(codes.fingerprint).or_insert(codes.into()).clone()
            });
            self.by_identity.insert(key, shared);
        }
        let ty = graph.ty(weights).clone();
        Ok(self.by_identity[&key].clone().map(|codes| QuantizedWeights { codes, ty, depth }))
    }
}

/// What the weights only widen or transpose, as a tied head does its embedding, and its depth.
fn source(graph: &Graph, mut weights: Value, mut depth: Depth) -> (Value, Depth) {
    while let Some(node) = graph.producer(weights) {
        depth = match (&node.op, depth) {
            (Op::Cast(DType::F32), _) if graph.dtype(node.operands[0]).size() == 2 => depth,
            (Op::Transpose { order }, Depth::Last) if order == &[1, 0] => Depth::BeforeLast,
            (Op::Transpose { order }, Depth::BeforeLast) if order == &[1, 0] => Depth::Last,
            _ => break,
        };
        weights = node.operands[0];
    }
    (weights, depth)
}

impl QuantizedWeights {
    /// Adds the ops that give the weights from their codes.
    pub fn spell(&self, g: &mut Graph) -> Built {
        let Codes { scheme, codes, scales, .. } = &*self.codes;
        let (stored, scales) = (g.constant(codes.clone()), g.constant(scales.clone()));
        let steps = widened(g, stored, scheme.format.code())?;
        let blocks = g.binary(Binary::Mul, steps, scales)?;
        let padded = g.reshape_axes(blocks, 1..3, &[codes.shape()[1] * codes.shape()[2]])?;
        let lines = g.slice_axis(padded, 1, 0, 1, self.depth.extent(&self.ty.shape))?;
        let order = self.depth.order(self.ty.rank());
        let shape = Vec::from_iter(order.iter().map(|&axis| self.ty.shape[axis]));
        let weights = g.reshape(lines, &shape).and_then(|x| g.transpose(x, &order))?;
        g.cast(weights, self.ty.dtype)
    }
}
