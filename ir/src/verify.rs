//! The checks that can only be made on a whole graph. Types are checked as each node is added.

use std::collections::BTreeMap;

use crate::{Graph, Port};

/// Every rule that a graph breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the graph {graph} is not valid: {}", faults.join("; "))]
pub struct VerifyError {
    graph: String,
    faults: Vec<String>,
}

impl VerifyError {
    pub fn faults(&self) -> &[String] {
        &self.faults
    }
}

impl Graph {
    /// Checks that each output is one of this graph's values, and that names are distinct among
    /// the inputs, among the outputs, and among the values.
    pub fn verify(&self) -> Result<(), VerifyError> {
        let is_foreign = |port: &&Port| port.value.index() >= self.values().len();
        let foreign = self.outputs().iter().filter(is_foreign);
        let mut faults =
            Vec::from_iter(foreign.map(|port| format!("the output `{}` is undefined", port.name)));

        let inputs = || self.inputs().iter().map(|port| &*port.name);
        let results = self.nodes().iter().flat_map(|node| &node.results);
        let named = results.filter_map(|&value| self.value_name(value)).map(|name| &**name);
        faults.extend(repeats("inputs", inputs()));
        faults.extend(repeats("outputs", self.outputs().iter().map(|port| &*port.name)));
        // Inputs that share a name have been reported already.
        faults.extend(repeats("values", tally(inputs()).into_keys().chain(named)));

        let regions = self.nodes().iter().flat_map(|node| node.op.regions());
        faults.extend(regions.filter_map(|region| region.verify().err()).flat_map(|e| e.faults));

        if faults.is_empty() {
            Ok(())
        } else {
            Err(VerifyError { graph: self.name().into(), faults })
        }
    }
}

fn tally<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

fn repeats<'a>(kind: &str, names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let repeated = tally(names).into_iter().filter(|&(_, count)| count > 1);
    repeated.map(|(name, count)| format!("{count} {kind} are named `{name}`")).collect()
}
