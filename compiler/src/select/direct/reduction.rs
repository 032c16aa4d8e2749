//! The walks of reductions and scans.

use graphshot_ir::Op;

use super::{Candidate, MAX_HELD, Share, Space, fastest, powers_of_two};
use crate::analysis::FEW_COORDINATES;
use crate::element::Context;
use crate::layout::Traversal;
use crate::machine::WARP;

pub(super) fn candidates(cx: Context, traversal: &Traversal, axes: &[usize]) -> Vec<Candidate> {
    let (group, domain) = (cx.group(), &cx.group().domain);
    let kept = |axis: usize| if axes.contains(&axis) { 1 } else { domain[axis] };
    let results = Vec::from_iter((0..domain.len()).map(kept));
    let mut space = Space::new(cx, &results, &traversal.order, traversal.read_bytes);
    space.work = [space.work[1] / 2, 12];
    let terms = axes.iter().map(|&axis| domain[axis]).product();
    let are_contiguous = fastest(&space.order, domain).is_some_and(|axis| axes.contains(&axis));
    if cx.scans() {
        return space.for_scan(terms, are_contiguous);
    }
    let reductions = cx.nodes().filter(|node| matches!(node.op, Op::Reduce { .. }));
    let mut candidates = match reductions.clone().all(|x| cx.piece.pairs.contains(&x.operands[0])) {
        true => space.for_pairs(terms),
        false if are_contiguous => space.along_terms(terms, terms),
        false => space.across_results(terms),
    };
    // Each pass of a loop reads the terms again, and by then they may have left the cache.
    let stores_terms = group.stores.iter().any(|store| group.is_per_term(store.value));
    let passes = reductions.count() + usize::from(stores_terms);
    for looped in candidates.iter_mut().filter(|candidate| candidate.round_trips > 1) {
        looped.round_trips *= passes;
        looped.fetched *= passes * passes;
    }
    candidates
}

impl Space {
    /// A scan keeps all its terms in registers.
    fn for_scan(&self, terms: usize, are_contiguous: bool) -> Vec<Candidate> {
        /// Of passing one run's total on through the threads that share a line.
        const HANDING_ON: usize = 20;
        let fitting = |mut candidates: Vec<Candidate>| {
            candidates.retain_mut(|Candidate { walk, instructions, .. }| {
                let runs = terms.div_ceil(walk.parts * walk.run) * walk.lanes();
                *instructions += if walk.parts > 1 { runs * HANDING_ON } else { 0 };
                runs * walk.run <= MAX_HELD
            });
            candidates
        };
        if !are_contiguous {
            // A thread loses nothing if it takes its terms in one run, and then hands on only one total.
            let mut across = self.across_results(terms);
            across.iter_mut().for_each(|each| each.walk.run = terms.div_ceil(each.walk.parts));
            let across = fitting(across);
            if !across.is_empty() {
                return across;
            }
        }
        fitting(self.along_terms(terms, terms))
    }

    /// A thread takes all the coordinates of a result, which share the work on each pair, and a few
    /// results, which share their loads.
    fn for_pairs(&self, terms: usize) -> Vec<Candidate> {
        let mut extents = vec![1; self.results.len()];
        for &axis in self.order.iter().rev() {
            if extents.iter().product::<usize>() * self.results[axis] <= FEW_COORDINATES {
                extents[axis] = self.results[axis];
            }
        }
        let coordinates: usize = extents.iter().product();
        let longest = (0..extents.len()).max_by_key(|&axis| self.results[axis] / extents[axis]);
        let longest = longest.expect("pairs have axes");
        let shapes = powers_of_two((FEW_COORDINATES / coordinates).min(4))
            .filter(|&rows| self.results[longest].is_multiple_of(rows * extents[longest]))
            .flat_map(|rows| self.lanes_within(terms).map(move |run| (rows, run)));

        let mut candidates = Vec::new();
        for (rows, run) in shapes {
            let mut extents = extents.clone();
            extents[longest] *= rows;
            let walk = self.walk(Share::Box { extents, order: self.order.clone() });
            for parts in powers_of_two((terms / run).min(8 * WARP)) {
                let count = terms.div_ceil(parts * run) * run;
                let loads = (coordinates + 1) * count / run;
                let alone = self.shared(walk.clone().with_parts(parts, run, 1), 1);
                candidates.push(Candidate {
                    instructions: alone.instructions + 2 * (count * rows * self.work[0] + loads),
                    fetched: count * self.bytes * (coordinates + 1) * parts.min(WARP) / WARP,
                    ..alone
                });
            }
        }
        candidates
    }
}
