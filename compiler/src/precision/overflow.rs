//! What a user is told when a value overflows the type that `--precision` narrows it to.

use std::iter::successors;
use std::sync::Arc;

use graphshot_ir::{DType, Graph, Overflow, Value};
use graphshot_runtime::format::OVERFLOW;

use super::Precisions;
use crate::options::distinct;

/// The most products, beside those that read the value itself, that one message asks to keep in f32.
const MAX_LATER_PRODUCTS: usize = 8;

pub struct Overflows<'g> {
    graph: &'g Graph,
    dtype: DType,
    /// By value: the narrow products that read it, or a view of it.
    readers: Vec<Vec<Value>>,
    /// By value: the first narrow products that its size reaches, with no norm or the like on the way.
    /// Once the value is stored in f32, their operands would overflow in its place.
    later: Vec<Vec<Value>>,
    /// By value: the name by which `--keep-f32` keeps its node.
    names: Vec<Option<&'g Arc<str>>>,
}

impl<'g> Overflows<'g> {
    /// If the graph `repeats`, as a loop's body does, its outputs reach the products that its inputs do.
    pub fn new(graph: &'g Graph, precisions: &Precisions, repeats: bool) -> Self {
        let once = Self::before(graph, precisions, &[]);
        if !repeats {
            return once;
        }
        let inputs = graph.inputs().iter().flat_map(|port| &once.later[port.value.index()]);
        let next_trip = distinct(inputs);
        Self::before(graph, precisions, &next_trip[..next_trip.len().min(MAX_LATER_PRODUCTS)])
    }

    /// Where the outputs go on to these products.
    fn before(graph: &'g Graph, precisions: &Precisions, products: &[Value]) -> Self {
        let mut readers = vec![Vec::new(); graph.values().len()];
        let (mut later, mut names) = (readers.clone(), vec![None; readers.len()]);
        graph.outputs().iter().for_each(|port| later[port.value.index()] = products.into());
        for node in graph.nodes().iter().rev() {
            let (result, at) = (node.results[0], node.results[0].index());
            names[at] = node.origin.nodes.last().or(names[at]);
            let narrows = node.op.is_product() && precisions.of_product(result).narrow().is_some();
            let direct = match narrows {
                true => vec![result],
                false if node.op.is_view() => readers[at].clone(),
                false => Vec::new(),
            };
            let passes_size = node.op.is_product() || precisions.passes_size[at];
            let reached = if passes_size { [&direct[..], &later[at]].concat() } else { Vec::new() };
            for operand in node.operands.iter().map(|operand| operand.index()) {
                names[operand] = names[at].or(names[operand]);
                readers[operand].extend(&direct);
                let known = &mut later[operand];
                known.extend(&reached);
                known.sort();
                known.dedup();
                known.truncate(MAX_LATER_PRODUCTS);
            }
        }
        let dtype = precisions.chosen.narrow().unwrap_or(DType::F32);
        Self { graph, dtype, readers, later, names }
    }

    /// For the overflow of one of these values.
    pub fn of(&self, values: &[Value]) -> Overflow {
        let mut cure = Vec::new();
        for &value in values {
            // What it is a view of is too large as well.
            let whole = successors(Some(value), |&view| {
                let maker = self.graph.producer(view).filter(|node| node.op.is_view());
                maker.map(|node| node.operands[0])
            });
            let later = whole.flat_map(|value| &self.later[value.index()]);
            let readers = &self.readers[value.index()];
            // A product that is kept in f32 keeps its operands so too.
            let maker = readers.is_empty().then_some(&value);
            for result in maker.into_iter().chain(readers.iter().rev()).chain(later) {
                let name = self.names[result.index()];
                cure.extend(name.filter(|name| !cure.contains(*name)).cloned());
            }
        }
        let mut ways = Vec::from_iter(
            (!cure.is_empty()).then(|| format!("`{}`", keep_flags("--keep-f32", &cure))),
        );
        ways.extend((self.dtype == DType::F16).then(|| "`--precision bf16`".into()));
        ways.push("`--calibrate SAMPLES.npz`, which finds all the nodes to keep in f32".into());
        let subjects = Vec::from_iter(values.iter().map(|&value| self.describe(value)));
        let (dtype, subjects, ways) = (self.dtype, subjects.join(" or "), ways.join(", or with "));
        Overflow { message: format!("{OVERFLOW}{dtype}: {subjects}. Compile with {ways}"), cure }
    }

    fn describe(&self, mut value: Value) -> String {
        while let Some(view) = self.graph.producer(value).filter(|node| node.op.is_view())
            && self.graph.value_name(value).is_none()
        {
            value = view.operands[0];
        }
        let node = self.graph.producer(value).and_then(|node| node.origin.nodes.last());
        match (self.graph.value_name(value), node) {
            (Some(name), Some(node)) if name != node => {
                format!("`{name}`, from the node `{node}`")
            }
            (Some(name), _) => format!("`{name}`"),
            (None, Some(node)) => format!("one in the node `{node}`"),
            (None, None) => "one with no name".into(),
        }
    }
}

/// The flag for each of these nodes, to be pasted into a shell.
pub fn keep_flags(flag: &str, nodes: &[impl AsRef<str>]) -> String {
    let flags = nodes.iter().map(|node| {
        // No terminal shows a control character as it is, and `?` matches it.
        let pattern = node.as_ref().replace(char::is_control, "?");
        let joint = if pattern.starts_with('-') { '=' } else { ' ' };
        format!("{flag}{joint}{}", shlex::try_quote(&pattern).expect("it has no NUL"))
    });
    Vec::from_iter(flags).join(" ")
}
