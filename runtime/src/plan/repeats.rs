//! Finds where a loop's body is repeated among a graph's nodes, so that tools can show it once.

use std::collections::HashMap;

use super::format::{Node, NodeGraph, Work};

impl NodeGraph {
    /// For each node, the first that does the same on another trip of its loop. That may be itself.
    fn originals(&self) -> Vec<usize> {
        let mut numbers = HashMap::new();
        let keys =
            self.nodes.iter().enumerate().map(|(index, Node { work, origins, .. })| match work {
                Work::Kernel(launch) if !origins.is_empty() => {
                    *numbers.entry((launch.module, launch.grid, origins)).or_insert(index)
                }
                _ => index,
            });
        let (keys, mut originals) = (Vec::from_iter(keys), Vec::from_iter(0..self.nodes.len()));
        for start in 0..keys.len() {
            // A repeat must be whole, and may be followed by a part of another.
            let (mut period, mut length) = (0, 0);
            for tried in 1..=(keys.len() - start) / 2 {
                if originals[start] == start && tried > length {
                    let same = keys[start..]
                        .iter()
                        .zip(&keys[start + tried..])
                        .take_while(|x| x.0 == x.1)
                        .count();
                    if same >= tried {
                        (period, length) = (tried, same);
                    }
                }
            }
            for index in start..start + length {
                originals[index + period] = originals[index + period].min(index);
            }
        }
        (0..keys.len()).for_each(|index| originals[index] = originals[originals[index]]);
        originals
    }

    /// Its nodes in stretches: each original by itself, and the repeats that follow each other together.
    pub fn stretches(&self) -> Vec<Stretch> {
        let mut stretches: Vec<Stretch> = Vec::new();
        for (index, original) in self.originals().into_iter().enumerate() {
            match stretches.last_mut() {
                _ if original == index => {
                    stretches.push(Stretch { first: index, originals: Vec::new() })
                }
                Some(last) if !last.originals.is_empty() => last.originals.push(original),
                _ => stretches.push(Stretch { first: index, originals: vec![original] }),
            }
        }
        stretches
    }
}

pub struct Stretch {
    pub first: usize,
    /// Of each of its nodes, if they are repeats.
    pub originals: Vec<usize>,
}

impl Stretch {
    pub fn last(&self) -> usize {
        self.first + self.originals.len().saturating_sub(1)
    }

    /// What its nodes repeat, unless it is an original.
    pub fn repeats(&self) -> Option<String> {
        let (low, high) = (self.originals.iter().min()?, self.originals.iter().max()?);
        let repeated =
            if low == high { format!("node {low}") } else { format!("nodes {low} to {high}") };
        Some(format!("{repeated} again, up to node {}", self.last()))
    }
}
