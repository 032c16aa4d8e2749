//! A distinct name for each tensor that a file holds, so that text IR can name it and not spell it.

use std::collections::{HashMap, HashSet};
use std::ptr;

use graphshot_ir::Tensor;

use super::error::Lowered;
use super::proto::{self, AttributeKind, is_standard};
use super::weights::Weights;

/// Where a file keeps a tensor.
#[derive(Clone, Copy)]
pub enum Held<'m> {
    Initializer(&'m proto::Tensor),
    /// The value of a Constant node.
    Attribute(&'m proto::Attribute),
    /// An Identity node of an initializer. PyTorch's exporter writes the second of two equal weights so.
    Copy(&'m proto::Node, &'m proto::Tensor),
}

impl<'m> Held<'m> {
    pub fn tensor(self) -> Option<&'m proto::Tensor> {
        match self {
            Self::Initializer(tensor) | Self::Copy(_, tensor) => Some(tensor),
            Self::Attribute(attribute) => attribute.tensor.as_ref(),
        }
    }

    /// Names cannot tell them apart, since each branch and function has its own.
    pub fn address(self) -> usize {
        match self {
            Self::Initializer(tensor) => ptr::from_ref(tensor).addr(),
            Self::Attribute(attribute) => ptr::from_ref(attribute).addr(),
            Self::Copy(node, _) => ptr::from_ref(node).addr(),
        }
    }

    /// None for an attribute that is not a tensor or a list of numbers.
    pub fn read(self, weights: &Weights) -> Lowered<Option<Tensor>> {
        let attribute = match self {
            Self::Initializer(tensor) | Self::Copy(_, tensor) => {
                return weights.read(tensor).map(Some);
            }
            Self::Attribute(attribute) => attribute,
        };
        if attribute.kind == AttributeKind::Floats as i32 {
            Ok(Some(Tensor::vector(attribute.floats.clone())))
        } else if attribute.kind == AttributeKind::Ints as i32 {
            Ok(Some(Tensor::vector(attribute.ints.clone())))
        } else {
            attribute.tensor.as_ref().map(|tensor| weights.read(tensor)).transpose()
        }
    }
}

/// An initializer goes by its name, and a Constant's value or a copy by its result's. A name that is
/// taken gets a number, as in `w#2`. The names depend on nothing but the file.
pub fn catalog(model: &proto::Model) -> Vec<(String, Held<'_>)> {
    let mut found = Vec::new();
    model.graph.iter().for_each(|graph| in_graph(graph, &mut found));
    model.functions.iter().for_each(|function| in_nodes(&function.nodes, &mut found));
    model.graph.iter().for_each(|graph| copies_in(graph, &mut found));
    let (mut taken, mut repeats) = (HashSet::new(), HashMap::new());
    let distinct = found.into_iter().map(|(wanted, held)| {
        let mut name = String::from(wanted);
        while !taken.insert(name.clone()) {
            let count = repeats.entry(wanted).or_insert(1);
            *count += 1;
            name = format!("{wanted}#{count}");
        }
        (name, held)
    });
    distinct.collect()
}

fn in_graph<'m>(graph: &'m proto::Graph, found: &mut Vec<(&'m str, Held<'m>)>) {
    found.extend(graph.initializers.iter().map(|held| (&*held.name, Held::Initializer(held))));
    in_nodes(&graph.nodes, found);
}

fn in_nodes<'m>(nodes: &'m [proto::Node], found: &mut Vec<(&'m str, Held<'m>)>) {
    for node in nodes {
        for attribute in &node.attributes {
            attribute.graph.iter().for_each(|graph| in_graph(graph, found));
            // A function may pass one of its caller's tensors on to a Constant.
            if node.op == "Constant" || attribute.tensor.is_some() {
                let name = node.outputs.first().unwrap_or(&attribute.name);
                found.push((name, Held::Attribute(attribute)));
            }
        }
    }
}

fn copies_in<'m>(graph: &'m proto::Graph, found: &mut Vec<(&'m str, Held<'m>)>) {
    let stored: HashMap<_, _> = graph.initializers.iter().map(|held| (&held.name, held)).collect();
    for node in graph.nodes.iter().filter(|x| x.op == "Identity" && is_standard(&x.domain)) {
        if let ([original], [name]) = (&node.inputs[..], &node.outputs[..]) {
            found.extend(stored.get(original).map(|&held| (&**name, Held::Copy(node, held))));
        }
    }
}
