//! The text forms of the stages between a graph and its CUDA, for `--emit`.

use graphshot_ir::{Graph, Op, Value};

use crate::analysis::Estimate;
use crate::element::{View, Write};
use crate::emit::{Emitted, Parameter, Recipe};
use crate::fuse::{Anchor, Destination, Group, Store};
use crate::graphs::reached;
use crate::layout::PlacedKernel;
use crate::optimize::{Flow, Loop, Piece, Prepared, Slot, Step, Trips};
use crate::select::{Decision, KernelSpec, Selected};

/// The best candidates that are shown beside the chosen one.
const RUNNERS_UP: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Prepared,
    Fused,
    Layout,
    Kernels,
    /// Each candidate's estimate, term by term.
    Costs,
}

/// The text of one stage, or of none, for every variant.
#[derive(Default)]
pub struct Listing {
    pub stage: Option<Stage>,
    pub lines: Vec<String>,
}

impl Listing {
    pub fn add(&mut self, prepared: &Prepared, selected: &[Selected], emitted: &[Emitted]) {
        let Some(stage) = self.stage else { return };
        let arch = prepared.pieces[0].machine.arch;
        self.lines.push(format!("# {}, for {arch}", prepared.whole.name()));
        if selected.len() > 1 {
            self.lines.extend(flow(&prepared.flow).iter().map(|line| format!("# {line}")));
        }
        for (Selected { placed, kernels }, emitted) in selected.iter().zip(emitted) {
            let Piece { number, graph, .. } = placed.fused.piece;
            let names = &graph.spellings();
            if graph.outputs().is_empty() {
                continue;
            }
            self.lines.extend((selected.len() > 1).then(|| format!("# piece {number}")));
            if stage == Stage::Prepared {
                self.lines.push(format!("{graph:#}").trim_end().into());
                continue;
            }
            for (index, spec) in kernels.iter().enumerate() {
                let groups = spec.placed.groups.iter().map(|&group| placed.fused.group(group));
                let details = match stage {
                    Stage::Fused => {
                        groups.clone().flat_map(|x| members(x.group(), names)).collect()
                    }
                    Stage::Layout => views(spec.placed, names),
                    _ => choice(spec, stage),
                };
                let label = Vec::from_iter(groups.map(|group| group.label())).join(", ");
                self.lines.push(format!("{index:>4} {label}"));
                self.lines.extend(details.iter().map(|line| format!("       {line}")));
            }
            if stage == Stage::Kernels {
                let parameters = emitted.kernels.iter().flat_map(|kernel| &kernel.parameters);
                self.lines.extend(parameters.filter_map(|x| weight(graph, names, x)));
            }
        }
    }
}

fn flow(steps: &Flow) -> Vec<String> {
    let nested = |head: String, body: &Flow| {
        Vec::from_iter([head].into_iter().chain(flow(body).iter().map(|x| format!("  {x}"))))
    };
    let list = |slots: &[Slot]| Vec::from_iter(slots.iter().map(place)).join(", ");
    let each = steps.iter().flat_map(|step| match step {
        Step::Piece { number, inputs, outputs } if !outputs.is_empty() => {
            vec![format!("piece {number}: ({}) -> ({})", list(inputs), list(outputs))]
        }
        Step::Reserve { .. } | Step::Result(_) | Step::Piece { .. } => Vec::new(),
        Step::Loop(Loop { trips: Trips::Tested { first, next, .. }, body, .. }) => {
            nested(format!("while {}, and then {}", place(first), place(next)), body)
        }
        Step::Loop(Loop { trips: Trips::Counted { trips, .. }, body, .. }) => {
            nested(format!("{trips} times"), body)
        }
        Step::Branch { test, sides, .. } => {
            [nested(format!("if {}", place(test)), &sides[0]), nested("else".into(), &sides[1])]
                .concat()
        }
    });
    each.collect()
}

/// A slot or a buffer, as in `output 0`.
fn place(place: &impl std::fmt::Debug) -> String {
    format!("{place:?}").to_lowercase().replace('(', " ").replace(')', "")
}

fn members(group: &Group, names: &[String]) -> Vec<String> {
    let list =
        |values: &[Value]| Vec::from_iter(values.iter().map(|x| &*names[x.index()])).join(", ");
    let (joined, floating): (Vec<_>, Vec<_>) =
        group.computes.iter().partition(|&&x| group.member(x).is_some());
    let mut lines = vec![format!("over {:?}", group.domain)];
    if let Anchor::Map { reason } = group.anchor {
        lines.push(format!("a kernel of its own, since {reason}"));
    }
    let parts = [("loads", &group.reads), ("inlines", &floating), ("computes", &joined)];
    let parts = parts.iter().filter(|(_, values)| !values.is_empty());
    lines.extend(parts.map(|(verb, values)| format!("{verb} {}", list(values))));
    for Store { value, destination } in &group.stores {
        let home = match destination {
            Destination::Arena => "the arena".into(),
            Destination::Shared => "shared memory".into(),
            Destination::Output(index) => format!("output {index}"),
            Destination::Slot(slot) => format!("{} at {:?}", list(&[slot.host]), slot.corner),
        };
        lines.push(format!("stores {} in {home}", list(&[*value])));
    }
    lines
}

fn views(kernel: &PlacedKernel, names: &[String]) -> Vec<String> {
    let write = |Write { value, view: View { buffer, dtype, shape, offset, strides } }: &Write| {
        let (name, buffer) = (&names[value.index()], place(buffer));
        format!("{name}: {dtype}{shape:?} in {buffer}, offset {offset}, strides {strides:?}")
    };
    let order = format!("walks its axes in the order {:?}", kernel.traversal.order);
    [order].into_iter().chain(kernel.writes.iter().map(write)).collect()
}

fn choice(KernelSpec { kind, decision, .. }: &KernelSpec, stage: Stage) -> Vec<String> {
    let mut lines = vec![format!("kind {}", kind.name())];
    let Some(Decision { problem, candidates, chosen }) = decision else { return lines };
    let line = |role: &str, (name, estimate): &(String, Estimate)| {
        format!("{role} {name}: estimate {:.2} us", estimate.microseconds)
    };
    lines.push(format!("problem {problem}"));
    if stage == Stage::Costs {
        for candidate in candidates {
            lines.push(line("candidate", candidate));
            let terms = candidate.1.terms.iter().filter(|term| term.1 != 0.0);
            lines
                .extend(terms.map(|(name, count, weight)| format!("  {name}: {count} x {weight}")));
        }
        return lines;
    }
    let (taken, others): (Vec<_>, Vec<_>) = candidates.iter().partition(|x| x.0 == *chosen);
    lines.push(taken.first().map_or(format!("chosen {chosen}"), |x| line("chosen", x)));
    lines.extend(others.iter().take(RUNNERS_UP).map(|x| line("runner-up", x)));
    lines
}

/// A packed constant, under the names of the weights that it is made from.
fn weight(graph: &Graph, names: &[String], parameter: &Parameter) -> Option<String> {
    let Parameter::Constant { recipe, .. } = parameter else { return None };
    let (packing, dtype) = match recipe {
        Recipe::Plain { dtype, .. } => ("dense", *dtype),
        Recipe::Whole(value) => ("whole", graph.dtype(*value)),
        Recipe::Lines { multiplier, .. } => ("as swizzled lines", multiplier.dtype()),
        Recipe::Fragments { dtype, .. } => ("as mma fragments", *dtype),
        Recipe::Cells(weights) => ("quantized, in cells", graph.dtype(*weights)),
        Recipe::Table(_) | Recipe::Fault(_) => return None,
    };
    let source = |value: Value| match &graph.producer(value)?.op {
        Op::Constant(constant) if let Some(source) = &constant.source => Some(&*source.name),
        Op::Constant(_) | Op::Random { .. } => Some(&*names[value.index()]),
        _ => None,
    };
    let sources = Vec::from_iter(
        reached(graph, &recipe.values(graph), |_| false).into_iter().filter_map(source),
    );
    Some(format!("constant from {}: {dtype}, {packing}", sources.join(", ")))
}
