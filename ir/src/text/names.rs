//! Giving each value at most one name, and no two values the same, however often a function is inlined.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::{Graph, Value};

/// Makes names distinct by numbering the repeats: `y`, `y_2`, `y_3`.
#[derive(Default)]
pub(super) struct Distinct {
    taken: HashSet<Arc<str>>,
    repeats: HashMap<Arc<str>, usize>,
}

impl Distinct {
    pub fn claim(&mut self, wanted: Arc<str>) -> Arc<str> {
        let mut name = wanted.clone();
        while !self.taken.insert(name.clone()) {
            let count = self.repeats.entry(wanted.clone()).or_insert(1);
            *count += 1;
            name = format!("{wanted}_{count}").into();
        }
        name
    }
}

/// Every name that was bound to a value, with the number of calls that it was inside.
#[derive(Default)]
pub(super) struct Proposals(Vec<(usize, Value, Arc<str>)>);

impl Proposals {
    pub fn add(&mut self, calls_deep: usize, value: Value, name: Arc<str>) {
        self.0.push((calls_deep, value, name));
    }

    /// The outermost name wins, so a function's result goes by what its caller called it.
    pub fn apply(mut self, graph: &mut Graph) {
        let taken = graph.inputs().iter().map(|port| port.name.as_str().into()).collect();
        let mut names = Distinct { taken, ..Distinct::default() };
        self.0.sort_by_key(|&(calls_deep, ..)| calls_deep);
        for (_, value, name) in self.0 {
            if graph.value_name(value).is_none() {
                graph.name_value(value, names.claim(name));
            }
        }
    }
}
