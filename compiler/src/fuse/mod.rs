//! Fusion: which kernel computes each value, and which values reach memory.
//!
//! A kernel is a group of values around an anchor. An elementwise op or an index map either joins
//! the group that computes its operand, as an epilogue, or floats: whichever kernels read it
//! compute it as they load.

mod concat;
mod cost;
mod grouping;
mod norms;
mod prepare;
mod siblings;
mod stores;

use std::collections::HashMap;

use graphshot_ir::{Graph, Value};

use crate::Options;
use crate::analysis::attention::Attention;
use crate::constants::Constants;
use crate::index::Index;
use crate::precision::Precisions;
pub use cost::of as instructions;
pub use norms::{Moment, fold as fold_norms, is_of_folded_norm, moment};
pub use prepare::{block_terms, prepare, prepare_within};

pub struct Fusion {
    /// Each after all that it reads.
    pub groups: Vec<Group>,
    /// By value: the group that it is a member of. Later groups load it.
    owners: Vec<Option<usize>>,
    /// The concatenations that are written in place, each with where it lies.
    pub concats: HashMap<Value, Placement>,
    /// The order of axes that a product wants its operand stored in, slowest first.
    pub wishes: HashMap<Value, Vec<usize>>,
    /// Whether the graph is a piece of a loop's body.
    pub in_body: bool,
}

pub struct Group {
    pub anchor: Anchor,
    /// The shape that the kernel ranges over.
    pub domain: Vec<usize>,
    /// In order. The first is the anchor's result, but for what a reduction reads.
    pub members: Vec<Member>,
    pub stores: Vec<Store>,
    /// What the kernel loads, and the constants that it uses.
    pub reads: Vec<Value>,
    /// Every value that the kernel computes, in order, floating ones too.
    pub computes: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Anchor {
    /// No neighbour could absorb the first member, for this reason.
    Map {
        reason: &'static str,
    },
    /// Any number of reductions over these axes of the domain.
    Reduce {
        axes: Vec<usize>,
    },
    Pool,
    /// The sum of these convolutions or matrix products.
    Product {
        segments: Vec<Value>,
    },
    Attention(Attention),
    /// A sparse product, and the first steps of reductions over its rows.
    Sparse,
    /// A scan, a sort or a scatter, which nothing can join.
    Serial,
}

pub struct Member {
    pub value: Value,
    /// Its element at each point of the domain, in terms of the domain's axes.
    pub point: Vec<Index>,
    /// Whether it varies along a reduction's axes.
    pub per_term: bool,
    /// Whether it reads other members, each at that member's own point.
    pub joined: bool,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub value: Value,
    pub destination: Destination,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Arena,
    Output(usize),
    Slot(Placement),
}

/// A place within a concatenation that has a buffer of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub host: Value,
    pub corner: Vec<usize>,
}

impl Fusion {
    pub fn new(
        graph: &Graph,
        constants: &Constants,
        precisions: &Precisions,
        options: &Options,
        in_body: bool,
    ) -> Self {
        let grouping = grouping::group(graph, constants, precisions, options.optimize, in_body);
        stores::decide(graph, constants, grouping)
    }

    /// The group that a value is a member of, unless it floats.
    pub fn owner(&self, value: Value) -> Option<usize> {
        self.owners[value.index()]
    }

    /// Whether a group finds a value in memory. It must be no constant.
    pub fn is_loaded(&self, graph: &Graph, value: Value, group: usize) -> bool {
        graph.producer(value).is_none()
            || self.concats.contains_key(&value)
            || self.owners[value.index()].is_some_and(|owner| owner < group)
    }
}

impl Group {
    pub fn member(&self, value: Value) -> Option<&Member> {
        self.members.iter().find(|member| member.value == value)
    }

    /// Whether it is a member that varies along a reduction's axes.
    pub fn is_per_term(&self, value: Value) -> bool {
        self.member(value).is_some_and(|member| member.per_term)
    }

    pub fn root(&self) -> Value {
        self.members[0].value
    }
}
