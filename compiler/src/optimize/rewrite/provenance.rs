//! Where each term came from. A term links to its sources, so a long derivation costs no copies.

use std::collections::{BTreeSet, HashMap};

use egg::Id;
use graphshot_ir::Origin;

use crate::options::distinct;

#[derive(Default)]
pub(super) struct Provenance(HashMap<Id, Record>);

#[derive(Default)]
struct Record {
    direct: Origin,
    sources: Vec<Id>,
}

impl Provenance {
    /// A node of the program is this term.
    pub fn record_written(&mut self, term: Id, origin: &Origin) {
        let direct = &mut self.0.entry(term).or_default().direct;
        direct.nodes.extend_from_slice(&origin.nodes);
        direct.rules.extend_from_slice(&origin.rules);
    }

    /// By `rule`, this term does the work of `sources`.
    pub fn record_derived(&mut self, term: Id, rule: &'static str, sources: &[Id]) {
        let record = self.0.entry(term).or_default();
        record.direct.rules.push(rule);
        record.sources.extend_from_slice(sources);
    }

    /// The nodes and rules behind a term, each once, oldest first.
    pub fn origin(&self, term: Id) -> Origin {
        let (mut behind, mut pending) = (BTreeSet::new(), vec![term]);
        while let Some(term) = pending.pop() {
            if let Some(record) = self.0.get(&term)
                && behind.insert(term)
            {
                pending.extend(&record.sources);
            }
        }
        let origins = || behind.iter().map(|term| &self.0[term].direct);
        Origin {
            nodes: distinct(origins().flat_map(|origin| &origin.nodes)),
            rules: distinct(origins().flat_map(|origin| &origin.rules)),
        }
    }
}
