//! The kernels of a loop.
//!
//! A trip of a WHILE node costs as much as several small kernels, so a short body is repeated in it.
//! Each repeat has a flag, which the test of the repeat before it sets, and without which its
//! kernels do nothing. So the results are exactly those of testing each time.
//!
//! A carried value is updated in place where that is safe. Otherwise it has a spare buffer, and the
//! repeats go back and forth between the two.

use super::node::Node;
use super::{Scheduler, compose};
use crate::element::view::Buffer;
use crate::emit::steering::Trips;
use crate::optimize::{Carried, Loop};
use crate::{Error, emit};

/// The kernels to aim at in a trip. After the last test, half of them on average run for nothing.
const KERNELS_IN_A_TRIP: usize = 32;
/// A block takes time even to find that it has nothing to do.
const BLOCKS_IN_A_TRIP: usize = 1 << 16;
const MAX_REPEATS: usize = 16;

/// A carried value that is not updated in place.
struct Alternating<'a> {
    home: Buffer,
    spare: Buffer,
    carried: &'a Carried,
}

impl Scheduler<'_> {
    pub(super) fn repeat(&mut self, repeated: &Loop) -> Result<Vec<Node>, Error> {
        let (optimize, limit, first_own) =
            (self.options.optimize, repeated.limit, self.temporaries.len());
        let mut kernels = self.nodes(&repeated.body)?;
        let own = first_own..self.temporaries.len();
        let has_inner_control = kernels.iter().any(|node| node.kernel().is_none());

        let mut alternating = Vec::new();
        for carried in &repeated.carried {
            let (home, spare) = (self.buffer(carried.home), self.buffer(carried.next));
            if optimize && can_update_in_place(&kernels, home, spare) {
                let merged = |buffer| if buffer == spare { home } else { buffer };
                kernels.iter_mut().for_each(|kernel| kernel.rename(&merged));
                if let Buffer::Temporary(unused) = spare {
                    self.temporaries[unused] = 0;
                }
            } else if carried.bytes > 0 {
                alternating.push(Alternating { home, spare, carried });
            }
        }

        let mut counters = Vec::new();
        if optimize {
            kernels = compose::chain(kernels, self.machine, || {
                Some(*counters.push_mut(self.temporary(4)))
            });
        }
        let repeats = if optimize && !has_inner_control { repeats(&kernels, limit) } else { 1 };
        let mut flags: Vec<_> = (0..repeats).map(|_| self.temporary(1)).collect();
        flags.push(self.buffer(repeated.next_test));
        let name =
            repeated.origin.nodes.first().map_or("while".into(), |name| format!("{name} (while)"));
        let trips = Trips {
            condition: self.condition(),
            count: self.temporary(8),
            is_odd: self.temporary(1),
            flags,
            counters,
            limit,
            name,
            has_inner_control,
        };

        let copy_home = |&Alternating { home, spare, carried }: &Alternating| {
            emit::copy(spare, home, carried.bytes, &carried.name)
        };
        let mut after = Vec::new();
        if repeats == 1 {
            kernels.extend(alternating.iter().map(copy_home).map(Node::from));
        } else {
            self.count_kernels(kernels.len() * (repeats - 1))?;
            kernels = unroll(&kernels, &trips.flags, &alternating);
            let strays = alternating.iter().filter(|value| value.carried.is_wanted);
            after.extend(strays.map(|value| compose::guard(copy_home(value), trips.is_odd).into()));
        }
        kernels.push(trips.end_trip().into());
        if optimize && repeats == 1 {
            kernels = compose::chain(kernels, self.machine, || None);
        }
        let test = self.buffer(repeated.first_test);
        let repeat =
            Node::control(&repeated.origin, test, trips.condition, vec![self.body(kernels, own)]);
        Ok([trips.start(test).into(), repeat].into_iter().chain(after).collect())
    }
}

/// One, or an even number, so that a whole trip leaves each value in its home.
fn repeats(kernels: &[Node], limit: usize) -> usize {
    let blocks: usize =
        kernels.iter().filter_map(Node::kernel).map(|kernel| kernel.launch.blocks).sum();
    let by_blocks = (BLOCKS_IN_A_TRIP / blocks.max(1)).clamp(2, MAX_REPEATS);
    let most = (KERNELS_IN_A_TRIP / kernels.len().max(1)).min(by_blocks).min(limit);
    (most - most % 2).max(1)
}

/// Whether each element of the old value has had its last read by the time that it is replaced.
fn can_update_in_place(kernels: &[Node], old: Buffer, new: Buffer) -> bool {
    let reads_old = |kernel: &Node| kernel.reads_from(old);
    let Some(first) = kernels.iter().position(|kernel| kernel.writes_to(new)) else { return false };
    let writer = &kernels[first];
    !kernels[first + 1..].iter().any(reads_old)
        && (!reads_old(writer)
            || writer.kernel().is_some_and(|x| x.may_overwrite.contains(&(old, new))))
}

/// Repeat `i` runs if flag `i` is set, and its test goes to the next flag, not to the last.
fn unroll(kernels: &[Node], flags: &[Buffer], alternating: &[Alternating]) -> Vec<Node> {
    let mut unrolled = Vec::new();
    for (repeat, pair) in flags.windows(2).enumerate() {
        let renamed = |buffer| {
            let mut swapped = alternating.iter().filter(|_| repeat % 2 == 1);
            match swapped.find(|value| [value.home, value.spare].contains(&buffer)) {
                Some(value) if buffer == value.home => value.spare,
                Some(value) => value.home,
                None if Some(&buffer) == flags.last() => pair[1],
                None => buffer,
            }
        };
        for mut kernel in kernels.iter().filter_map(Node::kernel).cloned() {
            kernel.rename(&renamed);
            unrolled.push(compose::guard(kernel, pair[0]).into());
        }
    }
    unrolled
}
