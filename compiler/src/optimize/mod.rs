//! The passes from a graph to a graph.
//!
//! [`optimize`] does what holds on any GPU. [`prepare`] then cuts its result into pieces of straight
//! code, and readies each for one machine. Straight code is simply a graph of one piece.

mod cut;
mod flow;
mod halves;
pub mod lower;
mod masks;
mod regions;
pub mod rewrite;
mod siblings;
mod statistics;
mod steps;
mod stretches;
mod updates;

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Graph, Op, Value};

use crate::analysis::{Constants, find_pairs, find_tied_tables};
use crate::graphs::{limits, prune};
use crate::machine::Machine;
use crate::precision::Precisions;
use crate::{Error, Options};
pub use flow::{Carried, Flow, Loop, Slot, Step};
pub use statistics::widen_statistics;
pub use stretches::{Level, map_pieces};
pub use updates::is_update;

/// One member of a family, ready for one machine.
pub struct Prepared<'o> {
    /// It has the ports and the states.
    pub whole: &'o Graph,
    pub flow: Flow,
    pub pieces: Vec<Piece<'o>>,
}

/// Straight code, with all that the later stages need to know of its values.
pub struct Piece<'o> {
    /// Its place among the pieces of its member.
    pub number: usize,
    pub graph: Graph,
    pub level: Level,
    pub constants: Constants,
    pub precisions: Precisions,
    /// The [pairs](find_pairs), which kernels compute again wherever they need them.
    pub pairs: HashSet<Value>,
    /// By the result of a gather: the product that [holds its table](find_tied_tables).
    pub tied_tables: HashMap<Value, Value>,
    /// By the result of an attention: the keys that its mask leaves to each query.
    pub visible_keys: HashMap<Value, Value>,
    /// The values that a bad index may have changed, if a wrong write could outlast the failed run.
    pub suspects: HashSet<Value>,
    pub options: &'o Options,
    pub machine: Machine,
}

/// The same program in core ops, and cheaper.
pub fn optimize(written: &Graph, options: &Options) -> Result<Graph, Error> {
    let mut graph = lower::lower(&widen_statistics(written));
    limits::check_ops(&graph)?;
    let rewrite = match options.precision.narrow() {
        Some(_) => rewrite::rewrite_keeping_casts,
        None => rewrite::rewrite,
    };
    if graph.has_control() {
        graph = lower::lower(&regions::simplify(&graph, options.optimize)).with_roles_of(written);
    }
    if options.optimize {
        let mut rewrite = |piece: &Graph, _| Ok(rewrite(piece));
        graph =
            prune(&map_pieces(&updates::scatter_untransposed(graph), Level::Top, &mut rewrite)?);
    }
    Ok(graph)
}

pub fn prepare<'o>(
    whole: &'o Graph,
    options: &'o Options,
    machine: Machine,
) -> Result<Prepared<'o>, Error> {
    let (flow, graphs) = flow::cut(whole);
    let piece = |(number, (graph, level)): (usize, (Graph, Level))| {
        let piece = Piece::new(graph, level, options, machine)?;
        Ok(Piece { number, suspects: suspects(&piece.graph, whole), ..piece })
    };
    let pieces = graphs.into_iter().enumerate().map(piece).collect::<Result<_, Error>>()?;
    Ok(Prepared { whole, flow, pieces })
}

impl<'o> Piece<'o> {
    pub fn new(
        mut graph: Graph,
        level: Level,
        options: &'o Options,
        machine: Machine,
    ) -> Result<Self, Error> {
        graph = steps::add_needed_steps(&updates::expose_updates(graph));
        let mut visible_keys = HashMap::new();
        if options.optimize {
            graph = halves::interleave(siblings::merge(graph));
            graph = steps::add_helpful_steps(&graph, level, options, &machine);
            (graph, visible_keys) = masks::add_visible_keys(graph);
        }
        let constants = Constants::new(&graph, visible_keys.values())?;
        let precisions = Precisions::new(&graph, &constants, options);
        let pairs = find_pairs(&graph);
        let mut tied_tables = find_tied_tables(&graph, &constants.folded);
        tied_tables.retain(|&gather, &mut product| precisions.may_tie(gather, product));
        let (number, suspects) = Default::default();
        Ok(Self {
            number,
            graph,
            level,
            constants,
            precisions,
            pairs,
            tied_tables,
            visible_keys,
            suspects,
            options,
            machine,
        })
    }

    /// Whether its kernels are paid for on every trip of a loop, and may be merged for that.
    pub fn is_in_loop(&self) -> bool {
        self.options.optimize && self.level == Level::Loop
    }
}

/// The values of `piece` that a bad index may have changed, since it turns into zero. They matter
/// only if `whole` has a state, in which a write to the wrong place would outlast the failed run.
fn suspects(piece: &Graph, whole: &Graph) -> HashSet<Value> {
    let hands_on = |op: &Op| matches!(op, Op::WrapIndex { .. } | Op::Gather { .. });
    let mut suspects = HashSet::new();
    if whole.states().len() == 0 {
        return suspects;
    }
    if whole.has_control() && whole.all_nodes().iter().any(|node| hands_on(&node.op)) {
        suspects.extend(piece.inputs().iter().map(|port| port.value));
    }
    for node in piece.nodes() {
        if hands_on(&node.op) || node.operands.iter().any(|x| suspects.contains(x)) {
            suspects.insert(node.results[0]);
        }
    }
    suspects
}
