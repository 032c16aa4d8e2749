//! One member of a model's family: its inputs, the walk over its nodes, and its outputs.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use graphshot_ir::counts::SizeRange;
use graphshot_ir::{Binary, Bindings, DType, DeclaredInput, Dim, Graph, Origin, TensorType, Value};

use super::counts::ports::{Borders, Ranges};
use super::error::{ImportError, Lowered, Problem, Problems, invalid, unsupported};
use super::seed::{NEXT_SEED, SEED};
use super::val::GraphBuilder;
use super::walk::{Scope, Slot, Walk};
use super::weights::{self, Weights};
use super::{Common, OPSETS, fixed, malformed, order, proto};
use crate::import::states;
use crate::{Options, graphs};

/// What the members have in common.
pub struct Reader<'m> {
    path: &'m Path,
    model: &'m proto::Model,
    source: &'m proto::Graph,
    options: &'m Options,
    common: &'m Common,
    weights: Weights<'m>,
    opset: i64,
    inputs: Vec<&'m proto::ValueInfo>,
    outputs: Vec<&'m str>,
    /// By the output that is its next value, the input that is a state.
    states: HashMap<String, String>,
}

impl<'m> Reader<'m> {
    pub fn new(
        path: &'m Path,
        model: &'m proto::Model,
        options: &'m Options,
        common: &'m Common,
    ) -> Result<Self, ImportError> {
        let cuts = &options.cuts;
        let source = model.graph.as_ref().ok_or_else(|| malformed(path, "it holds no graph"))?;
        if source.outputs.is_empty() && cuts.is_empty() {
            return Err(malformed(path, "its graph has no outputs"));
        }
        let opset = proto::standard_version(&model.opsets).unwrap_or(*OPSETS.end());
        if !OPSETS.contains(&opset) {
            return Err(ImportError::Opset(opset));
        }
        let outputs = output_names(source, cuts)?;
        let stored: HashSet<_> = source.initializers.iter().map(|x| &*x.name).collect();
        let declared: HashSet<_> = source.inputs.iter().map(|input| &*input.name).collect();
        let is_given = |name: &str| stored.contains(name) || declared.contains(name);
        let read = order::needed(&source.nodes, &outputs, is_given).1;
        let is_input = |name| !stored.contains(name) && (cuts.is_empty() || read.contains(name));
        let inputs = Vec::from_iter(source.inputs.iter().filter(|x| is_input(x.name.as_str())));
        // A pair that fits nothing is refused when the states are declared.
        let names = Vec::from_iter(inputs.iter().map(|input| &*input.name));
        let pairs =
            options.states.iter().flat_map(|(a, b)| states::pairs([&names, &outputs], a, b));
        let states = pairs.flatten().map(|(input, output)| (output, input)).collect();
        let mut weights = Weights::new(path, model);
        weights.names_all = common.consulted.is_some();
        Ok(Self { path, model, source, options, common, weights, opset, inputs, outputs, states })
    }

    fn is_state(&self, input: &str) -> bool {
        self.states.values().any(|state| state == input)
    }

    pub fn dimensions_of_states(&self) -> impl Iterator<Item = &str> {
        let states = self.inputs.iter().filter(|input| self.is_state(&input.name));
        let shapes = states.filter_map(|input| tensor_type(input)?.shape.as_ref());
        shapes.flat_map(|shape| &shape.dims).map(|dim| &*dim.name)
    }

    pub fn member(&self, bindings: &Bindings) -> Result<Graph, ImportError> {
        let Self { path, source, options, .. } = *self;
        let declared = Vec::from_iter(self.inputs.iter().map(|input| declare(input)));
        // Unsupported nodes are worth hearing of first, so unbound inputs are left unknown for now.
        let bound = shapes_and_ranges(bindings, &declared);
        let builder = GraphBuilder::default();
        let mut walk = Walk::new(self.model, &builder, &self.weights);
        walk.bounds
            .extend(options.bounds.iter().map(|(name, &most)| (name.clone(), (most, false))));
        walk.custom_ops = self.common.custom_ops.as_ref();
        walk.poisons_spare = options.poisons_spare;
        if !source.sparse_initializers.is_empty() {
            let refusal = unsupported!("it has sparse initializers; export them as dense ones");
            walk.problems.push(refusal.at("the model", "graph"));
        }
        let shapes = bound.as_deref().unwrap_or_default();
        let mut scope = self.scope(&mut walk, shapes)?;
        let mut inputs = builder.graph.borrow().inputs().to_vec();
        let seed = add_seed(&builder, source, options)?;
        let seed_port = builder.graph.borrow().inputs().get(inputs.len()).cloned();
        let mut borders = Borders::new(&builder);
        self.count_inputs(&mut borders, &mut scope, &mut walk, shapes);

        let results = walk.run(&mut scope, &source.nodes, &self.outputs);
        for (name, &slot) in self.outputs.iter().zip(&results) {
            if !name.is_empty() && (matches!(slot, Slot::Absent) || walk.items(slot) == Some(&[])) {
                let refusal = unsupported!("it holds no tensor. Choose the outputs with --cut");
                walk.problems.push(refusal.at(name, "output"));
            }
        }
        if !walk.problems.is_empty() {
            return Err(ImportError::Nodes(Problems { nodes: walk.problems, cuts: walk.frontier }));
        }
        bound?;
        if let Some((name, _)) = walk.bounds.iter().find(|(_, (_, is_used))| !is_used) {
            return Err(ImportError::UnknownBound { name: name.clone() });
        }
        for (name, value) in self.tensors(&walk, results)? {
            builder.graph.borrow_mut().set_origin(Origin::named(&name));
            let output = match self.states.get(&name).and_then(|input| scope.slots.get(&**input)) {
                Some(&Slot::Ready(state)) => {
                    borders.next_state(builder.val(state), builder.val(value))
                }
                _ => borders.output(&name, builder.val(value)),
            };
            let output = output.map_err(|refusal| lone(refusal.at(&name, "output")))?;
            builder.graph.borrow_mut().add_output(&name, output.value);
        }
        match seed {
            Some(seed) if builder.streams.borrow().taken > 0 => {
                inputs.extend(seed_port);
                if options.states.contains(&(SEED.into(), NEXT_SEED.into())) {
                    let mut graph = builder.graph.borrow_mut();
                    let next = graph.binary_scalar(Binary::Add, seed, 1.0);
                    graph.add_output(NEXT_SEED, next.expect("the seed is an i64"));
                }
            }
            Some(_) if options.fixed.contains_key(SEED) => {
                return Err(fixed::refusal(SEED, "the model draws no random numbers".into()));
            }
            _ => {}
        }
        let added = borders.finish(!bindings.least.is_empty());
        let added = added.map_err(|refusal| lone(refusal.at("the model", "graph")))?;
        inputs.extend(added.inputs.iter().cloned());
        if let Some(consulted) = &self.common.consulted {
            let evaluated = builder.folder.take().consulted;
            consulted.borrow_mut().extend(self.weights.in_attributes(self.model).chain(evaluated));
        }
        // The copy leaves out the nodes that only decided shapes or became regions, and the placeholders.
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut graph =
            graphs::translate_as(&name, &inputs, &builder.graph.take(), graphs::copy_node);
        added.declare(&mut graph).map_err(ImportError::State)?;
        Ok(graph)
    }

    /// The names of the initializers, and of the inputs at capacity.
    fn scope<'w>(
        &self,
        walk: &mut Walk<'w>,
        shapes: &[(Vec<usize>, Ranges)],
    ) -> Result<Scope<'w>, ImportError>
    where
        'm: 'w,
    {
        let (mut scope, builder, fixed) = (Scope::default(), walk.builder, &self.options.fixed);
        scope.opset = self.opset;
        scope.store(&self.source.initializers);
        for (index, &input) in self.inputs.iter().enumerate() {
            let shape = shapes.get(index).map(|(shape, _)| &shape[..]);
            let is_ranged = shapes.get(index).is_some_and(|x| x.1.iter().any(Option::is_some));
            let slot = match scope.slots.contains_key(input.name.as_str()) {
                true => Err(invalid!("two inputs have this name")),
                false => match (input_type(input, shape), fixed.get(&input.name)) {
                    (_, Some(numbers)) if is_ranged && numbers.len() != 1 => {
                        let why = "its shape has a range, so give one number for all";
                        return Err(fixed::refusal(&input.name, why.into()));
                    }
                    (Ok(Some(ty)), Some(numbers)) => {
                        Ok(Slot::Ready(fixed::constant(builder, &input.name, &ty, numbers)?))
                    }
                    (ty, _) => ty.and_then(|ty| add_input(builder, &input.name, ty)),
                },
            };
            let slot = slot.map_err(|refusal| walk.problems.push(refusal.at(&input.name, "input")));
            scope.slots.insert(&input.name, slot.unwrap_or(Slot::Unknown));
        }
        let known = Vec::from_iter(self.inputs.iter().map(|input| &*input.name));
        if let Some(name) = fixed.keys().find(|&name| name != SEED && !known.contains(&&**name)) {
            let why = format!("the model has no such input; it has {}", known.join(", "));
            return Err(fixed::refusal(name, why));
        }
        Ok(scope)
    }

    /// Has the names of the inputs with ranges stand for counted values.
    fn count_inputs<'w>(
        &self,
        borders: &mut Borders<'w>,
        scope: &mut Scope<'w>,
        walk: &mut Walk<'w>,
        shapes: &[(Vec<usize>, Ranges)],
    ) {
        let ranged =
            self.inputs.iter().zip(shapes).map(|(input, (_, ranges))| (&input.name, ranges));
        let mut ranged = Vec::from_iter(ranged.filter(|(_, x)| x.iter().any(Option::is_some)));
        // A constant takes its sizes from the other inputs.
        ranged.sort_by_key(|(name, _)| self.options.fixed.contains_key(*name));
        for (name, ranges) in ranged {
            let Some(slot @ &mut Slot::Ready(value)) = scope.slots.get_mut(&**name) else {
                continue;
            };
            walk.builder.graph.borrow_mut().set_origin(Origin::named(name));
            let counted = match walk.builder.val(value) {
                x if self.options.fixed.contains_key(name) => borders.constant(x, ranges),
                x if self.is_state(name) => borders.state(x, ranges),
                x => borders.input(name, x, ranges),
            };
            let counted = counted.map_err(|refusal| walk.problems.push(refusal.at(name, "input")));
            *slot = counted.map_or(Slot::Unknown, |x| Slot::Ready(x.value));
        }
    }

    /// The outputs by name, with a tensor for each item of a sequence.
    fn tensors(
        &self,
        walk: &Walk,
        results: Vec<Slot>,
    ) -> Result<Vec<(String, Value)>, ImportError> {
        let (mut tensors, malformed) = (Vec::new(), |why: String| malformed(self.path, &why));
        for (&name, slot) in self.outputs.iter().zip(results) {
            match (slot, walk.items(slot)) {
                (Slot::Ready(value), _) => tensors.push((name.into(), value)),
                (_, Some(items)) => {
                    for (at, &item) in items.iter().enumerate() {
                        let name = format!("{name}.{at}");
                        if self.outputs.contains(&&*name) {
                            return Err(malformed(format!("two outputs have the name {name:?}")));
                        }
                        tensors.push((name, item));
                    }
                }
                _ => return Err(malformed(format!("nothing computes its output {name:?}"))),
            }
        }
        Ok(tensors)
    }
}

fn lone(problem: Problem) -> ImportError {
    ImportError::Nodes(Problems { nodes: vec![problem], cuts: Vec::new() })
}

/// Each input's shape at capacity, and its ranges.
fn shapes_and_ranges(
    bindings: &Bindings,
    inputs: &[DeclaredInput],
) -> Result<Vec<(Vec<usize>, Ranges)>, ImportError> {
    let (most, least) = (bindings.bind(inputs)?, bindings.at_least().bind(inputs)?);
    let range = |dim: &Dim| match dim {
        Dim::Named(name) if bindings.is_range(name) => {
            let [a, b] = [*least.dims.get(name)?, *most.dims.get(name)?];
            Some(SizeRange { name: name.clone(), least: a.min(b), most: a.max(b) })
        }
        _ => None,
    };
    let each = inputs.iter().zip(most.shapes.clone()).map(|(input, mut shape)| {
        let ranges = Vec::from_iter(input.shape.iter().flatten().map(range));
        for (extent, range) in shape.iter_mut().zip(&ranges) {
            *extent = range.as_ref().map_or(*extent, |range| range.most);
        }
        (shape, ranges)
    });
    Ok(each.collect())
}

/// It comes before any body, which then takes it as it does any other value from outside.
fn add_seed(
    builder: &GraphBuilder,
    source: &proto::Graph,
    options: &Options,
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
    let seed = match options.fixed.get(SEED) {
        Some(numbers) => fixed::constant(builder, SEED, &ty, numbers)?,
        None => builder.graph.borrow_mut().add_input(SEED, ty).expect("a scalar is a valid type"),
    };
    builder.streams.borrow_mut().seed = Some(seed);
    Ok(Some(seed))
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
