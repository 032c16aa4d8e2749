//! Which of a kernel's operands its results may replace.

use std::collections::{BTreeMap, HashSet};

use crate::element::{
    Buffer, Context, Corner, Dag, Depth, Evaluator, Expr, Scalar, Side, Source, Stored, Write,
};
use crate::index::{Condition, Index, maps};

/// The pairs of a buffer that the roots read and one that is stored to, such that a thread reads
/// the first only where it writes the second. The two may then be one.
///
/// Each of the `stored` elements must belong to one thread, which makes all its loads first.
pub fn pairs(dag: &Dag, roots: &[Scalar], stored: &[Stored]) -> Vec<(Buffer, Buffer)> {
    let reads = reads(dag, roots).unwrap_or_default();
    let mut writes = BTreeMap::<Buffer, HashSet<&Index>>::new();
    stored.iter().for_each(|each| _ = writes.entry(each.view.buffer).or_default().insert(&each.at));
    let all = reads.iter().flat_map(|read| writes.iter().map(move |write| (read, write)));
    all.filter(|(read, write)| read.1.is_subset(write.1)).map(|(r, w)| (*r.0, *w.0)).collect()
}

/// The [`pairs`] of a product, from any one result and any one term.
pub fn by_product(cx: Context, writes: &[Write]) -> Vec<(Buffer, Buffer)> {
    // Two slices of the results may read an operand at one index, and yet belong to different blocks.
    // A reduction that floats has no element of its own to follow.
    let is_sliced = cx.group().members.iter().any(|member| member.extent != Condition::ALWAYS);
    if is_sliced || cx.reduction().is_some() {
        return Vec::new();
    }
    let (product, depth) =
        (cx.products()[0], Depth::new(cx.products(), 1, |product| product.dense_order()));
    let sides = [product.batch, product.rows, product.columns];
    let (mut probe, at) = (Evaluator::new(cx), maps::axis_variables(&sides));
    let corner = Corner { batch: at[0].clone(), row: at[1].clone(), column: at[2].clone() };
    let stored =
        corner.stored(&mut probe, writes, [&Index::ZERO; 2], ("sums", 0), &Condition::ALWAYS);
    let mut found =
        pairs(&probe.dag, &Vec::from_iter(stored.iter().map(|each| each.scalar)), &stored);

    // Other blocks read the operands too.
    let term = Index::named("term", depth.steps());
    let factors = [Side::Left, Side::Right]
        .map(|side| depth.factor(&mut probe, side, &corner, &Index::ZERO, &term));
    let operands = reads(&probe.dag, &factors);
    found.retain(|pair| operands.as_ref().is_some_and(|reads| !reads.contains_key(&pair.0)));
    found
}

/// Where the roots read each buffer, unless they check an index. A thread with no element of its
/// own repeats another's loads, and may see them replaced. It stores nothing, but it would report a
/// bad index.
fn reads<'d>(dag: &'d Dag, roots: &[Scalar]) -> Option<BTreeMap<Buffer, HashSet<&'d Index>>> {
    let mut reads = BTreeMap::<Buffer, HashSet<&Index>>::new();
    for scalar in dag.reached(roots, |_| false) {
        match dag.expr(scalar) {
            Expr::Checked { .. } => return None,
            Expr::Load(load) => {
                if let Source::Stored(view) = &dag.sources[load.source] {
                    reads.entry(view.buffer).or_default().insert(&load.at);
                }
            }
            _ => {}
        }
    }
    Some(reads)
}
