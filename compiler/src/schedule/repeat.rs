//! The kernels of a loop.
//!
//! A trip of a WHILE node costs as much as several small kernels, so a short body is repeated in it.
//! Each repeat has a flag, which the test of the repeat before it sets, and without which its
//! kernels do nothing. So the results are exactly those of testing each time.
//!
//! A carried value is updated in place where that is safe. Otherwise the buffers rotate from repeat
//! to repeat: a value goes back and forth between its home and a spare, and after `before = u` the
//! buffer that held `u` simply serves as `before`.

use std::collections::HashMap;
use std::ops::Range;

use super::{Node, Scheduler, alias, compose, lead};
use crate::element::{Buffer, Fault};
use crate::emit::steering::Trips;
use crate::emit::{Kernel, Parameter, Recipe};
use crate::index::gcd;
use crate::optimize::{Carried, Loop, Slot, loop_name};
use crate::{Error, emit};

/// The kernels to aim at in a trip. After the last test, half of them on average run for nothing.
const KERNELS_IN_A_TRIP: usize = 32;
/// A block takes time even to find that it has nothing to do.
const BLOCKS_IN_A_TRIP: usize = 1 << 16;
const MAX_REPEATS: usize = 16;

/// For each buffer of a repeat, the one that plays its part in the next.
pub type Rotation = HashMap<Buffer, Buffer>;

/// One pass through a loop's body, and how the next differs from it.
pub struct Turning<'l> {
    pub nodes: Vec<Node>,
    /// The temporaries that only the body uses.
    pub private: Range<usize>,
    pub carried: Vec<&'l Carried>,
    pub rotation: Rotation,
    /// After how many turns every buffer has its first part again, unless that is too many.
    pub period: Option<usize>,
    /// Whether one value takes over another's buffer.
    is_forwarded: bool,
    /// The counts of finished blocks, which must be zero when the loop starts.
    pub arrivals: Vec<Buffer>,
    /// Whether its kernels of one block are to [lead] the next ones.
    pub is_led: bool,
    pub has_inner_control: bool,
}

/// Whether they may hold a loop that can reach its limit.
pub fn may_fail(nodes: &[Node]) -> bool {
    let is_limit = |parameter: &Parameter| {
        matches!(parameter, Parameter::Constant { recipe: Recipe::Fault(Fault::Limit { .. }), .. })
    };
    nodes.iter().any(|node| node.kernel().is_none_or(|x| x.parameters.iter().any(is_limit)))
}

impl Scheduler<'_> {
    pub(super) fn turning<'l>(&mut self, repeated: &'l Loop) -> Result<Turning<'l>, Error> {
        let (optimize, first_private) = (self.options.optimize, self.temporaries.len());
        let mut nodes = self.nodes_within(&repeated.origin, &repeated.body)?;
        let private = first_private..self.temporaries.len();
        let has_inner_control = nodes.iter().any(|node| node.kernel().is_none());
        let carried = Vec::from_iter(repeated.carried.iter().filter(|value| value.bytes > 0));
        let is_led =
            optimize && nodes.len() <= KERNELS_IN_A_TRIP / 2 && lead::suits(&nodes, self.machine);
        let (rotation, is_forwarded) =
            self.rotation(&mut nodes, &carried, optimize && !has_inner_control, is_led);
        let (period, mut arrivals) = (period(&rotation), Vec::new());
        if optimize && !is_led {
            nodes =
                compose::chain(nodes, self.machine, || Some(*arrivals.push_mut(self.temporary(4))));
        }
        Ok(Turning {
            nodes,
            private,
            carried,
            rotation,
            period,
            is_forwarded,
            arrivals,
            is_led,
            has_inner_control,
        })
    }

    /// A loop whose `tests` say whether there is a first trip, and whether there is another.
    pub(super) fn repeat(
        &mut self,
        repeated: &Loop,
        tests: [Slot; 2],
        limit: usize,
    ) -> Result<Vec<Node>, Error> {
        let Turning {
            mut nodes,
            private,
            carried,
            rotation,
            period,
            is_forwarded,
            arrivals: counters,
            is_led,
            has_inner_control,
        } = self.turning(repeated)?;
        let (may_unroll, period) =
            (self.options.optimize && !has_inner_control, period.unwrap_or(MAX_REPEATS + 1));
        // A whole trip must leave each value in its home, or else end with copies.
        let repeats = match repeats(&nodes, limit, is_led) {
            _ if !may_unroll || period > MAX_REPEATS => 1,
            most if most >= period => most - most % period,
            _ if is_forwarded => period,
            _ => 1,
        };
        let mut flags: Vec<_> = (0..repeats).map(|_| self.temporary(1)).collect();
        flags.push(self.buffer(tests[1]));
        let (condition, count, name) =
            (self.condition(), self.temporary(8), loop_name(&repeated.origin));
        let phases = (1..period.min(repeats)).map(|_| self.temporary(1)).collect();
        let may_fail_within = may_fail(&nodes);
        let trips =
            Trips { condition, count, phases, flags, counters, limit, name, may_fail_within };

        let mut after = Vec::new();
        if repeats == 1 {
            nodes.extend(self.copies_home(&carried, &rotation, 1).into_iter().map(Node::from));
        } else {
            self.count_kernels(nodes.len() * (repeats - 1))?;
            nodes = lead::guard_all(unroll(nodes, &trips.flags, &rotation), is_led);
            let wanted = Vec::from_iter(carried.iter().copied().filter(|value| value.is_wanted));
            for (turns, &phase) in (1..).zip(&trips.phases) {
                let copies = self.copies_home(&wanted, &rotation, turns).into_iter();
                after.extend(copies.map(|copy| compose::guard(copy, phase).into()));
            }
        }
        nodes.push(trips.end_trip().into());
        if repeats == 1 {
            nodes = self.chained(nodes);
        }
        let test = self.buffer(tests[0]);
        let repeat =
            Node::control(&repeated.origin, test, condition, None, vec![self.body(nodes, private)]);
        Ok([trips.start(test).into(), repeat].into_iter().chain(after).collect())
    }

    /// Aliases the carried values' buffers. Also says whether one value takes over another's.
    fn rotation(
        &self,
        nodes: &mut Vec<Node>,
        carried: &[&Carried],
        may_forward: bool,
        is_led: bool,
    ) -> (Rotation, bool) {
        let mut rotation = Rotation::new();
        let taker =
            |rotation: &Rotation, home| rotation.iter().find(|pair| *pair.1 == home).map(|x| *x.0);
        for value in carried.iter().filter(|_| may_forward) {
            for source in
                carried.iter().filter(|x| x.bytes == value.bytes).map(|x| self.buffer(x.home))
            {
                if taker(&rotation, source).is_none()
                    && alias::forward(nodes, source, self.buffer(value.next))
                {
                    rotation.insert(self.buffer(value.home), source);
                }
            }
        }
        let (forwarded, mut spares) = (rotation.clone(), Vec::new());
        for value in carried {
            let (home, next) = (self.buffer(value.home), self.buffer(value.next));
            if forwarded.contains_key(&home) {
                continue;
            }
            // If another value takes over this one's home, it is that other's which comes free.
            let freed =
                std::iter::successors(Some(home), |&x| taker(&forwarded, x)).last().unwrap_or(home);
            // Many blocks read a lead's operands, at any time, so it replaces none of them.
            let leads = |node: &Node| node.kernel().is_some_and(|x| is_led && x.launch.blocks == 1);
            let is_of_lead = nodes.iter().any(|node| leads(node) && node.writes_to(next));
            if self.options.optimize && !is_of_lead && alias::merge(nodes, freed, next, false) {
                rotation.insert(home, freed);
            } else {
                spares.extend([(home, next), (next, freed)]);
            }
        }
        rotation.extend(spares);
        (rotation, forwarded.iter().any(|(home, source)| home != source))
    }

    /// The copies that bring these values home after so many turns of the rotation.
    pub(super) fn copies_home(
        &mut self,
        values: &[&Carried],
        rotation: &Rotation,
        turns: usize,
    ) -> Vec<Kernel> {
        let homes = values.iter().map(|&value| (self.buffer(value.home), value));
        let moves =
            homes.map(|(home, value)| ((0..turns).fold(home, |at, _| rotation[&at]), home, value));
        let (mut moves, mut copies) =
            (Vec::from_iter(moves.filter(|(from, to, _)| from != to)), Vec::new());
        while !moves.is_empty() {
            let is_free = |to: Buffer| moves.iter().all(|pending| pending.0 != to);
            let (from, to, value) = match moves.iter().position(|pending| is_free(pending.1)) {
                Some(ready) => moves.remove(ready),
                // The values that are left change places in a ring, so one steps aside.
                None => {
                    let aside = self.temporary(moves[0].2.bytes);
                    (std::mem::replace(&mut moves[0].0, aside), aside, moves[0].2)
                }
            };
            copies.push(emit::copy(from, to, value.bytes, &value.name));
        }
        copies
    }
}

fn period(rotation: &Rotation) -> Option<usize> {
    let cycle = |start: &Buffer| {
        let later = std::iter::successors(Some(rotation[start]), |at| Some(rotation[at]));
        1 + later.take_while(|at| at != start).count()
    };
    let lengths = rotation.keys().map(cycle);
    let widen =
        |all: usize, length| Some(all * length / gcd(all, length)).filter(|&n| n <= MAX_REPEATS);
    lengths.into_iter().try_fold(1, widen)
}

/// The most repeats that are worth their kernels.
fn repeats(nodes: &[Node], limit: usize, is_led: bool) -> usize {
    let blocks: usize =
        nodes.iter().filter_map(Node::kernel).map(|kernel| kernel.launch.blocks).sum();
    let by_blocks = (BLOCKS_IN_A_TRIP / blocks.max(1)).clamp(2, MAX_REPEATS);
    let launches = nodes.iter().filter_map(Node::kernel).filter(|x| !is_led || x.launch.blocks > 1);
    (KERNELS_IN_A_TRIP / launches.count().max(1)).min(by_blocks).min(limit)
}

/// Repeat `i` runs if flag `i` is set, and its test goes to the next flag, not to the last.
fn unroll(
    mut nodes: Vec<Node>,
    flags: &[Buffer],
    rotation: &Rotation,
) -> Vec<(Kernel, Option<Buffer>)> {
    let mut unrolled = Vec::new();
    for pair in flags.windows(2) {
        for mut kernel in nodes.iter().filter_map(Node::kernel).cloned() {
            kernel.rename(&|buffer| if Some(&buffer) == flags.last() { pair[1] } else { buffer });
            unrolled.push((kernel, Some(pair[0])));
        }
        alias::rename(&mut nodes, rotation);
    }
    unrolled
}
