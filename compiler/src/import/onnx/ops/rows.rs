//! Ops that take no count themselves, but treat each row of a batch alone. They run at capacity.

use super::{Lower, Results};
use crate::onnx::counts::unify;
use crate::onnx::error::Lowered;
use crate::onnx::site::Site;

/// Each op, and the inputs whose first axis is that of all its results.
const BY_ROW: &[(&str, &[usize])] = &[
    ("Col2Im", &[0]),
    ("DeformConv", &[0, 2, 4]),
    ("Det", &[0]),
    ("GridSample", &[0, 1]),
    ("LRN", &[0]),
    ("RoiAlign", &[1, 2]),
];

pub fn apply(lower: Lower, s: Site) -> Results {
    let batched = BY_ROW.iter().find(|(op, _)| *op == s.node.op).map_or(&[][..], |row| row.1);
    let batched = Vec::from_iter(batched.iter().copied().filter(|&at| s.optional(at).is_some()));
    let counted =
        s.inputs.iter().enumerate().filter_map(|(at, x)| Some((at, x.filter(|x| x.is_counted())?)));
    let counts_rows_alone = |(at, x): (usize, crate::onnx::val::Val)| {
        batched.contains(&at) && !x.sizes()[1..].iter().any(|size| size.varies())
    };
    if counted.clone().next().is_none() || !counted.clone().all(counts_rows_alone) {
        return lower.apply(s);
    }
    let mut batches = batched.iter().map(|&at| s.input(at)).collect::<Lowered<Vec<_>>>()?;
    let least_rank = if s.node.op == "Det" { 3 } else { 1 };
    if batches.iter().any(|x| x.rank() < least_rank) {
        return lower.apply(s);
    }
    unify(&mut batches, &Vec::from_iter((0..batched.len()).map(|at| (at, 0))))?;
    let (rows, mut inputs) = (batches[0].size(0), s.inputs.to_vec());
    for (&at, x) in batched.iter().zip(batches) {
        inputs[at] = Some(x.cleared()?);
    }
    let results = s.builder.uncounted(|| lower.apply(Site { inputs: &inputs, ..s }))?;
    let counted = |value| {
        let result = s.builder.val(value);
        result.with_sizes(&result.sizes_with(0, rows.clone()))
    };
    results.into_iter().map(|result| counted(result.value)).collect()
}
