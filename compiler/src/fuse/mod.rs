//! Fusion: which kernel computes each value, and which values reach memory.
//!
//! A kernel is a group of values around an anchor. An elementwise op or an index map either joins
//! the group that computes its operand, as an epilogue, or floats: whichever kernels read it
//! compute it as they load.

mod concat;
mod cost;
mod group;
mod grouping;
mod multiplier;
pub mod patch;
mod rounding;
mod stores;

use std::collections::{BTreeMap, HashMap, HashSet};

use graphshot_ir::Value;

use crate::Error;
use crate::analysis::Attention;
use crate::graphs::limits;
use crate::index::{Condition, Index};
use crate::optimize::Piece;
pub use group::GroupRef;
pub use multiplier::Multiplier;
pub use rounding::rounded;

pub struct Fused<'p> {
    pub piece: &'p Piece<'p>,
    /// Each after all that it reads.
    pub groups: Vec<Group>,
    /// The groups of each kernel, in order. Only [a chain of layers](patch) has several.
    pub kernels: Vec<Vec<usize>>,
    /// By value: the group that it is a member of. Later groups load it.
    owners: Vec<Option<usize>>,
    /// The members that only make numbers of their group's bytes. Later groups load those bytes instead.
    dequantized: HashSet<Value>,
    /// The concatenations that are written in place, each with where it lies.
    pub concats: HashMap<Value, Placement>,
    /// The order of axes that a product wants its operand stored in, slowest first.
    pub wishes: HashMap<Value, Vec<usize>>,
}

pub struct Group {
    pub anchor: Anchor,
    /// The shape that the kernel ranges over.
    pub domain: Vec<usize>,
    /// In order. The first is the anchor's result, but for what a reduction reads.
    pub members: Vec<Member>,
    /// The even and the odd columns of a product, if its epilogue starts from those. It then runs once
    /// for each pair of columns.
    pub halves: Option<[Value; 2]>,
    /// The scatters that the kernel makes as it stores. They are no members, so nothing joins them.
    pub updates: Vec<Update>,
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
    /// Any number of reductions and scans over these axes of the domain.
    Reduce {
        axes: Vec<usize>,
    },
    Pool,
    /// The sum of these convolutions or matrix products. In a GEMV, reductions along the left operand's
    /// rows may float, as those of a norm do.
    Product {
        segments: Vec<Value>,
    },
    Attention(Attention),
    /// A sparse product, and the first steps of reductions over its rows.
    Sparse,
    /// The first member is this `argsort`, or the start of it along its axis, as in a top-k.
    Sort {
        order: Value,
    },
    /// Nothing can join it.
    Scatter,
    /// The members are results of one launch of a user's kernel, and nothing else can join it.
    User,
    /// A whole piece that is a [resident loop](crate::optimize::resident). It has no members.
    Loop,
}

pub struct Member {
    pub value: Value,
    /// Its element at each point of the domain, in terms of the domain's axes.
    pub point: Vec<Index>,
    /// Where in the domain it has an element. Only a slice leaves some of the domain out.
    pub extent: Condition,
    /// Whether it varies along a reduction's axes.
    pub per_term: bool,
    /// Whether it reads other members, each at that member's own point.
    pub joined: bool,
}

/// A scatter with a place for each of its updates, such as the write of a cache's new row.
pub struct Update {
    pub scatter: Value,
    /// The members that its updates consist of, each with where it starts among them.
    pub parts: Vec<(Value, Vec<usize>)>,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub value: Value,
    pub destination: Destination,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Arena,
    /// Shared memory, for the next layer of a chain.
    Shared,
    Output(usize),
    Slot(Placement),
}

/// A place within a concatenation that has a buffer of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub host: Value,
    pub corner: Vec<usize>,
}

pub fn fuse<'p>(piece: &'p Piece) -> Result<Fused<'p>, Error> {
    if piece.resident.is_some() {
        return Ok(whole_loop(piece));
    }
    let mut fused = stores::decide(piece, grouping::group(piece));
    let live =
        Vec::from_iter((0..fused.groups.len()).filter(|&i| !fused.groups[i].stores.is_empty()));
    limits::check_kernels(live.len())?;
    let mut kernels: BTreeMap<_, _> = live.iter().map(|&group| (group, vec![group])).collect();
    if piece.options.optimize && piece.options.across_layers != Some(false) {
        for chain in patch::find_all(live.iter().map(|&group| fused.group(group))) {
            // A chain's kernel stands where its last group does.
            let (&last, earlier) = chain.split_last().expect("a chain has layers");
            for inner in earlier {
                kernels.remove(inner);
                fused.groups[*inner].stores[0].destination = Destination::Shared;
            }
            kernels.insert(last, chain);
        }
    }
    Ok(Fused { kernels: kernels.into_values().collect(), ..fused })
}

fn whole_loop<'p>(piece: &'p Piece) -> Fused<'p> {
    let Piece { graph, constants, .. } = piece;
    let varying = graph.values().filter(|&value| !constants.contains(value));
    let (computes, reads) = varying.partition(|&value| graph.producer(value).is_some());
    let outputs = graph.outputs().iter().enumerate();
    let stores =
        outputs.map(|(at, port)| Store { value: port.value, destination: Destination::Output(at) });
    let (domain, members, halves, updates, concats, wishes, dequantized) = Default::default();
    let group = Group {
        anchor: Anchor::Loop,
        domain,
        members,
        halves,
        updates,
        stores: stores.collect(),
        reads,
        computes,
    };
    let owners = vec![None; graph.values().len()];
    Fused {
        piece,
        groups: vec![group],
        kernels: vec![vec![0]],
        owners,
        concats,
        wishes,
        dequantized,
    }
}

impl Fused<'_> {
    /// The group that a value is a member of, unless it floats.
    pub fn owner(&self, value: Value) -> Option<usize> {
        self.owners[value.index()]
    }

    /// Whether a group finds a value in memory. It must be no constant.
    pub fn is_loaded(&self, value: Value, group: usize) -> bool {
        self.piece.graph.producer(value).is_none()
            || self.concats.contains_key(&value)
            || (self.owners[value.index()].is_some_and(|owner| owner < group)
                && !self.dequantized.contains(&value))
    }
}

impl Member {
    /// One that reads no other member, and has an element everywhere.
    fn new(value: Value, point: Vec<Index>, per_term: bool) -> Self {
        Self { value, point, extent: Condition::ALWAYS, per_term, joined: false }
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

    /// Whether it sums products that are all [GEMVs](crate::analysis::Product::is_gemv).
    pub fn is_gemv(&self, piece: &Piece) -> bool {
        let is_gemv = |&segment: &Value| {
            piece.product(segment).is_some_and(|x| x.is_gemv(&piece.constants.folded))
        };
        matches!(&self.anchor, Anchor::Product { segments } if segments.iter().all(is_gemv))
    }

    pub fn update(&self, scatter: Value) -> Option<&Update> {
        self.updates.iter().find(|update| update.scatter == scatter)
    }

    pub fn root(&self) -> Value {
        self.members[0].value
    }
}
