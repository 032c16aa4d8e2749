//! What one thread does, counted while its kernel is printed.

use crate::select::ThreadWork;

/// A loop whose trips are not given counts as one trip.
#[derive(Default)]
pub struct Tally {
    pub work: ThreadWork,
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
        self.work.instructions += self.scope.runs * count as f64;
    }

    /// Of a fixed part whose loads each wait for the one before.
    pub fn add_round_trips(&mut self, count: usize) {
        self.work.round_trips += self.scope.runs * count as f64;
    }

    pub fn add_load(&mut self, bytes: usize) {
        if !std::mem::replace(&mut self.scope.has_loaded, true) {
            self.work.round_trips += self.scope.runs / self.scope.unrolled;
        }
        self.add_bytes(bytes);
    }

    pub fn add_bytes(&mut self, bytes: usize) {
        self.work.bytes += self.scope.runs * bytes as f64;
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
        assert_eq!(tally.work, ThreadWork { instructions: 91.0, round_trips: 20.0, bytes: 640.0 });
    }
}
