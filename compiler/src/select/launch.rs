//! A kernel's grid, and the time that plain threads take on it.

use crate::machine::{Machine, WARP};

#[derive(Clone, Copy)]
pub struct Launch {
    pub blocks: usize,
    pub threads: usize,
    pub cluster: usize,
    pub shared_bytes: usize,
    /// The blocks that must fit a multiprocessor's registers. With zero the assembler decides.
    pub resident: usize,
    /// If the blocks are persistent, and any multiple of so many can do the work.
    pub persistent_unit: Option<usize>,
}

/// What one thread does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ThreadWork {
    pub instructions: f64,
    /// The loads that must return before the next ones can start.
    pub round_trips: f64,
    /// What it moves to and from the cache.
    pub bytes: f64,
}

impl Launch {
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks, threads, cluster: 1, shared_bytes: 0, resident: 0, persistent_unit: None }
    }

    /// Lets each thread have so many registers. Left to itself the assembler saves them, and may then
    /// have each load wait for the one before.
    pub fn with_registers(self, registers: usize) -> Self {
        Self { resident: (65_536 / (registers * self.threads)).max(1), ..self }
    }

    /// The time of the busiest multiprocessor. A thread's instructions take a while even alone, and
    /// more when warps share its scheduler.
    pub fn microseconds(&self, work: ThreadWork, machine: &Machine) -> f64 {
        const CYCLES_ALONE: f64 = 2.5;
        const ROUND_TRIP_CYCLES: f64 = 600.0;
        const BYTES_A_CYCLE: f64 = 64.0;
        const RESIDENT_THREADS: f64 = 1536.0;
        let threads = self.blocks.div_ceil(machine.multiprocessors) as f64 * self.threads as f64;
        let waves = (threads / RESIDENT_THREADS).max(1.0);
        let issuing = work.instructions * (CYCLES_ALONE + threads / (4 * WARP) as f64);
        let waiting = waves * work.round_trips * ROUND_TRIP_CYCLES;
        (issuing + waiting + threads * work.bytes / BYTES_A_CYCLE) / machine.cycles_a_microsecond
    }
}
