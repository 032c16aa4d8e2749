//! Values that depend on no input: which they are, and what is in them.

use std::collections::{BTreeSet, HashMap};

use graphshot_ir::{DType, Graph, Node, Op, Tensor, Value, interpret};

use crate::Error;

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
    let mut constant = vec![false; graph.values().len()];
    for node in graph.nodes().iter().filter(|node| !node.op.is_control()) {
        let is_constant = node.operands.iter().all(|operand| constant[operand.index()]);
        node.results.iter().for_each(|result| constant[result.index()] = is_constant);
    }
    constant
}

/// The values that the compiler computes. Kernels compute the constants that are too large for that.
pub struct Constants {
    folded: Vec<bool>,
    facts: HashMap<Value, Facts>,
}

/// All that the stages before `assemble` may know of a constant's contents.
pub struct Facts {
    /// With each axis that it is broadcast on cut to one.
    pub shape: Vec<usize>,
    /// Its element, if it has only one besides repeats.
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
    /// With the facts of each constant that a kernel reads.
    pub fn new(graph: &Graph) -> Result<Self, Error> {
        let (mut constants, mut folder) = (Self::without_facts(graph), Folder::default());
        let varying =
            graph.nodes().iter().filter(|node| !constants.folded[node.results[0].index()]);
        let outputs = graph.outputs().iter().map(|port| &port.value);
        for &value in varying.flat_map(|node| &node.operands).chain(outputs) {
            if constants.folded[value.index()] && !constants.facts.contains_key(&value) {
                constants.facts.insert(value, Facts::of(&folder.evaluate(graph, value)?));
            }
        }
        Ok(constants)
    }

    pub fn without_facts(graph: &Graph) -> Self {
        let mut folded = vec![false; graph.values().len()];
        let mut source_elements = vec![0; folded.len()];
        let mut work = vec![0usize; folded.len()];
        for node in graph.nodes() {
            let (result, elements) =
                (node.results[0].index(), graph.ty(node.results[0]).elements());
            let sources = node.operands.iter().map(|operand| source_elements[operand.index()]);
            source_elements[result] = match node.op {
                Op::Constant(_) | Op::Random { .. } => elements,
                _ => sources.fold(0, usize::saturating_add).min(elements),
            };
            let budget = SMALL_ELEMENTS.max(source_elements[result].saturating_mul(GROWTH));
            let before = node.operands.iter().map(|operand| work[operand.index()]).max();
            work[result] = steps(graph, node).saturating_add(before.unwrap_or(0));
            let effort = SMALL_WORK.max(source_elements[result].saturating_mul(WORK_PER_WEIGHT));
            folded[result] = elements <= budget
                && work[result] <= effort
                && node.operands.iter().all(|operand| folded[operand.index()]);
        }
        Self { folded, facts: HashMap::new() }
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
    pub fn evaluate(&mut self, graph: &Graph, value: Value) -> Result<Tensor, Error> {
        let node = |value| graph.producer(value).expect("a constant is no input");
        let is_large = |value| graph.ty(value).elements() > KEPT_ELEMENTS;
        let (mut missing, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(next) = pending.pop() {
            if !self.tensors.contains_key(&next) && missing.insert(next) {
                pending.extend(&node(next).operands);
            }
        }
        let reads =
            missing.iter().flat_map(|&next| node(next).operands.iter().map(move |&x| (x, next)));
        let last_readers: HashMap<_, _> = reads.collect();
        for &next in &missing {
            let node = node(next);
            let operands: Vec<_> = node.operands.iter().map(|x| &self.tensors[x]).collect();
            let mut results = interpret::evaluate(&node.op, &operands).map_err(|error| {
                let name = node.origin.nodes.first().map_or("a constant", |name| name);
                Error::input(format!("{name}: {error}"))
            })?;
            self.tensors.insert(next, results.remove(0));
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

/// About how many steps the interpreter takes for a node.
fn steps(graph: &Graph, node: &Node) -> usize {
    let extents = |operand: usize| graph.shape(node.operands[operand]);
    let terms = match &node.op {
        Op::Constant(_) | Op::Transpose { .. } | Op::Broadcast { .. } | Op::Slice { .. } => 0,
        Op::MatMul => *extents(0).last().expect("it is a matrix"),
        Op::Conv { .. } => extents(1)[1..].iter().product(),
        Op::Pool { size, .. } => size.iter().fold(1usize, |taps, &side| taps.saturating_mul(side)),
        _ => 1,
    };
    graph.ty(node.results[0]).elements().saturating_mul(terms)
}
