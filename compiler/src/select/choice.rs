//! The choices that change a kernel's speed and nothing else, and who makes them.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use crate::analysis::Estimate;

/// No more of a kernel's candidates are worth measuring.
pub const MAX_CANDIDATES: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Selection<'a> {
    /// The candidate of this rank by the cost model, or its best where there are fewer.
    Rank(usize),
    /// The same, but the best inside loops and branches.
    RankOutside(usize),
    /// By the name of the problem. The cost model decides any that are missing.
    Tuned(&'a BTreeMap<String, String>),
}

#[derive(Clone, Debug)]
pub struct Decision {
    /// Kernels with the same problem make the same choice.
    pub problem: String,
    /// From the best by the cost model, each with its estimate.
    pub candidates: Vec<(String, Estimate)>,
    pub chosen: String,
}

pub struct Chooser<'a> {
    selection: Selection<'a>,
    /// What the names of its problems end in.
    suffix: &'static str,
    last: Option<Decision>,
    /// By problem: for each set of candidates that it has had, their ranks.
    rankings: HashMap<String, Vec<HashMap<String, usize>>>,
}

impl<'a> Chooser<'a> {
    pub fn new(selection: Selection<'a>) -> Self {
        Self { selection, suffix: "", last: None, rankings: HashMap::new() }
    }

    /// For the kernels inside loops and branches, which are weighed in another way.
    pub fn for_bodies(selection: Selection<'a>) -> Self {
        let is_left_out = matches!(selection, Selection::RankOutside(_));
        Self {
            suffix: " in a body",
            ..Self::new(if is_left_out { Selection::Rank(0) } else { selection })
        }
    }

    /// One of the candidates, of which there must be some. `problem` tells the kernel from others.
    pub fn choose<T: Display, E: Into<Estimate>>(
        &mut self,
        problem: String,
        candidates: impl IntoIterator<Item = T>,
        estimate: impl Fn(&T) -> E,
    ) -> T {
        let weigh = |each: T| (estimate(&each).into(), each.to_string(), each);
        let mut ranked: Vec<(Estimate, _, _)> = candidates.into_iter().map(weigh).collect();
        ranked.sort_by(|a, b| a.0.microseconds.total_cmp(&b.0.microseconds).then(a.1.cmp(&b.1)));
        ranked.dedup_by(|a, b| a.1 == b.1);
        let problem = self.rank_alike(problem + self.suffix, &mut ranked);
        let place = match self.selection {
            Selection::Rank(rank) | Selection::RankOutside(rank) => {
                Some(rank).filter(|&rank| rank < ranked.len())
            }
            Selection::Tuned(choices) => {
                ranked.iter().position(|each| Some(&each.1) == choices.get(&problem))
            }
        };
        let best = ranked.iter().take(MAX_CANDIDATES);
        let candidates = best.map(|(estimate, name, _)| (name.clone(), estimate.clone())).collect();
        let (_, chosen, candidate) = ranked.swap_remove(place.unwrap_or(0));
        self.last = Some(Decision { problem, candidates, chosen });
        candidate
    }

    /// Kernels of one problem may differ in their estimates, but tuning needs their ranks to agree.
    /// Returns the problem's name, with a number if an earlier kernel had other candidates.
    fn rank_alike<T>(&mut self, problem: String, ranked: &mut [(Estimate, String, T)]) -> String {
        let known = self.rankings.entry(problem.clone()).or_default();
        let is_alike = |ranks: &HashMap<String, usize>| {
            ranks.len() == ranked.len() && ranked.iter().all(|each| ranks.contains_key(&each.1))
        };
        let place = known.iter().position(is_alike).unwrap_or_else(|| {
            known.push(ranked.iter().map(|each| each.1.clone()).zip(0..).collect());
            known.len() - 1
        });
        ranked.sort_by_key(|each| known[place][&each.1]);
        if place == 0 { problem } else { format!("{problem} ({})", place + 1) }
    }

    /// The decision that was made since the last call, if any was.
    pub fn take(&mut self) -> Option<Decision> {
        self.last.take()
    }
}
