//! Where the parts of concatenations are written.
//!
//! A concatenation that is a part of another, or has the first parts of another, lies inside it.
//! So the growing feature maps of a dense block are one buffer, which each layer adds to.

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Graph, Op, Value};

use super::Placement;

#[derive(Default)]
pub struct Assembly {
    pub concats: HashMap<Value, Placement>,
    /// Each write of a part that is no such concatenation itself.
    pub slots: Vec<(Value, Placement)>,
}

pub fn assemble(graph: &Graph, in_place: &HashMap<Value, usize>) -> Assembly {
    let parts = |concat: Value| match graph.producer(concat) {
        Some(node) if let Op::Concat { axis } = node.op => (axis, &node.operands[..]),
        _ => unreachable!("only concatenations are written in place"),
    };
    let all: Vec<_> = graph.values().filter(|value| in_place.contains_key(value)).collect();
    let by_parts: HashMap<_, _> = all.iter().map(|&concat| (parts(concat), concat)).collect();
    let outputs: HashSet<_> = graph.outputs().iter().map(|port| port.value).collect();

    let mut assembly = Assembly::default();
    for &host in all.iter().rev() {
        if assembly.concats.contains_key(&host) {
            continue;
        }
        let mut pending = vec![(host, vec![0; graph.shape(host).len()])];
        while let Some((value, mut corner)) = pending.pop() {
            let here = Placement { host, corner: corner.clone() };
            if !in_place.contains_key(&value) {
                assembly.slots.push((value, here));
                continue;
            }
            let (axis, parts) = parts(value);
            let prefixes =
                (1..parts.len()).filter_map(|count| by_parts.get(&(axis, &parts[..count])));
            for &guest in prefixes.chain([&value]) {
                if guest == host || !outputs.contains(&guest) {
                    assembly.concats.entry(guest).or_insert_with(|| here.clone());
                }
            }
            for &part in parts {
                pending.push((part, corner.clone()));
                corner[axis] += graph.shape(part)[axis];
            }
        }
    }
    assembly
}
