//! Places buffers in the arena. Two share bytes only if the data already orders all their uses, so
//! reuse adds no edge, and independent branches stay independent.

use std::cmp::Reverse;
use std::ops::Range;

use graphshot_runtime::format::{Address, Ancestry, Space};

use super::{Node, Order};
use crate::Options;
use crate::element::Buffer;

const ALIGNMENT: u64 = 256;

#[derive(Clone)]
pub struct Arena {
    offsets: Vec<u64>,
    pub bytes: u64,
    /// The most that is in use at once when the kernels run one by one, in order.
    pub peak_live_bytes: u64,
}

/// The kernels that use a buffer, in order.
#[derive(Clone, Default)]
struct Life {
    bytes: u64,
    /// The users that no other comes before, and the users that no other comes after.
    first: Vec<usize>,
    last: Vec<usize>,
}

impl Life {
    fn is_used(&self) -> bool {
        self.bytes > 0 && !self.first.is_empty()
    }

    fn ends_before(&self, other: &Life, ancestry: &Ancestry) -> bool {
        let precedes_all = |&end| other.first.iter().all(|&start| ancestry.precedes(end, start));
        self.last.iter().all(precedes_all)
    }
}

/// Buffers that have the same bytes, and so take turns.
struct Slot {
    bytes: Range<u64>,
    /// From the earliest.
    tenants: Vec<usize>,
}

impl Slot {
    /// Where a life would come among the tenants.
    fn turn(&self, life: &Life, lives: &[Life]) -> usize {
        self.tenants.partition_point(|&tenant| lives[tenant].first.first() < life.first.first())
    }

    fn is_free_for(&self, life: &Life, lives: &[Life], ancestry: &Ancestry) -> bool {
        let (earlier, later) = self.tenants.split_at(self.turn(life, lives));
        earlier.last().is_none_or(|&tenant| lives[tenant].ends_before(life, ancestry))
            && later.first().is_none_or(|&tenant| life.ends_before(&lives[tenant], ancestry))
    }
}

impl Arena {
    /// `sizes` are those of the temporaries from number `first` on. Others are not placed.
    pub fn plan(nodes: &[Node], first: usize, sizes: &[usize], options: &Options) -> Self {
        let (ancestry, reuse) =
            (&Order::new(nodes, options.small_arena).ancestry, !options.keep_values);
        let lives = lives(nodes, first, sizes, ancestry);
        let mut by_size =
            Vec::from_iter((0..lives.len()).filter(|&buffer| lives[buffer].is_used()));
        by_size.sort_by_key(|&buffer| Reverse(lives[buffer].bytes));

        let (mut offsets, mut bytes) = (vec![0; lives.len()], 0);
        // Sorted by their bytes.
        let mut slots: Vec<Slot> = Vec::new();
        for buffer in by_size {
            let (life, mut offset) = (&lives[buffer], 0);
            for slot in &slots {
                if slot.bytes.start >= offset + life.bytes {
                    break;
                }
                if slot.bytes.end > offset && !(reuse && slot.is_free_for(life, &lives, ancestry)) {
                    offset = slot.bytes.end;
                }
            }
            let range = offset..offset + life.bytes;
            (offsets[buffer], bytes) = (offset, bytes.max(range.end));
            let sides = |bytes: &Range<u64>| (bytes.start, bytes.end);
            match slots.binary_search_by_key(&sides(&range), |slot| sides(&slot.bytes)) {
                Ok(place) => {
                    let turn = slots[place].turn(life, &lives);
                    slots[place].tenants.insert(turn, buffer);
                }
                Err(place) => slots.insert(place, Slot { bytes: range, tenants: vec![buffer] }),
            }
        }
        Self { offsets, bytes, peak_live_bytes: peak(&lives, nodes.len()) }
    }

    /// Puts the temporaries of each body within its scratch buffer.
    pub fn place_bodies(&mut self, nodes: &[Node]) {
        for body in nodes.iter().flat_map(Node::bodies) {
            let start = self.base(body.scratch).offset;
            for (buffer, offset) in body.private.clone().zip(&body.arena.offsets) {
                self.offsets[buffer] = start + offset;
            }
            self.place_bodies(&body.nodes);
        }
    }

    /// Where a buffer starts.
    pub fn base(&self, buffer: Buffer) -> Address {
        match buffer {
            Buffer::Input(index) => Address { space: Space::Input(index), offset: 0 },
            Buffer::Output(index) => Address { space: Space::Output(index), offset: 0 },
            Buffer::State(index) => Address { space: Space::State(index), offset: 0 },
            Buffer::Temporary(index) => {
                Address { space: Space::Arena, offset: self.offsets[index] }
            }
        }
    }
}

fn lives(nodes: &[Node], first: usize, sizes: &[usize], ancestry: &Ancestry) -> Vec<Life> {
    let aligned = sizes.iter().map(|&size| (size as u64).next_multiple_of(ALIGNMENT));
    let mut lives = Vec::from_iter(aligned.map(|bytes| Life { bytes, ..Life::default() }));
    for (index, node) in nodes.iter().enumerate() {
        for view in node.accesses() {
            let Buffer::Temporary(buffer) = view.buffer else { continue };
            let life = buffer.checked_sub(first).and_then(|place| lives.get_mut(place));
            let Some(Life { first, last, .. }) = life else { continue };
            if !first.iter().any(|&user| user == index || ancestry.precedes(user, index)) {
                first.push(index);
            }
            last.retain(|&user| user != index && !ancestry.precedes(user, index));
            last.push(index);
        }
    }
    lives
}

fn peak(lives: &[Life], kernels: usize) -> u64 {
    let mut changes = vec![0; kernels + 1];
    for life in lives {
        if let (Some(&first), Some(&last)) = (life.first.first(), life.last.last()) {
            changes[first] += life.bytes as i64;
            changes[last + 1] -= life.bytes as i64;
        }
    }
    let live = changes.iter().scan(0, |live, change| {
        *live += change;
        Some(*live as u64)
    });
    live.max().unwrap_or(0)
}
