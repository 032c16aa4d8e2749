//! Values that depend on no input: which they are, and what is in them.

use std::collections::HashMap;

use graphshot_ir::{DType, Graph, Op, Tensor, Value, interpret};

use super::terms_of;
use crate::Error;
use crate::graphs::reached;

/// An op on constants is folded if its result has at most this many elements...
const SMALL_ELEMENTS: usize = 1 << 22;
/// ...or at most this many times those of the weights that it comes from.
const GROWTH: usize = 8;
/// The chain of ops behind it may also take only this many multiplications or other steps...
const SMALL_WORK: usize = 1 << 28;
/// ...or this many for each element of those weights.
const WORK_PER_WEIGHT: usize = 1 << 12;
/// Larger tensors are not kept from one evaluation to the next.
const KEPT_ELEMENTS: usize = 1 << 14;

/// For each value, by its index: whether it depends on no input, and on no loop or branch.
pub fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut constant = Vec::new();
    mark_constants(graph, &mut constant, false);
    constant
}

/// Extends `constant` to the values that a growing graph has gained. With `through_control`, a loop
/// or a branch on constants gives constants too.
pub fn mark_constants(graph: &Graph, constant: &mut Vec<bool>, through_control: bool) {
    for value in graph.values().skip(constant.len()) {
        let node = graph.producer(value).filter(|node| through_control || !node.op.is_control());
        constant.push(node.is_some_and(|node| node.operands.iter().all(|x| constant[x.index()])));
    }
}

/// For each value, by its index: whether it is a constant that is cheap enough to compute here.
pub fn foldable_values(graph: &Graph) -> Vec<bool> {
    let mut folded = vec![false; graph.values().len()];
    let mut source_elements = vec![0; folded.len()];
    let mut work = vec![0usize; folded.len()];
    for node in graph.nodes() {
        let (result, elements) = (node.results[0].index(), graph.ty(node.results[0]).elements());
        let sources = node.operands.iter().map(|operand| source_elements[operand.index()]);
        source_elements[result] = match node.op {
            Op::Constant(_) | Op::Random { .. } => elements,
            _ => sources.fold(0, usize::saturating_add).min(elements),
        };
        let budget = SMALL_ELEMENTS.max(source_elements[result].saturating_mul(GROWTH));
        let before = node.operands.iter().map(|operand| work[operand.index()]).max();
        // These make views, and copy nothing.
        let is_free = matches!(
            node.op,
            Op::Constant(_) | Op::Transpose { .. } | Op::Broadcast { .. } | Op::Slice { .. }
        );
        let steps = if is_free { 0 } else { (elements as f64 * terms_of(graph, node)) as usize };
        work[result] = steps.saturating_add(before.unwrap_or(0));
        let effort = SMALL_WORK.max(source_elements[result].saturating_mul(WORK_PER_WEIGHT));
        folded[result] = elements <= budget
            && work[result] <= effort
            && node.operands.iter().all(|operand| folded[operand.index()]);
    }
    folded
}

/// The values that the compiler computes. Kernels compute the constants that are too large for that.
pub struct Constants {
    /// By value.
    pub folded: Vec<bool>,
    facts: HashMap<Value, Facts>,
}

/// All that the stages before `assemble` may know of a constant's contents.
pub struct Facts {
    /// With each axis that it is broadcast on cut to one.
    pub shape: Vec<usize>,
    /// The constant's element, if it has only one besides repeats.
    pub scalar: Option<Tensor>,
    /// Of f32: the largest magnitude that is finite, and whether any is infinite.
    pub peak: f64,
    pub has_infinity: bool,
    /// Of integers: the least extent of an axis that they all index, with no wrapping.
    pub indexed_extent: Option<usize>,
}

impl Facts {
    fn of(tensor: &Tensor) -> Self {
        let distinct = tensor.without_repeats();
        let scalar = (distinct.ty().elements() == 1).then(|| distinct.clone());
        let shape = distinct.shape().into();
        let mut facts =
            Self { shape, scalar, peak: 0.0, has_infinity: false, indexed_extent: None };
        if let Ok(numbers) = tensor.distinct_in_memory_order().values::<f32>() {
            // The bits of magnitudes sort as the magnitudes do.
            let (bits, infinity) =
                (numbers.iter().map(|x| x.abs().to_bits()), f32::INFINITY.to_bits());
            let finite = bits.clone().map(|x| if x < infinity { x } else { 0 }).max();
            facts.peak = f32::from_bits(finite.unwrap_or(0)).into();
            facts.has_infinity = bits.fold(false, |any, x| any | (x == infinity));
        } else if matches!(tensor.dtype(), DType::I32 | DType::I64) {
            let widen = |extent: usize, x: f64| (x >= 0.0).then(|| extent.max((x + 1.0) as usize));
            facts.indexed_extent = distinct.to_f64().into_iter().try_fold(0, widen);
        }
        facts
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Constants {
    /// With the facts of each constant that a kernel reads: as an operand, or as one of the `others`.
    pub fn new<'g>(
        graph: &'g Graph,
        others: impl Iterator<Item = &'g Value>,
    ) -> Result<Self, Error> {
        let (mut constants, mut folder) =
            (Self { folded: foldable_values(graph), facts: HashMap::new() }, Folder::default());
        let varying =
            graph.nodes().iter().filter(|node| !constants.folded[node.results[0].index()]);
        let outputs = graph.outputs().iter().map(|port| &port.value);
        for &value in varying.flat_map(|node| &node.operands).chain(outputs).chain(others) {
            if constants.folded[value.index()] && !constants.facts.contains_key(&value) {
                constants.facts.insert(value, Facts::of(&folder.evaluate(graph, value)?));
            }
        }
        Ok(constants)
    }

    pub fn contains(&self, value: Value) -> bool {
        self.folded[value.index()]
    }

    pub fn facts(&self, value: Value) -> &Facts {
        &self.facts[&value]
    }
}

/// Computes the constants of one graph, and remembers the small ones.
#[derive(Default)]
pub struct Folder {
    tensors: HashMap<Value, Tensor>,
}

impl Folder {
    pub fn knows(&self, value: Value) -> bool {
        self.tensors.contains_key(&value)
    }

    pub fn evaluate(&mut self, graph: &Graph, value: Value) -> Result<Tensor, Error> {
        let node = |value| graph.producer(value).expect("a constant is no input");
        let is_large = |value| graph.ty(value).elements() > KEPT_ELEMENTS;
        let mut missing = reached(graph, &[value], |value| self.knows(value));
        missing.retain(|&value| !self.knows(value));
        let reads =
            missing.iter().flat_map(|&next| node(next).operands.iter().map(move |&x| (x, next)));
        let last_readers: HashMap<_, _> = reads.collect();
        for &next in &missing {
            if self.knows(next) {
                continue;
            }
            let node = node(next);
            let operands: Vec<_> = node.operands.iter().map(|x| &self.tensors[x]).collect();
            let results = interpret::evaluate(&node.op, &operands).map_err(|error| {
                let name = node.origin.nodes.first().map_or("a constant", |name| name);
                Error::input(format!("{name}: {error}"))
            })?;
            self.tensors.extend(node.results.iter().copied().zip(results));
            for operand in &node.operands {
                if is_large(*operand) && last_readers[operand] == next {
                    self.tensors.remove(operand);
                }
            }
        }
        let tensor = self.tensors[&value].clone();
        if is_large(value) {
            self.tensors.remove(&value);
        }
        Ok(tensor)
    }
}
