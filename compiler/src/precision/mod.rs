//! Which f32 values `--precision` stores in 16 bits, and which products it narrows.
//!
//! It narrows where that pays: in large products, and in the activations around them, which are
//! nearly all of a model's traffic. What is apt to leave f16's range stays f32 unless such a product
//! reads it. What needs all of f32's bits stays f32 in any case.

mod overflow;
mod range;

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Binary, DType, Graph, Node, Op, Reduction, Unary, Value, bf16, f16};
use wildmatch::WildMatch;

use crate::analysis::{Attention, Code, Constants, Product, Readers, find_attentions};
use crate::machine::Machine;
use crate::{Error, Options, Precision};
pub use overflow::{Overflows, keep_flags};
use range::Range;
pub use range::is_square;

/// A shallower matrix product transforms coordinates or takes an outer product, and would leave a
/// tensor core's depth of 16 mostly empty.
const LEAST_DEPTH: usize = 8;

pub struct Precisions {
    chosen: Precision,
    /// By value: the type that it has in the arena.
    storage: Vec<DType>,
    /// By value: whether its last few bits in f32 can make no difference.
    is_coarse: Vec<bool>,
    /// By value: whether it needs all its bits, as a coordinate does, or the user keeps it in f32.
    is_exact: Vec<bool>,
    /// The results of the products that stay as they are declared.
    wide_products: HashSet<Value>,
    /// By its result: the attention that is one kernel.
    pub attentions: HashMap<Value, Attention>,
    /// By value: whether a larger operand makes it larger. See [`Range`].
    passes_size: Vec<bool>,
}

impl Precisions {
    pub fn new(graph: &Graph, constants: &Constants, options: &Options, machine: &Machine) -> Self {
        let (chosen, readers) = (options.precision, Readers::new(graph));
        let kept = named_by(graph, &options.kept_in_f32);
        let ranges = match chosen.narrow() {
            Some(_) => range::of_all(graph, constants, &readers, &kept),
            None => vec![Range::default(); graph.values().len()],
        };
        let exact = coordinates(graph);
        let products = products(graph, constants);
        let is_wide = |product: &&Product| {
            kept[product.result.index()]
                || exact[product.result.index()]
                || has_wide_operand(graph, product, constants, &ranges, chosen)
        };
        let mut wide_products: HashSet<_> =
            products.iter().filter(is_wide).map(|x| x.result).collect();

        let may_fuse = |attention: &Attention, result: Value| {
            let is_wide = |product: Value| wide_products.contains(&product);
            let is_kept = attention.inner.iter().chain([&result]).any(|value| kept[value.index()]);
            let dtype = graph.dtype(result);
            let narrow = chosen.narrow().filter(|_| dtype == DType::F32 && !is_wide(result));
            options.optimize
                && options.tensor_cores
                && machine.has_tensor_cores_for(narrow.unwrap_or(dtype))
                && dtype.arithmetic() == DType::F32
                && graph.dtype(attention.scores) == dtype
                && is_wide(attention.scores) == is_wide(result)
                && (is_wide(result) || !is_kept)
        };
        let attentions = find_attentions(graph, &constants.folded, &readers, may_fuse);
        // Products that share a kernel with others gain from tensor cores at any size.
        let mut fused: HashSet<_> =
            attentions.iter().flat_map(|(&result, found)| [found.scores, result]).collect();
        fused.extend(graph.values().filter(|_| options.across_layers == Some(true)));
        let gemvs =
            products.iter().filter(|x| options.narrows_few_rows && x.is_gemv(&constants.folded));
        fused.extend(gemvs.map(|product| product.result));
        let small = products.iter().filter(|product| is_too_small(product));
        wide_products.extend(small.map(|product| product.result).filter(|x| !fused.contains(x)));

        let mut storage = Vec::from_iter(graph.values().map(|value| graph.dtype(value)));
        if let Some(narrow) = chosen.narrow() {
            let narrowed = products.into_iter().filter(|x| !wide_products.contains(&x.result));
            let (mut is_factor, follows) = around_products(graph, narrowed, &fused);
            let narrowed =
                attentions.values().filter(|found| !wide_products.contains(&found.scores));
            narrowed.for_each(|found| is_factor[found.keys.index()] = true);
            let pinned = pinned(graph, constants, exact.clone(), &kept, &wide_products);
            for at in (0..storage.len()).filter(|&at| !pinned[at]) {
                let pays = is_factor[at] || (follows[at] && ranges[at].suits_16_bits());
                if pays && storage[at] == DType::F32 {
                    storage[at] = narrow;
                }
            }
        }
        let mut is_coarse = bound_for_f16(graph);
        for value in graph.values() {
            is_coarse[value.index()] |= storage[value.index()] != graph.dtype(value);
        }
        let passes_size = ranges.iter().map(|range| range.passes_size).collect();
        let is_exact = exact.iter().zip(&kept).map(|(exact, kept)| exact | kept).collect();
        Self { chosen, storage, is_coarse, is_exact, wide_products, attentions, passes_size }
    }

    /// The type that a value has in the arena.
    pub fn storage_type(&self, value: Value) -> DType {
        self.storage[value.index()]
    }

    /// Whether a value's last few bits in f32 can make no difference.
    pub fn is_coarse(&self, value: Value) -> bool {
        self.is_coarse[value.index()]
    }

    /// The precision of the product that has this result.
    pub fn of_product(&self, result: Value) -> Precision {
        if self.wide_products.contains(&result) { Precision::F32 } else { self.chosen }
    }

    /// Whether a gather may take its table as this product has it, which may be in fewer bits.
    pub fn may_tie(&self, gather: Value, product: Value) -> bool {
        match self.of_product(product) {
            Precision::TF32 => false,
            precision => precision.narrow().is_none() || !self.is_exact[gather.index()],
        }
    }

    /// The type in which a product takes its weights, and on tensor cores both its operands.
    pub fn factor_type(&self, graph: &Graph, result: Value) -> DType {
        match graph.dtype(result) {
            DType::F32 => self.of_product(result).narrow().unwrap_or(DType::F32),
            declared => declared,
        }
    }
}

/// The bits of the nearest f16 or bf16.
pub fn narrow_bits(x: f32, dtype: DType) -> u16 {
    if dtype == DType::F16 { f16::from_f32(x).to_bits() } else { bf16::from_f32(x).to_bits() }
}

/// Refuses a name or a pattern of `--keep-f32` or `--keep-wide` that fits no node of the model.
pub fn check_kept_names(written: &Graph, options: &Options) -> Result<(), Error> {
    let nodes = written.all_nodes();
    let fits_none = |pattern: &&String| {
        let pattern = WildMatch::new(pattern);
        !nodes.iter().flat_map(|node| &node.origin.nodes).any(|name| pattern.matches(name))
    };
    for (flag, names) in [("f32", &options.kept_in_f32), ("wide", &options.kept_wide)] {
        if let Some(name) = names.iter().find(fits_none) {
            return Err(Error::input(format!("--keep-{flag} {name}: the model has no such node")));
        }
    }
    Ok(())
}

/// By value: whether a pattern names its node. A node with no name goes with its readers.
pub fn named_by(graph: &Graph, patterns: &[String]) -> Vec<bool> {
    let patterns = Vec::from_iter(patterns.iter().map(|text| WildMatch::new(text)));
    let is_named = |node: &Node| {
        node.origin.nodes.iter().any(|name| patterns.iter().any(|pattern| pattern.matches(name)))
    };
    let mut kept = vec![false; graph.values().len()];
    for node in graph.nodes().iter().rev() {
        if is_named(node) || kept[node.results[0].index()] {
            node.results.iter().for_each(|result| kept[result.index()] = true);
            for maker in node.operands.iter().filter_map(|&operand| graph.producer(operand)) {
                let is_nameless = maker.origin.nodes.is_empty() && !maker.operands.is_empty();
                kept[maker.results[0].index()] |= is_nameless;
            }
        }
    }
    kept
}

fn products<'g>(graph: &'g Graph, constants: &Constants) -> Vec<Product<'g>> {
    let varying = graph.values().filter(|&value| !constants.contains(value));
    varying.filter_map(|value| Product::of(graph, value)).collect()
}

fn is_too_small(product: &Product) -> bool {
    let results = product.batch * product.rows * product.columns;
    results.saturating_mul(product.depth()) < Product::TINY
        || (product.window.is_none() && product.depth() < LEAST_DEPTH)
}

/// Whether the model itself made an operand wide, or the narrow type cannot hold its weights.
fn has_wide_operand(
    graph: &Graph,
    product: &Product,
    constants: &Constants,
    ranges: &[Range],
    precision: Precision,
) -> bool {
    let normal = match precision.narrow().filter(|_| graph.dtype(product.result) == DType::F32) {
        Some(DType::F16) => f16::MIN_POSITIVE.to_f64()..=f16::MAX.to_f64(),
        Some(_) => 0.0..=bf16::MAX.to_f64(),
        None => return false,
    };
    [product.left, product.right].into_iter().any(|operand| {
        let peak = if constants.contains(operand) { constants.facts(operand).peak } else { 0.0 };
        (ranges[operand.index()].is_widened && !is_cast_from(graph, operand, precision))
            || (peak != 0.0 && !normal.contains(&peak))
    })
}

/// Whether it only views a cast from the narrow type, so that to narrow it again loses nothing.
fn is_cast_from(graph: &Graph, mut value: Value, precision: Precision) -> bool {
    while let Some(node) = graph.producer(value).filter(|node| node.op.is_view()) {
        value = node.operands[0];
    }
    let cast = graph.producer(value).filter(|node| matches!(node.op, Op::Cast(_)));
    cast.is_some_and(|node| Some(graph.dtype(node.operands[0])) == precision.narrow())
}

/// By value: whether it becomes an angle or an index, with no product on the way. At 4,000, f16
/// counts in twos.
pub fn coordinates(graph: &Graph) -> Vec<bool> {
    let mut exact = vec![false; graph.values().len()];
    for node in graph.nodes().iter().rev() {
        let result = node.results[0];
        let operands = match node.op {
            Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan) | Op::WrapIndex { .. } => {
                &node.operands
            }
            // A comparison or a sort turns scores into a choice, and scores are no coordinates.
            Op::Conv { .. } | Op::MatMul | Op::ArgSort { .. } => &[][..],
            _ if exact[result.index()] && graph.dtype(result) != DType::Bool => &node.operands,
            Op::Gather { .. } | Op::Scatter { .. } => &node.operands[1..2],
            _ => &[],
        };
        operands.iter().for_each(|operand| exact[operand.index()] = true);
    }
    exact
}

/// By value: whether it is an operand that these products want narrow, and whether it comes from one
/// of their results.
fn around_products<'g>(
    graph: &Graph,
    narrowed: impl Iterator<Item = Product<'g>>,
    fused: &HashSet<Value>,
) -> (Vec<bool>, Vec<bool>) {
    let mut is_factor = vec![false; graph.values().len()];
    let mut follows = is_factor.clone();
    for product in narrowed {
        is_factor[product.right.index()] = true;
        // A few rows are multiplied in f32, and are little traffic beside their weights.
        if !product.has_few_rows() || fused.contains(&product.result) {
            is_factor[product.left.index()] = true;
            follows[product.result.index()] = true;
        }
    }
    for node in graph.nodes().iter().filter(|node| !node.op.is_product()) {
        follows[node.results[0].index()] = node.operands.iter().any(|x| follows[x.index()]);
    }
    (is_factor, follows)
}

/// By value: whether it is stored in f32 even if a narrow product reads it, as the `exact` ones are.
fn pinned(
    graph: &Graph,
    constants: &Constants,
    exact: Vec<bool>,
    kept: &[bool],
    wide_products: &HashSet<Value>,
) -> Vec<bool> {
    let mut pinned = exact;
    for node in graph.nodes() {
        let result = node.results[0];
        let pins_operands = match node.op {
            // Among the scores of a softmax, a mask from an input may have put numbers of any size.
            Op::Reduce { kind: Reduction::Max | Reduction::Min, .. } | Op::ArgSort { .. } => true,
            Op::Unary(op) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Round),
            Op::Cast(dtype) => dtype.is_integer(),
            Op::Kernel { .. } => true,
            _ => wide_products.contains(&result),
        };
        if pins_operands || kept[result.index()] {
            node.operands.iter().for_each(|operand| pinned[operand.index()] = true);
        }
        // A scatter that combines keeps its running totals in its result. A user's kernel knows one type.
        pinned[result.index()] |= kept[result.index()]
            || matches!(node.op, Op::Scatter { combine: Some(_), .. } | Op::Kernel { .. });
    }
    // The sums of a product of bytes are far larger than its scaled results.
    let mut unscaled = HashSet::new();
    for node in graph.nodes() {
        let widens =
            |x: &Value| graph.producer(*x).is_some_and(|x| Code::widened_by(graph, x).is_some());
        if (node.op.is_product() && node.operands.first().is_some_and(widens))
            || (node.op == Op::Binary(Binary::Sub) && unscaled.contains(&node.operands[0]))
        {
            unscaled.insert(node.results[0]);
            pinned[node.results[0].index()] = true;
        }
    }
    // What is stored may be a view of such a value, or the value that it is a view of.
    let moves = |node: &&Node| node.op.is_view() || matches!(node.op, Op::Concat { .. });
    for node in graph.nodes().iter().rev().filter(moves) {
        if pinned[node.results[0].index()] {
            node.operands.iter().for_each(|operand| pinned[operand.index()] = true);
        }
    }
    for node in graph.nodes().iter().filter(moves) {
        let is_pinned = |&x: &Value| pinned[x.index()] && !constants.contains(x);
        let views_pinned = node.operands.iter().any(is_pinned);
        pinned[node.results[0].index()] |= views_pinned;
    }
    pinned
}

/// By value: whether it is f16, or f32 that only products, quotients and sums take to a cast to f16.
fn bound_for_f16(graph: &Graph) -> Vec<bool> {
    let mut bound: Vec<_> = graph.values().map(|value| graph.dtype(value) == DType::F32).collect();
    graph.outputs().iter().for_each(|port| bound[port.value.index()] = false);
    for node in graph.nodes().iter().rev() {
        let passes_on = match node.op {
            Op::Cast(dtype) => dtype == DType::F16,
            Op::Binary(Binary::Mul | Binary::Div) | Op::Reduce { kind: Reduction::Sum, .. } => {
                bound[node.results[0].index()]
            }
            _ => false,
        };
        node.operands.iter().for_each(|operand| bound[operand.index()] &= passes_on);
    }
    graph.values().map(|value| bound[value.index()] || graph.dtype(value) == DType::F16).collect()
}
