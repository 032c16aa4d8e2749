//! What it costs to compute a floating value again, against storing it. The unit is an instruction.

/// The most cost and ops in an element that a loader computes. It bounds a kernel's size, and our
/// recursion.
pub const MAX_CONE: usize = 384;
pub const LOAD: usize = 1;
/// So much hides behind the memory accesses of an elementwise op.
pub const NEGLIGIBLE: usize = 6;
/// What each element costs more when it reaches a tile through registers.
pub const THROUGH_REGISTERS: usize = 3;
/// The same in 3xTF32 on Hopper, where the whole product then takes the slower `mma.sync`.
pub const WITHOUT_WGMMA: usize = 48;
/// A read that has no neighbours.
pub const SCATTERED: usize = 32;

/// The instructions that a GPU runs in the time that one more kernel adds, with a wide margin.
const KERNEL: usize = 8_000_000;
/// To write an element and read it back.
const ROUND_TRIP: usize = 16;

/// Whether to store a value of so many elements, each of that cost, if `reads` are read in all.
pub fn is_better_stored(elements: usize, cost: usize, reads: usize) -> bool {
    let repeated = reads.saturating_sub(elements).saturating_mul(cost);
    repeated > KERNEL.saturating_add(elements.saturating_mul(ROUND_TRIP))
}
