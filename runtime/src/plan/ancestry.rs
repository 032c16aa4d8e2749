//! Reachability in a growing DAG.

/// Which nodes come before which. It takes one bit for each pair of nodes.
#[derive(Clone, Debug, Default)]
pub struct Ancestry {
    ancestors: Vec<Vec<u64>>,
}

impl Ancestry {
    /// Adds a node after `parents`, which must have been added already. Nodes count from zero.
    pub fn push(&mut self, parents: impl IntoIterator<Item = usize>) -> usize {
        let node = self.ancestors.len();
        let mut bits = vec![0; node.div_ceil(64)];
        for parent in parents {
            bits.iter_mut().zip(&self.ancestors[parent]).for_each(|(own, theirs)| *own |= theirs);
            bits[parent / 64] |= 1 << (parent % 64);
        }
        self.ancestors.push(bits);
        node
    }

    /// Whether a path leads from `earlier` to `later`. No node precedes itself.
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        earlier < later && self.ancestors[later][earlier / 64] >> (earlier % 64) & 1 == 1
    }
}
