//! Importing nodes in order, with functions and constant branches inlined.
//!
//! A node that fails leaves its results unknown, and the walk goes on, so that one error can list
//! every op that is not supported.

mod control;
mod custom;
mod inlined;
mod sequences;

use std::collections::{BTreeMap, HashMap, HashSet};

use graphshot_ir::text::Library;
use graphshot_ir::{Origin, Value};

use super::catalog::Held;
use super::error::{Lowered, Problem, invalid, require, unsupported};
use super::order::needed;
use super::proto::{self, is_standard, standard_version};
use super::site::{NamedAttribute, Site};
use super::val::{Built, GraphBuilder, Val};
use super::weights::Weights;
use super::{OPSETS, SEED, ops};

const MAX_DEPTH: usize = 64;
/// Functions that call each other twice over can stand for more nodes than memory holds.
const MAX_NODES: usize = 1 << 20;

/// What a name stands for.
#[derive(Clone, Copy)]
pub enum Slot<'m> {
    Ready(Value),
    /// An initializer that nothing has read yet.
    Stored(&'m proto::Tensor),
    /// A run of the walk's `items`.
    Sequence {
        start: usize,
        end: usize,
    },
    /// An empty optional, or an input of a function that its caller left out.
    Absent,
    /// A value that a problem has left unknown.
    Unknown,
}

impl Slot<'_> {
    fn tensor(self, builder: &GraphBuilder) -> Built<'_> {
        match self {
            Self::Ready(value) => Ok(builder.val(value)),
            _ => Err(unsupported!(
                "its body gives a sequence or an empty optional in the place of a tensor"
            )),
        }
    }
}

fn is_unknown(slots: &[Slot]) -> bool {
    slots.iter().any(|slot| matches!(slot, Slot::Unknown))
}

/// The names of the model's graph, or of one call of a function.
#[derive(Default)]
pub struct Scope<'m> {
    pub slots: HashMap<&'m str, Slot<'m>>,
    pub opset: i64,
    /// Goes before the names of nodes and values.
    prefix: String,
    arguments: Vec<NamedAttribute<'m>>,
    depth: usize,
}

impl<'m> Scope<'m> {
    pub fn store(&mut self, initializers: &'m [proto::Tensor]) {
        self.slots.extend(initializers.iter().map(|t| (t.name.as_str(), Slot::Stored(t))));
    }

    /// The node's attributes, with references to the caller's resolved.
    fn attributes(&self, node: &'m proto::Node) -> Vec<NamedAttribute<'m>> {
        let resolve = |attribute: &'m proto::Attribute| {
            if attribute.reference.is_empty() {
                return Some((attribute.name.as_str(), attribute));
            }
            let (_, given) =
                self.arguments.iter().find(|(name, _)| *name == attribute.reference)?;
            Some((attribute.name.as_str(), *given))
        };
        node.attributes.iter().filter_map(resolve).collect()
    }
}

pub struct Walk<'m> {
    pub builder: &'m GraphBuilder,
    pub problems: Vec<Problem>,
    /// The computed tensors of the model's graph that the nodes with unknown results read.
    pub frontier: Vec<String>,
    pub custom_ops: Option<&'m Library>,
    weights: &'m Weights<'m>,
    functions: HashMap<[&'m str; 3], &'m proto::Function>,
    value_names: HashSet<String>,
    /// The tensors of all sequences.
    items: Vec<Value>,
    visited: usize,
    /// The most elements on each counted axis of these tensors, and whether that was of use.
    pub bounds: BTreeMap<String, (usize, bool)>,
    pub poisons_spare: bool,
}

impl<'m> Walk<'m> {
    pub fn new(
        model: &'m proto::Model,
        builder: &'m GraphBuilder,
        weights: &'m Weights<'m>,
    ) -> Self {
        let functions = model.functions.iter().map(|f| ([&*f.domain, &f.name, &f.overload], f));
        let inputs = model.graph.iter().flat_map(|graph| &graph.inputs);
        let stored = model.graph.iter().flat_map(|graph| &graph.initializers);
        let stored: HashSet<_> = stored.map(|tensor| &tensor.name).collect();
        let inputs = inputs.map(|input| &input.name).filter(|name| !stored.contains(name));
        Self {
            builder,
            problems: Vec::new(),
            frontier: Vec::new(),
            custom_ops: None,
            weights,
            functions: functions.collect(),
            value_names: inputs.cloned().collect(),
            items: Vec::new(),
            visited: 0,
            bounds: BTreeMap::new(),
            poisons_spare: false,
        }
    }

    /// Imports the nodes, and returns what `outputs` stand for.
    pub fn run(
        &mut self,
        scope: &mut Scope<'m>,
        nodes: &'m [proto::Node],
        outputs: &[&'m str],
    ) -> Vec<Slot<'m>> {
        for node in needed(nodes, outputs, |name| scope.slots.contains_key(name)).0 {
            let name = format!("{}{}", scope.prefix, label(node));
            let results = self.counted_node(scope, node, &name).unwrap_or_else(|refusal| {
                self.report(refusal.at(&name, &qualified_op(node)));
                Vec::new()
            });
            if scope.depth == 0 && matches!(results.first(), None | Some(Slot::Unknown)) {
                self.extend_frontier(scope, node);
            }
            for (index, output) in node.outputs.iter().enumerate() {
                let slot = results.get(index).copied().unwrap_or(Slot::Unknown);
                if let (Slot::Ready(value), false) = (slot, output.is_empty()) {
                    self.name(value, format!("{}{output}", scope.prefix));
                }
                scope.slots.insert(output, slot);
            }
        }
        let mut output = |name: &'m str| {
            self.read_output(scope, name).unwrap_or_else(|refusal| {
                self.report(refusal.at(&format!("{}{name}", scope.prefix), "output"));
                Slot::Unknown
            })
        };
        outputs.iter().map(|&name| output(name)).collect()
    }

    fn report(&mut self, problem: Problem) {
        // Past the limit every node fails for the same reason.
        if self.visited <= MAX_NODES + 1 {
            self.problems.push(problem);
        }
    }

    fn name(&mut self, value: Value, name: String) {
        let is_the_seeds = name == SEED && self.builder.streams.borrow().seed.is_some();
        if !is_the_seeds && self.value_names.insert(name.clone()) {
            self.builder.graph.borrow_mut().name_value(value, name);
        }
    }

    fn extend_frontier(&mut self, scope: &Scope<'m>, node: &proto::Node) {
        for name in &node.inputs {
            let Some(&Slot::Ready(value)) = scope.slots.get(name.as_str()) else { continue };
            let is_computed = self.builder.graph.borrow().producer(value).is_some();
            if is_computed
                && !self.builder.val(value).is_constant()
                && self.builder.val(value).format().is_none()
                && !self.frontier.contains(name)
            {
                self.frontier.push(name.clone());
            }
        }
    }

    fn read_output(&mut self, scope: &mut Scope<'m>, name: &'m str) -> Lowered<Slot<'m>> {
        let slot = self.read(scope, name)?;
        if let Slot::Ready(value) = slot
            && let Some(format) = self.builder.val(value).format()
        {
            return Err(format.refusal());
        }
        Ok(slot)
    }

    /// What a name stands for, which is never `Stored`.
    fn read(&mut self, scope: &mut Scope<'m>, name: &'m str) -> Lowered<Slot<'m>> {
        let stored = match scope.slots.get(name) {
            _ if name.is_empty() => return Ok(Slot::Absent),
            None => return Err(invalid!("nothing before it defines {name}")),
            Some(&Slot::Stored(stored)) => stored,
            Some(&slot) => return Ok(slot),
        };
        let value = self.weight(stored, Held::Initializer(stored))?;
        self.name(value, name.into());
        scope.slots.insert(name, Slot::Ready(value));
        Ok(Slot::Ready(value))
    }

    fn weight(&self, stored: &proto::Tensor, held: Held) -> Lowered<Value> {
        let name = &stored.name;
        let tensor = self.weights.read(stored).map_err(|r| r.within(&format!("weight {name}")))?;
        self.builder.graph.borrow_mut().set_origin(Origin::default());
        Ok(self.weights.constant(self.builder, tensor, held)?.value)
    }

    /// For a node, or a subgraph.
    fn count_visit(&mut self) -> Lowered<()> {
        // One node may have become many.
        let built = self.builder.graph.borrow().nodes().len().min(MAX_NODES);
        self.visited = self.visited.max(built) + 1;
        require!(self.visited <= MAX_NODES, "the model unfolds to over {MAX_NODES} nodes");
        Ok(())
    }

    /// [`node`](Self::node), with the bounds of its results.
    fn counted_node(
        &mut self,
        scope: &mut Scope<'m>,
        node: &'m proto::Node,
        name: &str,
    ) -> Lowered<Vec<Slot<'m>>> {
        let builder = self.builder;
        let tensors = Vec::from_iter(node.outputs.iter().map(|x| format!("{}{x}", scope.prefix)));
        let bound = |tensor: &String| Some((tensor.clone(), Some(self.bounds.get(tensor)?.0)));
        let first = || (tensors.first().cloned().unwrap_or_default(), None);
        builder.ledger.borrow_mut().target = tensors.iter().find_map(bound).unwrap_or_else(first);
        let mut results = builder.following_counts(|| self.node(scope, node, name))?;
        for (tensor, result) in tensors.into_iter().zip(&mut results) {
            let Slot::Ready(value) = result else { continue };
            if let Some((most, is_used)) = self.bounds.get_mut(&tensor) {
                builder.ledger.borrow_mut().target = (tensor, Some(*most));
                *is_used = true;
                *value = builder.val(*value).bounded()?.value;
            }
            if self.poisons_spare {
                *value = builder.val(*value).poisoned()?.value;
            }
        }
        Ok(results)
    }

    /// The node's results. None at all means that they are unknown.
    fn node(
        &mut self,
        scope: &mut Scope<'m>,
        node: &'m proto::Node,
        name: &str,
    ) -> Lowered<Vec<Slot<'m>>> {
        self.count_visit()?;
        require!(scope.depth <= MAX_DEPTH, "functions nest over {MAX_DEPTH} deep");
        if let Some((copy, original)) = self.weights.copy_by(node) {
            return Ok(vec![Slot::Ready(self.weight(original, copy)?)]);
        }
        let function = self.functions.get(&[&*node.domain, &node.op, &node.overload]).copied();
        let slots = node.inputs.iter().map(|input| self.read(scope, input));
        let slots = slots.collect::<Lowered<Vec<_>>>();
        let attributes = scope.attributes(node);
        if let Some(function) = function {
            return self.call(scope, function, name, slots?, attributes);
        }
        if let Some(library) = self.library_for(node) {
            return self.custom(library, node, name, &slots?, &attributes);
        }
        let (lower, slots) = (ops::find(&node.domain, &node.op)?, slots?);
        if is_unknown(&slots) {
            return Ok(Vec::new());
        }
        let ready = |slot: &Slot| match *slot {
            Slot::Ready(value) => Some(self.builder.val(value)),
            _ => None,
        };
        let inputs: Vec<Option<Val>> = slots.iter().map(ready).collect();
        let (builder, weights, opset) = (self.builder, self.weights, scope.opset);
        let site = Site { builder, weights, opset, node, inputs: &inputs, attributes: &attributes };
        builder.graph.borrow_mut().set_origin(Origin::named(name));
        let passed_on = ops::format_of_results(site)?;
        match lower {
            ops::Lower::Nested(kind) => {
                return self.control(scope, kind, site, &attributes, &slots);
            }
            ops::Lower::Holding(kind) => {
                require!(node.outputs.len() == 1, "it has only one output");
                return Ok(vec![self.container(kind, site, &slots)?]);
            }
            _ => {}
        }
        if let Some(at) = slots.iter().position(|&slot| self.items(slot).is_some()) {
            return Err(invalid!("its input {} is a sequence, and not a tensor", node.inputs[at]));
        }
        let inputs = ops::legacy::modern_inputs(site)?;
        let results = ops::rows::apply(lower, Site { inputs: &inputs, ..site })?;
        let results =
            results.into_iter().map(|x| x.settled(&inputs)).collect::<Lowered<Vec<_>>>()?;
        let extra = (results.len()..node.outputs.len()).find(|&index| site.wants_output(index));
        require!(extra.is_none(), "it has only {} outputs here", results.len());
        let marked = results.into_iter().map(|x| passed_on.map_or(x, |format| format.mark(x)));
        Ok(marked.map(|result| Slot::Ready(result.value)).collect())
    }

    fn call(
        &mut self,
        caller: &Scope<'m>,
        function: &'m proto::Function,
        name: &str,
        inputs: Vec<Slot<'m>>,
        mut arguments: Vec<NamedAttribute<'m>>,
    ) -> Lowered<Vec<Slot<'m>>> {
        let opset = standard_version(&function.opsets).unwrap_or(caller.opset);
        if !OPSETS.contains(&opset) {
            return Err(unsupported!("the function uses opset {opset}; export the model again"));
        }
        require!(inputs.len() <= function.inputs.len(), "it has more inputs than its function");
        arguments.extend(function.defaults.iter().map(|default| (default.name.as_str(), default)));
        let given = inputs.into_iter().chain(std::iter::repeat(Slot::Absent));
        let slots = function.inputs.iter().map(String::as_str).zip(given).collect();
        let (prefix, depth) = (format!("{name}/"), caller.depth + 1);
        let mut scope = Scope { slots, opset, prefix, arguments, depth };
        let outputs: Vec<_> = function.outputs.iter().map(String::as_str).collect();
        Ok(self.run(&mut scope, &function.nodes, &outputs))
    }
}

/// A node with no name goes by its first output's.
fn label(node: &proto::Node) -> &str {
    let mut names = [&node.name].into_iter().chain(&node.outputs);
    names.find(|name| !name.is_empty()).unwrap_or(&node.op)
}

fn qualified_op(node: &proto::Node) -> String {
    if is_standard(&node.domain) { node.op.clone() } else { format!("{}.{}", node.domain, node.op) }
}
