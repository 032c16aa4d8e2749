//! Where a sliding window meets its input, for any number of spatial axes.

use std::ops::Range;

use crate::{TensorType, Window};

/// One tap of the window, at neighbouring positions of the result. All counts are row-major.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub tap: usize,
    /// Counted from the first position that was asked for.
    output: usize,
    input: usize,
    length: usize,
    step: usize,
}

impl Run {
    /// Folds the elements that the run covers in a plane of the input into their outputs.
    pub fn fold<L: Copy>(self, plane: &[L], outputs: &mut [L], combine: impl Fn(L, L) -> L) {
        let mut at = self.input;
        for output in &mut outputs[self.output..][..self.length] {
            *output = combine(*output, plane[at]);
            at += self.step;
        }
    }
}

pub(super) struct Sliding<'a> {
    input: &'a [usize],
    output: &'a [usize],
    size: &'a [usize],
    window: &'a Window,
}

impl<'a> Sliding<'a> {
    pub fn new(
        x: &'a TensorType,
        result: &'a TensorType,
        size: &'a [usize],
        window: &'a Window,
    ) -> Self {
        Self { input: &x.shape[2..], output: &result.shape[2..], size, window }
    }

    /// The elements in one channel of the input.
    pub fn plane(&self) -> usize {
        self.input.iter().product()
    }

    /// The elements in one channel of the result.
    pub fn positions(&self) -> usize {
        self.output.iter().product()
    }

    pub fn taps(&self) -> usize {
        self.size.iter().fold(1, |taps, &size| taps.saturating_mul(size))
    }

    /// Visits every pair of a tap and one of `positions` that does not fall on padding.
    pub fn visit(&self, positions: Range<usize>, visit: &mut dyn FnMut(Run)) {
        let last = self.size.len() - 1;
        let mut position = positions.start;
        while position < positions.end {
            let (mut coordinates, mut rest) = ([0; TensorType::MAX_RANK], position);
            for axis in (0..=last).rev() {
                (coordinates[axis], rest) = (rest % self.output[axis], rest / self.output[axis]);
            }
            let length = (self.output[last] - coordinates[last]).min(positions.end - position);
            let (output, step) = (position - positions.start, self.window.strides[last]);
            self.visit_axis(0, &coordinates, Run { tap: 0, output, input: 0, length, step }, visit);
            position += length;
        }
    }

    /// `row` has its tap and input counted over the axes before `axis`.
    fn visit_axis(&self, axis: usize, coordinates: &[usize], row: Run, visit: &mut dyn FnMut(Run)) {
        let (stride, dilation) = (self.window.strides[axis], self.window.dilations[axis]);
        let (before, extent) = (self.window.before[axis], self.input[axis]);
        let is_last = axis == self.size.len() - 1;
        let (origin, count) = (coordinates[axis] * stride, if is_last { row.length } else { 1 });
        // How many of `limit` steps from `from` land before `edge`, in padded coordinates.
        let steps_before = |edge: usize, from: usize, step: usize, limit: usize| {
            edge.saturating_sub(from).div_ceil(step).min(limit)
        };
        let first_tap =
            steps_before(before, origin + (count - 1) * stride, dilation, self.size[axis]);
        for tap in first_tap..steps_before(before + extent, origin, dilation, self.size[axis]) {
            let from = origin + tap * dilation;
            let first = steps_before(before, from, stride, count);
            let end = steps_before(before + extent, from, stride, count);
            if first == end {
                continue;
            }
            // Only a pool's window can have more taps than a word counts, and it does not use them.
            let tap = row.tap.wrapping_mul(self.size[axis]).wrapping_add(tap);
            let input = row.input * extent + from + first * stride - before;
            if is_last {
                visit(Run { tap, input, output: row.output + first, length: end - first, ..row });
            } else {
                self.visit_axis(axis + 1, coordinates, Run { tap, input, ..row }, visit);
            }
        }
    }
}
