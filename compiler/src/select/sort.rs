//! The launches of a sort: a block sorts a tile of a line, and passes merge several runs into one.
//!
//! A top-k keeps only the first k of each run. What is sorted are entries, which hold a key above a
//! position. No two are equal, so the order is stable whatever the method.

use graphshot_ir::{DType, Op, Value};

use super::ThreadWork;
use super::direct::{Share, Walk};
use crate::element::Context;

/// The longest line that a block sorts alone, and the tile of a longer one.
const LONGEST_IN_A_BLOCK: usize = 2048;
const TILE: usize = 1024;
/// So short a line stays in one thread.
const LONGEST_IN_A_THREAD: usize = 16;
/// So many threads keep a multiprocessor busy. Beyond that, each takes more entries.
const BUSY_THREADS: usize = 512;
const MAX_BATCHES: usize = 16;
const MAX_WAYS: usize = 16;

pub struct Design {
    pub keys: Value,
    pub axis: usize,
    pub descending: bool,
    /// Whether the keys are wrapped indices, and so take fewer bits than their type.
    pub has_indices: bool,
    pub key_bits: u32,
    pub position_bits: u32,
    pub tiles: Tiles,
    /// What the tiles leave.
    pub runs: Runs,
    pub merges: Vec<Merge>,
}

/// The threads of a tile load it in batches, of `parts * run` entries. Each group of threads keeps the
/// least entries that it has seen, in order. In a whole sort there is one batch and one group.
pub struct Tiles {
    /// Its results are the tiles.
    pub walk: Walk,
    pub batches: usize,
    pub group: usize,
}

/// A line as sorted runs, end to end. The last may be shorter.
#[derive(Clone, Copy)]
pub struct Runs {
    pub length: usize,
    pub total: usize,
}

/// A thread takes one entry, and finds its rank by a binary search in each of the other runs.
pub struct Merge {
    pub walk: Walk,
    pub ways: usize,
    pub from: Runs,
    pub to: Runs,
}

impl Tiles {
    fn choose(cx: Context, axis: usize, length: usize, kept: usize) -> Self {
        let lines = cx.group().domain.iter().product::<usize>() / kept;
        let elements_a_thread = lines * length / (BUSY_THREADS * cx.machine.multiprocessors);
        let sorted = if length <= LONGEST_IN_A_BLOCK { length.next_power_of_two() } else { TILE };
        let width = kept.next_power_of_two().max(4).min(sorted);
        let run = match width {
            ..=LONGEST_IN_A_THREAD => width,
            _ if elements_a_thread >= 16 => 8,
            _ => 4,
        };
        let group = width / run;
        let most_batches =
            if width < sorted { (elements_a_thread / run).clamp(1, MAX_BATCHES) } else { 1 };
        let parts =
            length.div_ceil(run * most_batches).next_power_of_two().clamp(group, sorted / run);
        let count = length.div_ceil(parts * run * most_batches);
        let batches = length.div_ceil(count * parts * run);
        Self { walk: walk(cx, axis, count).with_parts(parts, run, 1), batches, group }
    }

    /// The entries of a tile.
    pub fn span(&self) -> usize {
        self.batches * self.walk.parts * self.walk.run
    }
}

impl Runs {
    fn count(self) -> usize {
        self.total.div_ceil(self.length)
    }

    /// With each `span` entries sorted into one run, of which the first `kept` stay.
    fn joined(self, span: usize, kept: usize) -> Self {
        let (full, rest) = (self.total / span, self.total % span);
        Self { length: span.min(kept), total: full * span.min(kept) + rest.min(kept) }
    }
}

impl Design {
    pub fn of(cx: Context, order: Value) -> Self {
        let node = cx.graph.producer(order).expect("an anchor is no input");
        let (Op::ArgSort { axis, descending }, keys) = (node.op.clone(), node.operands[0]) else {
            unreachable!("the anchor is a sort")
        };
        let (length, kept) = (cx.graph.shape(keys)[axis], cx.group().domain[axis]);
        let indexed_extent = cx.graph.producer(keys).and_then(|node| match node.op {
            Op::WrapIndex { extent } => Some(extent),
            _ => None,
        });
        let key_bits = match (indexed_extent, cx.graph.dtype(keys)) {
            (Some(extent), _) => bits_for(extent),
            (_, DType::Bool) => 1,
            (_, dtype) => 8 * dtype.size() as u32,
        };

        let tiles = Tiles::choose(cx, axis, length, kept);
        let runs = Runs { length: 1, total: length }.joined(tiles.span(), kept);
        let plans = (2..=MAX_WAYS).map(|ways| merges(cx, axis, runs, ways));
        let time = |merges: &Vec<Merge>| merges.iter().map(|x| x.microseconds(cx)).sum::<f64>();
        let merges = plans.min_by(|a, b| time(a).total_cmp(&time(b))).expect("there are plans");
        let (has_indices, position_bits) = (indexed_extent.is_some(), bits_for(length));
        Self { keys, axis, descending, has_indices, key_bits, position_bits, tiles, runs, merges }
    }

    pub fn entry_bytes(&self) -> usize {
        (self.key_bits + self.position_bits).next_power_of_two().max(32) as usize / 8
    }
}

fn bits_for(extent: usize) -> u32 {
    extent.next_power_of_two().ilog2()
}

/// Over the lines, with so many items in each.
fn walk(cx: Context, axis: usize, items: usize) -> Walk {
    let mut shape = cx.group().domain.clone();
    shape[axis] = items;
    let order = Vec::from_iter((0..shape.len()).filter(|&other| other != axis).chain([axis]));
    Walk::new(&shape, &order, Share::Lanes(1), cx.machine.multiprocessors)
}

fn merges(cx: Context, axis: usize, mut from: Runs, most_ways: usize) -> Vec<Merge> {
    let mut merges = Vec::new();
    while from.count() > 1 {
        let ways = most_ways.min(from.count());
        let to = from.joined(ways * from.length, cx.group().domain[axis]);
        merges.push(Merge { walk: walk(cx, axis, from.total), ways, from, to });
        from = to;
    }
    merges
}

impl Merge {
    /// The steps of a search.
    pub fn steps(&self) -> usize {
        self.from.length.ilog2() as usize + 1
    }

    pub fn instructions(&self) -> usize {
        (self.ways - 1) * (8 + 8 * self.steps())
    }

    /// Most of a search's loads find their line in the L1 cache.
    pub fn round_trips(&self) -> usize {
        1 + self.steps() / 4
    }

    fn microseconds(&self, cx: Context) -> f64 {
        let (instructions, round_trips) = (self.instructions() as f64, self.round_trips() as f64);
        let work = ThreadWork { instructions, round_trips, bytes: 16.0 };
        cx.machine.launch_microseconds + self.walk.launch().microseconds(work, cx.machine)
    }
}
