//! Which of a kernel's operands its results may replace.

use std::collections::{BTreeMap, HashSet};

use super::evaluate::Stored;
use super::scalar::{Dag, Expr, Scalar, Source};
use crate::index::Index;
use crate::layout::Buffer;

/// The pairs of a buffer that the roots read and one that is stored to, such that a thread reads
/// the first only where it writes the second. The two may then be one.
///
/// Each of the `stored` elements must belong to one thread, which makes all its loads first.
pub fn pairs(dag: &Dag, roots: &[Scalar], stored: &[Stored]) -> Vec<(Buffer, Buffer)> {
    let mut reads = BTreeMap::<Buffer, HashSet<&Index>>::new();
    for scalar in dag.reached(roots, |_| false) {
        // A thread with no element of its own repeats another's loads, and may see them replaced.
        // It stores nothing, but it would report a bad index.
        if matches!(dag.expr(scalar), Expr::Checked { .. }) {
            return Vec::new();
        }
        if let Expr::Load(load) = dag.expr(scalar)
            && let Source::Stored(view) = &dag.sources[load.source]
        {
            reads.entry(view.buffer).or_default().insert(&load.at);
        }
    }
    let mut writes = BTreeMap::<Buffer, HashSet<&Index>>::new();
    stored.iter().for_each(|each| _ = writes.entry(each.view.buffer).or_default().insert(&each.at));
    let all = reads.iter().flat_map(|read| writes.iter().map(move |write| (read, write)));
    all.filter(|(read, write)| read.1.is_subset(write.1)).map(|(r, w)| (*r.0, *w.0)).collect()
}
