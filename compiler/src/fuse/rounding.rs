//! A graph that rounds wherever its kernels do, so that the interpreter predicts the GPU.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use graphshot_ir::{DType, Graph, Op, Value};

use super::{Anchor, Destination, Fused, Multiplier};
use crate::analysis::Product;
use crate::optimize::Piece;
use crate::{Precision, graphs};

pub fn rounded(fusion: &Fused) -> Graph {
    let Piece { graph, constants, options, .. } = fusion.piece;
    let overflows = fusion.piece.overflows();
    let (stored, factors) = (stored_narrow(fusion), narrowed_factors(fusion));

    let dtype = options.precision.narrow().unwrap_or(DType::F32);
    let mut narrowed = HashMap::new();
    graphs::translate(graph, |new, node, images| {
        let (result, mut images) = (node.results[0], images.to_vec());
        for (&operand, image) in node.operands.iter().zip(&mut images) {
            // Within the kernel that computes a value, it is not yet rounded.
            let is_loaded = fusion.owner(result).is_none_or(|g| fusion.is_loaded(operand, g));
            let is_part = fusion.concats.contains_key(&result);
            let rounds = (stored.contains(&operand) && is_loaded && !is_part)
                || factors.contains(&(result, operand));
            if rounds && !narrowed.contains_key(&operand) {
                let is_checked = options.overflow_check && !constants.contains(operand);
                let overflow = is_checked.then(|| Arc::new(overflows.of(&[operand])));
                narrowed.insert(operand, new.add(Op::Narrow { dtype, overflow }, &[*image])?);
            }
            if rounds {
                *image = narrowed[&operand];
            }
        }
        new.add_node(node.op.clone(), &images)
    })
}

/// The values that later kernels find in fewer bits than they are declared in.
fn stored_narrow(fusion: &Fused) -> HashSet<Value> {
    let Piece { graph, precisions, .. } = fusion.piece;
    let stores = fusion.groups.iter().flat_map(|group| &group.stores);
    let in_buffers = stores.filter_map(|store| match &store.destination {
        Destination::Output(_) => None,
        Destination::Arena | Destination::Shared => Some((store.value, None)),
        Destination::Slot(placement) => Some((store.value, Some(placement.host))),
    });
    let concats = fusion.concats.iter().map(|(&value, placement)| (value, Some(placement.host)));
    let outputs: HashSet<_> = graph.outputs().iter().map(|port| port.value).collect();
    let is_narrow = |&(value, host): &(Value, Option<Value>)| {
        graph.producer(value).is_some()
            && host.is_none_or(|host| !outputs.contains(&host))
            && precisions.storage_type(host.unwrap_or(value)) != graph.dtype(value)
    };
    in_buffers.chain(concats).filter(is_narrow).map(|(value, _)| value).collect()
}

/// The operands that are rounded on their way into a product, each after its reader's result.
fn narrowed_factors(fusion: &Fused) -> HashSet<(Value, Value)> {
    let Piece { graph, constants, precisions, .. } = fusion.piece;
    let mut factors = HashSet::new();
    for group in fusion.groups.iter().filter(|group| !group.stores.is_empty()) {
        match &group.anchor {
            Anchor::Product { segments } => {
                for product in segments.iter().filter_map(|&result| fusion.piece.product(result)) {
                    let Product { result, left, right, .. } = product;
                    let precision = precisions.of_product(result);
                    let is_tiled = group.is_gemv(fusion.piece) || !product.is_thin();
                    if is_tiled && Multiplier::of(fusion.piece, &product).rounds() {
                        factors.extend([(result, left), (result, right)]);
                    } else if precision.narrow().is_some() && constants.contains(right) {
                        factors.insert((result, right));
                    }
                }
            }
            Anchor::Attention(attention)
                if precisions.of_product(group.root()) != Precision::F32 =>
            {
                let rounded =
                    [attention.queries, attention.keys, attention.powers, attention.values];
                let results = attention.inner.iter().copied().chain([group.root()]);
                let nodes = results.filter_map(|result| graph.producer(result));
                // The softmax's sum is of the powers as they were.
                for node in nodes.filter(|node| !matches!(node.op, Op::Reduce { .. })) {
                    let operands = node.operands.iter().filter(|x| rounded.contains(x));
                    factors.extend(operands.map(|&operand| (node.results[0], operand)));
                }
            }
            _ => {}
        }
    }
    for (&gather, &product) in &fusion.piece.tied_tables {
        let table = graph.producer(gather).map(|node| (gather, node.operands[0]));
        factors.extend(table.filter(|_| precisions.of_product(product).narrow().is_some()));
    }
    factors.retain(|&(_, operand)| graph.dtype(operand) == DType::F32);
    factors
}
