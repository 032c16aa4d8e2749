//! Which way each kernel passes over its tensors. One that starts where the last pass over its
//! largest operand ended finds that part still in the L2 cache.

use std::collections::HashSet;

use crate::element::{Buffer, Context};
use crate::layout::{Placed, PlacedKernel};

/// Smaller tensors stay in the cache whichever way they are read.
const LEAST_BYTES: usize = 8 << 20;

/// The buffers that were last passed over from their end.
#[derive(Default)]
pub struct Sweeps(HashSet<Buffer>);

impl Sweeps {
    pub fn should_go_backwards(&self, cx: Context) -> bool {
        let views = cx.group().reads.iter().filter_map(|&value| cx.stored_view(value));
        let sized = views.map(|view| (view.elements() * view.dtype.size(), view.buffer));
        sized.max().is_some_and(|(bytes, buffer)| bytes >= LEAST_BYTES && !self.0.contains(&buffer))
    }

    pub fn note(&mut self, placed: &Placed, kernel: &PlacedKernel, is_backwards: bool) {
        let reads =
            kernel.groups.iter().map(|&group| placed.context(group)).flat_map(|cx| {
                cx.group().reads.iter().filter_map(move |&value| cx.stored_view(value))
            });
        for view in reads.chain(kernel.writes.iter().map(|write| write.view.clone())) {
            match is_backwards {
                true => self.0.insert(view.buffer),
                false => self.0.remove(&view.buffer),
            };
        }
    }
}
