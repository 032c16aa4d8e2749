//! Finds the keys that a mask leaves to each query, so that attention can skip the others.
//!
//! The mask is simply evaluated, by ordinary ops, so its spelling does not matter. A constant mask is
//! folded like any constant. For one that depends on an input, a small kernel serves all the layers.

use std::collections::HashMap;

use graphshot_ir::{Binary, DType, Graph, Op, Reduction, TensorType, TypeError, Value};

use super::cut::Cut;
use crate::analysis::{Attention, Readers, find_attentions, foldable_values};
use crate::graphs::translate;

/// With fewer keys there are too few blocks of them to skip.
const LEAST_KEYS: usize = 384;
/// Each query has a result for each block of keys, and those must not grow with the square of the
/// length. So a block has at least the first number of keys, and there are at most the second.
const BLOCKS: [usize; 2] = [64, 64];
/// Few queries can afford finer blocks, and gain from each key that they need not read.
const BLOCKS_OF_FEW_QUERIES: [usize; 2] = [1, 2048];
const FEW_QUERIES: usize = 64;
/// A key is hidden if the mask puts it so far below its query's best. No score makes up for that. In
/// f16, the usual mask is that type's least number.
const GAP: f64 = 1e8;
const GAP_IN_F16: f64 = 6e4;

/// An op that masks, with `None` for its operand that is the scores.
type Step = (Op, Vec<Option<Value>>);

#[derive(PartialEq)]
struct Mask {
    steps: Vec<Step>,
    /// The shape of the scores before the first step.
    scores: Vec<usize>,
    gap: f64,
}

/// Adds three i32 for each query, in whole blocks: where its visible keys start, where they end, and how
/// far from that start the mask leaves the scores as they are. Returns them by the result of their attention.
pub fn add_visible_keys(old: Graph) -> (Graph, HashMap<Value, Value>) {
    let mut attentions =
        find_attentions(&old, &foldable_values(&old), &Readers::new(&old), |_, _| true);
    attentions.retain(|_, attention| is_worth_skipping(&old, attention));
    if attentions.is_empty() {
        return (old, HashMap::new());
    }
    let (mut visible, mut known) = (HashMap::new(), Vec::<(Mask, Value)>::new());
    let mut images = HashMap::new();
    let new = translate(&old, |new, node, operands| {
        images.extend(node.operands.iter().copied().zip(operands.iter().copied()));
        let Some(attention) = attentions.get(&node.results[0]) else {
            return new.add_node(node.op.clone(), operands);
        };
        let nodes = Vec::from_iter(attention.masking(&old).iter().filter_map(|&x| old.producer(x)));
        let side = |x: &Value| (!attention.inner.contains(x)).then(|| images[x]);
        let steps = Vec::from_iter(
            nodes.iter().map(|x| (x.op.clone(), x.operands.iter().map(side).collect())),
        );
        let scores = nodes[0].operands.iter().find(|x| attention.inner.contains(x));
        let scores = old.shape(*scores.expect("a mask reads the scores")).to_vec();
        let mask = Mask { steps, scores, gap: gap(&old, attention) };
        let keys = match known.iter().find(|known| known.0 == mask) {
            Some(known) => known.1,
            None => visible_keys(new, &mask)?,
        };
        known.push((mask, keys));
        let result = new.add(Op::MatMul, operands)?;
        visible.insert(result, keys);
        Ok(vec![result])
    });
    (new, visible)
}

fn is_worth_skipping(graph: &Graph, attention: &Attention) -> bool {
    let keys = *graph.shape(attention.scores).last().expect("a product has axes");
    let nodes = attention.masking(graph).iter().filter_map(|&value| graph.producer(value));
    let mut masks = nodes.flat_map(|node| &node.operands).filter(|x| !attention.inner.contains(x));
    (LEAST_KEYS..i32::MAX as usize / 2).contains(&keys)
        && graph.ty(attention.scores).rank() < TensorType::MAX_RANK - 1
        && masks.any(|&x| graph.shape(x).last() == Some(&keys))
}

/// How far below its query's best the mask must put a key to hide it.
fn gap(graph: &Graph, attention: &Attention) -> f64 {
    let (earlier, masking) =
        attention.chain.split_at(attention.chain.len() - attention.masking(graph).len());
    let reads = |chain: &[Value], test: fn(&TensorType) -> bool| {
        let nodes = chain.iter().filter_map(|&value| graph.producer(value));
        let mut operands = nodes.flat_map(|node| &node.operands);
        operands.any(|x| !attention.inner.contains(x) && test(graph.ty(*x)))
    };
    if reads(earlier, |ty| ty.elements() > 1) {
        // A mask for each head may hide all the keys that this one leaves, so only -inf is sure to hide.
        f32::MAX.into()
    } else if reads(masking, |ty| ty.dtype == DType::F16) {
        GAP_IN_F16
    } else {
        GAP
    }
}

/// What the mask makes of a score of zero, and whether it leaves any score as it is.
fn evaluate(g: &mut Graph, mask: &Mask) -> Result<[Value; 2], TypeError> {
    let (mut bias, always) = (g.scalar(DType::F32, 0.0), g.scalar(DType::Bool, 1.0));
    let (mut is_plain, mut shape) = (g.reshape(always, &[1])?, mask.scores.clone());
    for (op, operands) in &mask.steps {
        let plain_here = match (op, &operands[..]) {
            (Op::Select, &[Some(condition), if_true, if_false]) => {
                let [a, b] =
                    [if_true, if_false].map(|x| x.map_or(Ok(bias), |x| g.cast(x, DType::F32)));
                bias = g.select(condition, a?, b?)?;
                g.binary_scalar(Binary::Eq, condition, if_true.is_none().into())?
            }
            (Op::Binary(_), &[Some(added), None] | &[None, Some(added)]) => {
                let added = g.cast(added, DType::F32)?;
                bias = g.binary(Binary::Add, bias, added)?;
                g.binary_scalar(Binary::Eq, added, 0.0)?
            }
            (Op::Reshape { shape: next }, _) => {
                [bias, is_plain] =
                    [regrouped(g, bias, &shape, next)?, regrouped(g, is_plain, &shape, next)?];
                shape = next.clone();
                continue;
            }
            _ => continue,
        };
        is_plain = g.binary(Binary::And, is_plain, plain_here)?;
        // A mask of a higher rank gives the scores its leading axes.
        shape.splice(..0, vec![1; g.ty(bias).rank().saturating_sub(shape.len())]);
    }
    Ok([bias, is_plain])
}

/// A mask for scores of the shape `from`, once their leading axes are those of `to`.
fn regrouped(g: &mut Graph, mask: Value, from: &[usize], to: &[usize]) -> Result<Value, TypeError> {
    let shape = [&[1, 1], g.shape(mask)].concat();
    let matrix = &shape[shape.len() - 2..];
    if g.ty(mask).elements() == matrix.iter().product::<usize>() {
        return g.reshape(mask, matrix);
    }
    let each = g.broadcast(mask, &[&from[..from.len() - 2], matrix].concat())?;
    g.reshape(each, &[&to[..to.len() - 2], matrix].concat())
}

fn visible_keys(g: &mut Graph, mask: &Mask) -> Result<Value, TypeError> {
    let [bias, is_plain] = evaluate(g, mask)?;
    let (keys, last) = (mask.scores[mask.scores.len() - 1], g.ty(bias).rank() - 1);
    let length = block_length(keys, mask.scores.iter().copied().nth_back(1).unwrap_or(1));
    // These two are the only passes over the whole mask.
    let bias = of_blocks(g, Reduction::Max, bias, length)?;
    let is_plain = of_blocks(g, Reduction::Min, is_plain, length)?;

    // If the mask hides every key, or has a NaN, no key is below the best.
    let best = g.reduce(Reduction::Max, bias, &[last])?;
    let floor = g.binary_scalar(Binary::Sub, best, mask.gap)?;
    let is_hidden = g.binary(Binary::Lt, bias, floor)?;

    let shape = g.shape(bias).to_vec();
    let block = g.positions(&shape, last)?;
    let block = g.cast(block, DType::I32)?;
    let start = g.binary_scalar(Binary::Mul, block, length as f64)?;
    let end = g.binary_scalar(Binary::Add, start, length as f64)?;
    let end = g.binary_scalar(Binary::Min, end, keys as f64)?;
    let extreme = |g: &mut Graph, kind, is_left_out, positions| {
        let none = g.scalar(DType::I32, if kind == Reduction::Min { keys as f64 } else { 0.0 });
        let candidates = g.select(is_left_out, none, positions)?;
        g.reduce(kind, candidates, &[last])
    };
    let first = extreme(g, Reduction::Min, is_hidden, start)?;
    let end = extreme(g, Reduction::Max, is_hidden, end)?;
    let is_before = g.binary(Binary::Lt, start, first)?;
    let is_passed = g.binary(Binary::Or, is_before, is_plain)?;
    let plain_end = extreme(g, Reduction::Min, is_passed, start)?;
    g.add(Op::Concat { axis: last }, &[first, end, plain_end])
}

/// Keys are skipped in blocks of so many.
fn block_length(keys: usize, queries: usize) -> usize {
    let [least, most_blocks] = if queries <= FEW_QUERIES { BLOCKS_OF_FEW_QUERIES } else { BLOCKS };
    keys.div_ceil(most_blocks).next_power_of_two().max(least)
}

/// Reduces each block of the last axis.
fn of_blocks(g: &mut Graph, kind: Reduction, x: Value, length: usize) -> Result<Value, TypeError> {
    let mut shape = g.shape(x).to_vec();
    let axis = shape.len() - 1;
    if length == 1 {
        return Ok(x);
    }
    let (pieces, fill) = (shape[axis].div_ceil(length), kind.identity(g.dtype(x)));
    let blocks = Cut { shape: shape.clone(), axis, pieces, length }.apply(g, x, fill)?;
    let reduced = g.reduce(kind, blocks, &[axis + 1])?;
    shape[axis] = pieces;
    g.reshape(reduced, &shape)
}
