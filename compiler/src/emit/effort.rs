//! The arithmetic and the bytes that a kernel cannot do without, which `profile` sets against its time.

use std::collections::{BTreeSet, HashMap};

use graphshot_ir::{DType, Node, Op, Value};
use graphshot_runtime::format::{Arithmetic, Effort};

use crate::analysis::terms_of;
use crate::element::{Context, View};
use crate::fuse::{Anchor, Multiplier};

/// Of a kernel of these groups. Each but the first finds the one before's result on the chip. One of
/// several launches is charged for its own reads and writes, but for all the operations.
pub fn of(contexts: &[Context], reads: &[View], writes: &[View]) -> Effort {
    let operands =
        contexts.iter().flat_map(|cx| cx.group().reads.iter().filter_map(|&x| cx.stored_view(x)));
    let counted = Vec::from_iter(
        operands.map(|view| view.buffer).chain(writes.iter().map(|view| view.buffer)),
    );
    let scratch = reads.iter().filter(|view| !counted.contains(&view.buffer));
    let bytes =
        scratch.chain(writes).map(|view| (view.elements() * view.dtype.size()) as u64).sum();
    let arithmetic = if let [cx] = *contexts { arithmetic(cx) } else { Arithmetic::Half };
    let (mut effort, mut handed_on) = (Effort { flops: 0, arithmetic, bytes }, None);
    for &cx in contexts {
        let (flops, bytes) = flops_and_loads(cx, reads, handed_on);
        (effort.flops, effort.bytes) = (effort.flops.saturating_add(flops), effort.bytes + bytes);
        handed_on = cx.group().stores.first().map(|store| store.value);
    }
    effort
}

/// It counts the elements that the results depend on, each once, so a gather is not charged for its
/// whole table.
fn flops_and_loads(cx: Context, reads: &[View], on_chip: Option<Value>) -> (u64, u64) {
    let (graph, group) = (cx.graph, cx.group());
    let all = |value: Value| graph.ty(value).elements();
    let mut needed = HashMap::<Value, usize>::new();
    needed.extend(group.stores.iter().map(|store| (store.value, all(store.value))));
    let (mut flops, mut bytes) = (0f64, 0);
    for &value in group.computes.iter().rev() {
        let Some(node) = graph.producer(value) else { continue };
        let count = match node.op {
            Op::ArgSort { .. } => all(value),
            _ => needed.get(&value).copied().unwrap_or(0),
        };
        let terms = terms_of(graph, node);
        flops += count as f64 * terms * flops_of_a_term(cx, node);
        for &operand in &node.operands {
            let so_far = needed.entry(operand).or_default();
            *so_far =
                so_far.saturating_add((count as f64 * terms).ceil() as usize).min(all(operand));
        }
        if let Op::SparseMatMul(pattern) = &node.op {
            bytes += size_of_val(pattern.indices()) + size_of_val(pattern.offsets());
        }
    }
    let is_read = |buffer| reads.iter().any(|view| view.buffer == buffer);
    needed.retain(|&value, _| {
        Some(value) != on_chip && cx.stored_view(value).is_none_or(|view| is_read(view.buffer))
    });
    bytes += needed.iter().map(|(&value, &count)| loaded_bytes(cx, value, count)).sum::<usize>();
    (flops.round() as u64, bytes as u64)
}

/// Of a resident loop, which computes all its values on each trip.
pub fn of_loop(cx: Context, trips: usize, reads: &[View], writes: &[View]) -> Effort {
    let flops = |node: &Node| {
        let elements = cx.graph.ty(node.results[0]).elements();
        elements as f64 * terms_of(cx.graph, node) * flops_of_a_term(cx, node)
    };
    let flops = (trips as f64 * cx.nodes().map(flops).sum::<f64>()) as u64;
    let operands =
        cx.nodes().flat_map(|node| &node.operands).filter(|&&x| cx.constants.contains(x));
    let weights = BTreeSet::from_iter(operands)
        .into_iter()
        .map(|&x| (cx.constants.facts(x).elements(), cx.graph.dtype(x)));
    let viewed = reads.iter().chain(writes).map(|view| (view.elements(), view.dtype));
    let bytes = viewed
        .chain(weights.filter(|x| x.0 > 1))
        .map(|(count, dtype)| (count * dtype.size()) as u64);
    Effort { flops, arithmetic: arithmetic(cx), bytes: bytes.sum() }
}

/// Of reading so many bytes, and writing as many.
pub fn of_copy(bytes: usize) -> Effort {
    Effort { bytes: 2 * bytes as u64, ..Effort::default() }
}

/// Takes a share of the whole, for another kernel.
pub fn split_off(whole: &mut Effort, share: f64) -> Effort {
    let [flops, bytes] = [whole.flops, whole.bytes].map(|all| all.min((all as f64 * share) as u64));
    (whole.flops, whole.bytes) = (whole.flops - flops, whole.bytes - bytes);
    Effort { flops, bytes, ..*whole }
}

/// Any function counts as one operation, however many instructions it takes.
fn flops_of_a_term(cx: Context, node: &Node) -> f64 {
    match node.op {
        _ if !cx.graph.dtype(node.results[0]).is_float() => 0.0,
        Op::Conv { .. } | Op::MatMul | Op::SparseMatMul(_) => 2.0,
        Op::Unary(_) | Op::Binary(_) | Op::Reduce { .. } | Op::Pool { .. } | Op::Scan { .. } => 1.0,
        _ => 0.0,
    }
}

fn loaded_bytes(cx: Context, value: Value, count: usize) -> usize {
    if !cx.group().reads.contains(&value) {
        return 0;
    }
    if let Some(view) = cx.stored_view(value) {
        return count * view.dtype.size();
    }
    let weighted = cx.products().into_iter().find(|product| product.right == value);
    let dtype = weighted.map_or(cx.graph.dtype(value), |product| cx.factor_type(&product));
    match cx.constants.facts(value).elements() {
        // It is a literal in the kernel's text.
        1 => 0,
        distinct => cx.constant_bytes(value, count.min(distinct), dtype),
    }
}

fn arithmetic(cx: Context) -> Arithmetic {
    let mut computed = cx.group().computes.iter().map(|&value| cx.graph.dtype(value));
    match cx.products().first() {
        Some(product) if !product.is_thin() || cx.is_gemv() => {
            of_multiplier(cx.multiplier(product))
        }
        _ if matches!(cx.group().anchor, Anchor::Attention(_)) => {
            of_multiplier(Multiplier::on_tensor_cores(cx.piece, cx.group().root()))
        }
        _ if computed.any(|dtype| dtype == DType::F64) => Arithmetic::F64,
        _ => Arithmetic::F32,
    }
}

/// Three products in TF32 can beat the peak of plain f32, so they are set against that of TF32.
fn of_multiplier(multiplier: Multiplier) -> Arithmetic {
    match multiplier {
        Multiplier::Narrow(_) | Multiplier::Bytes(_) => Arithmetic::Half,
        Multiplier::Tf32 | Multiplier::TripleTf32 => Arithmetic::Tf32,
        Multiplier::Double | Multiplier::Plain(DType::F64) => Arithmetic::F64,
        Multiplier::Plain(_) => Arithmetic::F32,
    }
}
