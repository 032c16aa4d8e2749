//! Which elements of each value the results depend on, where a count decides that at run time.
//!
//! `select(position < count, x, fill)` needs no element of `x` from the count on. Nor does it need those
//! that only lead to them, so the condition travels back through the ops, as long as all readers share it.

use std::collections::HashMap;

use graphshot_ir::{Binary, DType, Graph, Node, Op, Value, Window};

use super::Constants;
use crate::index::{Condition, Index, MOST_COUNT, Variable, maps};

/// A condition with divisions that nest deeper is forgotten.
const MAX_DEPTH: usize = 4;
const MAX_MASK_OPS: usize = 32;

pub struct Needed {
    /// In terms of the value's axes and of [`Variable::Count`]. Where one fails, any number will do.
    conditions: HashMap<Value, Condition>,
    /// The i32 values of one element that those variables stand for.
    pub counts: Vec<Value>,
}

impl Needed {
    pub fn new(graph: &Graph, constants: &Constants) -> Self {
        let whole = graph.outputs().iter().map(|port| (port.value, Condition::ALWAYS));
        let mut needed = Self { conditions: whole.collect(), counts: Vec::new() };
        for node in graph.nodes().iter().rev() {
            for (nth, &x) in node.operands.iter().enumerate() {
                let mut wanted = needed.of(node.results[0]).clone();
                if node.op == Op::Select && nth == 1 {
                    let mask = needed.mask(graph, constants, node);
                    wanted = overruled(wanted, &mask, graph.ty(node.results[0]).rank());
                }
                let wanted = in_operand(graph, node, nth, &wanted);
                let by_any = needed.conditions.get(&x).map(|others| others.either(&wanted));
                needed.conditions.insert(x, by_any.unwrap_or(wanted));
            }
        }
        needed.conditions.retain(|_, condition| *condition != Condition::ALWAYS);
        needed
    }

    pub fn of(&self, value: Value) -> &Condition {
        self.conditions.get(&value).unwrap_or(const { &Condition::ALWAYS })
    }

    /// What must hold at a point of a `select` for its mask to be true.
    fn mask(&mut self, graph: &Graph, constants: &Constants, select: &Node) -> Condition {
        let point = maps::axis_variables(graph.shape(select.results[0]));
        let (mut all, mut pending) = (Condition::ALWAYS, vec![(select.operands[0], point)]);
        for _ in 0..MAX_MASK_OPS {
            let Some((mask, point)) = pending.pop() else { break };
            let Some(Node { op, operands, .. }) = graph.producer(mask) else { continue };
            let point = maps::broadcast(&point, graph.shape(mask));
            match (op, &operands[..]) {
                (Op::Binary(Binary::And), &[a, b]) => {
                    pending.extend([(a, point.clone()), (b, point)])
                }
                (Op::Binary(Binary::Lt), &[ramp, count]) => {
                    let is_count = !constants.contains(count)
                        && (graph.dtype(count), graph.ty(count).elements()) == (DType::I32, 1);
                    if is_count
                        && constants.contains(ramp)
                        && let Some(position) = constants.facts(ramp).on_ramp(&point)
                        && position.bounds().1 < MOST_COUNT as i64
                    {
                        all = all.and(&Condition::below(&(position - self.count(count)), 0));
                    }
                }
                (op, &[x]) if op.is_view() => {
                    pending.push((x, maps::operand_point(op, &point, graph.shape(x))));
                }
                _ => {}
            }
        }
        all
    }

    fn count(&mut self, count: Value) -> Index {
        let known = self.counts.iter().position(|&known| known == count);
        self.counts.extend(known.is_none().then_some(count));
        Index::variable(Variable::Count(known.unwrap_or(self.counts.len() - 1)), MOST_COUNT + 1)
    }
}

/// Both conditions, but of the later ops' only what the mask is silent on, or they would pile up.
fn overruled(later: Condition, mask: &Condition, rank: usize) -> Condition {
    let moves = |index: &Index, axis| index.pace(Variable::Axis(axis)) > 0.0;
    let is_alike = |a: &Index, b: &Index| (0..rank).all(|axis| moves(a, axis) == moves(b, axis));
    later.filtered(|index| !mask.indices().iter().any(|own| is_alike(own, index))).and(mask)
}

/// What holds for each element of an operand that some `wanted` element of the result reads.
fn in_operand(graph: &Graph, node: &Node, nth: usize, wanted: &Condition) -> Condition {
    let rank = graph.ty(node.operands[nth]).rank();
    let reader = (*wanted != Condition::ALWAYS).then(|| readers(graph, node, nth)).flatten();
    let is_kept = |variable| matches!(variable, Variable::Axis(axis) if axis < rank);
    let wanted = reader.map_or(Condition::ALWAYS, |reader| wanted.at(&reader).relaxed(&is_kept));
    wanted.filtered(|index| index.depth() <= MAX_DEPTH)
}

/// The points of the result that read a point of an operand. They range over the axes past its own.
/// An operand that is checked, or that may be read from anywhere, has none.
fn readers(graph: &Graph, node: &Node, nth: usize) -> Option<Vec<Index>> {
    let (from, to) = (graph.shape(node.operands[nth]), graph.shape(node.results[0]));
    let mut point = maps::axis_variables(from);
    let any = |axis: usize, extent| Index::variable(Variable::Axis(from.len() + axis), extent);
    let spread = |point: &[Index]| {
        let own =
            |axis: usize| (axis + from.len()).checked_sub(to.len()).filter(|&at| from[at] > 1);
        let coordinate = |axis| own(axis).map_or(any(axis, to[axis]), |at| point[at].clone());
        Vec::from_iter((0..to.len()).map(coordinate))
    };
    let slide = |point: &mut [Index], taps: &[usize], window: &Window| {
        for (at, position) in point[2..].iter_mut().enumerate() {
            let reach = any(at + 2, taps[at]) * window.dilations[at];
            *position =
                (position.clone() + window.before[at] - reach).div_rem(window.strides[at]).0;
        }
    };
    match (&node.op, nth) {
        (Op::WrapIndex { .. } | Op::Assert(_), _) => return None,
        (op, _) if op.is_elementwise() || matches!(op, Op::Broadcast { .. }) => {
            point = spread(&point)
        }
        (Op::Reshape { .. }, _) => point = maps::reshape(&point, from, to),
        (Op::Transpose { order }, _) => point = order.iter().map(|&at| point[at].clone()).collect(),
        (Op::Slice { starts, steps, .. }, _) => {
            for ((position, &start), step) in point.iter_mut().zip(starts).zip(steps) {
                let distance = (position.clone() - start) * step.signum() as i64;
                *position = distance.div_rem(step.unsigned_abs()).0;
            }
        }
        (Op::Pad { before, .. }, 0) => {
            point = point.into_iter().zip(before).map(|(position, &n)| position + n).collect();
        }
        (&Op::Concat { axis }, _) => {
            let start: usize = node.operands[..nth].iter().map(|&x| graph.shape(x)[axis]).sum();
            point[axis] = point[axis].clone() + start;
        }
        (&Op::Gather { axis }, 0) => {
            let indices = axis..axis + graph.ty(node.operands[1]).rank();
            point.splice(axis..=axis, indices.map(|axis| any(axis, to[axis])));
        }
        (Op::Reduce { axes, .. }, _) => axes.iter().for_each(|&axis| point[axis] = Index::ZERO),
        (&(Op::Scan { axis, .. } | Op::ArgSort { axis, .. }), _) => {
            point[axis] = any(axis, to[axis])
        }
        (Op::MatMul, _) => {
            let other_side = to.len() - 1 - nth;
            point = spread(&point);
            point[other_side] = any(other_side, to[other_side]);
        }
        (Op::Conv { window, .. }, 0) => {
            slide(&mut point, &graph.shape(node.operands[1])[2..], window);
            point[1] = any(1, to[1]);
        }
        (Op::Pool { size, window, .. }, _) => slide(&mut point, size, window),
        _ => return None,
    }
    Some(point)
}
