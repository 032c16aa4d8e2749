//! Layout: the buffer, strides and storage type of each value that reaches memory.

mod pool;
mod view;

use std::collections::HashMap;

use graphshot_ir::{Graph, Value};

use crate::fuse::{Destination, Fusion, Group, Placement, Store};
use crate::index::{Index, Variable, maps};
use crate::precision::Precisions;
use crate::state;
pub use pool::{Pool, narrow_bits};
pub use view::{Buffer, View};

pub struct Layout<'g> {
    graph: &'g Graph,
    fusion: &'g Fusion,
    precisions: &'g Precisions,
    /// Where readers find each value.
    homes: HashMap<Value, View>,
    /// The size in bytes of each temporary buffer.
    pub temporaries: Vec<usize>,
}

/// A value that a kernel writes, and where.
#[derive(Clone, Debug)]
pub struct Write {
    pub value: Value,
    pub view: View,
}

impl<'g> Layout<'g> {
    pub fn new(graph: &'g Graph, fusion: &'g Fusion, precisions: &'g Precisions) -> Self {
        let mut layout =
            Self { graph, fusion, precisions, homes: HashMap::new(), temporaries: vec![] };
        for (index, port) in graph.inputs().iter().enumerate() {
            layout.homes.insert(port.value, layout.port(Buffer::Input(index), port.value));
        }
        for (index, port) in graph.outputs().iter().enumerate().rev() {
            if fusion.concats.contains_key(&port.value) || state::is_update(graph, index) {
                layout.homes.insert(port.value, layout.port(Buffer::Output(index), port.value));
            }
        }
        layout
    }

    fn port(&self, buffer: Buffer, value: Value) -> View {
        let ty = self.graph.ty(value);
        View::dense(buffer, ty.dtype, &ty.shape, &Vec::from_iter(0..ty.rank()))
    }

    /// Where a value is loaded from. The groups that write it must have been placed.
    pub fn home(&self, value: Value) -> View {
        match self.fusion.concats.get(&value) {
            Some(placement) => self.slot(placement, value),
            None => self.homes[&value].clone(),
        }
    }

    fn slot(&self, placement: &Placement, value: Value) -> View {
        self.homes[&placement.host].part(&placement.corner, self.graph.shape(value))
    }

    /// The strides that a store will have, unless it is free to follow its kernel.
    pub fn settled_strides(&self, store: &Store) -> Option<Vec<usize>> {
        let whole = match &store.destination {
            Destination::Output(index) => {
                return Some(self.port(Buffer::Output(*index), store.value).strides);
            }
            Destination::Arena => store.value,
            Destination::Slot(placement) => placement.host,
        };
        let wished = |order: &Vec<usize>| maps::strides_in(self.graph.shape(whole), order);
        let placed = self.homes.get(&whole).map(|view| view.strides.clone());
        placed.or_else(|| self.fusion.wishes.get(&whole).map(wished))
    }

    /// Gives a group's stores their views. Its kernel walks the axes of its domain in `order`,
    /// slowest first, and a value that nothing else constrains is laid out to match.
    pub fn place(&mut self, group: &Group, order: &[usize]) -> Vec<Write> {
        const WALK: &str = "walk";
        let position = Index::named(WALK, group.domain.iter().product());
        let walk = maps::unravel_in(&position, &group.domain, order);
        let mut writes = Vec::new();
        for Store { value, destination } in &group.stores {
            let member = group.member(*value).expect("only members are stored");
            let point: Vec<_> = member.point.iter().map(|index| index.at(&walk)).collect();
            let natural = maps::order_by_pace(&point, &[Variable::Named(WALK)]);
            let view = match destination {
                Destination::Output(index) => self.port(Buffer::Output(*index), *value),
                Destination::Arena => self.allocate(*value, &natural),
                Destination::Slot(placement) => {
                    self.allocate(placement.host, &natural);
                    self.slot(placement, *value)
                }
            };
            if matches!(view.buffer, Buffer::Temporary(_)) {
                self.homes.entry(*value).or_insert_with(|| view.clone());
            }
            writes.push(Write { value: *value, view });
        }
        // An output that is stored nowhere else is read where it is.
        for Write { value, view } in &writes {
            self.homes.entry(*value).or_insert_with(|| view.clone());
        }
        writes
    }

    fn allocate(&mut self, value: Value, natural: &[usize]) -> View {
        if !self.homes.contains_key(&value) {
            let order = self.fusion.wishes.get(&value).map_or(natural, |wish| wish);
            let buffer = Buffer::Temporary(self.temporaries.len());
            let view = View::dense(
                buffer,
                self.precisions.storage_type(value),
                self.graph.shape(value),
                order,
            );
            self.temporaries.push(view.elements() * view.dtype.size());
            self.homes.insert(value, view);
        }
        self.homes[&value].clone()
    }
}
