//! The choices that change a kernel's speed and nothing else, and who makes them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;

/// No more of a kernel's candidates are worth measuring.
pub const MAX_CANDIDATES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub enum Selection<'a> {
    /// The candidate of this rank by the cost model, or its best where there are fewer.
    Rank(usize),
    /// By the name of the problem. The cost model decides any that are missing.
    Tuned(&'a BTreeMap<String, String>),
}

#[derive(Clone, Debug)]
pub struct Decision {
    /// Kernels with the same problem make the same choice.
    pub problem: String,
    /// From the best by the cost model.
    pub candidates: Vec<String>,
    pub chosen: String,
}

pub struct Chooser<'a> {
    selection: Selection<'a>,
    last: RefCell<Option<Decision>>,
}

impl<'a> Chooser<'a> {
    pub fn new(selection: Selection<'a>) -> Self {
        Self { selection, last: RefCell::new(None) }
    }

    /// One of the candidates, of which there must be some.
    pub fn choose<T: Display>(
        &self,
        problem: String,
        candidates: impl IntoIterator<Item = T>,
        estimate: impl Fn(&T) -> f64,
    ) -> T {
        let mut ranked: Vec<_> =
            candidates.into_iter().map(|own| (estimate(&own), own.to_string(), own)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
        ranked.dedup_by(|a, b| a.1 == b.1);
        let place = match self.selection {
            Selection::Rank(rank) => Some(rank).filter(|&rank| rank < ranked.len()),
            Selection::Tuned(choices) => {
                ranked.iter().position(|own| Some(&own.1) == choices.get(&problem))
            }
        };
        let candidates = ranked.iter().take(MAX_CANDIDATES).map(|own| own.1.clone()).collect();
        let (_, chosen, candidate) = ranked.swap_remove(place.unwrap_or(0));
        self.last.replace(Some(Decision { problem, candidates, chosen }));
        candidate
    }

    /// The decision that was made since the last call, if any was.
    pub fn take(&self) -> Option<Decision> {
        self.last.take()
    }
}
