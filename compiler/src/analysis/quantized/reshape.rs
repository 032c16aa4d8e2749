//! What a reshape makes of the runs that share a zero and a scale.

use graphshot_ir::{Graph, Op};

use super::Parts;

impl Parts {
    pub(super) fn reshaped(self, g: &mut Graph, shape: &[usize]) -> Option<Self> {
        let old = g.shape(self.codes).to_vec();
        let (mut old_grid, mut runs) = (self.grid(g), vec![1; shape.len()]);
        let (mut from, mut to) = (old.len(), shape.len());
        // From the last, each stretch of old axes that is a stretch of new ones.
        while from > 0 && to > 0 {
            let (from_end, to_end) = (from, to);
            let count = |axes: &[usize]| axes.iter().product::<usize>();
            (from, to) = (from - 1, to - 1);
            while count(&old[from..from_end]) != count(&shape[to..to_end]) {
                let is_short = count(&old[from..from_end]) < count(&shape[to..to_end]);
                *(if is_short { &mut from } else { &mut to }) -= 1;
            }
            let axes = from..from_end;
            let run =
                merged_run(&old[axes.clone()], &self.runs[axes.clone()], &mut old_grid[axes])?;
            spread_run(run, &shape[to..to_end], &mut runs[to..to_end])?;
        }
        let grid = Vec::from_iter(shape.iter().zip(&runs).map(|(n, &run)| n.div_ceil(run)));
        let follow = |g: &mut Graph, parameter| match g.ty(parameter).elements() {
            1 => g.reshape(parameter, &vec![1; shape.len()]).ok(),
            _ => g.broadcast(parameter, &old_grid).and_then(|x| g.reshape(x, &grid)).ok(),
        };
        self.moved(g, &Op::Reshape { shape: shape.into() }, runs, follow)
    }
}

/// The run along these axes as one. The axes before the one where it ends get a whole `grid`.
fn merged_run(extents: &[usize], runs: &[usize], grid: &mut [usize]) -> Option<usize> {
    let Some(last) = (0..extents.len()).rfind(|&axis| runs[axis] < extents[axis]) else {
        return Some(extents.iter().product());
    };
    for axis in (0..last).filter(|&axis| extents[axis] > 1) {
        let is_even =
            (runs[axis] == 1 || grid[axis] == 1) && extents[last].is_multiple_of(runs[last]);
        grid[axis] = is_even.then_some(extents[axis])?;
    }
    Some(runs[last] * extents[last + 1..].iter().product::<usize>())
}

/// Shares a run among the axes that one is split into.
fn spread_run(mut run: usize, extents: &[usize], runs: &mut [usize]) -> Option<()> {
    for axis in (0..extents.len()).rev() {
        let is_first = extents[..axis].iter().all(|&extent| extent == 1);
        runs[axis] = run.min(extents[axis]);
        (is_first || run.max(extents[axis]).is_multiple_of(runs[axis])).then_some(())?;
        run /= runs[axis];
    }
    Some(())
}
