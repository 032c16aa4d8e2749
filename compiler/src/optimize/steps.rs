//! Adds the values that fusion may want to store, and that the program has no name for.

mod sparse;

use std::collections::HashMap;

use graphshot_ir::{Graph, Op, Reduction, TypeError, Value};

use super::stretches::Level;
use crate::machine::Machine;
use crate::{Options, graphs};

#[derive(Clone, Copy)]
pub struct Terms {
    /// The most that one block sums while other multiprocessors idle.
    for_a_block: usize,
    /// The fewest that are worth a block.
    for_a_piece: usize,
}

const TERMS: Terms = Terms { for_a_block: 1 << 15, for_a_piece: 1 << 12 };
const TERMS_IN_A_BODY: Terms = Terms { for_a_block: 1 << 12, for_a_piece: 1 << 9 };
/// A concatenation of more parts is made from pieces of `PARTS_IN_A_PIECE`.
const MAX_PARTS: usize = 256;
const PARTS_IN_A_PIECE: usize = 64;

/// The same program, with long reductions and concatenations in steps, and with a view between each
/// input and a product that would prefer it in another layout or type.
pub fn add_steps(old: &Graph, level: Level, options: &Options, machine: &Machine) -> Graph {
    // In a loop's body, the second step of a reduction costs no kernel.
    let limits = if level == Level::Loop { TERMS_IN_A_BODY } else { TERMS };
    let narrows = options.precision.narrow().is_some();
    let (mut views, mut followers) = (HashMap::new(), sparse::Followers::default());
    graphs::translate(old, |new, node, operands| {
        let mut operands = operands.to_vec();
        for operand in &mut operands {
            let converts = match node.op {
                Op::Conv { .. } => true,
                Op::MatMul => narrows && new.dtype(*operand) == graphshot_ir::DType::F32,
                _ => false,
            };
            if converts && new.producer(*operand).is_none() {
                if !views.contains_key(operand) {
                    let shape = new.shape(*operand).to_vec();
                    views.insert(*operand, new.add(Op::Reshape { shape }, &[*operand])?);
                }
                *operand = views[operand];
            }
        }
        let follows_sparse = followers.note(old, node);
        let result = match &node.op {
            Op::Reduce { kind, axes } if follows_sparse => {
                sparse::by_blocks(new, (*kind, axes), operands[0], limits, machine)?
            }
            Op::Reduce { kind, axes } => reduce(new, *kind, operands[0], axes, limits, machine)?,
            Op::Concat { .. } => concat(new, &node.op, operands)?,
            op => new.add(op.clone(), &operands)?,
        };
        Ok(vec![result])
    })
}

fn concat(g: &mut Graph, op: &Op, mut parts: Vec<Value>) -> Result<Value, TypeError> {
    while parts.len() > MAX_PARTS {
        let pieces = parts.chunks(PARTS_IN_A_PIECE).map(|piece| g.add(op.clone(), piece));
        parts = pieces.collect::<Result<_, _>>()?;
    }
    g.add(op.clone(), &parts)
}

/// Reduces pieces of the longest axis first, where the whole would keep few blocks busy for long.
pub fn reduce(
    g: &mut Graph,
    kind: Reduction,
    x: Value,
    axes: &[usize],
    limits: Terms,
    machine: &Machine,
) -> Result<Value, TypeError> {
    let (shape, dtype) = (g.shape(x).to_vec(), g.dtype(x));
    let terms: usize = axes.iter().map(|&axis| shape[axis]).product();
    let results = g.ty(x).elements() / terms;
    // Unless the terms are neighbours in memory, a block needs some results that are.
    let is_rows = shape.len() < 4 && axes.contains(&shape.len().wrapping_sub(1));
    let side_by_side = if is_rows { 1 } else { results.min(16) };
    let blocks = results / side_by_side;
    let longest = axes.iter().copied().rev().max_by_key(|&axis| shape[axis]);
    let is_slow = blocks < machine.multiprocessors && terms * side_by_side > limits.for_a_block;
    let Some(axis) = longest.filter(|_| is_slow && shape.len() < 16) else {
        return g.add(Op::Reduce { kind, axes: axes.to_vec() }, &[x]);
    };

    let extent = shape[axis];
    let wanted =
        (4 * machine.multiprocessors / blocks).min(terms * side_by_side / limits.for_a_piece);
    let wanted = wanted.min(extent);
    let exact = (wanted.div_ceil(2)..=wanted).rev().find(|&count| extent.is_multiple_of(count));
    let length = exact.map_or(extent.div_ceil(wanted).next_multiple_of(8), |count| extent / count);
    let pieces = extent.div_ceil(length);

    let mut wide = g.cast(x, dtype.arithmetic())?;
    if pieces * length > extent {
        let fill = g.scalar(g.dtype(wide), kind.identity(dtype));
        let (before, mut after) = (vec![0; shape.len()], vec![0; shape.len()]);
        after[axis] = pieces * length - extent;
        wide = g.add(Op::Pad { before, after }, &[wide, fill])?;
    }
    let cut = g.reshape(wide, &[&shape[..axis], &[pieces, length], &shape[axis + 1..]].concat())?;
    let within = axes.iter().map(|&own| own + usize::from(own >= axis)).collect();
    let partial = g.add(Op::Reduce { kind, axes: within }, &[cut])?;
    let total = g.add(Op::Reduce { kind, axes: vec![axis] }, &[partial])?;
    let kept = (0..shape.len()).map(|own| if axes.contains(&own) { 1 } else { shape[own] });
    let total = g.reshape(total, &Vec::from_iter(kept))?;
    g.cast(total, dtype)
}
