//! Extraction by DAG cost, in which a value with several readers is paid for once.
//!
//! Extraction starts from the program as written, and moves one class at a time to another of its
//! terms where that closes no cycle and the whole program gets no dearer.

use std::collections::HashSet;

use egg::Id;
use graphshot_ir::Op;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::algebra::Algebra;
use super::cost::{Cost, cost};

/// A move can bring to life a class that the sweep has passed, so sweeps repeat.
const MAX_SWEEPS: usize = 16;

/// The term to compute each class with, by the class's id.
pub(super) fn extract(algebra: &Algebra, written: &[Id], outputs: &[Id]) -> Vec<Id> {
    let mut selection = Extraction::as_written(algebra, written);
    selection.count(outputs.iter().map(|&term| algebra.class(term).into()).collect(), 1);
    for _ in 0..MAX_SWEEPS {
        if !selection.sweep() {
            break;
        }
    }
    selection.chosen.into_iter().map(Id::from).collect()
}

#[derive(Default)]
struct Candidate {
    cost: Cost,
    /// The classes that it reads, but for constants, which are free and lead to no cycle.
    operands: Vec<usize>,
}

struct Extraction {
    /// By term.
    candidates: Vec<Candidate>,
    /// The classes with a choice to make, operands first, and their terms.
    open: Vec<(usize, Vec<usize>)>,
    /// By class: its strongly connected component, which no cycle leaves.
    component: Vec<usize>,
    /// By class. The choices never form a cycle, even among classes that nothing reads.
    chosen: Vec<usize>,
    /// By class: how many outputs and live terms read it.
    readers: Vec<isize>,
}

impl Extraction {
    fn as_written(algebra: &Algebra, written: &[Id]) -> Self {
        let count = algebra.term_count();
        let class = |term: usize| usize::from(algebra.class(term.into()));

        // A class starts on its first written term, or else on its oldest: both read earlier classes.
        let mut chosen = vec![0; count];
        let by_preference = written.iter().map(|&term| term.into()).chain(0..count);
        by_preference.rev().for_each(|term| chosen[class(term)] = term);

        let mut dependencies = DiGraph::<(), ()>::new();
        (0..count).for_each(|_| _ = dependencies.add_node(()));
        let mut candidates = Vec::from_iter((0..count).map(|_| Candidate::default()));
        let mut terms = vec![Vec::new(); count];
        for form in (0..count).filter_map(|term| algebra.form(term.into())) {
            let term = usize::from(form.term);
            if matches!(*form.op, Op::Constant(_)) {
                chosen[class(term)] = term;
            } else if !algebra.is_constant(form.term) {
                let varying = form.operands.iter().filter(|&&x| !algebra.is_constant(x));
                let operands: Vec<usize> = varying.map(|&x| x.into()).collect();
                let edges =
                    operands.iter().map(|&x| (NodeIndex::new(class(term)), NodeIndex::new(x)));
                dependencies.extend_with_edges(edges);
                candidates[term] = Candidate { cost: cost(algebra, &form), operands };
                terms[class(term)].push(term);
            }
        }

        let (mut component, mut open) = (vec![0; count], Vec::new());
        for (index, members) in kosaraju_scc(&dependencies).into_iter().enumerate() {
            for class in members.into_iter().map(NodeIndex::index) {
                component[class] = index;
                if terms[class].len() > 1 {
                    open.push((class, std::mem::take(&mut terms[class])));
                }
            }
        }
        Self { candidates, open, component, chosen, readers: vec![0; count] }
    }

    /// Tries every move of every live class, and says whether it took one.
    fn sweep(&mut self) -> bool {
        let (open, mut moved) = (std::mem::take(&mut self.open), false);
        for (class, terms) in &open {
            for &term in terms {
                moved |= self.readers[*class] > 0 && self.try_move(*class, term);
            }
        }
        self.open = open;
        moved
    }

    /// Rules are directed, so at equal cost the newer term wins.
    fn try_move(&mut self, class: usize, term: usize) -> bool {
        let previous = self.chosen[class];
        if term == previous || self.closes_cycle(class, term) {
            return false;
        }
        let change = self.choose(class, term);
        let improves = change < 0 || (change == 0 && term > previous);
        if !improves {
            self.choose(class, previous);
        }
        improves
    }

    /// Moves a live class to a term, and returns the change in the program's cost.
    fn choose(&mut self, class: usize, term: usize) -> Cost {
        let previous = std::mem::replace(&mut self.chosen[class], term);
        let gained = self.count(self.candidates[term].operands.clone(), 1);
        let freed = self.count(self.candidates[previous].operands.clone(), -1);
        (self.candidates[term].cost + gained) - (self.candidates[previous].cost + freed)
    }

    /// Adds or removes one reader of each class. Returns the cost of all that comes to life or dies.
    fn count(&mut self, mut classes: Vec<usize>, step: isize) -> Cost {
        let mut total = 0;
        while let Some(class) = classes.pop() {
            let before = self.readers[class];
            self.readers[class] += step;
            if before == 0 || self.readers[class] == 0 {
                let candidate = &self.candidates[self.chosen[class]];
                total += candidate.cost;
                classes.extend(&candidate.operands);
            }
        }
        total
    }

    fn closes_cycle(&self, class: usize, term: usize) -> bool {
        let (mut seen, mut pending) = (HashSet::new(), self.candidates[term].operands.clone());
        while let Some(other) = pending.pop() {
            if other == class {
                return true;
            }
            if self.component[other] == self.component[class] && seen.insert(other) {
                pending.extend(&self.candidates[self.chosen[other]].operands);
            }
        }
        false
    }
}
