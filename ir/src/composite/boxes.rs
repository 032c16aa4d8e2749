//! Non-maximum suppression, as a loop that keeps one box on each trip.
//!
//! It needs no sort and no table of pairs, and it ends when the boxes run out.

use super::{Expanded, common_shape, order, select_or};
use crate::Binary::{Add, And, Eq, Ge, Gt, Lt, Max, Min, Mul, Or, Sub};
use crate::infer::require;
use crate::{DType, Graph, Op, Reduction, Unary, Value};

/// The score of a box that is out of the running.
const GONE: f64 = f64::NEG_INFINITY;

pub(super) fn suppress(
    g: &mut Graph,
    boxes: Value,
    scores: Value,
    count: usize,
    overlap: f64,
    threshold: f64,
) -> Expanded<Vec<Value>> {
    let ([leading @ .., 4], scored @ [.., _]) = (g.shape(boxes), g.shape(scores)) else {
        return Err(String::from("it takes boxes [..., N, 4] and scores [..., N]").into());
    };
    require!(leading.last() == scored.last(), "it takes one score for each box");
    require!((0.0..=1.0).contains(&overlap), "the overlap must be from 0 to 1");
    let shape = common_shape([leading, scored])?;
    let axis = shape.len() - 1;
    let none = g.scalar(DType::I64, -1.0);
    let mut kept = g.broadcast(none, &[&shape[..axis], &[count]].concat())?;

    if count > 0 && !shape.contains(&0) {
        let passes = g.binary_scalar(Gt, scores, threshold)?;
        let scores = select_or(g, passes, scores, GONE)?;
        let boxes = g.broadcast(boxes, &[&shape[..], &[4]].concat())?;
        let starts = [g.scalar(DType::I64, 0.0), g.broadcast(scores, &shape)?, kept, boxes];
        let (mut body, mut inputs) = (Graph::new("nms"), starts);
        body.set_origin(g.origin().clone());
        for (input, name) in inputs.iter_mut().zip(["trip", "scores", "kept", "boxes"]) {
            *input = body.add_input(name, g.ty(*input).clone())?;
        }
        let outputs = keep_best(&mut body, inputs, overlap)?;
        for (output, name) in outputs.into_iter().zip(["condition", "trip", "scores", "kept"]) {
            body.add_output(name, output);
        }
        let operands = [&[g.scalar(DType::Bool, 1.0)], &starts[..]].concat();
        kept = g.add_node(Op::While { body: body.into(), limit: count }, &operands)?[2];
    }
    let is_box = g.binary_scalar(Ge, kept, 0.0)?;
    let ones = g.cast(is_box, DType::I64)?;
    let found = g.reduce(Reduction::Sum, ones, &[axis])?;
    Ok(vec![kept, g.reshape(found, &shape[..axis])?])
}

/// One trip. Returns whether to go on, and the next trip, scores and kept positions.
fn keep_best(
    g: &mut Graph,
    [trip, scores, kept, boxes]: [Value; 4],
    overlap: f64,
) -> Expanded<[Value; 4]> {
    let (shape, slots) = (g.shape(scores).to_vec(), g.shape(kept).to_vec());
    let axis = shape.len() - 1;
    let (best, peak) = (
        order::arg_extreme(g, scores, axis, true, false)?,
        g.reduce(Reduction::Max, scores, &[axis])?,
    );
    let (is_found, places) = (g.binary_scalar(Gt, peak, GONE)?, g.positions(&slots, axis)?);
    let is_place = g.binary(Eq, places, trip)?;
    let is_filled = g.binary(And, is_place, is_found)?;
    let kept = g.select(is_filled, best, kept)?;

    let (covered, positions) = (overlaps(g, boxes, best, overlap)?, g.positions(&shape, axis)?);
    let is_best = g.binary(Eq, positions, best)?;
    let (is_gone, gone) = (g.binary(Or, covered, is_best)?, g.scalar(g.dtype(scores), GONE));
    let scores = g.select(is_gone, gone, scores)?;

    let trip = g.binary_scalar(Add, trip, 1.0)?;
    let has_room = g.binary_scalar(Lt, trip, slots[axis] as f64)?;
    let any = if axis == 0 {
        is_found
    } else {
        g.reduce(Reduction::Max, is_found, &Vec::from_iter(0..axis))?
    };
    Ok([g.binary(And, has_room, any)?, trip, scores, kept])
}

/// Whether each box's intersection with the `best` is more than `overlap` of their union.
fn overlaps(g: &mut Graph, boxes: Value, best: Value, overlap: f64) -> Expanded {
    let last = g.shape(boxes).len() - 1;
    let mut lengths = |side: usize| -> Expanded<[Value; 3]> {
        let mut ends = |corner: usize| -> Expanded<[Value; 2]> {
            let all = g.slice_axis(boxes, last, side + 2 * corner, 1, 1)?;
            let all = g.reshape_axes(all, last..last + 1, &[])?;
            Ok([all, g.gather_elements(all, best, last - 1)?])
        };
        let ([a, best_a], [b, best_b]) = (ends(0)?, ends(1)?);
        let (low, best_low) = (g.binary(Min, a, b)?, g.binary(Min, best_a, best_b)?);
        let (high, best_high) = (g.binary(Max, a, b)?, g.binary(Max, best_a, best_b)?);
        let (start, end) = (g.binary(Max, low, best_low)?, g.binary(Min, high, best_high)?);
        let shared = g.binary(Sub, end, start)?;
        Ok([
            g.binary(Sub, high, low)?,
            g.binary(Sub, best_high, best_low)?,
            g.unary(Unary::Relu, shared)?,
        ])
    };
    let (widths, heights) = (lengths(0)?, lengths(1)?);
    let [own, other, shared] = [0, 1, 2].map(|at| g.binary(Mul, widths[at], heights[at]));
    let (both, shared) = (g.binary(Add, own?, other?)?, shared?);
    let union = g.binary(Sub, both, shared)?;
    let allowed = g.binary_scalar(Mul, union, overlap)?;
    Ok(g.binary(Gt, shared, allowed)?)
}
