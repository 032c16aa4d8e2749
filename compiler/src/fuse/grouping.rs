//! Puts each value in a group or lets it float, in one pass over the graph.
//!
//! A value may only join the latest group that it depends on, so groups stay in an order that runs.

mod body;
mod concat;
mod epilogue;
mod floating;
mod product;
mod prologue;
mod reduction;
mod sort;
mod sparse;
mod update;
mod user;

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Graph, Node, Op, Value};

use super::{Anchor, Group, Member};
use crate::analysis::{Constants, Readers};
use crate::index::maps;
use crate::optimize::Piece;

/// It bounds the size of a kernel.
const MAX_MEMBERS: usize = 512;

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
    pub dequantized: HashSet<Value>,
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
        dequantized: HashSet::new(),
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
    grouping.float_prologues();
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
            Op::Scatter { .. } if self.join_update(node) => {}
            Op::Scatter { .. } => _ = self.open(Anchor::Scatter, value),
            Op::Concat { .. } if self.is_only_an_update(value) => self.float(node),
            Op::Kernel { .. } => self.place_user_kernel(node),
            Op::Concat { .. } if self.suits_writing_in_place(node) => self.place_concat(node),
            _ if !self.enabled => self.materialize(value, "fusion is off"),
            _ if self.share_sums(node) || self.join_half(node) || self.join(node) => {}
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
            halves: None,
            updates: Vec::new(),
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
        self.add_member(group, Member::new(value, point, per_term));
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
        self.enabled
            && !matches!(anchor, Anchor::Scatter | Anchor::User)
            && members.len() < MAX_MEMBERS
    }
}
