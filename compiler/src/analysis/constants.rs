//! Values that depend on no input: which they are, and what is in them.

use std::collections::HashMap;

use graphshot_ir::{DType, Element, Graph, Op, Tensor, Value, bf16, f16, interpret};

use super::{Parts, Quantized, recipe_operation, replaceable_values, terms_of};
use crate::Error;
use crate::graphs::reached;
use crate::index::{Index, maps};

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
/// The views and concatenations through which 16-bit weights are followed.
const MOST_MOVES: usize = 32;

/// For each value, by its index: whether it depends on no input, and on no loop or branch.
pub fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut constant = Vec::new();
    mark_constants(graph, &mut constant, false);
    constant
}

/// Extends `constant` to the values that a growing graph has gained. With `through_control`, a loop
/// or a branch on constants gives constants too.
pub fn mark_constants(graph: &Graph, constant: &mut Vec<bool>, through_control: bool) {
    // To skip the known ones would take a step for each.
    let gained = Vec::from_iter(graph.values().rev().take(graph.values().len() - constant.len()));
    for value in gained.into_iter().rev() {
        let node = graph.producer(value).filter(|node| through_control || !node.op.is_control());
        constant.push(node.is_some_and(|node| node.operands.iter().all(|x| constant[x.index()])));
    }
}

/// For each value, by its index: whether it is a constant that is cheap enough to compute here.
pub fn foldable_values(graph: &Graph) -> Vec<bool> {
    let mut folded = vec![false; graph.values().len()];
    let mut source_elements = vec![0; folded.len()];
    let mut work = vec![0usize; folded.len()];
    let is_replaceable = replaceable_values(graph);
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
            && !matches!(node.op, Op::Kernel { .. })
            && (!is_replaceable[result]
                || recipe_operation(graph, node, &is_replaceable).is_some())
            && node.operands.iter().all(|operand| folded[operand.index()]);
    }
    folded
}

/// The values that the compiler computes. Kernels compute the constants that are too large for that.
pub struct Constants {
    /// By value.
    pub folded: Vec<bool>,
    pub is_replaceable: Vec<bool>,
    facts: HashMap<Value, Facts>,
}

/// All that the stages before `assemble` may know of a constant's contents.
#[derive(Default)]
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
    /// Of integers that count, as positions do: the first, and the step along each axis.
    pub ramp: Option<(i64, Vec<i64>)>,
}

impl Facts {
    /// The element at a point that the constant is broadcast to, if it is a ramp.
    pub fn on_ramp(&self, point: &[Index]) -> Option<Index> {
        let (first, steps) = self.ramp.as_ref()?;
        let rises = maps::broadcast(point, &self.shape).into_iter().zip(steps);
        Some(rises.fold((*first).into(), |sum: Index, (index, &step)| sum + index * step))
    }

    /// `dtype` is the constant's, which the tensor may hold in 16 bits.
    fn of(tensor: &Tensor, dtype: DType) -> Self {
        let distinct = tensor.without_repeats();
        let widened = || interpret::evaluate(&Op::Cast(dtype), &[&distinct]).ok()?.pop();
        let scalar = match distinct.ty().elements() {
            1 if distinct.dtype() == dtype => Some(distinct.clone()),
            1 => widened(),
            _ => None,
        };
        let mut facts = Self { shape: distinct.shape().into(), scalar, ..Self::default() };
        if dtype == DType::F32 {
            (facts.peak, facts.has_infinity) = peak(&tensor.distinct_in_memory_order());
        } else if matches!(tensor.dtype(), DType::I32 | DType::I64) {
            let widen = |extent: usize, x: f64| (x >= 0.0).then(|| extent.max((x + 1.0) as usize));
            let numbers = distinct.to_f64();
            facts.indexed_extent = numbers.iter().copied().try_fold(0, widen);
            facts.ramp = as_ramp(&numbers, &facts.shape);
        }
        facts
    }

    /// Of large floats that only rearrange whole tensors of weights, without the time to do that.
    fn of_rearranged(graph: &Graph, value: Value) -> Option<Self> {
        let ty = graph.ty(value);
        let mut facts = Self { shape: ty.shape.clone(), ..Self::default() };
        let is_large = |x: Value| {
            graph.ty(x).elements() > KEPT_ELEMENTS && graph.dtype(x).arithmetic() == DType::F32
        };
        for part in reached(graph, &[value], |x| !is_large(x)) {
            match &graph.producer(part).filter(|_| is_large(part))?.op {
                Op::Constant(weights)
                    if weights.tensor.without_repeats().ty() == graph.ty(part) =>
                {
                    if ty.dtype == DType::F32 {
                        let (peak, has_infinity) = peak(&weights.tensor.distinct_in_memory_order());
                        facts.peak = facts.peak.max(peak);
                        facts.has_infinity |= has_infinity;
                    }
                }
                Op::Cast(DType::F32)
                | Op::Reshape { .. }
                | Op::Transpose { .. }
                | Op::Concat { .. } => {}
                _ => return None,
            }
        }
        Some(facts)
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

/// The first of these whole numbers and their step along each axis, if they lie on such a ramp.
pub(super) fn as_ramp(numbers: &[f64], shape: &[usize]) -> Option<(i64, Vec<i64>)> {
    let first = *numbers.first()?;
    let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>());
    let axes = strides.zip(shape).map(|(stride, &extent)| {
        (stride, extent, if extent > 1 { numbers[stride] - first } else { 0.0 })
    });
    let axes = Vec::from_iter(axes);
    let is_on_ramp = |(place, &number): (usize, &f64)| {
        let rises =
            axes.iter().map(|(stride, extent, step)| (place / stride % extent) as f64 * step);
        number.abs() < i32::MAX.into() && number == first + rises.sum::<f64>()
    };
    let steps = axes.iter().map(|axis| axis.2 as i64).collect();
    numbers.iter().enumerate().all(is_on_ramp).then_some((first as i64, steps))
}

/// Of floats in up to 32 bits: the largest finite magnitude, and whether any is infinite.
fn peak(tensor: &Tensor) -> (f64, bool) {
    // The bits of magnitudes sort as the magnitudes do.
    fn among<T: Element>(
        tensor: &Tensor,
        bits: impl Fn(T) -> u32,
        from_bits: fn(u32) -> T,
    ) -> (f64, bool) {
        let (numbers, infinity) =
            (tensor.values::<T>().expect("that is its type"), bits(T::from_f64(f64::INFINITY)));
        let magnitudes = numbers.iter().map(|&x| bits(x) & (u32::MAX >> (33 - 8 * size_of::<T>())));
        let finite = magnitudes.clone().map(|x| if x < infinity { x } else { 0 }).max();
        (
            from_bits(finite.unwrap_or(0)).to_f64(),
            magnitudes.fold(false, |any, x| any | (x == infinity)),
        )
    }
    match tensor.dtype() {
        DType::F16 => among(tensor, |x: f16| x.to_bits().into(), |x| f16::from_bits(x as u16)),
        DType::BF16 => among(tensor, |x: bf16| x.to_bits().into(), |x| bf16::from_bits(x as u16)),
        _ => among(tensor, f32::to_bits, f32::from_bits),
    }
}

impl Constants {
    /// With the facts of each constant that a kernel reads: as an operand, or as one of the `others`.
    pub fn new<'g>(
        graph: &'g Graph,
        others: impl Iterator<Item = &'g Value>,
        quantized: &HashMap<Value, Quantized>,
    ) -> Result<Self, Error> {
        let (folded, is_replaceable) = (foldable_values(graph), replaceable_values(graph));
        let (mut constants, mut folder) =
            (Self { folded, is_replaceable, facts: HashMap::new() }, Folder::default());
        let mut parts = Vec::new();
        for (&value, &Quantized { parts: Parts { codes, zero, scale, .. }, peak, packing }) in
            quantized
        {
            let facts = Facts { shape: graph.shape(value).into(), peak, ..Facts::default() };
            constants.facts.insert(value, facts);
            parts.extend(
                [Some(codes), zero, scale].into_iter().flatten().filter(|_| packing.is_none()),
            );
        }
        let varying =
            graph.nodes().iter().filter(|node| !constants.folded[node.results[0].index()]);
        let outputs = graph.outputs().iter().map(|port| &port.value);
        let read = varying.flat_map(|node| &node.operands).chain(outputs).chain(others).copied();
        for value in read.chain(parts) {
            if constants.folded[value.index()] && !constants.facts.contains_key(&value) {
                let mut facts = match Facts::of_rearranged(graph, value) {
                    Some(facts) => facts,
                    None => {
                        Facts::of(&folder.evaluate_unwidened(graph, value)?, graph.dtype(value))
                    }
                };
                // No element that a refit may change goes into a kernel's text.
                facts.scalar.take_if(|_| constants.is_replaceable[value.index()]);
                constants.facts.insert(value, facts);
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

    /// Like [`evaluate`](Self::evaluate), but large 16-bit weights that are only cast to f32 and moved
    /// stay in their own type. To widen gigabytes of them takes far longer than to pack them.
    pub fn evaluate_unwidened(&mut self, graph: &Graph, value: Value) -> Result<Tensor, Error> {
        let is_large = graph.ty(value).elements() > KEPT_ELEMENTS;
        match is_large.then(|| unwidened(graph, value, MOST_MOVES)).flatten() {
            Some(tensor) => Ok(tensor),
            None => self.evaluate(graph, value),
        }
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

/// The 16-bit elements of an f32 value that is at most so many moves from a cast of weights.
fn unwidened(graph: &Graph, value: Value, moves: usize) -> Option<Tensor> {
    let node = graph.producer(value)?;
    if node.op == Op::Cast(DType::F32) {
        let Op::Constant(weights) = &graph.producer(node.operands[0])?.op else { return None };
        return matches!(weights.tensor.dtype(), DType::F16 | DType::BF16)
            .then(|| weights.tensor.clone());
    }
    let moves = moves
        .checked_sub(1)
        .filter(|_| node.op.is_view() || matches!(node.op, Op::Concat { .. }))?;
    // The moves are shared among the operands, so that nested concatenations cannot multiply the work.
    let each = moves / node.operands.len();
    let operands: Vec<_> =
        node.operands.iter().map(|&x| unwidened(graph, x, each)).collect::<Option<_>>()?;
    interpret::evaluate(&node.op, &Vec::from_iter(&operands)).ok()?.pop()
}
