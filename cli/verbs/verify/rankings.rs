//! The interpreter's results when a top-k, a sort or an argmax settles its near ties another way.
//!
//! Rounding may swap two scores that are almost equal. The indices then differ, and so does all
//! that is computed from them, such as a detector's labels and boxes. So the reference is run again
//! with the other side's indices, once each has been checked against the reference's own scores.

use std::collections::{BTreeSet, HashMap};

use graphshot::Tensor;
use graphshot_ir::interpret::{self, RunError};
use graphshot_ir::{Composite, Graph, Node, Op, Value};

use super::bounds::Bounds;
use crate::compare::Closeness;

/// For each ranking, the positions that it must give, in its result's row-major order. None leaves
/// it to the interpreter.
pub type Choices = Vec<Option<Vec<usize>>>;

/// A node that ranks floats along an axis, outside loops and branches.
pub struct Ranking<'g> {
    node: &'g Node,
    pub name: String,
    pub axis: usize,
    pub descending: bool,
    /// The scores on a line, and how many of them it picks.
    pub extent: usize,
    pub count: usize,
    /// The product of the axes after `axis`.
    pub inner: usize,
    /// The outputs that depend on its choice, by their places.
    pub outputs: Vec<usize>,
    /// How close two scores must be to count as tied.
    ties: Ties,
}

enum Ties {
    Within(Closeness),
    /// This share of the score, or of a typical winning score if that is greater.
    Relative(f64),
}

/// The part of a graph from its rankings on, and the values that it reads from the rest.
pub struct Head<'g> {
    graph: &'g Graph,
    pub rankings: Vec<Ranking<'g>>,
    nodes: Vec<&'g Node>,
    given: HashMap<Value, Tensor>,
}

/// One run of a [`Head`].
pub struct Replay {
    pub values: HashMap<Value, Tensor>,
    pub outputs: Vec<Tensor>,
    /// For each ranking, how many positions are not the interpreter's, or why they cannot be right.
    pub swaps: Vec<Result<usize, String>>,
}

impl<'g> Head<'g> {
    /// None if no output depends on a ranking.
    pub fn of(
        graph: &'g Graph,
        inputs: &[Tensor],
        bounds: &Bounds,
    ) -> Result<Option<Self>, RunError> {
        let mut needed = BTreeSet::from_iter(graph.outputs().iter().map(|port| port.value));
        let mut nodes = Vec::new();
        for node in graph.nodes().iter().rev() {
            if node.results.iter().any(|result| needed.contains(result)) {
                needed.extend(&node.operands);
                nodes.push(node);
            }
        }
        nodes.reverse();
        let rankings = Vec::from_iter(nodes.iter().filter_map(|n| Ranking::of(graph, n, bounds)));
        if rankings.is_empty() {
            return Ok(None);
        }
        let ranked = dependents(graph, rankings.iter().flat_map(|ranking| &ranking.node.results));
        nodes.retain(|node| ranked.contains(&node.results[0]));

        let mut read = BTreeSet::from_iter(graph.outputs().iter().map(|port| port.value));
        read.extend(nodes.iter().flat_map(|node| &node.operands));
        let mut given = HashMap::new();
        interpret::run_observed(graph, inputs, |value, tensor| {
            if read.contains(&value) && !ranked.contains(&value) {
                given.insert(value, tensor.clone());
            }
        })?;
        Ok(Some(Self { graph, rankings, nodes, given }))
    }

    /// The graph, with the positions of each ranking as further outputs.
    pub fn exposed(&self) -> Graph {
        let mut exposed = self.graph.clone();
        // States must be the last outputs, so they become ordinary ones.
        exposed.clear_outputs();
        let outputs = self.graph.outputs().iter().map(|port| port.value);
        for (place, value) in outputs.chain(self.rankings.iter().map(Ranking::result)).enumerate() {
            exposed.add_output(&format!("output_{place}"), value);
        }
        exposed
    }

    /// A choice that cannot be right is ignored, but for that of the ranking `unchecked`.
    pub fn replay(&self, choices: &Choices, unchecked: Option<usize>) -> Result<Replay, RunError> {
        let (mut values, mut swaps) = (self.given.clone(), Vec::new());
        for &node in &self.nodes {
            let operands = Vec::from_iter(node.operands.iter().map(|operand| &values[operand]));
            let mut results = interpret::evaluate(&node.op, &operands)?;
            let place = swaps.len();
            if let Some(ranking) = self.rankings.get(place).filter(|r| std::ptr::eq(r.node, node)) {
                let natural = positions(results.last().expect("a ranking has a result"));
                let chosen = choices[place].as_ref().unwrap_or(&natural);
                let swapped = ranking.check(&operands[0].to_f64(), &natural, chosen);
                if *chosen != natural && (swapped.is_ok() || unchecked == Some(place)) {
                    results = ranking.results(self.graph, operands[0], chosen)?;
                }
                swaps.push(swapped);
            }
            values.extend(node.results.iter().copied().zip(results));
        }
        let outputs = self.graph.outputs().iter().map(|port| values[&port.value].clone()).collect();
        Ok(Replay { values, outputs, swaps })
    }
}

impl<'g> Ranking<'g> {
    fn of(graph: &Graph, node: &'g Node, bounds: &Bounds) -> Option<Self> {
        let (axis, descending) = match node.op {
            Op::ArgSort { axis, descending } => (axis, descending),
            Op::Composite(
                Composite::TopK { axis, greatest, .. }
                | Composite::ArgExtreme { axis, greatest, .. },
            ) => (axis, greatest),
            _ => return None,
        };
        let (scores, result) = (node.operands[0], *node.results.last()?);
        if !graph.dtype(scores).is_float() || graph.ty(result).elements() == 0 {
            return None;
        }
        let ports = || graph.outputs().iter().map(|port| port.value).enumerate();
        let of_scores = ports().filter(|&(_, x)| x != result && node.results.contains(&x));
        let of_scores = of_scores.chain(ports().filter(|&(_, x)| x == scores));
        let stated = of_scores.filter_map(|(place, _)| bounds.outputs[place].elements).next();
        let ties = match (bounds.tie_gap, stated) {
            (Some(absolute), _) => Ties::Within(Closeness { absolute, relative: 0.0 }),
            // Two scores may each be off by their bound, towards one another.
            (None, Some(Closeness { absolute, relative })) => {
                Ties::Within(Closeness { absolute: 2.0 * absolute, relative: 2.0 * relative })
            }
            (None, None) => Ties::Relative(bounds.tolerance),
        };
        let dependent = dependents(graph, &node.results);
        let name = graph.value_name(result).or(node.origin.nodes.first());
        Some(Self {
            node,
            name: name.map_or(node.op.name(), |name| name).into(),
            axis,
            descending,
            extent: graph.shape(scores)[axis],
            count: graph.shape(result)[axis],
            inner: graph.shape(scores)[axis + 1..].iter().product(),
            outputs: ports().filter(|(_, x)| dependent.contains(x)).map(|port| port.0).collect(),
            ties,
        })
    }

    pub fn scores(&self) -> Value {
        self.node.operands[0]
    }

    /// Its positions.
    pub fn result(&self) -> Value {
        self.node.results[self.node.results.len() - 1]
    }

    /// Where the score at `position` lies, on the line of the result's element `slot`.
    pub fn score_index(&self, slot: usize, position: usize) -> usize {
        (slot / (self.count * self.inner) * self.extent + position) * self.inner + slot % self.inner
    }

    /// Tells whether a score may take the place of the one that belongs there.
    pub fn tie_test(&self, scores: &[f64], natural: &[usize]) -> impl Fn(f64, f64) -> bool + use<> {
        let (closeness, floor) = match self.ties {
            Ties::Within(closeness) => (closeness, 0.0),
            // A score near zero is no more exact than the others. The median is taken since a mask
            // may have put a huge number among them.
            Ties::Relative(relative) => {
                let winners = natural.iter().enumerate();
                let sizes = winners.map(|(slot, &at)| scores[self.score_index(slot, at)].abs());
                let mut sizes = Vec::from_iter(sizes.filter(|size| size.is_finite()));
                sizes.sort_by(f64::total_cmp);
                let typical = sizes.get(sizes.len().saturating_sub(1) / 2).copied();
                (Closeness { absolute: 0.0, relative }, typical.unwrap_or(0.0))
            }
        };
        move |score, due| {
            let is_equal = score == due || (score.is_nan() && due.is_nan());
            let allowed = closeness.allowance(due.abs().max(floor));
            is_equal || (due.is_finite() && (score - due).abs() <= allowed)
        }
    }

    fn check(&self, scores: &[f64], natural: &[usize], chosen: &[usize]) -> Result<usize, String> {
        let (is_tie, mut taken) = (self.tie_test(scores, natural), vec![false; scores.len()]);
        for (slot, (&due, &position)) in natural.iter().zip(chosen).enumerate() {
            let fault = |what| Err(format!("`{}` picks position {position}{what}", self.name));
            if position >= self.extent {
                return fault(format!(" of only {}", self.extent));
            }
            let [picked, due] = [position, due].map(|at| self.score_index(slot, at));
            if std::mem::replace(&mut taken[picked], true) {
                return fault(" twice".into());
            }
            let [score, due] = [picked, due].map(|at| scores[at]);
            if !is_tie(score, due) {
                let rank = slot / self.inner % self.count;
                return fault(format!(
                    " for rank {rank}, with the score {score:.4e} where {due:.4e} is due, which is \
                     no near tie; --tie-gap sets how near that is"
                ));
            }
        }
        Ok(natural.iter().zip(chosen).filter(|(due, position)| due != position).count())
    }

    /// What the node gives if it picks these positions.
    fn results(
        &self,
        graph: &Graph,
        scores: &Tensor,
        chosen: &[usize],
    ) -> Result<Vec<Tensor>, RunError> {
        let shaped = |numbers| Tensor::new(graph.shape(self.result()), numbers).expect("they fit");
        let mut results = vec![shaped(chosen.iter().map(|&at| at as i64).collect())];
        if self.node.results.len() > 1 {
            let indices = chosen.iter().enumerate().map(|(slot, &at)| self.score_index(slot, at));
            let indices = shaped(indices.map(|index| index as i64).collect());
            let flatten = Op::Reshape { shape: vec![scores.ty().elements()] };
            let flat = interpret::evaluate(&flatten, &[scores])?.remove(0);
            results.splice(..0, interpret::evaluate(&Op::Gather { axis: 0 }, &[&flat, &indices])?);
        }
        Ok(results)
    }
}

/// A negative one is out of range.
pub fn positions(tensor: &Tensor) -> Vec<usize> {
    let numbers = tensor.values::<i64>().expect("positions are i64");
    numbers.iter().map(|&number| number.try_into().unwrap_or(usize::MAX)).collect()
}

/// These values, and all that are computed from them.
fn dependents<'v>(graph: &Graph, roots: impl IntoIterator<Item = &'v Value>) -> BTreeSet<Value> {
    let mut found = BTreeSet::from_iter(roots.into_iter().copied());
    for node in graph.nodes() {
        if node.operands.iter().any(|operand| found.contains(operand)) {
            found.extend(&node.results);
        }
    }
    found
}
