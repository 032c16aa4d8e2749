//! Writes out the sums over the few coordinates of [pairs](crate::analysis::find_pairs), so that
//! they need no kernel of their own.

use graphshot_ir::{Binary, Graph, Reduction, Value};

use super::Built;

pub fn reduce_written_out(g: &mut Graph, kind: Reduction, x: Value, axes: &[usize]) -> Built {
    let dtype = g.dtype(x);
    let mut terms = vec![g.cast(x, dtype.arithmetic())?];
    for &axis in axes {
        let extent = g.shape(x)[axis];
        let slices = terms.iter().flat_map(|&term| (0..extent).map(move |at| (term, at)));
        terms = slices.map(|(x, at)| g.slice_axis(x, axis, at, 1, 1)).collect::<Result<_, _>>()?;
    }
    let total = combined(g, kind, &terms)?;
    g.cast(total, dtype)
}

pub fn product_written_out(g: &mut Graph, left: Value, right: Value) -> Built {
    let (dtype, last) = (g.dtype(left), g.shape(left).len() - 1);
    let (left, right) = (g.cast(left, dtype.arithmetic())?, g.cast(right, dtype.arithmetic())?);
    let mut terms = Vec::new();
    for at in 0..g.shape(left)[last] {
        let column = g.slice_axis(left, last, at, 1, 1)?;
        let row = g.slice_axis(right, g.shape(right).len() - 2, at, 1, 1)?;
        terms.push(g.binary(Binary::Mul, column, row)?);
    }
    let total = combined(g, Reduction::Sum, &terms)?;
    g.cast(total, dtype)
}

fn combined(g: &mut Graph, kind: Reduction, terms: &[Value]) -> Built {
    let dtype = g.dtype(terms[0]);
    let identity = g.scalar(dtype, kind.identity(dtype));
    terms.iter().try_fold(identity, |total, &term| g.binary(kind.binary(), total, term))
}
