//! How the threads of a team share the elements of a window.

use crate::index::{Condition, Index, maps};

/// Along each axis a thread takes neighbours. Along the last the threads take turns instead, unless
/// it `has_runs`. Threads and slots beyond the window repeat the work of others.
#[derive(Clone, Debug, PartialEq)]
pub struct Spread {
    pub shape: Vec<usize>,
    /// By axis: how many threads lie along it.
    threads: Vec<usize>,
    /// So many neighbouring threads share the terms of each element, and all end with the result.
    pub parts: usize,
    has_runs: bool,
}

impl Spread {
    /// Windows that differ only in axes of extent one are spread alike.
    pub fn new(shape: &[usize], team: usize) -> Self {
        Self::shared(shape, team, 1, 1)
    }

    /// A thread takes at least `run` neighbours along the last axis.
    pub fn shared(shape: &[usize], team: usize, parts: usize, run: usize) -> Self {
        let (mut threads, mut left) = (vec![1; shape.len()], team / parts);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            let least = if axis + 1 == shape.len() { run } else { 1 };
            threads[axis] = extent.div_ceil(extent.div_ceil(left).max(least));
            left /= threads[axis];
        }
        Self { shape: shape.into(), threads, parts, has_runs: run > 1 }
    }

    /// By axis: the elements that a thread takes.
    pub fn share(&self) -> Vec<usize> {
        self.shape
            .iter()
            .zip(&self.threads)
            .map(|(extent, &threads)| extent.div_ceil(threads))
            .collect()
    }

    pub fn slots(&self) -> usize {
        self.share().iter().product()
    }

    /// A thread's points of the window, each with whether it is no repeat. All the parts count as none.
    pub fn points(&self, lane: &Index) -> Vec<(Vec<Index>, Condition)> {
        let (place, share) = (lane.div_rem(self.parts).0, self.share());
        let is_used = Condition::below(&place, self.threads.iter().product());
        let corner = maps::unravel(&place, &self.threads);
        let last = self.shape.iter().rposition(|&extent| extent > 1).filter(|_| !self.has_runs);
        let point = |slot: usize| {
            let (mut point, mut is_real) = (maps::unravel(&slot.into(), &share), is_used.clone());
            for (axis, at) in point.iter_mut().enumerate() {
                let reached = match last == Some(axis) {
                    true => at.clone() * self.threads[axis] + &corner[axis],
                    false => corner[axis].clone() * share[axis] + &*at,
                };
                is_real = is_real.and(&Condition::below(&reached, self.shape[axis]));
                *at = reached.confined(self.shape[axis]);
            }
            (point, is_real)
        };
        (0..self.slots()).map(point).collect()
    }
}
