//! Importing ONNX models.

mod catalog;
mod error;
mod fixed;
mod fold;
mod format;
mod ops;
mod order;
mod proto;
mod regions;
mod seed;
mod site;
#[cfg(test)]
mod tests;
mod val;
mod walk;
mod weights;

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use graphshot_ir::files::{self, FileError};
use graphshot_ir::{Binary, Bindings, DType, DeclaredInput, Dim, Graph, Tensor, TensorType, Value};
use prost::Message;

use crate::graphs;
pub use error::{ImportError, Problem, Problems};
use error::{Lowered, Refusal, invalid, unsupported};
pub(crate) use seed::{NEXT_SEED, SEED};
use val::GraphBuilder;
use walk::{Scope, Slot, Walk};
use weights::Weights;

const OPSETS: RangeInclusive<i64> = 1..=29;

/// What a caller asks of a model's inputs and outputs.
#[derive(Default)]
pub(crate) struct Ports {
    pub cuts: Vec<String>,
    /// The inputs that become constants, with their elements.
    pub fixed: BTreeMap<String, Vec<f64>>,
    /// Whether to add the output [`NEXT_SEED`].
    pub advances_seed: bool,
}

/// Reads the ONNX model at `path`, with its inputs' shapes fixed by `bindings`.
///
/// If there are `cuts`, those tensors are the outputs, and whatever they do not need is ignored.
pub fn import(path: &Path, bindings: &Bindings, cuts: &[String]) -> Result<Graph, ImportError> {
    import_with(path, bindings, &Ports { cuts: cuts.into(), ..Ports::default() })
}

pub(crate) fn import_with(
    path: &Path,
    bindings: &Bindings,
    ports: &Ports,
) -> Result<Graph, ImportError> {
    let cuts = &ports.cuts;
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
    let declared = source.inputs.iter().map(|input| &*input.name);
    let given: HashSet<_> = declared.chain(source.initializers.iter().map(|x| &*x.name)).collect();
    let read = order::needed(&source.nodes, &outputs, |name| given.contains(name)).1;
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
            false => match (input_type(input, shape), ports.fixed.get(&input.name)) {
                (Ok(Some(ty)), Some(numbers)) => {
                    Ok(Slot::Ready(fixed::constant(&builder, &input.name, &ty, numbers)?))
                }
                (ty, _) => ty.and_then(|ty| add_input(&builder, &input.name, ty)),
            },
        };
        let slot = slot.map_err(|refusal| walk.problems.push(refusal.at(&input.name, "input")));
        scope.slots.insert(&input.name, slot.unwrap_or(Slot::Unknown));
    }
    let mut declared = builder.graph.borrow().inputs().len();
    let seed = add_seed(&builder, source, ports)?;
    if let Some(name) = ports
        .fixed
        .keys()
        .find(|&name| name != SEED && !inputs.iter().any(|input| input.name == *name))
    {
        let known = Vec::from_iter(inputs.iter().map(|input| &*input.name)).join(", ");
        return Err(fixed::refusal(name, format!("the model has no such input; it has {known}")));
    }
    let results = walk.run(&mut scope, &source.nodes, &outputs);
    for (name, &slot) in outputs.iter().zip(&results) {
        if !name.is_empty() && (matches!(slot, Slot::Absent) || walk.items(slot) == Some(&[])) {
            let refusal = unsupported!("it holds no tensor. Choose the outputs with --cut");
            walk.problems.push(refusal.at(name, "output"));
        }
    }
    if !walk.problems.is_empty() {
        return Err(ImportError::Nodes(Problems { nodes: walk.problems, cuts: walk.frontier }));
    }
    bound?;
    let mut graph = builder.graph.take();
    for (&name, slot) in outputs.iter().zip(results) {
        match (slot, walk.items(slot)) {
            (Slot::Ready(value), _) => graph.add_output(name, value),
            (_, Some(items)) => {
                for (at, &item) in items.iter().enumerate() {
                    let name = format!("{name}.{at}");
                    if outputs.contains(&&*name) {
                        return Err(malformed(&format!("two outputs have the name {name:?}")));
                    }
                    graph.add_output(&name, item);
                }
            }
            _ => return Err(malformed(&format!("nothing computes its output {name:?}"))),
        }
    }
    match seed {
        Some(seed) if builder.streams.borrow().taken > 0 => {
            declared += usize::from(!ports.fixed.contains_key(SEED));
            if ports.advances_seed {
                let next = graph.binary_scalar(Binary::Add, seed, 1.0);
                graph.add_output(NEXT_SEED, next.expect("the seed is an i64"));
            }
        }
        Some(_) if ports.fixed.contains_key(SEED) => {
            return Err(fixed::refusal(SEED, "the model draws no random numbers".into()));
        }
        _ => {}
    }
    // The copy leaves out the nodes that only decided shapes or became regions, and the
    // placeholders, which follow the real inputs.
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    Ok(graphs::translate_as(&name, &graph.inputs()[..declared], &graph, graphs::copy_node))
}

/// It comes before any body, which then takes it as it does any other value from outside.
fn add_seed(
    builder: &GraphBuilder,
    source: &proto::Graph,
    ports: &Ports,
) -> Result<Option<Value>, ImportError> {
    let made = source.nodes.iter().flat_map(|node| &node.outputs);
    let stored = source.initializers.iter().map(|tensor| &tensor.name);
    if source
        .inputs
        .iter()
        .map(|input| &input.name)
        .chain(stored)
        .chain(made)
        .any(|name| name == SEED)
    {
        return Ok(None);
    }
    let ty = TensorType::new(DType::I64, []);
    let seed = match ports.fixed.get(SEED) {
        Some(numbers) => fixed::constant(builder, SEED, &ty, numbers)?,
        None => builder.graph.borrow_mut().add_input(SEED, ty).expect("a scalar is a valid type"),
    };
    builder.streams.borrow_mut().seed = Some(seed);
    Ok(Some(seed))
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

/// None while its shape is unbound.
fn input_type(input: &proto::ValueInfo, shape: Option<&[usize]>) -> Lowered<Option<TensorType>> {
    let ty = tensor_type(input)
        .ok_or(unsupported!("it is not a tensor. Export the model with tensors as its inputs"))?;
    let dtype = weights::dtype(ty.dtype.into())?;
    Ok(shape.map(|shape| TensorType::new(dtype, shape)))
}

fn add_input<'m>(builder: &GraphBuilder, name: &str, ty: Option<TensorType>) -> Lowered<Slot<'m>> {
    let Some(ty) = ty else { return Ok(Slot::Unknown) };
    Ok(Slot::Ready(builder.graph.borrow_mut().add_input(name, ty)?))
}
