//! What a loop would take if it were not one kernel.

use std::collections::HashMap;

use graphshot_ir::{DType, Node, Op, Value};

use super::cost::{CACHED_BYTES, CostModel, INSTRUCTION_ALONE, Read};
use super::extract;
use crate::analysis::{instructions, terms_of};

/// For an IF node, and for the trip of the WHILE node that must then be around it.
const BRANCH_MICROSECONDS: f64 = 8.0;
/// What a small product takes besides its launch.
const PRODUCT_MICROSECONDS: f64 = 1.7;
/// Of one multiprocessor, in practice.
const INSTRUCTIONS_A_CYCLE: f64 = 64.0;
const CACHE_OVER_MEMORY: f64 = 2.4;

impl CostModel<'_> {
    /// The microseconds of a trip of its loop. The loops in its body may still be resident.
    pub fn trip_apart(&self, node: &Node) -> f64 {
        let (&Self { options, machine, .. }, body) = (self, &node.op.regions()[0]);
        let (mut own, mut others, launch) = (self.as_kernels(), 0.0, machine.launch_microseconds);
        for inner in body.nodes() {
            if let Op::If { .. } = inner.op {
                others += BRANCH_MICROSECONDS;
            } else if let Some(found) = extract(body, inner, &|_| false, options) {
                let (model, trips) =
                    (found.cost_model(options, machine), found.resident.expected_trips());
                let whole = model.designs(trips).first().map_or(f64::INFINITY, |x| x.microseconds);
                own -= trips as f64 * model.as_kernels();
                others += (launch + whole).min(trips as f64 * model.trip_apart(inner));
            }
        }
        own.max(launch) + others
    }

    /// The same of the flattened body, if each product and reduction is a kernel.
    fn as_kernels(&self) -> f64 {
        let Self { graph, machine, resident, .. } = *self;
        let (mut products, mut anchors, mut bytes, mut chain, mut cycles) = (0, 0, 0, 0.0, 0.0);
        // By value: the kernels that it takes, if each stores what is read at other places.
        let mut depths = HashMap::<Value, usize>::new();
        for node in resident.axes.held.iter().filter_map(|&value| graph.producer(value)) {
            let (result, each) = (node.results[0], instructions(&node.op, node.operands.len()));
            let ty = graph.ty(result);
            let is_narrow = ty.dtype.size() == 2 || self.options.precision.narrow().is_some();
            let term = match node.op.is_product() {
                true if is_narrow && ty.dtype != DType::F64 => 1.0 / 8.0,
                true => 1.0,
                // What it fetches from other places comes in no vectors.
                false => (each + 2 * self.fetching(node)) as f64,
            };
            cycles += ty.elements() as f64 * terms_of(graph, node) * term / INSTRUCTIONS_A_CYCLE;
            chain += each as f64 * INSTRUCTION_ALONE;
            let depth = |read: &Read| {
                depths.get(&read.value).map_or(1, |depth| depth + usize::from(read.is_moved))
            };
            depths.insert(result, self.sources[&result].iter().map(depth).max().unwrap_or(1));
            if is_anchor(&node.op) {
                (products, anchors) = (products + usize::from(node.op.is_product()), anchors + 1);
                bytes += node.operands.iter().map(|&x| graph.ty(x).bytes()).sum::<usize>();
            }
        }
        let (depth, carried) = (depths.into_values().max().unwrap_or(1), self.carried_bytes());
        let speed = if carried <= CACHED_BYTES { CACHE_OVER_MEMORY } else { 1.0 };
        let moving = (bytes + 2 * depth * carried) as f64 / (speed * machine.bytes_a_microsecond);
        let computing =
            (chain + cycles / machine.multiprocessors as f64) / machine.cycles_a_microsecond;
        depth.max(anchors) as f64 * machine.launch_microseconds
            + products as f64 * PRODUCT_MICROSECONDS
            + computing.max(moving)
    }

    /// Whether it is one trip of ops that would all be computed again wherever they are read, as a
    /// Fourier transform's butterflies are. Apart, that work would multiply with each pass.
    pub fn is_one_map(&self) -> bool {
        let mut held = self.resident.axes.held.iter().filter_map(|&x| self.graph.producer(x));
        self.resident.expected_trips() == 1 && !held.any(|node| is_anchor(&node.op))
    }
}

fn is_anchor(op: &Op) -> bool {
    !op.is_elementwise() && !matches!(op, Op::Concat { .. })
}
