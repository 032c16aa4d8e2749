//! Finds what each group stores and reads, from the last group to the first.

use std::collections::{BTreeSet, HashMap, HashSet};

use graphshot_ir::Value;

use super::grouping::Grouping;
use super::{Anchor, Destination, Fused, Group, Multiplier, Store, concat};
use crate::analysis::user_kernel;
use crate::optimize::{Piece, is_update};

pub fn decide<'p>(piece: &'p Piece, grouping: Grouping) -> Fused<'p> {
    let (graph, in_body) = (&piece.graph, piece.is_in_loop());
    let Grouping { mut groups, owners, dequantized, in_place, copies, .. } = grouping;
    let assembly = concat::assemble(graph, &in_place);
    let mut store = |value: Value, destination| {
        let group = owners[value.index()].unwrap_or_else(|| copies[&value]);
        groups[group].stores.push(Store { value, destination });
    };
    let mut outputs = HashSet::new();
    for (index, port) in graph.outputs().iter().enumerate() {
        let is_in_place = outputs.insert(port.value) && in_place.contains_key(&port.value);
        if !is_in_place && graph.ty(port.value).elements() > 0 {
            store(port.value, Destination::Output(index));
        }
    }
    // Readers of an update find it in its output, so that a cache is not stored twice.
    let mut in_arena: HashSet<_> = outputs
        .iter()
        .copied()
        .filter(|&x| is_update(graph, x) || user_kernel(graph, x).is_some())
        .collect();
    // Readers of a part find it in its slot, unless that has an output's type and layout.
    for (value, placement) in assembly.slots {
        if !outputs.contains(&placement.host) {
            in_arena.insert(value);
        }
        store(value, Destination::Slot(placement));
    }

    let mut fusion = Fused {
        piece,
        groups,
        kernels: Vec::new(),
        owners,
        dequantized,
        concats: assembly.concats,
        wishes: HashMap::new(),
    };
    for group in (0..fusion.groups.len()).rev() {
        trace(&mut fusion, group);
        for value in fusion.groups[group].reads.clone() {
            // A body's output is read where it is, unless a product wants it in a layout of its own.
            let is_product = matches!(fusion.groups[group].anchor, Anchor::Product { .. });
            if in_body && outputs.contains(&value) && !is_product {
                continue;
            }
            if let Some(owner) = fusion.owners[value.index()].filter(|_| in_arena.insert(value)) {
                fusion.groups[owner].stores.push(Store { value, destination: Destination::Arena });
            }
        }
        for (value, order) in wishes(piece, &fusion.groups[group]) {
            let host = fusion.concats.get(&value).map_or(value, |placement| placement.host);
            fusion.wishes.insert(host, order);
        }
    }
    fusion
}

/// Follows a group's stores back to what it loads.
fn trace(fusion: &mut Fused, group: usize) {
    let Piece { graph, constants, .. } = fusion.piece;
    let (mut reads, mut computes) = (BTreeSet::new(), BTreeSet::new());
    let mut pending: Vec<_> = fusion.groups[group].stores.iter().map(|store| store.value).collect();
    if matches!(fusion.groups[group].anchor, Anchor::Attention(_)) && !pending.is_empty() {
        pending.extend(fusion.piece.visible_keys.get(&fusion.groups[group].root()));
    }
    while let Some(value) = pending.pop() {
        if constants.contains(value) || fusion.is_loaded(value, group) {
            reads.insert(value);
        } else if computes.insert(value) {
            pending.extend(graph.producer(value).iter().flat_map(|node| &node.operands));
        }
    }
    fusion.groups[group].reads = Vec::from_iter(reads);
    fusion.groups[group].computes = Vec::from_iter(computes);
}

fn wishes(piece: &Piece, group: &Group) -> Vec<(Value, Vec<usize>)> {
    if group.anchor == Anchor::User {
        let row_major = |&value: &Value| (value, (0..piece.graph.ty(value).rank()).collect());
        return group.reads.iter().chain(&group.computes).map(row_major).collect();
    }
    let Anchor::Product { segments } = &group.anchor else { return Vec::new() };
    let (graph, mut wishes) = (&piece.graph, Vec::new());
    for product in segments.iter().filter_map(|&segment| piece.product(segment)) {
        let rank = graph.shape(product.right).len();
        let is_wide =
            matches!(Multiplier::of(piece, &product), Multiplier::Tf32 | Multiplier::TripleTf32);
        match product.window {
            _ if !product.reuses_right() => {}
            Some(_) => wishes.push((product.right, product.axis_order(rank))),
            // wgmma takes a right operand of four bytes only with its depth last.
            None if is_wide && piece.machine.has_wgmma => {
                wishes.push((product.right, (0..rank - 2).chain([rank - 1, rank - 2]).collect()));
            }
            None => {}
        }
        if !product.has_few_channels() {
            wishes.push((product.left, product.axis_order(graph.shape(product.left).len())));
        }
    }
    wishes
}
