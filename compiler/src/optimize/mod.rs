//! The passes from a graph to a graph.
//!
//! [`optimize`] does what holds on any GPU. [`prepare`] then cuts its result into pieces of straight
//! code, and readies each for one machine. Straight code is simply a graph of one piece.

mod butterflies;
mod bytes;
mod cut;
mod flow;
mod halves;
mod kernels;
pub mod lower;
mod masks;
mod regions;
pub mod resident;
pub mod rewrite;
mod siblings;
mod statistics;
mod steps;
mod stretches;
mod updates;

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Graph, Op, Value};

use crate::analysis::{
    Constants, Needed, Product, Quantized, find_pairs, find_quantized, find_tied_tables,
};
use crate::graphs::{limits, prune};
use crate::machine::Machine;
use crate::precision::{Overflows, Precisions};
use crate::{Error, Options, Precision};
pub use flow::{Carried, Counter, Flow, Loop, Named, Slot, Step, Trips, loop_name};
use resident::Resident;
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
    /// If the piece is a whole loop, and so one kernel: how its graph repeats.
    pub resident: Option<Resident>,
    pub constants: Constants,
    pub precisions: Precisions,
    /// The [pairs](find_pairs), which kernels compute again wherever they need them.
    pub pairs: HashSet<Value>,
    pub needed: Needed,
    /// The weights that stay quantized.
    pub quantized: HashMap<Value, Quantized>,
    /// By the result of a product on the 8-bit tensor cores.
    byte_products: HashMap<Value, bytes::ByteOperands>,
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
    let mut graph = widen_statistics(written);
    if options.optimize {
        graph = butterflies::write_out(&graph);
    }
    graph = lower::lower(&graph);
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
        graph = updates::scatter_untransposed(graph);
        graph = prune(&map_pieces(&graph, Level::Top, &|_, _| false, &mut rewrite)?);
    }
    Ok(graph)
}

pub fn prepare<'o>(
    whole: &'o Graph,
    options: &'o Options,
    machine: Machine,
) -> Result<Prepared<'o>, Error> {
    let mined = resident::strip_mine(whole, options, &machine);
    let (flow, graphs) = flow::cut(mined.as_ref().unwrap_or(whole), options, &machine);
    let piece = |(number, (graph, level, resident))| {
        let piece = match resident {
            Some(resident) => Piece::of_loop(graph, resident, level, options, machine)?,
            None => Piece::new(graph, level, options, machine)?,
        };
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
        graph = kernels::set_apart(graph, &machine)?;
        // How codes are packed and multiplied depends on their elements, which a refit may change.
        let keeps_codes = options.optimize && !options.refittable;
        let mut visible_keys = HashMap::new();
        if options.optimize {
            graph = siblings::merge(graph);
            if keeps_codes && options.tensor_cores {
                graph = bytes::multiply_bytes(graph, &machine);
            }
            graph = halves::interleave(graph);
            graph = steps::add_helpful_steps(&graph, level, options, &machine);
            (graph, visible_keys) = masks::add_visible_keys(graph);
        }
        let (mut byte_products, mut quantized) = (HashMap::new(), HashMap::new());
        if keeps_codes && options.tensor_cores {
            byte_products = bytes::find_byte_products(&mut graph, &machine);
        }
        if keeps_codes {
            quantized = find_quantized(&mut graph)?;
        }
        let others = visible_keys.values().chain(byte_products.values().map(|bytes| &bytes.right));
        let constants = Constants::new(&graph, others, &quantized)?;
        let precisions = Precisions::new(&graph, &constants, options, &machine);
        let (pairs, needed) = (find_pairs(&graph), Needed::new(&graph, &constants));
        let mut tied_tables = find_tied_tables(&graph, &constants.folded);
        tied_tables.retain(|&gather, &mut product| {
            let weights = Product::of(&graph, product).map(|product| product.right);
            precisions.may_tie(gather, product)
                && weights.is_some_and(|x| !quantized.contains_key(&x))
        });
        let (number, suspects) = Default::default();
        Ok(Self {
            number,
            graph,
            level,
            resident: None,
            constants,
            precisions,
            pairs,
            needed,
            quantized,
            byte_products,
            tied_tables,
            visible_keys,
            suspects,
            options,
            machine,
        })
    }

    /// A resident loop stores nothing between its ops, and so narrows nothing.
    fn of_loop(
        graph: Graph,
        resident: Resident,
        level: Level,
        options: &'o Options,
        machine: Machine,
    ) -> Result<Self, Error> {
        // What a trip hands on needs all its bits, as an output does.
        let mut rooted = graph.clone();
        resident.roots().into_iter().for_each(|root| rooted.add_output("root", root));
        let constants = Constants::new(&rooted, [].iter(), &HashMap::new())?;
        let as_declared = options.clone().precision(Precision::F32);
        let precisions = Precisions::new(&rooted, &constants, &as_declared, &machine);
        let empty = Self::new(Graph::default(), level, options, machine)?;
        Ok(Self { graph, resident: Some(resident), constants, precisions, ..empty })
    }

    /// The product that has this result, with its operands as a kernel takes them.
    pub fn product(&self, result: Value) -> Option<Product<'_>> {
        let mut product = Product::of(&self.graph, result)?;
        if let Some(&bytes::ByteOperands { code, left, right }) = self.byte_products.get(&result) {
            (product.bytes, product.left, product.right) = (Some(code), left, right);
        }
        let packing = self.quantized.get(&product.right).map(|weights| weights.packing);
        product.has_loose_codes = packing.is_some_and(|x| x.is_none_or(|x| x.depth_axis != 0));
        Some(product)
    }

    pub fn overflows(&self) -> Overflows<'_> {
        Overflows::new(&self.graph, &self.precisions, self.level == Level::Loop)
    }

    /// Whether its kernels are paid for on every trip of a loop, and may be merged for that.
    pub fn is_in_loop(&self) -> bool {
        self.options.optimize && self.level == Level::Loop
    }
}

/// The values of `piece` that a bad index may have changed, since it turns into zero. They matter
/// only if `whole` has a state, in which a write to the wrong place would outlast the failed run.
fn suspects(piece: &Graph, whole: &Graph) -> HashSet<Value> {
    let hands_on = |op: &Op| matches!(op, Op::WrapIndex { .. } | Op::Gather { .. } | Op::Assert(_));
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
