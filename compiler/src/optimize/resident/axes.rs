//! The axes along which a loop's values can be cut into windows, and the values that a team holds.
//!
//! Each op links some axes of its operands to axes of its result, perhaps with a shift. Linked axes
//! form a class. A class can be tiled unless some op reads all along one of its axes.

use std::collections::{BTreeMap, HashMap, HashSet};

use graphshot_ir::{Graph, Node, Op, Value};

use super::{End, Resident};
use crate::analysis::{Readers, small_constant};

const MOST_TILED: usize = 3;
/// Shifts along a shorter axis pick the components of a state, and are no stencil.
const LEAST_STENCIL_EXTENT: usize = 24;

/// One axis of one value.
type Axis = (Value, usize);
/// The least and the greatest distance from a coordinate to those that it reads.
type Shifts = (i64, i64);

#[derive(Default)]
pub struct Axes {
    /// From the longest.
    pub tiled: Vec<Tiled>,
    classes: HashMap<Axis, usize>,
    /// What a team computes once on each trip, in order. All else it computes where it is read.
    pub held: Vec<Value>,
    /// By value: whether any element of it can be computed from global memory and the trip alone.
    pub is_free: Vec<bool>,
}

pub struct Tiled {
    pub extent: usize,
    /// How far an element's influence spreads in one trip.
    pub reach: usize,
    /// Whether it spreads round the ends.
    pub is_periodic: bool,
}

impl Axes {
    /// None if the body has an op that no team can compute.
    pub fn of(graph: &Graph, resident: &Resident, is_folded: &[bool]) -> Option<Self> {
        let mut axes = Self { is_free: free_values(graph, resident, is_folded), ..Self::default() };
        let bound =
            Vec::from_iter(graph.nodes().iter().filter(|x| !axes.is_free[x.results[0].index()]));
        let mut links =
            Links { graph, is_free: &axes.is_free, all: Vec::new(), blocked: Vec::new() };
        bound.iter().try_for_each(|node| links.add(node))?;
        let test = if let End::Tested { next, .. } = resident.end { Some(next) } else { None };
        for for_all_teams in resident.stacks.iter().map(|stack| stack.position).chain(test) {
            links.link_or_block(for_all_teams, for_all_teams, |_| None);
        }
        let Links { all: links, blocked, .. } = links;

        let currents = resident.carried.iter().map(|carry| carry.current);
        let kept = Vec::from_iter(currents.chain(resident.stacks.iter().map(|stack| stack.row)));
        let anchors = bound.iter().filter(|node| !floats(&node.op)).map(|node| node.results[0]);
        let needs_window = HashSet::<Value>::from_iter(kept.iter().copied().chain(anchors));
        let mut tileable: Vec<(usize, Vec<Axis>)> = Vec::new();
        for class in classes(graph, resident, &axes.is_free, &links, &kept) {
            let extent_of = |&(value, axis): &Axis| graph.shape(value)[axis];
            let (extent, members) = (extent_of(&class[0]), HashSet::<&Axis>::from_iter(&class));
            let is_shifted = class.iter().any(|axis| extent_of(axis) != extent)
                || links.iter().any(|link| link.shifts != (0, 0) && members.contains(&link.to));
            let values = HashSet::<Value>::from_iter(class.iter().map(|axis| axis.0));
            if extent < if is_shifted { LEAST_STENCIL_EXTENT } else { 2 }
                || values.len() < class.len()
                || blocked.iter().any(|axis| members.contains(axis))
                || class.iter().any(|x| needs_window.contains(&x.0) && extent_of(x) != extent)
            {
                continue;
            }
            // Values that never meet may still have the same rows.
            let is_apart = |other: &[Axis]| other.iter().all(|axis| !values.contains(&axis.0));
            match tileable.iter_mut().find(|other| other.0 == extent && is_apart(&other.1)) {
                Some(other) => other.1.extend(class),
                None => tileable.push((extent, class)),
            }
        }
        tileable.sort_by_key(|class| std::cmp::Reverse(class.0));
        for (extent, class) in tileable.into_iter().take(MOST_TILED) {
            axes.classes.extend(class.into_iter().map(|axis| (axis, axes.tiled.len())));
            axes.tiled.push(Tiled { extent, reach: 0, is_periodic: false });
        }

        let is_held = |node: &&&Node| {
            let (value, is_move) =
                (node.results[0], matches!(node.op, Op::Pad { .. } | Op::Gather { .. }));
            let is_full = |(axis, &extent): (usize, &usize)| {
                axes.class(value, axis).is_none_or(|class| axes.tiled[class].extent == extent)
            };
            !node.op.is_view() && !is_move && graph.shape(value).iter().enumerate().all(is_full)
        };
        axes.held = bound.iter().filter(is_held).map(|node| node.results[0]).collect();
        axes.find_reaches(graph, resident, &links);
        Some(axes)
    }

    /// Which of the tiled axes this one is.
    pub fn class(&self, value: Value, axis: usize) -> Option<usize> {
        self.classes.get(&(value, axis)).copied()
    }

    fn find_reaches(&mut self, graph: &Graph, resident: &Resident, links: &[Link]) {
        let mut reaches = HashMap::<Axis, Shifts>::new();
        let is_held =
            |value| graph.producer(value).is_none() || self.held.binary_search(&value).is_ok();
        // What a team holds it must find within its window, so that reaches at least its own place.
        let reach = |reaches: &HashMap<Axis, Shifts>, axis: Axis| match reaches.get(&axis) {
            found if is_held(axis.0) => Some(union(found.copied(), (0, 0))),
            found => found.copied(),
        };
        for Link { from, to, shifts, wraps } in links {
            let (Some(&class), Some(before)) = (self.classes.get(to), reach(&reaches, *from))
            else {
                continue;
            };
            let Tiled { extent, is_periodic, .. } = &mut self.tiled[class];
            let (mut low, mut high, period) =
                (before.0 + shifts.0, before.1 + shifts.1, *extent as i64);
            let turns = ((low + high) as f64 / (2 * period) as f64).round() as i64;
            if *wraps && turns != 0 {
                (low, high, *is_periodic) = (low - turns * period, high - turns * period, true);
            }
            reaches.insert(*to, union(reaches.get(to).copied(), (low, high)));
        }
        let nexts = resident.carried.iter().map(|carry| carry.next);
        for value in nexts.chain(resident.stacks.iter().map(|stack| stack.row)) {
            for axis in (0..graph.ty(value).rank()).map(|axis| (value, axis)) {
                if let (Some(&class), Some((low, high))) =
                    (self.classes.get(&axis), reach(&reaches, axis))
                {
                    let tiled = &mut self.tiled[class];
                    tiled.reach = tiled.reach.max(low.abs().max(high.abs()) as usize);
                }
            }
        }
    }
}

fn union(a: Option<Shifts>, b: Shifts) -> Shifts {
    a.map_or(b, |a| (a.0.min(b.0), a.1.max(b.1)))
}

/// Whether an element of the result can be computed by itself, with no terms to run through.
fn floats(op: &Op) -> bool {
    let moves =
        matches!(op, Op::Pad { .. } | Op::Concat { .. } | Op::Gather { .. } | Op::Iota { .. });
    moves || op.is_view() || op.is_elementwise()
}

fn free_values(graph: &Graph, resident: &Resident, is_folded: &[bool]) -> Vec<bool> {
    let (mut is_free, readers) = (vec![true; graph.values().len()], Readers::new(graph));
    let counts = |value: Value| resident.inductions.iter().any(|induction| induction.0 == value);
    resident.carried.iter().for_each(|x| is_free[x.current.index()] = counts(x.current));
    for Node { op, operands, results, .. } in graph.nodes() {
        // A product would compute its operand again for each column.
        let is_factor =
            op.is_elementwise() && readers.of(results[0]).iter().any(|x| x.op.is_product());
        is_free[results[0].index()] = is_folded[results[0].index()]
            || counts(results[0])
            || (floats(op) && !is_factor && operands.iter().all(|x| is_free[x.index()]));
    }
    is_free
}

/// The classes that have an axis of one of the `kept` values. Each starts with such an axis.
fn classes(
    graph: &Graph,
    resident: &Resident,
    is_free: &[bool],
    links: &[Link],
    kept: &[Value],
) -> Vec<Vec<Axis>> {
    let all_axes = |value: Value| (0..graph.ty(value).rank()).map(move |axis| (value, axis));
    let carried = resident.carried.iter().filter(|carry| !is_free[carry.next.index()]);
    let handed_on = carried.flat_map(|carry| all_axes(carry.current).zip(all_axes(carry.next)));
    let mut neighbours = BTreeMap::<Axis, Vec<Axis>>::new();
    for (a, b) in links.iter().map(|link| (link.from, link.to)).chain(handed_on) {
        neighbours.entry(a).or_default().push(b);
        neighbours.entry(b).or_default().push(a);
    }
    let (mut seen, mut classes) = (HashSet::new(), Vec::new());
    for seed in kept.iter().copied().flat_map(all_axes) {
        let (mut class, mut pending) = (Vec::new(), vec![seed]);
        while let Some(axis) = pending.pop() {
            if seen.insert(axis) {
                class.push(axis);
                pending.extend(neighbours.get(&axis).into_iter().flatten());
            }
        }
        classes.extend((!class.is_empty()).then_some(class));
    }
    classes
}

struct Link {
    from: Axis,
    to: Axis,
    shifts: Shifts,
    /// Whether it puts parts together, and so may join one end of the axis to the other.
    wraps: bool,
}

struct Links<'g> {
    graph: &'g Graph,
    is_free: &'g [bool],
    /// In the order of the ops.
    all: Vec<Link>,
    blocked: Vec<Axis>,
}

impl Links<'_> {
    /// `image` gives the result's axis for each of the operand's, and the shifts.
    fn link_or_block(
        &mut self,
        operand: Value,
        result: Value,
        mut image: impl FnMut(usize) -> Option<(usize, Shifts)>,
    ) {
        let joins = |node: &Node| matches!(node.op, Op::Concat { .. } | Op::Gather { .. });
        let wraps = self.graph.producer(result).is_some_and(joins);
        for axis in (0..self.graph.ty(operand).rank()).filter(|_| !self.is_free[operand.index()]) {
            let from = (operand, axis);
            match image(axis) {
                Some((to, shifts)) => self.all.push(Link { from, to: (result, to), shifts, wraps }),
                None => self.blocked.push(from),
            }
        }
    }

    fn add(&mut self, node: &Node) -> Option<()> {
        let (graph, result) = (self.graph, node.results[0]);
        let (to, mut offset) = (graph.shape(result), 0);
        let shifted = |axis: usize, by: i64| Some((axis, (by, by)));
        let same = |axis: usize| shifted(axis, 0);
        for (place, &x) in node.operands.iter().enumerate() {
            let from = graph.shape(x);
            let aligned = |axis: usize| {
                same(axis + to.len() - from.len()).filter(|image| to[image.0] == from[axis])
            };
            match &node.op {
                Op::Broadcast { .. } => self.link_or_block(x, result, aligned),
                op if op.is_elementwise() => self.link_or_block(x, result, aligned),
                Op::Reshape { .. } => {
                    let span = |shape: &[usize], axis| {
                        (shape[..axis].iter().product::<usize>(), shape[axis])
                    };
                    let mut rest = 0;
                    self.link_or_block(x, result, |axis| {
                        let image =
                            (rest..to.len()).find(|&image| span(to, image) == span(from, axis))?;
                        rest = image + 1;
                        same(image)
                    });
                }
                Op::Transpose { order } => {
                    self.link_or_block(x, result, |axis| {
                        same(order.iter().position(|&a| a == axis)?)
                    });
                }
                Op::Slice { starts, steps, .. } => self.link_or_block(x, result, |axis| {
                    shifted(axis, starts[axis] as i64).filter(|_| steps[axis] == 1)
                }),
                Op::Pad { before, .. } => {
                    self.link_or_block(x, result, |axis| shifted(axis, -(before[axis] as i64)));
                }
                &Op::Concat { axis: along } => {
                    self.link_or_block(x, result, |axis| {
                        shifted(axis, if axis == along { -offset } else { 0 })
                    });
                    offset += from[along] as i64;
                }
                &Op::Gather { axis: along } if place == 0 => self.add_gather(node, along),
                Op::Gather { axis: along } => {
                    self.link_or_block(x, result, |axis| same(axis + along))
                }
                Op::Reduce { axes, .. } => {
                    self.link_or_block(x, result, |axis| {
                        same(axis).filter(|_| !axes.contains(&axis))
                    });
                }
                &(Op::Scan { axis: along, .. } | Op::Scatter { axis: along, .. }) => {
                    (0..to.len())
                        .all(|axis| axis == along || from[axis] == to[axis])
                        .then_some(())?;
                    self.link_or_block(x, result, |axis| same(axis).filter(|_| axis != along));
                }
                Op::MatMul => self.link_or_block(x, result, |axis| {
                    aligned(axis).filter(|_| axis + 1 + place != from.len())
                }),
                Op::Conv { window, .. } => {
                    self.link_or_block(x, result, |axis| match (place, axis) {
                        (0, 0) => same(0),
                        (0, 2..) if window.strides[axis - 2] == 1 => {
                            let span = (graph.shape(node.operands[1])[axis] - 1)
                                * window.dilations[axis - 2];
                            let before = window.before[axis - 2] as i64;
                            Some((axis, (-before, span as i64 - before)))
                        }
                        _ => None,
                    })
                }
                _ => return None,
            }
        }
        Some(())
    }

    /// Constant indices that rise one by one for long stretches, as those of padding do, are shifts.
    fn add_gather(&mut self, node: &Node, along: usize) {
        const MOST_SHIFTS: usize = 16;
        let (graph, data, indices) = (self.graph, node.operands[0], node.operands[1]);
        let (rank, extent) = (graph.ty(indices).rank(), graph.shape(data)[along] as i64);
        let is_listed = rank == 1 && !self.is_free[data.index()];
        let sources =
            is_listed.then(|| small_constant(graph, indices)).flatten().unwrap_or_default();
        let sources = sources.iter().map(|&source| (source as i64).rem_euclid(extent));
        let mut shifts = Vec::from_iter(sources.zip(0..).map(|(source, at)| source - at));
        shifts.dedup();
        if shifts.is_empty() || shifts.len() > MOST_SHIFTS {
            self.link_or_block(data, node.results[0], |axis| {
                (axis != along).then(|| (if axis < along { axis } else { axis + rank - 1 }, (0, 0)))
            });
            return;
        }
        for by in shifts {
            let image = |axis| Some((axis, if axis == along { (by, by) } else { (0, 0) }));
            self.link_or_block(data, node.results[0], image);
        }
    }
}
