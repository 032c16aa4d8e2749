//! Lets a product's epilogue combine two of its columns, as a gate or a rotary embedding does.
//!
//! Both take two halves of the last axis, and work on them element for element. So the weights' columns
//! are interleaved, which gives each thread both of a pair, and the ops after the product are written
//! on the even and the odd columns:
//!
//! ```text
//! h = x @ w                           h = x @ interleave(w[:, :n], w[:, n:])
//! y = h[:, :n] * gelu(h[:, n:])       y = h[:, 0::2] * gelu(h[:, 1::2])
//! ```

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use graphshot_ir::{Graph, Node, Op, TensorType, TypeError, Value};

use crate::analysis::{Product, Readers, foldable_values};
use crate::graphs::{prune, translate};

/// A thread stores at least so many neighbours of a half together.
const RUN: usize = 4;

/// A value whose last axis is made of stretches of `width`, which go to the two parts in turn.
#[derive(Clone, Copy)]
struct Halves {
    parts: [Value; 2],
    width: usize,
}

pub fn interleave(old: Graph) -> Graph {
    let widths = products_in_halves(&old);
    if widths.is_empty() {
        return old;
    }
    // By the value of the new graph that joins them again. Most of those end up unused.
    let mut known = HashMap::<Value, Halves>::new();
    // The values that are one half, or elementwise functions of one.
    let mut lone = HashSet::new();
    // Every layer reads the same rotary tables, and would otherwise get its own copies of their halves.
    let mut shared = HashMap::new();
    prune(&translate(&old, |new, node, operands| {
        let (result, first) =
            (node.results[0], operands.iter().find_map(|x| known.get(x).copied()));
        let halves = match (widths.get(&result), first) {
            (Some(&width), _) => of_product(new, operands[0], operands[1], width)?,
            (_, Some(Halves { parts, width }))
                if let Some(side) = half_taken(&old, node, width) =>
            {
                lone.insert(parts[side]);
                return Ok(vec![parts[side]]);
            }
            (_, Some(Halves { width, .. })) if keeps_halves(&old, node, width) => {
                let mut part = |side: usize| {
                    let parts = operands.iter().map(|&x| match known.get(&x) {
                        Some(halves) if halves.width == width => Ok(halves.parts[side]),
                        _ => match shared.entry((x, side, width)) {
                            Entry::Occupied(half) => Ok(*half.get()),
                            Entry::Vacant(half) => Ok(*half.insert(half_of(new, x, side, width)?)),
                        },
                    });
                    let parts = parts.collect::<Result<Vec<_>, _>>()?;
                    new.add(on_a_half(&node.op), &parts)
                };
                Halves { parts: [part(0)?, part(1)?], width }
            }
            _ if let Some(halves) = side_by_side(new, &node.op, operands)
                && operands.iter().all(|x| lone.contains(x)) =>
            {
                halves
            }
            _ => {
                let copy = new.add(node.op.clone(), operands)?;
                if node.op.is_elementwise() && operands.iter().any(|x| lone.contains(x)) {
                    lone.insert(copy);
                }
                return Ok(vec![copy]);
            }
        };
        let whole = joined(new, halves)?;
        known.insert(whole, halves);
        Ok(vec![whole])
    }))
}

/// The products with weights whose results are cut in halves for elementwise ops, with their width.
fn products_in_halves(graph: &Graph) -> HashMap<Value, usize> {
    let (readers, is_constant) = (Readers::new(graph), foldable_values(graph));
    let find = |mut value: Value| {
        let last = *graph.shape(value).last()?;
        let is_cut = |width: usize, side: usize| {
            readers.of(value).iter().any(|slice| {
                half_taken(graph, slice, width) == Some(side)
                    && readers.of(slice.results[0]).iter().any(|x| x.op.is_elementwise())
            })
        };
        // Of a half that is only moved, as the first is in a rotary embedding, the other half tells.
        let width =
            [last / 2, 1].into_iter().find(|&width| is_cut(width, 0) || is_cut(width, 1))?;
        let taken = readers.of(value).iter().filter_map(|slice| half_taken(graph, slice, width));
        let (has_both, mut is_alone) =
            (taken.fold(0, |sides, side| sides | 1 << side) == 0b11, readers.count(value) == 2);
        let mut node = graph.producer(value).filter(|_| has_both)?;
        while node.op != Op::MatMul {
            let mut varying = node.operands.iter().filter(|x| !is_constant[x.index()]);
            value = *varying.next().filter(|_| keeps_halves(graph, node, width))?;
            is_alone &= readers.count(value) == 1;
            node = graph.producer(value).filter(|_| varying.next().is_none())?;
        }
        let product = Product::of(graph, value)?;
        let suits = is_constant[product.right.index()]
            && graph.ty(product.right).rank() == 2
            && product.pairs_columns(&is_constant)
            && has_halves(graph.ty(value), width)
            // To join such narrow halves again would scatter their stores.
            && (width.is_multiple_of(RUN) || is_alone);
        suits.then_some((value, width))
    };
    graph.values().filter(|value| !is_constant[value.index()]).filter_map(find).collect()
}

fn has_halves(ty: &TensorType, width: usize) -> bool {
    ty.rank() + 2 <= TensorType::MAX_RANK
        && ty.shape.last().is_some_and(|n| n.is_multiple_of(2 * width))
}

/// Which half the node takes, if it is a slice that takes one.
fn half_taken(graph: &Graph, node: &Node, width: usize) -> Option<usize> {
    let Op::Slice { starts, steps, shape } = &node.op else { return None };
    let (whole, last) = (graph.shape(node.operands[0]), shape.len().checked_sub(1)?);
    let fits = (0..last).all(|axis| (steps[axis], shape[axis]) == (1, whole[axis]))
        && 2 * shape[last] == whole[last]
        && if shape[last] == width { steps[last] == 1 } else { (width, steps[last]) == (1, 2) };
    [0, width].iter().position(|&start| fits && start == starts[last])
}

/// Whether each half of the node's result comes from the same half of its operands.
fn keeps_halves(graph: &Graph, node: &Node, width: usize) -> bool {
    let ty = graph.ty(node.results[0]);
    let fits = |&x: &Value| {
        has_halves(graph.ty(x), width) || graph.shape(x).last().is_none_or(|&n| n == 1)
    };
    has_halves(ty, width)
        && node.operands.iter().all(fits)
        && match &node.op {
            Op::Reshape { .. } => has_halves(graph.ty(node.operands[0]), width),
            Op::Transpose { order } => order.last() == Some(&(ty.rank() - 1)),
            Op::Slice { starts, steps, .. } => {
                steps.last() == Some(&1) && starts[ty.rank() - 1].is_multiple_of(2 * width)
            }
            op => op.is_elementwise(),
        }
}

fn on_a_half(op: &Op) -> Op {
    let mut op = op.clone();
    let halve = |numbers: &mut Vec<usize>| *numbers.last_mut().expect("it has halves") /= 2;
    match &mut op {
        Op::Reshape { shape } => halve(shape),
        Op::Slice { starts, shape, .. } => [starts, shape].into_iter().for_each(halve),
        _ => {}
    }
    op
}

fn of_product(
    g: &mut Graph,
    left: Value,
    weights: Value,
    width: usize,
) -> Result<Halves, TypeError> {
    let (depth, columns) = (g.shape(weights)[0], g.shape(weights)[1]);
    let apart = g.reshape(weights, &[depth, columns / (2 * width), 2, width])?;
    let paired = g.transpose(apart, &[0, 1, 3, 2])?;
    let paired = g.reshape(paired, &[depth, columns])?;
    let product = g.add(Op::MatMul, &[left, paired])?;
    let [even, odd] =
        [0, 1].map(|side| g.slice_axis(product, g.ty(product).rank() - 1, side, 2, columns / 2));
    Ok(Halves { parts: [even?, odd?], width })
}

/// A half of an operand that does not come in halves. One that is broadcast along the axis stays whole.
fn half_of(g: &mut Graph, x: Value, side: usize, width: usize) -> Result<Value, TypeError> {
    let shape = g.shape(x).to_vec();
    let Some((&last, leading)) = shape.split_last().filter(|(last, _)| **last > 1) else {
        return Ok(x);
    };
    let stretches = g.reshape(x, &[leading, &[last / (2 * width), 2 * width]].concat())?;
    let half = g.slice_axis(stretches, shape.len(), side * width, 1, width)?;
    g.reshape(half, &[leading, &[last / 2]].concat())
}

/// The operands as halves, if the op joins them along their last axis, as `rotate_half` does.
fn side_by_side(g: &Graph, op: &Op, operands: &[Value]) -> Option<Halves> {
    let (&[a, b], &Op::Concat { axis }) = (operands, op) else { return None };
    let fits = g.ty(a) == g.ty(b) && axis + 1 == g.ty(a).rank() && axis + 3 <= TensorType::MAX_RANK;
    fits.then(|| Halves { parts: [a, b], width: g.shape(a)[axis] })
}

fn joined(g: &mut Graph, Halves { parts, width }: Halves) -> Result<Value, TypeError> {
    let shape = g.shape(parts[0]).to_vec();
    let (&last, leading) = shape.split_last().expect("it has halves");
    let in_stretches =
        if last == width { shape.clone() } else { [leading, &[last / width, width]].concat() };
    let [first, second] = parts.map(|part| g.reshape(part, &in_stretches));
    let both = g.add(Op::Concat { axis: in_stretches.len() - 1 }, &[first?, second?])?;
    g.reshape(both, &[leading, &[2 * last]].concat())
}
