//! Places buffers in the arena. Two share bytes only if the data already orders all their uses, so
//! reuse adds no edge, and independent branches stay independent.

use std::cmp::Reverse;
use std::ops::Range;

use graphshot_runtime::format::Ancestry;

use crate::codegen::Kernel;
use crate::layout::Buffer;

const ALIGNMENT: u64 = 256;

#[derive(Clone)]
pub struct Arena {
    pub(super) offsets: Vec<u64>,
    pub bytes: u64,
    /// The most that is in use at once when the kernels run one by one, in order.
    pub peak_live_bytes: u64,
}

/// The kernels that use a buffer, in order.
#[derive(Clone, Default)]
struct Life {
    bytes: u64,
    /// Those that no other user comes before, and those that none comes after.
    first: Vec<usize>,
    last: Vec<usize>,
}

impl Life {
    fn ends_before(&self, other: &Life, ancestry: &Ancestry) -> bool {
        self.last
            .iter()
            .all(|&own| other.first.iter().all(|&theirs| ancestry.precedes(own, theirs)))
    }

    /// Kernels that take in all its users. Of two lives whose spans do not meet, one ends first.
    fn span(&self, ancestry: &Ancestry) -> Range<usize> {
        let start = self.first.iter().map(|&user| ancestry.first_unordered(user)).min();
        start.unwrap_or(0)..self.last.last().map_or(0, |user| user + 1)
    }
}

/// It holds all that is needed to pass over most other buffers.
struct Placed {
    buffer: usize,
    bytes: Range<u64>,
    span: Range<usize>,
}

impl Arena {
    /// `sizes` are those of the temporaries from number `first` on. Others are not placed.
    pub fn plan(
        kernels: &[Kernel],
        (first, sizes): (usize, &[usize]),
        ancestry: &Ancestry,
        reuse: bool,
    ) -> Self {
        let lives = lives(kernels, first, sizes, ancestry);
        let mut by_size = Vec::from_iter((0..lives.len()).filter(|&own| lives[own].bytes > 0));
        by_size.sort_by_key(|&buffer| Reverse(lives[buffer].bytes));

        let (mut offsets, mut bytes) = (vec![0; lives.len()], 0);
        // Sorted by offset.
        let mut placed: Vec<Placed> = Vec::new();
        for buffer in by_size {
            let (life, mut offset) = (&lives[buffer], 0);
            let span = life.span(ancestry);
            let is_apart = |other: &Placed| {
                other.span.end <= span.start
                    || span.end <= other.span.start
                    || life.ends_before(&lives[other.buffer], ancestry)
                    || lives[other.buffer].ends_before(life, ancestry)
            };
            for other in &placed {
                if other.bytes.start >= offset + life.bytes {
                    break;
                }
                if other.bytes.end > offset && !(reuse && is_apart(other)) {
                    offset = other.bytes.end;
                }
            }
            offsets[buffer] = offset;
            bytes = bytes.max(offset + life.bytes);
            let place = placed.partition_point(|other| other.bytes.start <= offset);
            placed.insert(place, Placed { buffer, bytes: offset..offset + life.bytes, span });
        }
        Self { offsets, bytes, peak_live_bytes: peak(&lives, kernels.len()) }
    }
}

fn lives(kernels: &[Kernel], first: usize, sizes: &[usize], ancestry: &Ancestry) -> Vec<Life> {
    let life = |&size: &usize| Life {
        bytes: (size as u64).next_multiple_of(ALIGNMENT),
        ..Life::default()
    };
    let mut lives: Vec<_> = sizes.iter().map(life).collect();
    for (index, kernel) in kernels.iter().enumerate() {
        for view in kernel.reads.iter().chain(&kernel.writes) {
            let Buffer::Temporary(buffer) = view.buffer else { continue };
            let own = buffer.checked_sub(first).and_then(|own| lives.get_mut(own));
            let Some(Life { first, last, .. }) = own else { continue };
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
