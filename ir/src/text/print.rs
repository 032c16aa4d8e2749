//! Writing a graph as text.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use super::number::{Number, from_element};
use super::ops::write_attributes;
use super::sparse;
use super::token::{Quoted, spell};
use crate::{Constant, Graph, KernelArgument, Node, Op, Tensor, Value};

/// The most elements that the alternate form writes out.
const BRIEF_ELEMENTS: usize = 16;

/// Writes text that [`parse`](super::parse) turns back into this graph, less the rules in its origins.
///
/// The alternate form, `{:#}`, is for reading only: it leaves out the elements of large constants.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let weights = self.nodes().iter().find_map(|node| match &node.op {
            Op::Constant(Constant { source: Some(source), .. }) => Some(source.file.as_path()),
            _ => None,
        });
        let (names, brief) = (self.spellings(), f.alternate());
        let printer = Printer { graph: self, names, weights, brief, indent: 0 };
        if let Some(file) = weights {
            writeln!(f, "weights {}\n", Quoted('"', &file.to_string_lossy()))?;
        }
        printer.definition(f)?;
        writeln!(f)
    }
}

impl Graph {
    /// Each value's name, or a number where it has none of its own, as the text form has it.
    pub fn spellings(&self) -> Vec<String> {
        let mut taken: HashSet<&str> = self.inputs().iter().map(|port| &*port.name).collect();
        let mut temporaries = 0..;
        let spelling = |value| match self.value_name(value) {
            Some(name) if self.producer(value).is_none() || taken.insert(name) => spell(name),
            _ => format!("%{}", temporaries.next().unwrap_or(0usize)),
        };
        self.values().map(spelling).collect()
    }
}

struct Printer<'g> {
    graph: &'g Graph,
    names: Vec<String>,
    weights: Option<&'g Path>,
    brief: bool,
    indent: usize,
}

impl Printer<'_> {
    fn name(&self, value: Value) -> &str {
        &self.names[value.index()]
    }

    fn typed(&self, value: Value) -> String {
        format!("{}: {}", self.name(value), self.graph.ty(value))
    }

    fn definition(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.signature(f)?;
        self.graph.nodes().iter().try_for_each(|node| self.statement(node, f))?;
        write!(f, "{:1$}}}", "", self.indent)
    }

    fn signature(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = |index| match index {
            _ if self.graph.is_scalar(index) => "scalar ",
            _ if index >= self.graph.plain_inputs().len() => "state ",
            _ => "",
        };
        let inputs = self.graph.inputs().iter().enumerate();
        let inputs =
            commas(inputs.map(|(i, port)| format!("{}{}", role(i), self.typed(port.value))));
        let outputs = self.graph.outputs().iter().map(|port| match spell(&port.name) {
            name if name == self.name(port.value) => name,
            name => format!("{name} = {}", self.name(port.value)),
        });
        writeln!(f, "graph {}({inputs}) -> ({}) {{", spell(self.graph.name()), commas(outputs))
    }

    fn statement(&self, node: &Node, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shows_type =
            matches!(node.op, Op::Constant(Constant { source: None, .. }) | Op::Random { .. });
        let target = |&value| if shows_type { self.name(value).into() } else { self.typed(value) };
        write!(f, "{:1$}", "", self.indent)?;
        write!(f, "  {} = ", commas(node.results.iter().map(target)))?;
        if let Op::Constant(constant) = &node.op {
            self.constant(constant, f)?;
        } else if let (Op::SparseMatMul(pattern), &[x, values]) = (&node.op, &node.operands[..]) {
            let (matrix, x, values) = (sparse::spell(pattern), self.name(x), self.name(values));
            write!(f, "sparse_matmul({matrix}, {x}, values = {values})")?;
        } else {
            let operands = self.operands(node).into_iter();
            write!(
                f,
                "{}({})",
                node.op.name(),
                commas(operands.chain(write_attributes(&node.op)))
            )?;
        }
        let definition = match &node.op {
            Op::Kernel { kernel, .. } => kernel.definition.as_ref(),
            _ => None,
        };
        for graph in node.op.regions().iter().chain(definition) {
            write!(f, " ")?;
            Printer { graph, names: graph.spellings(), indent: self.indent + 2, ..*self }
                .definition(f)?;
        }

        let origin = Vec::from_iter(node.origin.nodes.iter().map(|name| spell(name)));
        let names = node.results.iter().map(|&value| self.name(value));
        if !origin.iter().eq(names.filter(|name| !name.starts_with('%')).take(1)) {
            write!(f, " @({})", origin.join(", "))?;
        }
        if !node.origin.rules.is_empty() {
            write!(f, "  # {}", node.origin.rules.join(", "))?;
        }
        writeln!(f)
    }

    /// A kernel has its name before them, and its other arguments among them.
    fn operands(&self, node: &Node) -> Vec<String> {
        let mut names = node.operands.iter().map(|&value| self.name(value).to_string());
        let Op::Kernel { kernel, .. } = &node.op else { return names.collect() };
        let arguments = kernel.arguments.iter().map(|argument| match argument {
            KernelArgument::Operand => names.next().unwrap_or_default(),
            KernelArgument::Result(ty) => ty.to_string(),
            KernelArgument::Integer(number) => number.to_string(),
            KernelArgument::Float(number) => Number::Float(*number).to_string(),
            KernelArgument::Bool(truth) => truth.to_string(),
        });
        [Quoted('"', &kernel.name).to_string()].into_iter().chain(arguments).collect()
    }

    fn constant(
        &self,
        Constant { tensor, source }: &Constant,
        f: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        if let Some(source) = source {
            write!(f, "weight({}", Quoted('"', &source.name))?;
            if self.weights != Some(&source.file) {
                write!(f, ", file = {}", Quoted('"', &source.file.to_string_lossy()))?;
            }
            return write!(f, ")");
        }
        write!(f, "constant({}, ", tensor.ty())?;
        let dtype = tensor.dtype();
        if let Some(element) = only_element(tensor) {
            return write!(f, "{})", from_element(dtype, &element));
        }
        if self.brief && tensor.ty().elements() > BRIEF_ELEMENTS {
            return write!(f, "...)");
        }
        write!(f, "[")?;
        for (at, element) in tensor.to_bytes().chunks(dtype.size()).enumerate() {
            write!(f, "{}{}", if at == 0 { "" } else { ", " }, from_element(dtype, element))?;
        }
        write!(f, "])")
    }
}

/// The bytes of the element that fills a tensor, if one does. A broadcast is not expanded to find out.
fn only_element(tensor: &Tensor) -> Option<Vec<u8>> {
    let bytes = tensor.without_repeats().to_bytes();
    let mut elements = bytes.chunks(tensor.dtype().size());
    let first = elements.next()?;
    elements.all(|element| element == first).then(|| first.into())
}

fn commas(parts: impl Iterator<Item = String>) -> String {
    Vec::from_iter(parts).join(", ")
}
