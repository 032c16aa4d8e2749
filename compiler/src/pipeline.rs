//! The stages, in order. Nothing else calls them, and none calls a later one.

use graphshot_ir::{Graph, Tensor};

use crate::assemble::{Assembler, Packer, Program};
use crate::import::{Imported, Input};
use crate::listing::Listing;
use crate::machine::Machine;
use crate::optimize::{Level, Piece, map_pieces};
use crate::schedule::Node;
use crate::select::{Decision, Selected, Selection};
use crate::{
    Arch, Error, Options, check, cliffs, emit, fuse, import, layout, optimize, schedule, select,
};

pub struct Compiled {
    pub program: Program,
    /// For each variant, the decision behind each of its nodes that comes from no loop's or branch's body.
    /// Only the tuner gets them, since they outweigh the variants.
    pub decisions: Vec<Vec<Option<Decision>>>,
    /// The decisions inside those bodies, of all variants.
    pub in_bodies: Vec<Decision>,
    /// What a user should know of the result.
    pub notices: Vec<String>,
}

/// The members of a family as they are written, and optimized.
pub fn load(input: Input, options: &Options) -> Result<(Imported, Vec<Graph>), Error> {
    let written = import::import(input, options)?;
    let optimized = written.family.iter().map(|graph| optimize::optimize(graph, &written.options));
    let optimized = optimized.collect::<Result<_, _>>()?;
    Ok((written, optimized))
}

/// The members of a refittable family with new weights: as they are written, and optimized.
/// The options' list of weights is brought up to date.
pub fn refit(
    family: &[Graph],
    weights: &[(&str, &Tensor)],
    options: &mut Options,
) -> Result<(Vec<Graph>, Vec<Graph>), Error> {
    let (written, listed) = import::replaceable::replace(family, &options.named_weights, weights)?;
    options.named_weights = listed;
    let optimized = written.iter().map(|graph| optimize::optimize(graph, options));
    optimized.collect::<Result<_, _>>().map(|optimized| (written.clone(), optimized))
}

/// A variant for each target, member and selection. `listing` is shown each stage's result.
pub fn compile<'a>(
    family: &[Graph],
    options: &Options,
    selections: impl Fn(Arch) -> Vec<Selection<'a>>,
    listing: &mut Listing,
) -> Result<Compiled, Error> {
    options.check_calibrated()?;
    let is_refittable = options.refittable && !options.is_tuning;
    let mut assembler = Assembler::new(is_refittable.then_some(&options.named_weights));
    let (mut decisions, mut in_bodies, mut tuned) = (Vec::new(), Vec::new(), Vec::new());
    for machine in options.targets.iter().map(|&arch| Machine::of(arch, options.gpu)) {
        for graph in family {
            let prepared = optimize::prepare(graph, options, machine)?;
            let fused = prepared.pieces.iter().map(fuse::fuse).collect::<Result<Vec<_>, _>>()?;
            let placed = Vec::from_iter(fused.iter().map(layout::place));
            let mut packer = Packer::new(&prepared.pieces);
            for selection in selections(machine.arch) {
                let selected = select::select(&placed, selection);
                let emitted = Vec::from_iter(selected.iter().map(emit::emit));
                check::stages(&selected, &emitted);
                listing.add(&prepared, &selected, &emitted);
                if matches!(selection, Selection::Tuned(_)) {
                    let made = selected.iter().flat_map(Selected::decisions);
                    tuned.extend(made.map(|x| (x.problem.clone(), x.chosen.clone())));
                }
                let scheduled = schedule::schedule(&prepared, emitted)?;
                assembler.add(graph, &placed, &scheduled, &mut packer)?;
                if options.is_tuning {
                    let decision = |node: &Node| node.kernel()?.decision.clone();
                    decisions.push(scheduled.nodes.iter().map(decision).collect());
                    let bodies = selected.iter().filter(|piece| piece.is_in_body());
                    in_bodies.extend(bodies.flat_map(Selected::decisions).cloned());
                }
            }
        }
    }
    let tuning = options.tuning.as_ref().filter(|_| !options.is_tuning);
    let made = tuned.iter().map(|(problem, chosen)| (problem, chosen));
    let mut notices = tuning.map_or(Ok(Vec::new()), |tuning| tuning.unapplied(made))?;
    let program = assembler.finish()?;
    notices.extend(cliffs::notices(&program.variants));
    Ok(Compiled { program, decisions, in_bodies, notices })
}

/// The members as graphs that round wherever the first target's kernels do.
pub fn rounded(family: &[Graph], options: &Options) -> Result<Vec<Graph>, Error> {
    options.check_calibrated()?;
    let machine = Machine::of(options.targets[0], options.gpu);
    let mut round = |graph: &Graph, level| {
        let piece = Piece::new(graph.clone(), level, options, machine)?;
        Ok(fuse::rounded(&fuse::fuse(&piece)?))
    };
    let is_resident =
        |graph: &Graph, node: &_| optimize::resident::is_resident(graph, node, options, &machine);
    family.iter().map(|graph| map_pieces(graph, Level::Top, &is_resident, &mut round)).collect()
}
