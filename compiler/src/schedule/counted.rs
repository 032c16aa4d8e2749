//! The kernels of a counted loop, which need no test and no flags.
//!
//! The loop is unrolled unless that makes the graph too large. Its kernels then find their counters
//! among the constants. Otherwise a WHILE node repeats several trips at a time.

use std::ops::Range;

use graphshot_ir::{DType, Origin};

use super::repeat::{Turning, may_fail};
use super::{Node, Scheduler, alias, compose, lead};
use crate::Error;
use crate::analysis::Induction;
use crate::element::{Buffer, View};
use crate::emit::steering::Strides;
use crate::emit::{self, Kernel};
use crate::optimize::{Counter, Loop};

/// A graph of more nodes is slow to instantiate. One loop may take half of them.
const MOST_UNROLLED: usize = 8192;
/// In a trip of a WHILE node, whose cost is then lost among them.
const KERNELS_IN_A_STRIDE: usize = 128;

/// A counter, and the buffer that the body reads it from.
type Count = (Buffer, DType, Induction);

impl Scheduler<'_> {
    pub(super) fn count(
        &mut self,
        repeated: &Loop,
        trips: usize,
        counters: &[Counter],
    ) -> Result<Vec<Node>, Error> {
        let mut body = self.turning(repeated)?;
        let placed = |x: &Counter| (self.buffer(x.slot), x.dtype, x.induction);
        let counters = Vec::from_iter(counters.iter().map(placed));
        let clear = |&buffer| emit::clear(&View::dense(buffer, DType::I32, &[1], &[0])).into();
        let mut all: Vec<Node> = body.arrivals.iter().map(clear).collect();
        let room = (MOST_UNROLLED / 2).min(MOST_UNROLLED.saturating_sub(self.kernel_count));
        let mut done = 0;
        if body.has_inner_control || body.nodes.len().max(1).saturating_mul(trips) > room {
            done = self.keep(&repeated.origin, &mut body, trips, &counters, &mut all)?;
        }
        let count_as_constants = |kernel: &mut Kernel, trip: usize| {
            for &(buffer, dtype, induction) in &counters {
                compose::fix(kernel, buffer, dtype, induction.at(trip) as i64);
            }
        };
        all.extend(self.unroll(&mut body, done..trips, count_as_constants)?);
        body.carried.retain(|value| value.is_wanted);
        let copies = self.copies_home(&body.carried, &body.rotation, trips - done);
        Ok(all.into_iter().chain(copies.into_iter().map(Node::from)).collect())
    }

    /// Adds a WHILE node to `all`, and returns how many of the trips it takes.
    fn keep(
        &mut self,
        origin: &Origin,
        body: &mut Turning,
        trips: usize,
        counters: &[Count],
        all: &mut Vec<Node>,
    ) -> Result<usize, Error> {
        // A stride must leave each value in its home, or else end with copies.
        let wanted = (KERNELS_IN_A_STRIDE / body.nodes.len().max(1)).max(1);
        let stride = body.period.map(|period| wanted.next_multiple_of(period));
        let stride = stride.filter(|&stride| stride <= trips && !body.has_inner_control);
        let mut strides = self.strides(counters, stride.unwrap_or(1), trips, may_fail(&body.nodes));
        let mut nodes = match stride {
            Some(stride) => self.unroll(body, 0..stride, |kernel, trip| {
                let own = strides.counters.iter().skip(trip).step_by(stride);
                for (old, new) in counters.iter().zip(own) {
                    kernel.rename(&|buffer| if buffer == old.0 { new.0 } else { buffer });
                }
            })?,
            None => {
                let copies = self.copies_home(&body.carried, &body.rotation, 1);
                body.nodes.drain(..).chain(copies.into_iter().map(Node::from)).collect()
            }
        };
        strides.counters.retain(|counter| nodes.iter().any(|node| node.reads_from(counter.0)));
        nodes.push(strides.end_stride().into());
        if strides.stride == 1 {
            nodes = self.chained(nodes);
        }
        // The trips that are left over use the body's temporaries too.
        let Range { start, end } = body.private;
        let inner = self.body(nodes, if strides.trips == trips { start..end } else { end..end });
        let runs = Some((strides.trips / strides.stride) as u64);
        all.push(strides.start().into());
        all.push(Node::control(origin, strides.count, strides.condition, runs, vec![inner]));
        Ok(strides.trips)
    }

    /// Each counter gets a buffer for each trip of a stride.
    fn strides(
        &mut self,
        counters: &[Count],
        stride: usize,
        trips: usize,
        may_fail_within: bool,
    ) -> Strides {
        let mut each = Vec::new();
        for &(first, dtype, induction) in counters {
            for trip in 0..stride {
                let buffer = if trip == 0 { first } else { self.temporary(dtype.size()) };
                let start = induction.at(trip) as i64;
                each.push((buffer, dtype, Induction { start, ..induction }));
            }
        }
        let (condition, count) = (self.condition(), self.temporary(8));
        let trips = trips - trips % stride;
        Strides { condition, count, stride, trips, counters: each, may_fail_within }
    }

    /// The kernels of these trips. The body's are those of the first, and become those of the next.
    fn unroll(
        &mut self,
        body: &mut Turning,
        trips: Range<usize>,
        give_counters: impl Fn(&mut Kernel, usize),
    ) -> Result<Vec<Node>, Error> {
        self.count_kernels(body.nodes.len() * trips.len().saturating_sub(1))?;
        let mut unrolled = Vec::new();
        for trip in trips {
            for mut kernel in body.nodes.iter().filter_map(Node::kernel).cloned() {
                give_counters(&mut kernel, trip);
                unrolled.push((kernel, None));
            }
            alias::rename(&mut body.nodes, &body.rotation);
        }
        Ok(lead::guard_all(unrolled, body.is_led))
    }
}
