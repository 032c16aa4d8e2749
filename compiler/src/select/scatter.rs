//! The launches of a scatter, whose indices are sorted.
//!
//! After a copy of the data, each level combines the updates within pieces of a line. Updates for one
//! place may run on into the next piece, so each piece hands its last total to the next level.

use graphshot_ir::{Op, Reduction, Value};

use super::direct::{Share, Walk};
use crate::element::{Context, VECTOR_BYTES};
use crate::index::gcd;

const THREADS: usize = 256;
/// The most updates that a thread takes: of one line, and in all.
const MAX_RUN: usize = 8;
const MAX_HELD: usize = 32;
/// How many threads take neighbouring lines. The later levels have little to load, and longer pieces
/// make them fewer.
const FIRST_STRIDE: usize = 8;
const LATER_STRIDE: usize = 2;

pub struct Design {
    pub axis: usize,
    pub combine: Option<Reduction>,
    pub copy: Walk,
    /// The results of each are its pieces, of `parts * run` updates.
    pub levels: Vec<Walk>,
}

impl Design {
    pub fn of(cx: Context) -> Self {
        let node = cx.graph.producer(cx.group().root()).expect("an anchor is no input");
        let Op::Scatter { axis, combine } = node.op else {
            unreachable!("the anchor is a scatter")
        };
        let result = node.results[0];
        let (copy, mut levels) = (elementwise(cx, result, &cx.group().domain), Vec::new());
        let mut shape = cx.graph.shape(node.operands[2]).to_vec();
        if combine.is_none() || shape[axis] == 1 {
            return Self { axis, combine, copy, levels: vec![elementwise(cx, result, &shape)] };
        }
        let after: usize = shape[axis + 1..].iter().product();
        let lanes = gcd(after, most_lanes(cx, result));
        while shape[axis] > 1 {
            let widest = if levels.is_empty() { FIRST_STRIDE } else { LATER_STRIDE };
            let stride =
                if after > 1 { (after / lanes).next_power_of_two().clamp(2, widest) } else { 1 };
            let run = shape[axis].min(MAX_RUN).min(MAX_HELD / lanes);
            let parts = shape[axis].div_ceil(run).next_power_of_two().min(THREADS / stride);
            shape[axis] = shape[axis].div_ceil(parts * run);
            levels.push(walk(cx, &shape, lanes).with_parts(parts, run, stride));
        }
        Self { axis, combine, copy, levels }
    }
}

/// A walk over so many of a scatter's elements or updates.
pub fn elementwise(cx: Context, scatter: Value, shape: &[usize]) -> Walk {
    walk(cx, shape, gcd(shape.iter().product(), most_lanes(cx, scatter)))
}

fn most_lanes(cx: Context, scatter: Value) -> usize {
    (VECTOR_BYTES / cx.precisions.storage_type(scatter).size()).min(8)
}

fn walk(cx: Context, shape: &[usize], lanes: usize) -> Walk {
    let order = Vec::from_iter(0..shape.len());
    Walk::new(shape, &order, Share::Lanes(lanes), cx.machine.multiprocessors)
}
