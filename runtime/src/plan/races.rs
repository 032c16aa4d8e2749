//! Finds two nodes that touch the same bytes, one of them writing, with no path between them.

use std::collections::BTreeMap;

use super::format::{Ancestry, Node, Region, Space, Work};

pub struct Race {
    pub earlier: usize,
    pub later: usize,
    pub space: Space,
}

#[derive(Clone, Copy)]
struct Access {
    node: usize,
    region: Region,
}

/// The accesses to a stretch of memory that a later node can still conflict with.
#[derive(Clone, Default)]
struct Stretch {
    reads: Vec<Access>,
    writes: Vec<Access>,
}

/// One space, cut into stretches. Each runs from its key to the next.
///
/// A write retires the accesses that it covers: whatever is ordered after it is ordered after
/// them too. That keeps the work close to linear in the number of nodes.
#[derive(Default)]
struct History(BTreeMap<u64, Stretch>);

/// The nodes' edges and regions must have been checked.
pub fn find_race(nodes: &[Node]) -> Option<Race> {
    let mut ancestry = Ancestry::default();
    let mut histories = BTreeMap::<Space, History>::new();
    for (later, node) in nodes.iter().enumerate() {
        ancestry.push(node.after.iter().map(|edge| edge.node));
        for (region, writes) in accesses(node) {
            let space = region.start.space;
            if region.is_empty()
                || !matches!(space, Space::Arena | Space::Output(_) | Space::State(_))
            {
                continue;
            }
            let history = histories.entry(space).or_default();
            if let Err(earlier) = history.record(Access { node: later, region }, writes, &ancestry)
            {
                return Some(Race { earlier, later, space });
            }
        }
    }
    None
}

/// Every region that a node or one in its bodies touches, and whether it writes it.
pub fn accesses(node: &Node) -> impl Iterator<Item = (Region, bool)> {
    node.with_nested().into_iter().flat_map(own_accesses)
}

fn own_accesses(node: &Node) -> impl Iterator<Item = (Region, bool)> {
    let copied = match node.work {
        Work::Copy { from, to, bytes } => {
            Some([(Region::contiguous(from, bytes), false), (Region::contiguous(to, bytes), true)])
        }
        _ => None,
    };
    let reads = node.reads.iter().map(|&region| (region, false));
    let writes = node.writes.iter().map(|&region| (region, true));
    reads.chain(writes).chain(copied.into_iter().flatten())
}

impl History {
    /// Fails with an earlier node that the access races with.
    fn record(&mut self, access: Access, writes: bool, ancestry: &Ancestry) -> Result<(), usize> {
        let Access { node, region } = access;
        let span = region.start.offset..region.end();
        self.cut_at(span.start);
        self.cut_at(span.end);

        for (_, stretch) in self.0.range_mut(span.clone()) {
            let reads = if writes { stretch.reads.as_slice() } else { &[] };
            let rival = stretch.writes.iter().chain(reads).find(|other| {
                other.node != node
                    && !ancestry.precedes(other.node, node)
                    && other.region.overlaps(&region)
            });
            if let Some(rival) = rival {
                return Err(rival.node);
            }
            if writes {
                stretch.reads.retain(|other| other.region != region);
                stretch.writes.retain(|other| other.region != region);
                stretch.writes.push(access);
            } else {
                stretch.reads.push(access);
            }
        }

        if writes && region.is_contiguous() {
            self.0.extract_if(span.clone(), |_, _| true).for_each(drop);
            self.0.insert(span.start, Stretch { reads: Vec::new(), writes: vec![access] });
        }
        Ok(())
    }

    fn cut_at(&mut self, offset: u64) {
        if !self.0.contains_key(&offset) {
            let before = self.0.range(..offset).next_back().map(|(_, stretch)| stretch.clone());
            self.0.insert(offset, before.unwrap_or_default());
        }
    }
}
