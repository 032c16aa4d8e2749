//! How the rows of a sparse product are shared among blocks. Fusion and code generation agree on it.

use crate::MULTIPROCESSORS;

pub const THREADS: usize = 256;
const MAX_CHANNELS: usize = 8;

/// In the origin of the first step of a reduction, if that takes the rows block by block.
pub const BY_BLOCKS: &str = "reduce_by_blocks_of_rows";

/// A block has so many rows and channels of the result, and a thread `lanes` channels of one row.
#[derive(Clone, Copy)]
pub struct Share {
    pub rows: usize,
    pub channels: usize,
    pub lanes: usize,
}

impl Share {
    /// For a result of this shape.
    pub fn of(shape: &[usize]) -> Self {
        let all = shape.get(1).copied().unwrap_or(1);
        let channels = all.next_power_of_two().min(MAX_CHANNELS);
        let lanes = if all.is_multiple_of(2) { 2 } else { 1 };
        let spread = shape[0].div_ceil(2 * MULTIPROCESSORS).next_power_of_two();
        Self { rows: spread.max(32).min(THREADS * lanes / channels), channels, lanes }
    }

    pub fn threads_in_a_row(self) -> usize {
        self.channels / self.lanes
    }
}
