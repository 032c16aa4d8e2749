//! The straight code between the loops and branches of a lowered graph.

use std::collections::HashSet;
use std::rc::Rc;

use graphshot_ir::{Graph, Node, Op, Value};

use crate::Error;
use crate::analysis::constant_values;
use crate::graphs::{Copier, Sink, reached};

/// Where a piece runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Top,
    Branch,
    Loop,
}

impl Level {
    /// The level of the regions of a loop or a branch.
    pub fn within(op: &Op) -> Self {
        if matches!(op, Op::While { .. }) { Self::Loop } else { Self::Branch }
    }
}

/// Straight code, and the loop or branch that follows it, if one does.
pub struct Stretch<'g> {
    /// What it computes for later code and for the graph's outputs. Constants are not among them,
    /// since each piece has its own.
    pub exports: Vec<Value>,
    pub control: Option<&'g Node>,
    defined: HashSet<Value>,
    /// By value, for the whole graph.
    constant: Rc<[bool]>,
}

/// The last one has no control node.
pub fn stretches(graph: &Graph) -> Vec<Stretch<'_>> {
    let constant = Rc::<[bool]>::from(constant_values(graph));
    let mut needed: HashSet<_> = graph.outputs().iter().map(|port| port.value).collect();
    let mut controls = graph.nodes().iter().rev().filter(|node| node.op.is_control());
    let (mut stretches, mut control) = (Vec::new(), None);
    for nodes in graph.nodes().rsplit(|node| node.op.is_control()) {
        needed.extend(control.iter().flat_map(|node: &&Node| &node.operands));
        let defined = nodes.iter().map(|node| node.results[0]).filter(|x| !constant[x.index()]);
        let exports = defined.clone().filter(|value| needed.contains(value)).collect();
        needed.extend(nodes.iter().flat_map(|node| &node.operands));
        let (defined, constant) = (defined.collect(), constant.clone());
        stretches.push(Stretch { exports, control, defined, constant });
        control = controls.next();
    }
    stretches.reverse();
    stretches
}

impl Stretch<'_> {
    pub fn defines(&self, value: Value) -> bool {
        self.defined.contains(&value)
    }

    /// The graph that gives these values, which may also be constants and earlier values; and the
    /// values that its inputs stand for.
    pub fn piece(&self, graph: &Graph, outputs: &[Value]) -> (Graph, Vec<Value>) {
        let is_import = |value: Value| !self.constant[value.index()] && !self.defines(value);
        let border = reached(graph, outputs, is_import);
        let imports: Vec<_> = border.into_iter().filter(|&value| is_import(value)).collect();
        let (mut sink, mut copier) = (Sink::new(graph.name()), Copier::new(graph));
        imports.iter().for_each(|&value| copier.bind(value, sink.input(graph, value)));
        for (position, image) in copier.images(&mut sink, outputs).into_iter().enumerate() {
            sink.graph.add_output(&position.to_string(), image);
        }
        (sink.graph, imports)
    }
}

/// The graph with each of its pieces changed, those in its regions too, but for the nodes that it `spares`.
pub fn map_pieces(
    old: &Graph,
    level: Level,
    spares: &dyn Fn(&Graph, &Node) -> bool,
    change: &mut dyn FnMut(&Graph, Level) -> Result<Graph, Error>,
) -> Result<Graph, Error> {
    let mut sink = Sink::new(old.name());
    let mut copier = Copier::with_inputs(old, &mut sink);
    for stretch in stretches(old) {
        let (graph, imports) = stretch.piece(old, &stretch.exports);
        let changed = change(&graph, level)?;
        let mut inliner = Copier::new(&changed);
        for (port, image) in changed.inputs().iter().zip(copier.images(&mut sink, &imports)) {
            inliner.bind(port.value, image);
        }
        let outputs: Vec<_> = changed.outputs().iter().map(|port| port.value).collect();
        for (&value, image) in stretch.exports.iter().zip(inliner.images(&mut sink, &outputs)) {
            copier.bind(value, image);
        }
        if let Some(node) = stretch.control.filter(|node| spares(old, node)) {
            copier.add(&mut sink, node, node.op.clone());
        } else if let Some(node) = stretch.control {
            let sides = node
                .op
                .regions()
                .iter()
                .map(|x| map_pieces(x, Level::within(&node.op), spares, change));
            let mut sides = sides.collect::<Result<Vec<_>, _>>()?.into_iter();
            copier.add(&mut sink, node, node.op.map_regions(|_| sides.next().unwrap_or_default()));
        }
    }
    copier.outputs(&mut sink, 0..old.outputs().len());
    Ok(sink.graph.with_roles_of(old))
}
