//! Adds the values that kernels need or that fusion may want to store, and that the program has no
//! name for.

mod centred;
mod deep;
mod pairs;
mod reduce;
mod scan;
mod scatter;
mod sparse;

use std::collections::{HashMap, HashSet};

use graphshot_ir::{DType, Graph, Op, TypeError, Value};

use super::cut;
use super::stretches::Level;
use crate::analysis::{
    Product, Readers, comes_from_codes, find_attentions, find_pairs, foldable_values,
};
use crate::machine::Machine;
use crate::{Options, graphs};
use reduce::Splitter;

type Built = Result<Value, TypeError>;

/// A concatenation of more parts is made from pieces of `PARTS_IN_A_PIECE`.
const MAX_PARTS: usize = 256;
const PARTS_IN_A_PIECE: usize = 64;

/// The same program as kernels can run it: each scan fits a block, and each scatter's indices are
/// sorted.
pub fn add_needed_steps(old: &Graph) -> Graph {
    let (pixels, mut sorter) = (cut::pixels_of_images(old), scatter::Sorter::default());
    graphs::translate(old, |new, node, operands| {
        Ok(vec![match node.op {
            Op::Scan { kind, axis } => {
                let is_image = pixels.contains_key(&node.operands[0]);
                scan::in_blocks(new, kind, operands[0], axis, is_image)?
            }
            Op::Scatter { axis, combine } => {
                let [indices, updates] = sorter.sort(new, operands, axis, combine.is_some())?;
                new.add(node.op.clone(), &[operands[0], indices, updates])?
            }
            _ => new.add(node.op.clone(), operands)?,
        }])
    })
}

/// The same program, with long reductions, products and concatenations in steps, with short reductions within
/// pairs written out, and with a view between each input and a product that would prefer it in
/// another layout or type.
pub fn add_helpful_steps(old: &Graph, level: Level, options: &Options, machine: &Machine) -> Graph {
    let (splitter, narrows) = (Splitter::new(level, machine), options.precision.narrow().is_some());
    let (pairs, pixels) = (find_pairs(old), cut::pixels_of_images(old));
    let (mut views, mut followers) = (HashMap::new(), sparse::Followers::default());
    let is_constant = foldable_values(old);
    let attentions = find_attentions(old, &is_constant, &Readers::new(old), |_, _| true);
    let in_attention: HashSet<_> = attentions
        .into_iter()
        .flat_map(|(result, found)| found.inner.into_iter().chain([result]))
        .collect();
    let (mut images, mut splits) = (HashMap::new(), HashMap::new());
    graphs::translate(old, |new, node, operands| {
        images.extend(node.operands.iter().copied().zip(operands.iter().copied()));
        let (result, mut operands) = (node.results[0], operands.to_vec());
        for (side, operand) in operands.iter_mut().enumerate() {
            let converts = match node.op {
                Op::Conv { .. } => true,
                Op::MatMul => {
                    let transposes =
                        side == 1 && machine.has_wgmma && !in_attention.contains(&result);
                    (narrows || transposes) && new.dtype(*operand) == DType::F32
                }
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
        let (follows_sparse, x) = (followers.note(old, node), operands.first().copied());
        Ok(vec![match (&node.op, x) {
            (op, _) if in_attention.contains(&result) => new.add(op.clone(), &operands)?,
            (&Op::Reduce { kind, ref axes }, Some(x)) => {
                if pairs.contains(&result) {
                    pairs::reduce_written_out(new, kind, x, axes)?
                } else if follows_sparse {
                    sparse::by_blocks(new, (kind, axes), x, &splitter)?
                } else if let Some(sum) = centred::find(old, node)
                    && let Some(split) = splits.get(&sum.first_reduction)
                {
                    sum.in_one_pass(new, split, images[&sum.centre], old.ty(result), &splitter)?
                } else {
                    let pixels = pixels.get(&node.operands[0]).copied();
                    let (total, split) = splitter.reduce(new, kind, x, axes, pixels)?;
                    splits.extend(split.map(|split| (result, split)));
                    total
                }
            }
            (Op::MatMul, Some(x)) if pairs.contains(&result) => {
                pairs::product_written_out(new, x, operands[1])?
            }
            (Op::MatMul, Some(x))
                if let Some(product) = Product::of(old, result)
                    && !product.is_gemv(&is_constant)
                    && !comes_from_codes(old, product.right) =>
            {
                let ty = old.ty(result);
                let split = deep::in_pieces(new, &product, [x, operands[1]], ty, &splitter)?;
                split.map_or_else(|| new.add(Op::MatMul, &operands), Ok)?
            }
            (Op::Concat { .. }, _) => concat(new, &node.op, operands)?,
            (op, _) => new.add(op.clone(), &operands)?,
        }])
    })
}

fn concat(g: &mut Graph, op: &Op, mut parts: Vec<Value>) -> Built {
    while parts.len() > MAX_PARTS {
        let pieces = parts.chunks(PARTS_IN_A_PIECE).map(|piece| g.add(op.clone(), piece));
        parts = pieces.collect::<Result<_, _>>()?;
    }
    g.add(op.clone(), &parts)
}
