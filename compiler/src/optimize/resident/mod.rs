//! Resident loops: those that are one kernel, which keeps what they carry on the chip.
//!
//! A team of threads takes a window of every value through all the trips. It may be one thread, part
//! of a warp, a block or a cluster. Teams never hear from each other: either the loop's rows are
//! independent, or a window has a halo that lasts for all the trips, or there is only one team.

mod apart;
mod axes;
mod cost;
mod design;
mod extract;
mod flatten;
mod spread;
mod strips;

use graphshot_ir::{Graph, Node, Value};

use crate::Options;
use crate::analysis::Induction;
use crate::machine::Machine;
pub use axes::Axes;
pub use design::Design;
use extract::extract;
pub use spread::Spread;
pub use strips::strip_mine;

/// The trips that the cost model expects of a loop that is not counted.
const USUAL_TRIPS: usize = 16;

/// How a piece's graph is a loop. Its first inputs are loaded, and the others stand for the carried
/// values. Those that are also its outputs are stored after the last trip.
pub struct Resident {
    pub name: String,
    pub end: End,
    pub inductions: Vec<(Value, Induction)>,
    pub carried: Vec<Carry>,
    pub stacks: Vec<Stack>,
    pub axes: Axes,
    /// The ways to run it, from the quickest.
    pub designs: Vec<Design>,
}

#[derive(Clone, Copy)]
pub enum End {
    Counted(usize),
    /// By whether there is a first trip, and whether there is another.
    Tested {
        first: Value,
        next: Value,
        limit: usize,
    },
}

pub struct Carry {
    pub current: Value,
    pub start: Value,
    pub next: Value,
}

/// A carried value of which each trip only replaces one row. That goes straight to global memory.
pub struct Stack {
    pub whole: Value,
    pub axis: usize,
    /// It has one element.
    pub position: Value,
    pub row: Value,
}

/// A resident loop, and how it meets the graph around it.
pub struct Extracted {
    pub graph: Graph,
    pub resident: Resident,
    /// The outer values that its loaded inputs stand for.
    pub imports: Vec<Value>,
    /// The loop's results that its outputs are.
    pub results: Vec<usize>,
    /// The stacks among those that must hold their starting values, since some rows keep them.
    pub prefilled: Vec<usize>,
}

impl Resident {
    /// The values that the kernel reads besides the operands of its ops.
    pub fn roots(&self) -> Vec<Value> {
        let carried = self.carried.iter().flat_map(|carry| [carry.start, carry.next]);
        let tests = match self.end {
            End::Counted(_) => Vec::new(),
            End::Tested { first, next, .. } => vec![first, next],
        };
        carried.chain(self.stacks.iter().flat_map(|x| [x.row, x.position])).chain(tests).collect()
    }

    pub fn expected_trips(&self) -> usize {
        match self.end {
            End::Counted(trips) => trips,
            End::Tested { limit, .. } => limit.min(USUAL_TRIPS),
        }
    }
}

/// The loop as one kernel, if it can be one and the cost model favours that. The kernel computes the
/// views among its operands itself, as far as they are `at_hand`.
pub fn find(
    outer: &Graph,
    node: &Node,
    at_hand: &dyn Fn(Value) -> bool,
    options: &Options,
    machine: &Machine,
) -> Option<Extracted> {
    let mut found = extract(outer, node, at_hand, options)?;
    let (model, trips) = (found.cost_model(options, machine), found.resident.expected_trips());
    let designs = model.designs(trips);
    let pays =
        designs.first()?.microseconds < trips as f64 * model.trip_apart(node) || model.is_one_map();
    found.resident.designs = designs;
    options.resident_loops.unwrap_or(pays).then_some(found)
}

/// Whether the loop is one kernel, or is one for several trips at a time.
pub fn is_resident(outer: &Graph, node: &Node, options: &Options, machine: &Machine) -> bool {
    strips::best_strip(outer, node, options, machine).is_some()
        || find(outer, node, &|_| false, options, machine).is_some()
}
