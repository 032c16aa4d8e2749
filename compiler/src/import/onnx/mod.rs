//! Importing ONNX models.

mod catalog;
mod error;
mod fold;
mod format;
mod ops;
mod proto;
mod regions;
mod site;
#[cfg(test)]
mod tests;
mod val;
mod walk;
mod weights;

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::Path;

use graphshot_ir::files::{self, FileError};
use graphshot_ir::{Bindings, DeclaredInput, Dim, Graph, Tensor, TensorType};
use prost::Message;

use crate::graphs;
pub use error::{ImportError, Problem, Problems};
use error::{Lowered, Refusal, invalid, unsupported};
use val::GraphBuilder;
use walk::{Scope, Slot, Walk};
use weights::Weights;

const OPSETS: RangeInclusive<i64> = 7..=29;

/// Reads the ONNX model at `path`, with its inputs' shapes fixed by `bindings`.
///
/// If there are `cuts`, those tensors are the outputs, and whatever they do not need is ignored.
pub fn import(path: &Path, bindings: &Bindings, cuts: &[String]) -> Result<Graph, ImportError> {
    let (model, malformed) = (decode(path)?, |reason: &str| malformed(path, reason));
    let source = model.graph.as_ref().ok_or_else(|| malformed("it holds no graph"))?;
    if source.outputs.is_empty() && cuts.is_empty() {
        return Err(malformed("its graph has no outputs"));
    }
    let mut scope = Scope::default();
    scope.opset = proto::standard_version(&model.opsets).unwrap_or(*OPSETS.end());
    if !OPSETS.contains(&scope.opset) {
        return Err(ImportError::Opset(scope.opset));
    }
    scope.store(&source.initializers);

    let outputs = output_names(source, cuts)?;
    let read = walk::needed(&source.nodes, &outputs).1;
    let is_input =
        |name| !scope.slots.contains_key(name) && (cuts.is_empty() || read.contains(name));
    let inputs: Vec<_> =
        source.inputs.iter().filter(|input| is_input(input.name.as_str())).collect();
    // Unsupported nodes are worth hearing of first, so unbound inputs are left unknown for now.
    let bound = bindings.bind(&inputs.iter().map(|input| declare(input)).collect::<Vec<_>>());

    let (builder, weights) = (GraphBuilder::default(), Weights::new(path, &model));
    let mut walk = Walk::new(&model, &builder, &weights);
    if !source.sparse_initializers.is_empty() {
        let refusal = unsupported!("it has sparse initializers; export them as dense ones");
        walk.problems.push(refusal.at("the model", "graph"));
    }
    for (index, input) in inputs.iter().enumerate() {
        let shape = bound.as_ref().ok().map(|bound| &bound.shapes[index][..]);
        let slot = match scope.slots.contains_key(input.name.as_str()) {
            true => Err(invalid!("two inputs have this name")),
            false => add_input(&builder, input, shape),
        };
        let slot = slot.map_err(|refusal| walk.problems.push(refusal.at(&input.name, "input")));
        scope.slots.insert(&input.name, slot.unwrap_or(Slot::Unknown));
    }
    let results = walk.run(&mut scope, &source.nodes, &outputs);
    if !walk.problems.is_empty() {
        return Err(ImportError::Nodes(Problems { nodes: walk.problems, cuts: walk.frontier }));
    }
    bound?;
    let mut graph = builder.graph.take();
    for (name, slot) in outputs.into_iter().zip(results) {
        let Slot::Ready(value) = slot else {
            return Err(malformed(&format!("nothing computes its output {name:?}")));
        };
        graph.add_output(name, value);
    }
    // The copy leaves out the nodes that only decided shapes or became regions, and the
    // placeholders, which follow the real inputs.
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let declared = &graph.inputs()[..inputs.len()];
    Ok(graphs::translate_as(&name, declared, &graph, graphs::copy_node))
}

/// The named tensors of a file that text IR takes weights from: an ONNX model, or a tensor file.
pub fn read_weights(path: &Path) -> Result<Vec<(String, Tensor)>, String> {
    let model = match files::read(path) {
        // A model's file may have any name.
        Err(unknown @ FileError::Extension { .. }) => decode(path).map_err(|error| {
            let is_onnx = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx"));
            if is_onnx { error.to_string() } else { format!("{unknown}, or it must be ONNX") }
        })?,
        tensors => return tensors.map_err(|error| error.to_string()),
    };
    let (weights, mut tensors) = (Weights::new(path, &model), Vec::new());
    for (name, held) in catalog::catalog(&model) {
        match held.read(&weights) {
            Ok(tensor) => tensors.extend(tensor.map(|tensor| (name, tensor))),
            // The part of the model that can be imported does not read it.
            Err(Refusal::Unsupported(_)) => {}
            Err(Refusal::Invalid(why)) => {
                return Err(malformed(path, &format!("weight {name}: {why}")).to_string());
            }
        }
    }
    Ok(tensors)
}

fn malformed(path: &Path, reason: &str) -> ImportError {
    ImportError::Malformed { path: path.into(), reason: reason.into() }
}

fn decode(path: &Path) -> Result<proto::Model, ImportError> {
    let bytes =
        weights::map(path).map_err(|error| ImportError::Read { path: path.into(), error })?;
    if bytes.starts_with(b"PK\x03\x04") {
        return Err(malformed(
            path,
            "it is a zip archive, as PyTorch saves. Use `torch.onnx.export`",
        ));
    }
    proto::Model::decode(bytes)
        .map_err(|error| malformed(path, &format!("{error}. If it was cut short, copy it again")))
}

fn output_names<'m>(
    graph: &'m proto::Graph,
    cuts: &'m [String],
) -> Result<Vec<&'m str>, ImportError> {
    let tensors = || {
        let inputs = graph.inputs.iter().map(|input| &input.name);
        let results = graph.nodes.iter().flat_map(|node| &node.outputs);
        inputs.chain(results).filter(|name| !name.is_empty())
    };
    if let Some(name) = cuts.iter().find(|&cut| !tensors().any(|tensor| tensor == cut)) {
        // A viewer shows the names of nodes more readily than those of their results.
        let namesakes = graph.nodes.iter().filter(|node| node.name == *name);
        let mut similar: Vec<_> = namesakes.flat_map(|node| node.outputs.clone()).collect();
        if similar.is_empty() {
            similar.extend(tensors().filter(|tensor| tensor.contains(name)).take(3).cloned());
        }
        return Err(ImportError::UnknownCut { name: name.clone(), similar });
    }
    let declared = graph.outputs.iter().map(|output| &output.name).filter(|_| cuts.is_empty());
    let mut seen = HashSet::new();
    Ok(declared.chain(cuts).map(String::as_str).filter(|&name| seen.insert(name)).collect())
}

fn tensor_type(input: &proto::ValueInfo) -> Option<&proto::TensorType> {
    input.ty.as_ref()?.tensor.as_ref()
}

fn declare(input: &proto::ValueInfo) -> DeclaredInput {
    let dim = |dim: &proto::Dimension| match dim.extent.map(usize::try_from) {
        Some(Ok(extent)) => Dim::Fixed(extent),
        _ if dim.name.is_empty() || dim.name == "?" => Dim::Unknown,
        _ => Dim::Named(dim.name.clone()),
    };
    let shape = tensor_type(input).and_then(|ty| ty.shape.as_ref());
    let shape = shape.map(|shape| shape.dims.iter().map(dim).collect());
    DeclaredInput { name: input.name.clone(), shape }
}

fn add_input<'m>(
    builder: &GraphBuilder,
    input: &proto::ValueInfo,
    shape: Option<&[usize]>,
) -> Lowered<Slot<'m>> {
    let ty = tensor_type(input)
        .ok_or(unsupported!("it is not a tensor. Export the model with tensors as its inputs"))?;
    let dtype = weights::dtype(ty.dtype.into())?;
    let Some(shape) = shape else { return Ok(Slot::Unknown) };
    let ty = TensorType::new(dtype, shape);
    Ok(Slot::Ready(builder.graph.borrow_mut().add_input(&input.name, ty)?))
}
