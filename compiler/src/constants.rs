//! Values that depend on no input, computed when a kernel first needs them.

use std::collections::{BTreeSet, HashMap};

use graphshot_ir::{Graph, Node, Op, Tensor, Value, interpret};

use crate::Error;

/// An op on constants is folded if its result has at most this many elements...
const SMALL_ELEMENTS: usize = 1 << 22;
/// ...or at most this many times those of the weights that it comes from.
const GROWTH: usize = 8;
/// The chain of ops behind it may also take only this many multiplications or other steps...
const SMALL_WORK: usize = 1 << 28;
/// ...or this many for each element of those weights.
const WORK_PER_WEIGHT: usize = 1 << 12;
/// Larger tensors are not kept from one kernel to the next.
const KEPT_ELEMENTS: usize = 1 << 14;

pub struct Constants<'g> {
    graph: &'g Graph,
    folded: Vec<bool>,
    tensors: HashMap<Value, Tensor>,
    /// Those of the tensors that are not to be kept.
    large: Vec<Value>,
    peaks: HashMap<Value, Peak>,
}

/// How large the elements of a constant are.
#[derive(Clone, Copy)]
pub struct Peak {
    /// The largest magnitude that is finite.
    pub finite: f64,
    pub has_infinity: bool,
}

impl<'g> Constants<'g> {
    pub fn new(graph: &'g Graph) -> Self {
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
        Self { graph, folded, tensors: HashMap::new(), large: Vec::new(), peaks: HashMap::new() }
    }

    /// Whether a value is computed here. Kernels compute the constants that are too large.
    pub fn contains(&self, value: Value) -> bool {
        self.folded[value.index()]
    }

    /// Computes a constant, so that [`get`](Self::get) has it.
    pub fn evaluate(&mut self, value: Value) -> Result<&Tensor, Error> {
        let node = |value| self.graph.producer(value).expect("a constant is no input");
        let is_large = |value| self.graph.ty(value).elements() > KEPT_ELEMENTS;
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
            if is_large(next) {
                self.large.push(next);
            }
            for operand in &node.operands {
                if is_large(*operand) && missing.contains(operand) && last_readers[operand] == next
                {
                    self.tensors.remove(operand);
                }
            }
        }
        Ok(self.get(value))
    }

    /// Of a constant in f32.
    pub fn peak(&mut self, value: Value) -> Result<Peak, Error> {
        if !self.peaks.contains_key(&value) {
            let tensor = self.evaluate(value)?.distinct_in_memory_order();
            let numbers = tensor.values::<f32>().map_err(Error::input)?;
            // The bits of magnitudes sort as the magnitudes do.
            let (bits, infinity) =
                (numbers.iter().map(|x| x.abs().to_bits()), f32::INFINITY.to_bits());
            let finite = bits.clone().map(|x| if x < infinity { x } else { 0 }).max();
            let has_infinity = bits.fold(false, |any, x| any | (x == infinity));
            let finite = f32::from_bits(finite.unwrap_or(0)).into();
            self.peaks.insert(value, Peak { finite, has_infinity });
            self.forget_large();
        }
        Ok(self.peaks[&value])
    }

    pub fn get(&self, value: Value) -> &Tensor {
        &self.tensors[&value]
    }

    pub fn forget_large(&mut self) {
        self.large.drain(..).for_each(|value| _ = self.tensors.remove(&value));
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
