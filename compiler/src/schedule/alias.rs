//! Aliasing: letting a new value take the buffer of an old one.
//!
//! Kernels are emitted as if all buffers were apart. Two may become one if every reader of the old
//! value comes before the first writer of the new, or is that writer and may overwrite it. A kernel
//! that only copied the one to the other is then dropped. That serves states, a loop's carried
//! values, and temporaries such as a residual.

use std::collections::{HashMap, HashSet};

use graphshot_runtime::format::Arithmetic;

use super::{Node, Order};
use crate::Options;
use crate::element::{Buffer, View};

/// Has the nodes write `new` over `old`, if that is safe. Other readers of `old` are moved ahead of
/// the writers of `new` if that saves a copy, as it always does when `otherwise_copies`.
pub fn merge(nodes: &mut Vec<Node>, old: Buffer, new: Buffer, otherwise_copies: bool) -> bool {
    let Some(first) = nodes.iter().position(|node| node.writes_to(new)) else { return false };
    let last = nodes.iter().rposition(|node| node.reads_from(old)).unwrap_or(0).max(first);
    let (is_copy, waits) = (copies(&nodes[first], old, new), followers(&nodes[first..=last]));
    let may_move = |(node, &waits): (&Node, &bool)| {
        !node.reads_from(old) || (!waits && (is_copy || otherwise_copies))
    };
    let may_overwrite =
        nodes[first].kernel().is_some_and(|x| x.may_overwrite.contains(&(old, new)));
    if (nodes[first].reads_from(old) && !may_overwrite)
        || !nodes[first..=last].iter().zip(&waits).skip(1).all(may_move)
    {
        return false;
    }
    let mut waits = waits.into_iter();
    let delayed: Vec<_> = nodes.extract_if(first..=last, |_| waits.next() == Some(true)).collect();
    let place = last + 1 - delayed.len();
    nodes.splice(place..place, delayed.into_iter().skip(is_copy.into()));
    rename(nodes, &[(new, old)].into());
    true
}

/// Drops the copy from `old`, if that is all that writes `new`. The caller must keep `old` as it is.
pub fn forward(nodes: &mut Vec<Node>, old: Buffer, new: Buffer) -> bool {
    let writers = Vec::from_iter((0..nodes.len()).filter(|&at| nodes[at].writes_to(new)));
    let is_unchanged = matches!(writers[..], [only] if copies(&nodes[only], old, new));
    if is_unchanged {
        nodes.remove(writers[0]);
        rename(nodes, &[(new, old)].into());
    }
    is_unchanged
}

/// Merges the temporaries of a piece wherever that adds no edge and pays: it drops a copy, or puts a
/// product's result in the place of its residual, so that fewer bytes pass through the L2 cache.
pub fn merge_temporaries(nodes: &mut Vec<Node>, options: &Options) {
    let kernels = nodes.iter().filter_map(Node::kernel).filter(|kernel| {
        kernel.is_copy || matches!(kernel.effort.arithmetic, Arithmetic::Half | Arithmetic::Tf32)
    });
    let mut pairs = Vec::from_iter(kernels.flat_map(|kernel| kernel.may_overwrite.clone()));
    pairs.retain(|pair| matches!(pair, (Buffer::Temporary(_), Buffer::Temporary(_))));
    if options.keep_values || pairs.is_empty() {
        return;
    }
    let ancestry = Order::new(nodes, options.small_arena).ancestry;
    let mut users: HashMap<Buffer, Vec<(usize, &View)>> = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        node.accesses().for_each(|view| users.entry(view.buffer).or_default().push((index, view)));
    }
    let (mut merged, mut replaced) = (HashMap::new(), HashSet::new());
    for (old, new) in pairs {
        let (earlier, later, (writer, written)) = (&users[&old], &users[&new], users[&new][0]);
        let is_alike = |view: &View| *view == View { buffer: view.buffer, ..written.clone() };
        let is_free = earlier.iter().chain(later).all(|user| is_alike(user.1))
            && earlier.iter().all(|user| user.0 == writer || ancestry.precedes(user.0, writer));
        if is_free && !merged.contains_key(&new) && replaced.insert(old) {
            merged.insert(new, *merged.get(&old).unwrap_or(&old));
        }
    }
    rename(nodes, &merged);
    nodes.retain(|node| !node.writes().iter().any(|view| copies(node, view.buffer, view.buffer)));
}

pub fn rename(nodes: &mut [Node], names: &HashMap<Buffer, Buffer>) {
    nodes.iter_mut().for_each(|node| node.rename(&|buffer| *names.get(&buffer).unwrap_or(&buffer)));
}

fn copies(node: &Node, from: Buffer, to: Buffer) -> bool {
    node.kernel().is_some_and(|kernel| kernel.is_copy && kernel.may_overwrite == [(from, to)])
}

/// For each node, whether it is the first, or has to run after that one.
fn followers(nodes: &[Node]) -> Vec<bool> {
    let (mut read, mut written) = (HashSet::new(), HashSet::new());
    let follows = |node: &Node| {
        let follows = written.is_empty()
            || node.accesses().any(|view| written.contains(&view.buffer))
            || node.writes().iter().any(|view| read.contains(&view.buffer));
        if follows {
            read.extend(node.reads().iter().map(|view| view.buffer));
            written.extend(node.writes().iter().map(|view| view.buffer));
        }
        follows
    };
    nodes.iter().map(follows).collect()
}
