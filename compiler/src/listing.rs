//! The text forms of the stages between a graph and its CUDA, for `--emit`.

use graphshot_ir::{Graph, Op, Value};

use crate::element::{View, Write};
use crate::emit::{Emitted, Parameter, Recipe};
use crate::fuse::{Anchor, Group, GroupRef};
use crate::graphs::reached;
use crate::layout::PlacedKernel;
use crate::optimize::{Flow, Loop, Piece, Prepared, Step};
use crate::select::{Decision, KernelSpec, Selected};

/// The best candidates that are shown beside the chosen one.
const RUNNERS_UP: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Prepared,
    Fused,
    Layout,
    Kernels,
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
        self.lines.push(format!(
            "# {}, for {}",
            prepared.whole.name(),
            prepared.pieces[0].machine.arch
        ));
        if selected.len() > 1 {
            self.lines.extend(flow(&prepared.flow).iter().map(|line| format!("# {line}")));
        }
        for (Selected { placed, kernels }, emitted) in selected.iter().zip(emitted) {
            let Piece { number, graph, .. } = placed.fused.piece;
            let names = &graph.spellings();
            self.lines.push(format!("# piece {number}"));
            self.lines.extend((stage == Stage::Prepared).then(|| format!("{graph:#}")));
            for (index, spec) in kernels.iter().enumerate().filter(|_| stage != Stage::Prepared) {
                let groups =
                    Vec::from_iter(spec.placed.groups.iter().map(|&x| placed.fused.group(x)));
                let label = Vec::from_iter(groups.iter().map(GroupRef::label)).join(", ");
                let details = match stage {
                    Stage::Fused => {
                        groups.iter().flat_map(|group| members(group.group(), names)).collect()
                    }
                    Stage::Layout => views(spec.placed, names),
                    _ => choice(spec),
                };
                self.lines.push(format!("{index:>4} {label}"));
                self.lines.extend(details.iter().map(|line| format!("       {line}")));
            }
            let parameters = emitted.kernels.iter().flat_map(|kernel| &kernel.parameters);
            self.lines.extend(
                parameters.filter(|_| stage == Stage::Kernels).filter_map(|x| weight(graph, x)),
            );
        }
    }
}

fn flow(steps: &Flow) -> Vec<String> {
    let nested = |head: String, body: &Flow| {
        [head].into_iter().chain(flow(body).into_iter().map(|x| format!("  {x}")))
    };
    let each = steps.iter().flat_map(|step| match step {
        Step::Reserve { .. } => Vec::new(),
        Step::Piece { number, inputs, outputs } => {
            vec![format!("piece {number}: {inputs:?} -> {outputs:?}")]
        }
        Step::Loop(Loop { first_test, body, .. }) => {
            nested(format!("while {first_test:?}"), body).collect()
        }
        Step::Branch { test, sides, .. } => nested(format!("if {test:?}"), &sides[0])
            .chain(nested("else".into(), &sides[1]))
            .collect(),
    });
    each.collect()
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
    lines.extend(
        parts
            .iter()
            .filter(|part| !part.1.is_empty())
            .map(|(verb, x)| format!("{verb} {}", list(x))),
    );
    lines.extend(
        group.stores.iter().map(|x| format!("stores {} to {:?}", list(&[x.value]), x.destination)),
    );
    lines
}

fn views(kernel: &PlacedKernel, names: &[String]) -> Vec<String> {
    let write = |Write { value, view: View { buffer, dtype, shape, offset, strides } }: &Write| {
        format!(
            "{}: {dtype}{shape:?} in {buffer:?} at {offset}, strides {strides:?}",
            names[value.index()]
        )
    };
    let order = format!("walks its axes in the order {:?}", kernel.traversal.order);
    [order].into_iter().chain(kernel.writes.iter().map(write)).collect()
}

fn choice(KernelSpec { kind, decision, .. }: &KernelSpec) -> Vec<String> {
    let mut lines = vec![format!("kind {}", kind.name())];
    if let Some(Decision { problem, candidates, chosen }) = decision {
        let (taken, others): (Vec<_>, Vec<_>) = candidates.iter().partition(|x| x.0 == *chosen);
        let line = |role: &str, (name, time): &(String, f64)| {
            format!("{role} {name}: estimate {time:.2} us")
        };
        lines.push(format!("problem {problem}"));
        lines.push(taken.first().map_or(format!("chosen {chosen}"), |x| line("chosen", x)));
        lines.extend(others.iter().take(RUNNERS_UP).map(|x| line("runner-up", x)));
    }
    lines
}

/// A packed constant, under the names of the weights that it is made from.
fn weight(graph: &Graph, parameter: &Parameter) -> Option<String> {
    let Parameter::Constant { recipe, .. } = parameter else { return None };
    let right = |&product: &Value| graph.producer(product).map(|node| node.operands[1]);
    let (packing, dtype, roots): (_, _, Vec<_>) = match recipe {
        Recipe::Plain { value, dtype, .. } => ("plain", dtype, vec![*value]),
        Recipe::Lines { products, dtype } => {
            ("lines", dtype, products.iter().filter_map(|x| right(&x.0)).collect())
        }
        Recipe::Fragments { product, dtype, .. } => ("fragments", dtype, vec![right(product)?]),
        Recipe::Table(_) | Recipe::Fault(_) => return None,
    };
    let source = |value: Value| match &graph.producer(value)?.op {
        Op::Constant(constant) if let Some(source) = &constant.source => Some(&*source.name),
        Op::Constant(_) | Op::Random { .. } => graph.value_name(value).map(|name| &**name),
        _ => None,
    };
    let sources = Vec::from_iter(reached(graph, &roots, |_| false).into_iter().filter_map(source));
    Some(format!("weights [{}] as {packing} of {dtype}", sources.join(", ")))
}
