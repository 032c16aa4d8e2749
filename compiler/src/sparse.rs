//! How the rows of a sparse product are shared among blocks. Fusion and code generation agree on it.

use crate::MULTIPROCESSORS;

pub const THREADS: usize = 256;
const MAX_CHANNELS: usize = 8;

/// In the origin of the first step of a reduction, if that takes the rows block by block.
pub const BY_BLOCKS: &str = "reduce_by_blocks_of_rows";

/// Thread `row * channels + channel` of a block has that result.
#[derive(Clone, Copy)]
pub struct Share {
    pub rows: usize,
    pub channels: usize,
}

impl Share {
    /// For a result of this shape.
    pub fn of(shape: &[usize]) -> Self {
        let channels = shape.get(1).map_or(1, |all| all.next_power_of_two().min(MAX_CHANNELS));
        let spread = shape[0].div_ceil(2 * MULTIPROCESSORS).next_power_of_two();
        Self { rows: spread.max(32).min(THREADS / channels), channels }
    }
}
