//! What a user is told when a value overflows the type that `--precision` narrows it to.

use std::sync::Arc;

use graphshot_ir::{DType, Graph, Overflow, Value};
use graphshot_runtime::format::OVERFLOW;

use super::Precisions;

/// The most products that one message asks to keep in f32.
const MAX_PRODUCTS: usize = 8;

pub struct Overflows<'g> {
    graph: &'g Graph,
    dtype: DType,
    /// By value: the narrow products that read it, or values that take their size from it. Once
    /// the value is stored in f32, these would overflow in its place.
    products: Vec<Vec<Value>>,
    /// By value: whether one of those products reads the value itself, or a view of it.
    is_factor: Vec<bool>,
}

impl<'g> Overflows<'g> {
    pub fn new(graph: &'g Graph, precisions: &Precisions) -> Self {
        let mut products = vec![Vec::new(); graph.values().len()];
        let mut is_factor = vec![false; products.len()];
        for node in graph.nodes().iter().rev() {
            let result = node.results[0];
            let narrows = node.op.is_product() && precisions.of_product(result).narrow().is_some();
            let reached = match () {
                _ if narrows => vec![result],
                _ if precisions.passes_size[result.index()] => products[result.index()].clone(),
                _ => continue,
            };
            for operand in &node.operands {
                is_factor[operand.index()] |=
                    narrows || (node.op.is_view() && is_factor[result.index()]);
                let known = &mut products[operand.index()];
                known.extend(&reached);
                known.sort();
                known.dedup();
                known.truncate(MAX_PRODUCTS);
            }
        }
        let dtype = precisions.chosen.narrow().unwrap_or(DType::F32);
        Self { graph, dtype, products, is_factor }
    }

    /// For the overflow of one of these values.
    pub fn of(&self, values: &[Value]) -> Overflow {
        let mut cure = Vec::new();
        for &value in values {
            // A product that is kept in f32 keeps its operands so too.
            let maker = (!self.is_factor[value.index()]).then_some(value);
            for result in maker.into_iter().chain(self.products[value.index()].iter().copied()) {
                cure.extend(self.node_name(result).filter(|name| !cure.contains(name)));
            }
        }
        let quoted = |name: &Arc<str>| shlex::try_quote(name).map(String::from).unwrap_or_default();
        let flags = Vec::from_iter(cure.iter().map(|name| format!("--keep-f32 {}", quoted(name))));
        let mut ways = Vec::from_iter((!cure.is_empty()).then(|| format!("`{}`", flags.join(" "))));
        ways.extend((self.dtype == DType::F16).then(|| "`--precision bf16`".into()));
        ways.push("`--calibrate SAMPLES.npz`, which finds all the nodes to keep in f32".into());
        let subjects = Vec::from_iter(values.iter().map(|&value| self.describe(value)));
        let (dtype, subjects, ways) = (self.dtype, subjects.join(" or "), ways.join(", or with "));
        Overflow { message: format!("{OVERFLOW}{dtype}: {subjects}. Compile with {ways}"), cure }
    }

    fn node_name(&self, result: Value) -> Option<Arc<str>> {
        self.graph.producer(result)?.origin.nodes.last().cloned()
    }

    fn describe(&self, mut value: Value) -> String {
        while let Some(view) = self.graph.producer(value).filter(|node| node.op.is_view())
            && self.graph.value_name(value).is_none()
        {
            value = view.operands[0];
        }
        match (self.graph.value_name(value), self.node_name(value)) {
            (Some(name), Some(node)) if *name != node => {
                format!("`{name}`, from the node `{node}`")
            }
            (Some(name), _) => format!("`{name}`"),
            (None, Some(node)) => format!("one in the node `{node}`"),
            (None, None) => "one with no name".into(),
        }
    }
}
