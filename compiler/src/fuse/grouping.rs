//! Puts each value in a group or lets it float, in one pass over the graph.
//!
//! A value may only join the latest group that it depends on, so groups stay in an order that runs.

mod body;
mod concat;
mod floating;
mod reduction;
mod sort;
mod sparse;

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Binary, Graph, Node, Op, Value};

use super::{Anchor, Group, Member, cost};
use crate::analysis::{Attention, Constants, Product, Readers};
use crate::index::{Index, maps};
use crate::optimize::Piece;

/// It bounds the size of a kernel.
const MAX_MEMBERS: usize = 512;
/// It bounds the divisions in a member's position, which each later member builds on.
const MAX_INDEX_DEPTH: usize = 8;
/// A sum of so many products is not merged with another.
const ENOUGH_SEGMENTS: usize = 4;
/// About how many columns of a product share one load of its left operand, or rows of its right.
const TILE_SIDE: usize = 128;

pub struct Grouping<'g> {
    piece: &'g Piece<'g>,
    graph: &'g Graph,
    constants: &'g Constants,
    enabled: bool,
    in_body: bool,
    readers: Readers<'g>,
    /// What attention adds to its scores. Storing that could take memory quadratic in the length.
    masks: HashSet<Value>,
    /// By value: the latest group that it depends on.
    latest: Vec<Option<usize>>,
    pub groups: Vec<Group>,
    pub owners: Vec<Option<usize>>,
    /// The concatenations to write in place, with the number of parts that they come down to.
    pub in_place: HashMap<Value, usize>,
    /// The groups that copy inputs, constants and concatenations to where they are wanted.
    pub copies: HashMap<Value, usize>,
}

/// Unless the options say to optimize, each op is a kernel.
pub fn group<'g>(piece: &'g Piece) -> Grouping<'g> {
    let Piece { graph, constants, precisions, .. } = piece;
    let (enabled, in_body) = (piece.options.optimize, piece.is_in_loop());
    let count = graph.values().len();
    let mut attentions = precisions.attentions.clone();
    let outputs: Vec<_> = graph.outputs().iter().map(|port| port.value).collect();
    let inner: HashSet<_> = attentions.values().flat_map(|found| found.inner.clone()).collect();
    let needs_place =
        |node: &&Node| !constants.contains(node.results[0]) && !inner.contains(&node.results[0]);
    let mut grouping = Grouping {
        piece,
        graph,
        constants,
        enabled,
        in_body,
        readers: Readers::new(graph),
        masks: HashSet::new(),
        latest: vec![None; count],
        groups: Vec::new(),
        owners: vec![None; count],
        in_place: HashMap::new(),
        copies: HashMap::new(),
    };
    let is_output: HashSet<_> = outputs.iter().collect();
    for attention in attentions.values() {
        grouping.masks.extend(attention.side_operands(graph));
    }
    for node in graph.nodes().iter().filter(needs_place) {
        match attentions.remove(&node.results[0]) {
            Some(attention) => grouping.place_attention(attention, node.results[0]),
            None => grouping.place(node),
        }
        if is_output.contains(&node.results[0]) && !in_body {
            grouping.store_output(node.results[0]);
        }
    }
    if in_body {
        grouping.place_outputs(&outputs);
    }
    let mut seen = HashSet::new();
    for &value in outputs.iter().filter(|&&value| graph.ty(value).elements() > 0) {
        // A concatenation is written straight to the first output that it is.
        if !(seen.insert(value) && grouping.in_place.contains_key(&value)) {
            grouping.give_writer(value, "it is an output");
        }
    }
    grouping
}

impl Grouping<'_> {
    fn place(&mut self, node: &Node) {
        let value = node.results[0];
        match &node.op {
            Op::Conv { .. } | Op::MatMul => self.place_product(value),
            Op::SparseMatMul(_) => self.place_sparse(node),
            Op::Reduce { .. } if self.join_blocks(node) => {}
            Op::Reduce { axes, .. } => self.place_reduction(node, axes),
            Op::Scan { axis, .. } => self.place_reduction(node, &[*axis]),
            Op::Pool { size, .. } => {
                let taps = size.iter().fold(1usize, |taps, &side| taps.saturating_mul(side));
                self.read(node.operands[0], self.elements(value).saturating_mul(taps), 0);
                self.open(Anchor::Pool, value);
            }
            Op::ArgSort { .. } | Op::Slice { .. } if self.place_sort(node) => {}
            Op::Scatter { .. } => _ = self.open(Anchor::Scatter, value),
            Op::Concat { .. } if self.suits_writing_in_place(node) => self.place_concat(node),
            _ if !self.enabled => self.materialize(value, "fusion is off"),
            _ if self.share_sums(node) || self.join(node) => {}
            _ => self.float(node),
        }
    }

    fn elements(&self, value: Value) -> usize {
        self.graph.ty(value).elements()
    }

    fn is_floating(&self, value: Value) -> bool {
        self.owners[value.index()].is_none()
            && self.graph.producer(value).is_some()
            && !self.constants.contains(value)
            && !self.in_place.contains_key(&value)
    }

    fn latest_of(&self, values: &[Value]) -> Option<usize> {
        values.iter().filter_map(|value| self.latest[value.index()]).max()
    }

    /// Starts a group over a value's own shape.
    fn open(&mut self, anchor: Anchor, value: Value) -> usize {
        let group = self.open_empty(anchor, self.graph.shape(value));
        self.adopt(group, value);
        group
    }

    fn open_empty(&mut self, anchor: Anchor, domain: &[usize]) -> usize {
        self.groups.push(Group {
            anchor,
            domain: domain.to_vec(),
            members: Vec::new(),
            stores: Vec::new(),
            reads: Vec::new(),
            computes: Vec::new(),
        });
        self.groups.len() - 1
    }

    /// Adds a value of the domain's shape that reads no member.
    fn adopt(&mut self, group: usize, value: Value) {
        let point = maps::axis_variables(self.graph.shape(value));
        let per_term = matches!(self.groups[group].anchor, Anchor::Reduce { .. });
        self.add_member(group, Member { value, point, per_term, joined: false });
    }

    fn add_member(&mut self, group: usize, member: Member) {
        if self.is_floating(member.value) {
            self.owners[member.value.index()] = Some(group);
            self.latest[member.value.index()] = Some(group);
        } else {
            self.copies.insert(member.value, group);
        }
        self.groups[group].members.push(member);
    }

    fn materialize(&mut self, value: Value, reason: &'static str) {
        self.open(Anchor::Map { reason }, value);
    }

    /// Sees that some group can store the value.
    fn give_writer(&mut self, value: Value, reason: &'static str) {
        if self.owners[value.index()].is_none() && !self.copies.contains_key(&value) {
            self.materialize(value, reason);
        }
    }

    /// Outputs of one shape that follow each other share a kernel, and so their loads.
    fn store_output(&mut self, value: Value) {
        if !self.is_floating(value) {
            return;
        }
        match self.last_group_over(self.graph.shape(value), value) {
            Some(last) if matches!(self.groups[last].anchor, Anchor::Map { .. }) => {
                self.adopt(last, value);
            }
            _ => self.materialize(value, "it is an output"),
        }
    }

    /// The last group, if it has this domain and room, and `value` is independent of it.
    fn last_group_over(&self, domain: &[usize], value: Value) -> Option<usize> {
        let last = self.groups.len().checked_sub(1)?;
        let fits = self.groups[last].domain == domain && self.has_room(last);
        (fits && self.latest[value.index()] < Some(last)).then_some(last)
    }

    fn has_room(&self, group: usize) -> bool {
        let Group { anchor, members, .. } = &self.groups[group];
        self.enabled && *anchor != Anchor::Scatter && members.len() < MAX_MEMBERS
    }

    fn place_attention(&mut self, attention: Attention, value: Value) {
        let blocks_of_queries =
            self.graph.shape(value).iter().rev().nth(1).map_or(1, |rows| rows.div_ceil(TILE_SIDE));
        for operand in [attention.keys, attention.values] {
            self.read(operand, self.elements(operand).saturating_mul(blocks_of_queries), 0);
        }
        self.open(Anchor::Attention(attention), value);
    }

    fn place_product(&mut self, value: Value) {
        let product = Product::of(self.graph, value).expect("the op is a product");
        let terms = product.batch.saturating_mul(product.depth());
        let shared_by = if product.is_thin() { 8 } else { TILE_SIDE };
        // Only an operand that could be copied if it were stored loses anything by floating.
        let could_be_copied = !product.is_thin() && !product.has_few_channels();
        let extra_cost = if could_be_copied { cost::THROUGH_REGISTERS } else { 0 };
        let reads = |side: usize, other: usize| {
            terms.saturating_mul(side).saturating_mul(other.div_ceil(shared_by))
        };
        self.read(product.left, reads(product.rows, product.columns), extra_cost);
        self.read(product.right, reads(product.columns, product.rows), extra_cost);
        self.open(Anchor::Product { segments: vec![value] }, value);
    }

    /// Makes the sum of two products one product, with both their depths.
    fn share_sums(&mut self, node: &Node) -> bool {
        let (Op::Binary(Binary::Add), &[a, b]) = (&node.op, &node.operands[..]) else {
            return false;
        };
        let alone = |value: Value| {
            let group = self.owners[value.index()]?;
            let Anchor::Product { segments } = &self.groups[group].anchor else { return None };
            let is_alone = self.readers.count(value) == 1 && self.groups[group].root() == value;
            let first = Product::of(self.graph, segments[0])?;
            (is_alone && segments.len() < ENOUGH_SEGMENTS).then(|| (group, first, segments.clone()))
        };
        let (Some(a), Some(b)) = (alone(a), alone(b)) else { return false };
        let precision = |product: &Product| self.piece.precisions.of_product(product.result);
        if !a.1.can_share_sums_with(&b.1) || precision(&a.1) != precision(&b.1) {
            return false;
        }
        let (earlier, later) = (a.0.min(b.0), a.0.max(b.0));
        node.operands.iter().for_each(|operand| self.owners[operand.index()] = None);
        self.groups[earlier].members.clear();
        self.groups[later].members.clear();
        self.groups[later].anchor = Anchor::Product { segments: [a.2, b.2].concat() };
        self.adopt(later, node.results[0]);
        true
    }

    /// Makes an op part of the epilogue of the latest group that it depends on, if it can be.
    fn join(&mut self, node: &Node) -> bool {
        let Some(group) = self.latest_of(&node.operands).filter(|&group| self.has_room(group))
        else {
            return false;
        };
        let reduces = matches!(self.groups[group].anchor, Anchor::Reduce { .. } | Anchor::Sparse);
        if (!reduces && self.is_left_to_reduction(node))
            || self.piece.pairs.contains(&node.results[0])
            || self.would_check_padding(node, group)
        {
            return false;
        }
        let Some(member) = self.member_for(node, group) else { return false };
        self.add_member(group, member);
        true
    }

    fn member_for(&self, node: &Node, group: usize) -> Option<Member> {
        let (graph, value) = (self.graph, node.results[0]);
        let (shape, domain) = (graph.shape(value), &self.groups[group].domain);
        let inside = node.operands.iter().filter(|x| self.latest[x.index()] == Some(group));
        let inside: Vec<_> =
            inside.map(|&x| self.groups[group].member(x)).collect::<Option<_>>()?;
        let first = inside[0];
        let (point, per_term): (Vec<Index>, _) = match &node.op {
            Op::Reshape { .. } => {
                (maps::reshape(&first.point, graph.shape(first.value), shape), first.per_term)
            }
            Op::Transpose { order } => {
                (order.iter().map(|&axis| first.point[axis].clone()).collect(), first.per_term)
            }
            Op::Gather { .. } if self.gathers_by_rank(node, group) => {
                (maps::reshape(&first.point, graph.shape(first.value), shape), false)
            }
            op if op.is_elementwise() || matches!(op, Op::Broadcast { .. }) => {
                let full = inside.iter().find(|x| self.elements(x.value) == self.elements(value));
                let (point, per_term) = match full {
                    Some(x) => (maps::reshape(&x.point, graph.shape(x.value), shape), x.per_term),
                    None if self.elements(value) == domain.iter().product::<usize>() => {
                        (maps::reshape(&maps::axis_variables(domain), domain, shape), true)
                    }
                    None => return None,
                };
                let in_step =
                    |x: &&Member| maps::broadcast(&point, graph.shape(x.value)) == x.point;
                if !inside.iter().all(in_step) {
                    return None;
                }
                (point, per_term || inside.iter().any(|x| x.per_term))
            }
            _ => return None,
        };
        let is_shallow = point.iter().all(|index| index.depth() <= MAX_INDEX_DEPTH);
        is_shallow.then_some(Member { value, point, per_term, joined: true })
    }
}
