//! Which bytes of the arena are in use when, as the kernels' reads and writes show.

use graphshot_runtime::format::{Node, Region, Space};

/// For each write: its first byte, its end, the kernel that writes it and the last that reads it.
pub fn blocks(kernels: &[&Node]) -> Vec<[u64; 4]> {
    let is_in_arena = |region: &&Region| region.start.space == Space::Arena && !region.is_empty();
    let (mut blocks, mut intact) = (Vec::<[u64; 4]>::new(), Vec::<(usize, &Region)>::new());
    for (time, kernel) in (0..).zip(kernels) {
        for read in kernel.reads.iter().filter(is_in_arena) {
            let sources = intact.iter().filter(|(_, written)| written.overlaps(read));
            sources.for_each(|&(block, _)| blocks[block][3] = time);
        }
        for write in kernel.writes.iter().filter(is_in_arena) {
            intact.retain(|(_, written)| !written.overlaps(write));
            intact.push((blocks.len(), write));
            blocks.push([write.start.offset, write.end(), time, time]);
        }
    }
    blocks
}
