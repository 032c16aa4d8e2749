//! Places buffers in the arena. Two share bytes only if the data already orders all their uses, so
//! reuse adds no edge, and independent branches stay independent.

use std::cmp::Reverse;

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
}

impl Arena {
    pub fn plan(kernels: &[Kernel], sizes: &[usize], ancestry: &Ancestry, reuse: bool) -> Self {
        let lives = lives(kernels, sizes, ancestry);
        let mut by_size = Vec::from_iter(0..lives.len());
        by_size.sort_by_key(|&buffer| Reverse(lives[buffer].bytes));

        let (mut offsets, mut bytes) = (vec![0; lives.len()], 0);
        // Sorted by offset.
        let mut placed: Vec<usize> = Vec::new();
        for buffer in by_size {
            let (life, mut offset) = (&lives[buffer], 0);
            for &other in &placed {
                if offsets[other] >= offset + life.bytes {
                    break;
                }
                let theirs = &lives[other];
                if !(reuse
                    && (life.ends_before(theirs, ancestry) || theirs.ends_before(life, ancestry)))
                {
                    offset = offset.max(offsets[other] + theirs.bytes);
                }
            }
            offsets[buffer] = offset;
            bytes = bytes.max(offset + life.bytes);
            placed.insert(placed.partition_point(|&other| offsets[other] <= offset), buffer);
        }
        Self { offsets, bytes, peak_live_bytes: peak(&lives, kernels.len()) }
    }
}

fn lives(kernels: &[Kernel], sizes: &[usize], ancestry: &Ancestry) -> Vec<Life> {
    let life = |&size: &usize| Life {
        bytes: (size as u64).next_multiple_of(ALIGNMENT),
        ..Life::default()
    };
    let mut lives: Vec<_> = sizes.iter().map(life).collect();
    for (index, kernel) in kernels.iter().enumerate() {
        for view in kernel.reads.iter().chain(&kernel.writes) {
            let Buffer::Temporary(buffer) = view.buffer else { continue };
            let Life { first, last, .. } = &mut lives[buffer];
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
