//! The kernels of a loop.
//!
//! A trip of a WHILE node costs as much as several small kernels, so a short body is repeated in it.
//! Each repeat has a flag, which the test of the repeat before it sets, and without which its
//! kernels do nothing. So the results are exactly those of testing each time.
//!
//! A carried value is updated in place where that is safe. Otherwise it has a spare buffer, and the
//! repeats go back and forth between the two.

use graphshot_ir::{Graph, Node};

use super::generate::{Generator, Level};
use crate::Error;
use crate::codegen::control::{Nested, Trips};
use crate::codegen::{self, Kernel, compose};
use crate::layout::Buffer;

/// The kernels to aim at in a trip. After the last test, half of them on average run for nothing.
const KERNELS_IN_A_TRIP: usize = 32;
/// A block takes time even to find that it has nothing to do.
const BLOCKS_IN_A_TRIP: usize = 1 << 16;
const MAX_REPEATS: usize = 16;

/// A carried value that is not updated in place.
struct Alternating {
    home: Buffer,
    spare: Buffer,
    /// Its position among the carried values.
    input: usize,
}

impl Generator<'_> {
    /// `passed` has a buffer for each input of the body. Those of the carried values hold the
    /// starting values before, and afterwards the results that are `wanted`.
    pub(super) fn repeat(
        &mut self,
        node: &Node,
        (body, limit): (&Graph, usize),
        first_test: Buffer,
        passed: &[Buffer],
        wanted: &[bool],
    ) -> Result<Vec<Kernel>, Error> {
        let optimize = self.options.optimize;
        let bytes = |input: usize| body.ty(body.inputs()[input].value).bytes();
        let outputs = body.outputs().iter().map(|port| self.temporary(body.ty(port.value).bytes()));
        let outputs: Vec<_> = outputs.collect();
        let first_own = self.temporary_count();
        let mut kernels = self.kernels(body, passed, &outputs, Level::Loop)?;
        let own = first_own..self.temporary_count();

        let mut alternating = Vec::new();
        for (input, (&home, &spare)) in passed.iter().zip(&outputs[1..]).enumerate() {
            if optimize && can_update_in_place(&kernels, home, spare) {
                let merged = |buffer| if buffer == spare { home } else { buffer };
                kernels.iter_mut().for_each(|kernel| kernel.rename(&merged));
                self.release(spare);
            } else if bytes(input) > 0 {
                alternating.push(Alternating { home, spare, input });
            }
        }

        let mut counters = Vec::new();
        if optimize {
            kernels = compose::chain(kernels, || Some(*counters.push_mut(self.temporary(4))));
        }
        let repeats = if optimize && !body.has_control() { repeats(&kernels, limit) } else { 1 };
        let mut flags: Vec<_> = (0..repeats).map(|_| self.temporary(1)).collect();
        flags.push(outputs[0]);
        let name =
            node.origin.nodes.first().map_or("while".into(), |name| format!("{name} (while)"));
        let trips = Trips {
            condition: self.condition(),
            count: self.temporary(8),
            is_odd: self.temporary(1),
            flags,
            counters,
            limit,
            fault: format!("{name}: the loop has not ended after its limit of {limit} trips"),
            has_inner_control: body.has_control(),
        };

        let copy_home = |&Alternating { home, spare, input }: &Alternating| {
            codegen::copy(spare, home, bytes(input), &body.inputs()[input].name)
        };
        let mut after = Vec::new();
        if repeats == 1 {
            kernels.extend(alternating.iter().map(copy_home));
        } else {
            self.count_kernels(kernels.len() * (repeats - 1))?;
            kernels = unroll(&kernels, &trips.flags, &alternating);
            let strays = alternating.iter().filter(|value| wanted[value.input]);
            after.extend(strays.map(|value| compose::guard(copy_home(value), trips.is_odd)));
        }
        kernels.push(trips.end_trip());
        if optimize && repeats == 1 {
            kernels = compose::chain(kernels, || None);
        }
        let nested = Nested { condition: trips.condition, bodies: vec![self.body(kernels, own)] };
        let repeat = nested.into_kernel("while", &node.origin, first_test);
        Ok([trips.start(first_test), repeat].into_iter().chain(after).collect())
    }
}

/// One, or an even number, so that a whole trip leaves each value in its home.
fn repeats(kernels: &[Kernel], limit: usize) -> usize {
    let blocks: usize = kernels.iter().map(|kernel| kernel.launch.blocks).sum();
    let by_blocks = (BLOCKS_IN_A_TRIP / blocks.max(1)).clamp(2, MAX_REPEATS);
    let most = (KERNELS_IN_A_TRIP / kernels.len().max(1)).min(by_blocks).min(limit);
    (most - most % 2).max(1)
}

/// Whether each element of the old value has had its last read by the time that it is replaced.
fn can_update_in_place(kernels: &[Kernel], old: Buffer, new: Buffer) -> bool {
    let reads_old = |kernel: &Kernel| kernel.reads_from(old);
    let Some(first) = kernels.iter().position(|kernel| kernel.writes_to(new)) else { return false };
    let writer = &kernels[first];
    !kernels[first + 1..].iter().any(reads_old)
        && (!reads_old(writer) || writer.may_overwrite.contains(&(old, new)))
}

/// Repeat `i` runs if flag `i` is set, and its test goes to the next flag, not to the last.
fn unroll(kernels: &[Kernel], flags: &[Buffer], alternating: &[Alternating]) -> Vec<Kernel> {
    let mut unrolled = Vec::new();
    for (repeat, pair) in flags.windows(2).enumerate() {
        let renamed = |buffer| {
            let mut swapped = alternating.iter().filter(|_| repeat % 2 == 1);
            match swapped.find(|value| [value.home, value.spare].contains(&buffer)) {
                Some(value) if buffer == value.home => value.spare,
                Some(value) => value.home,
                None if Some(&buffer) == flags.last() => pair[1],
                None => buffer,
            }
        };
        for mut kernel in kernels.iter().cloned() {
            kernel.rename(&renamed);
            unrolled.push(compose::guard(kernel, pair[0]));
        }
    }
    unrolled
}
