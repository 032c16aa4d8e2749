//! What one thread does, counted while its kernel is printed, and the time that this takes.

use crate::machine::{Machine, WARP};
use crate::select::Launch;

/// A loop whose trips are not given counts as one trip.
#[derive(Default)]
pub struct Tally {
    instructions: f64,
    /// The loads that must return before the next ones can start.
    round_trips: f64,
    bytes: f64,
    outer: Vec<Scope>,
    scope: Scope,
}

#[derive(Clone, Copy)]
struct Scope {
    /// How often a thread runs it.
    runs: f64,
    /// How many of those runs are unrolled together, and so wait for their loads together.
    unrolled: f64,
    has_loaded: bool,
}

impl Default for Scope {
    fn default() -> Self {
        Self { runs: 1.0, unrolled: 1.0, has_loaded: false }
    }
}

impl Tally {
    pub fn open(&mut self) {
        self.outer.push(self.scope);
    }

    /// Makes a loop of the scope that was just opened.
    pub fn repeat(&mut self, trips: usize, unroll: usize) {
        let (runs, unrolled) = (self.scope.runs * trips as f64, unroll.min(trips).max(1) as f64);
        self.scope = Scope { runs, unrolled, has_loaded: false };
    }

    pub fn close(&mut self) {
        self.scope = self.outer.pop().expect("a scope is open");
    }

    /// A statement counts as one. One that calls a long fixed part should add that part's.
    pub fn add_instructions(&mut self, count: usize) {
        self.instructions += self.scope.runs * count as f64;
    }

    pub fn add_load(&mut self, bytes: usize) {
        if !std::mem::replace(&mut self.scope.has_loaded, true) {
            self.round_trips += self.scope.runs / self.scope.unrolled;
        }
        self.add_bytes(bytes);
    }

    pub fn add_bytes(&mut self, bytes: usize) {
        self.bytes += self.scope.runs * bytes as f64;
    }

    /// The time of the busiest multiprocessor. A thread's instructions take a while even alone, and
    /// more when warps share its scheduler.
    pub fn microseconds(&self, launch: &Launch, machine: &Machine) -> f64 {
        const CYCLES_ALONE: f64 = 2.5;
        const ROUND_TRIP_CYCLES: f64 = 600.0;
        const BYTES_A_CYCLE: f64 = 64.0;
        const RESIDENT_THREADS: f64 = 1536.0;
        let threads =
            launch.blocks.div_ceil(machine.multiprocessors) as f64 * launch.threads as f64;
        let issuing = self.instructions * (CYCLES_ALONE + threads / (4 * WARP) as f64);
        let waiting = (threads / RESIDENT_THREADS).max(1.0) * self.round_trips * ROUND_TRIP_CYCLES;
        (issuing + waiting + threads * self.bytes / BYTES_A_CYCLE) / machine.cycles_a_microsecond
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loops_multiply_what_is_inside_them() {
        let mut tally = Tally::default();
        for (trips, unroll) in [(10, 1), (8, 4)] {
            tally.open();
            tally.repeat(trips, unroll);
            tally.add_instructions(1);
        }
        (0..2).for_each(|_| tally.add_load(4));
        (0..2).for_each(|_| tally.close());
        tally.add_instructions(1);
        assert_eq!((tally.instructions, tally.round_trips, tally.bytes), (91.0, 20.0, 640.0));
    }
}
