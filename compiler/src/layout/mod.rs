//! Layout: the buffer, strides and storage type of each value that reaches memory.

use graphshot_ir::Value;

use crate::element::{Buffer, Context, Evaluator, Homes, View, Write};
use crate::fuse::{Anchor, Destination, Fused, Group, Store};
use crate::index::{Index, Variable, maps};
use crate::optimize::is_update;

pub struct Placed<'p> {
    pub fused: &'p Fused<'p>,
    homes: Homes,
    pub kernels: Vec<PlacedKernel<'p>>,
    /// The size in bytes of each temporary buffer.
    pub temporaries: Vec<usize>,
}

pub struct PlacedKernel<'p> {
    pub groups: &'p [usize],
    pub traversal: Traversal,
    pub writes: Vec<Write>,
}

/// How a kernel passes over its domain. All its candidates agree on this, so tuning moves no value.
pub struct Traversal {
    /// The domain's axes, slowest first.
    pub order: Vec<usize>,
    /// Their order in the largest tensor that it loads, and the size of an element there.
    pub read_order: Vec<usize>,
    pub read_bytes: usize,
}

/// Takes the kernels in order, since each follows the memory that earlier ones have left.
pub fn place<'p>(fused: &'p Fused) -> Placed<'p> {
    let graph = &fused.piece.graph;
    let mut placed =
        Placed { fused, homes: Homes::new(), kernels: Vec::new(), temporaries: Vec::new() };
    for (index, port) in graph.inputs().iter().enumerate() {
        placed.homes.insert(port.value, placed.port(Buffer::Input(index), port.value));
    }
    for (index, port) in graph.outputs().iter().enumerate().rev() {
        if fused.concats.contains_key(&port.value) || is_update(graph, port.value) {
            placed.homes.insert(port.value, placed.port(Buffer::Output(index), port.value));
        }
    }
    for groups in &fused.kernels {
        let (traversal, last) = (placed.traversal(groups), &fused.groups[groups[groups.len() - 1]]);
        let writes = placed.place(last, &traversal.order);
        placed.kernels.push(PlacedKernel { groups, traversal, writes });
    }
    placed
}

impl Placed<'_> {
    pub fn context(&self, group: usize) -> Context<'_> {
        Context::new(self.fused, &self.homes, group)
    }

    fn traversal(&self, groups: &[usize]) -> Traversal {
        let cx = self.context(groups[0]);
        let (group, rank) = (cx.group(), cx.group().domain.len());
        let following = |(order, read_bytes): (Vec<usize>, usize)| Traversal {
            read_order: order.clone(),
            order,
            read_bytes,
        };
        let fixed = |order| following((order, 0));
        match (&group.anchor, cx.reduction()) {
            _ if groups.len() > 1 => fixed(maps::channels_last(rank)),
            (Anchor::Loop, _) => fixed(Vec::new()),
            (Anchor::Product { .. }, _) => {
                let product = cx.products()[0];
                let is_wished = |store: &Store| self.fused.wishes.contains_key(&store.value);
                // With no tile to hold them, the pixels that a filter reads many times set the order.
                let planar = Vec::from_iter(0..rank);
                let is_planar = product.window.is_some()
                    && product.is_thin()
                    && product.rows > group.domain[0]
                    && (product.channels == 1 || !group.stores.iter().any(is_wished))
                    && source_order(cx, &[product.left], cx.graph.shape(product.left)).0 == planar;
                fixed(if is_planar { planar } else { product.axis_order(rank) })
            }
            (
                Anchor::Sparse
                | Anchor::Sort { .. }
                | Anchor::Scatter
                | Anchor::Attention(_)
                | Anchor::User,
                _,
            ) => fixed((0..rank).collect()),
            (_, Some(node)) => {
                let x = node.operands[0];
                following(source_order(cx, &[x], cx.graph.shape(x)))
            }
            // A map follows what it writes, if that has its strides already.
            (_, None) => {
                let is_stored = |x: &Value| group.stores.iter().any(|store| store.value == *x);
                let roots = group.members.iter().filter(|member| !member.joined).map(|x| x.value);
                let roots =
                    Vec::from_iter(roots.filter(|x| group.computes.contains(x) || is_stored(x)));
                let read = following(source_order(cx, &roots, &group.domain));
                let settled = group.stores.iter().rev().find_map(|store| {
                    let strides = self.settled_strides(store)?;
                    let address = maps::dot(&group.member(store.value)?.point, &strides);
                    Some(maps::order_by_stride(&address, rank))
                });
                Traversal { order: settled.unwrap_or(read.order), ..read }
            }
        }
    }

    fn port(&self, buffer: Buffer, value: Value) -> View {
        let ty = self.fused.piece.graph.ty(value);
        View::dense(buffer, ty.dtype, &ty.shape, &Vec::from_iter(0..ty.rank()))
    }

    /// The strides that a store will have, unless it is free to follow its kernel.
    fn settled_strides(&self, store: &Store) -> Option<Vec<usize>> {
        let whole = match &store.destination {
            Destination::Output(index) => {
                return Some(self.port(Buffer::Output(*index), store.value).strides);
            }
            Destination::Arena | Destination::Shared => store.value,
            Destination::Slot(placement) => placement.host,
        };
        let wished =
            |order: &Vec<usize>| maps::strides_in(self.fused.piece.graph.shape(whole), order);
        let placed = self.homes.get(&whole).map(|view| view.strides.clone());
        placed.or_else(|| self.fused.wishes.get(&whole).map(wished))
    }

    /// Gives a group's stores their views. Its kernel walks the axes of its domain in `order`,
    /// slowest first, and a value that nothing else constrains is laid out to match.
    fn place(&mut self, group: &Group, order: &[usize]) -> Vec<Write> {
        const WALK: &str = "walk";
        let position = Index::named(WALK, group.domain.iter().product());
        let walk = maps::unravel_in(&position, &group.domain, order);
        let mut writes = Vec::new();
        for Store { value, destination } in &group.stores {
            let natural = match group.member(*value) {
                Some(member) => {
                    let point = Vec::from_iter(member.point.iter().map(|index| index.at(&walk)));
                    maps::order_by_pace(&point, &[Variable::Named(WALK)])
                }
                None => Vec::from_iter(0..self.fused.piece.graph.ty(*value).rank()),
            };
            let view = match destination {
                Destination::Output(index) => self.port(Buffer::Output(*index), *value),
                Destination::Arena | Destination::Shared => self.allocate(*value, &natural),
                Destination::Slot(placement) => self
                    .allocate(placement.host, &natural)
                    .part(&placement.corner, self.fused.piece.graph.shape(*value)),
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
            let order = self.fused.wishes.get(&value).map_or(natural, |wish| wish);
            let buffer = Buffer::Temporary(self.temporaries.len());
            let view = View::dense(
                buffer,
                self.fused.piece.precisions.storage_type(value),
                self.fused.piece.graph.shape(value),
                order,
            );
            self.temporaries.push(view.elements() * view.dtype.size());
            self.homes.insert(value, view);
        }
        self.homes[&value].clone()
    }
}

/// The order of a value's axes in the largest tensor that it is loaded from, and its element size.
fn source_order(cx: Context, values: &[Value], shape: &[usize]) -> (Vec<usize>, usize) {
    let (mut probe, point) = (Evaluator::new(cx), maps::axis_variables(shape));
    probe.enter(&point, &[]);
    let roots: Vec<_> = values.iter().map(|&value| probe.element(value, &point)).collect();
    match probe.dag.main_load(&roots, shape.len()) {
        Some((address, dtype)) => (maps::order_by_stride(address, shape.len()), dtype.size()),
        None => ((0..shape.len()).collect(), cx.graph.dtype(values[0]).size()),
    }
}
