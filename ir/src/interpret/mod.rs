//! The reference interpreter, which every other way of running a graph is compared with.
//!
//! Each op is computed in f64 or i64, and its result is then rounded once to its own type.

mod arithmetic;
mod contract;
mod control;
mod elementwise;
#[doc(hidden)]
pub mod fp8;
mod lanes;
mod movement;
mod random;
mod reduce;
mod sliding;
mod sparse;

use std::sync::Arc;

pub use random::random_tensor;

use crate::{Graph, Node, Op, Origin, Overflow, Tensor, TensorType, TypeError, Value};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    #[error("the graph takes {expected} inputs, but {found} were given")]
    InputCount { expected: usize, found: usize },
    #[error("the input {name} must be {expected}, but it is {found}")]
    InputType { name: String, expected: TensorType, found: TensorType },
    #[error(transparent)]
    Type(#[from] TypeError),
    #[error("{node}: the index {index} is out of range for an axis of {extent} elements")]
    Index { node: String, index: i64, extent: usize },
    #[error("{node}: this machine cannot spare the {bytes} bytes of memory that it needs")]
    Memory { node: String, bytes: usize },
    #[error("{node}: the loop has not ended after its limit of {limit} trips")]
    TripLimit { node: String, limit: usize },
    #[error("{node}: only a GPU can run `{kernel}`; give it a `definition` for the interpreter")]
    Undefined { node: String, kernel: String },
    #[error("{}", .0.message)]
    Overflow(Arc<Overflow>),
    #[error("{0}")]
    Assertion(Arc<str>),
    #[error("the inputs do not have shapes that the graph takes together")]
    InputShapes,
}

/// A failure, before it is known which node to blame.
enum Fault {
    Index {
        index: i64,
        extent: usize,
    },
    Memory {
        bytes: usize,
    },
    TripLimit {
        limit: usize,
    },
    Undefined {
        kernel: String,
    },
    /// The error says which node is to blame: one of a region, say.
    Blamed(Box<RunError>),
}

impl Fault {
    fn at(self, node: String) -> RunError {
        match self {
            Self::Index { index, extent } => RunError::Index { node, index, extent },
            Self::Memory { bytes } => RunError::Memory { node, bytes },
            Self::TripLimit { limit } => RunError::TripLimit { node, limit },
            Self::Undefined { kernel } => RunError::Undefined { node, kernel },
            Self::Blamed(error) => *error,
        }
    }
}

type Computed<T = Tensor> = Result<T, Fault>;

/// Runs a graph on inputs in its own order. Nodes that no output needs are not run.
pub fn run(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, RunError> {
    run_observed(graph, inputs, |_, _| {})
}

/// Like [`run`], with the ports as a caller sees them: in their real shapes, and with none for sizes.
pub fn call(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, RunError> {
    call_observed(graph, inputs, |_, _| {})
}

/// Like [`call`], and shows `observe` each input, and each value as it is computed, at its capacity.
pub fn call_observed(
    graph: &Graph,
    inputs: &[Tensor],
    observe: impl FnMut(Value, &Tensor),
) -> Result<Vec<Tensor>, RunError> {
    call_traced(graph, inputs, &mut at_the_top(observe))
}

/// Like [`call_observed`], and also shows the values inside loops and branches, on each trip.
pub fn call_traced(
    graph: &Graph,
    inputs: &[Tensor],
    trace: Trace,
) -> Result<Vec<Tensor>, RunError> {
    if graph.counts().is_empty() {
        return run_traced(graph, inputs, trace);
    }
    let filled = graph.fill(inputs, 0).ok_or(RunError::InputShapes)?;
    Ok(graph.trim(run_traced(graph, &filled, trace)?))
}

/// Like [`run`], and shows `observe` each input, and each value as it is computed.
pub fn run_observed(
    graph: &Graph,
    inputs: &[Tensor],
    observe: impl FnMut(Value, &Tensor),
) -> Result<Vec<Tensor>, RunError> {
    run_traced(graph, inputs, &mut at_the_top(observe))
}

fn at_the_top(mut observe: impl FnMut(Value, &Tensor)) -> impl FnMut(Place, Value, &Tensor) {
    move |place, value, tensor| {
        if place.within.is_none() {
            observe(value, tensor);
        }
    }
}

/// The graph that a value is of, and the origin of the loop or the branch whose region that is.
#[derive(Clone, Copy)]
pub struct Place<'g> {
    pub graph: &'g Graph,
    pub within: Option<&'g Origin>,
}

type Trace<'a> = &'a mut dyn FnMut(Place, Value, &Tensor);

fn run_traced(graph: &Graph, inputs: &[Tensor], trace: Trace) -> Result<Vec<Tensor>, RunError> {
    check_inputs(graph, inputs)?;
    let outputs = execute(Place { graph, within: None }, inputs.to_vec(), trace)
        .map_err(|(node, fault)| fault.at(describe(graph, node)))?;
    let dense = outputs.iter().zip(graph.outputs()).map(|(tensor, port)| {
        movement::dense(tensor).map_err(|fault| fault.at(format!("output {}", port.name)))
    });
    dense.collect()
}

/// The results of one op. They may be views, so a broadcast takes no memory until it is read.
pub fn evaluate(op: &Op, operands: &[&Tensor]) -> Result<Vec<Tensor>, RunError> {
    let types = op.infer(&operands.iter().map(|tensor| tensor.ty()).collect::<Vec<_>>())?;
    apply(op, operands, &types[0]).map_err(|fault| fault.at(op.name().into()))
}

fn check_inputs(graph: &Graph, inputs: &[Tensor]) -> Result<(), RunError> {
    if inputs.len() != graph.inputs().len() {
        return Err(RunError::InputCount { expected: graph.inputs().len(), found: inputs.len() });
    }
    for (port, tensor) in graph.inputs().iter().zip(inputs) {
        let (expected, found) = (graph.ty(port.value).clone(), tensor.ty().clone());
        if expected != found {
            return Err(RunError::InputType { name: port.name.clone(), expected, found });
        }
    }
    Ok(())
}

fn describe(graph: &Graph, node: &Node) -> String {
    match node.origin.nodes.first().or(graph.value_name(node.results[0])) {
        Some(name) => format!("{name} ({})", node.op.name()),
        None => node.op.name().into(),
    }
}

/// How often each value is read on the way to the outputs, which count as readers too.
fn count_reads(graph: &Graph) -> Vec<usize> {
    let mut reads = vec![0; graph.values().len()];
    graph.outputs().iter().for_each(|port| reads[port.value.index()] += 1);
    for node in graph.nodes().iter().rev() {
        if node.results.iter().any(|result| reads[result.index()] > 0) {
            node.operands.iter().for_each(|operand| reads[operand.index()] += 1);
        }
    }
    reads
}

fn execute<'g>(
    place @ Place { graph, .. }: Place<'g>,
    inputs: Vec<Tensor>,
    trace: Trace,
) -> Result<Vec<Tensor>, (&'g Node, Fault)> {
    let mut reads_left = count_reads(graph);
    let mut values = vec![None; reads_left.len()];
    for (port, tensor) in graph.inputs().iter().zip(inputs) {
        trace(place, port.value, &tensor);
        values[port.value.index()] = Some(tensor);
    }
    for node in graph.nodes() {
        if node.results.iter().all(|result| reads_left[result.index()] == 0) {
            continue;
        }
        let operands: Vec<_> = node.operands.iter().map(|&value| live(&values, value)).collect();
        let results = match node.op.is_control() {
            true => control::run(&node.op, Some(&node.origin), &operands, trace),
            false => apply(&node.op, &operands, graph.ty(node.results[0])),
        };
        for (&value, tensor) in node.results.iter().zip(results.map_err(|fault| (node, fault))?) {
            trace(place, value, &tensor);
            values[value.index()] = (reads_left[value.index()] > 0).then_some(tensor);
        }
        for operand in &node.operands {
            reads_left[operand.index()] -= 1;
            values[operand.index()].take_if(|_| reads_left[operand.index()] == 0);
        }
    }
    Ok(graph.outputs().iter().map(|port| live(&values, port.value).clone()).collect())
}

fn live(values: &[Option<Tensor>], value: Value) -> &Tensor {
    values[value.index()].as_ref().expect("a value lives until its last read")
}

/// Runs an op that fits its operands. `ty` is the type of its first result.
fn apply(op: &Op, operands: &[&Tensor], ty: &TensorType) -> Computed<Vec<Tensor>> {
    let result = match op {
        Op::Composite(composite) => {
            let types: Vec<_> = operands.iter().map(|tensor| tensor.ty()).collect();
            let body = composite.body(&types).expect("the op fits its operands");
            let inputs = operands.iter().map(|&tensor| tensor.clone()).collect();
            return execute(Place { graph: &body, within: None }, inputs, &mut |_, _, _| {})
                .map_err(|(_, fault)| fault);
        }
        Op::While { .. } | Op::If { .. } => {
            return control::run(op, None, operands, &mut |_, _, _| {});
        }
        Op::Kernel { kernel, result } => control::define(kernel, *result, operands),
        _ if ty.elements() == 0 => lanes::to_tensor::<i64>(ty, &[]),
        Op::Constant(constant) => Ok(constant.tensor.clone()),
        Op::Random { seed, scale, .. } => random::normal(ty, *seed, *scale),
        Op::Iota { .. } => lanes::tabulate(ty, |position| position as i64),

        Op::Unary(op) => elementwise::unary(*op, operands[0], ty),
        Op::Binary(op) => elementwise::binary(*op, [operands[0], operands[1]], ty),
        Op::Select => elementwise::select([operands[0], operands[1], operands[2]], ty),
        Op::Cast(_) => elementwise::cast(operands[0], ty),
        Op::Narrow { dtype, overflow } => {
            elementwise::narrow(operands[0], *dtype, overflow.as_ref())
        }
        Op::ToFp8 => elementwise::convert(operands[0], ty, |x| fp8::encode(x as f32).into()),
        Op::FromFp8 => elementwise::convert(operands[0], ty, |x| fp8::decode(x as u8).into()),
        Op::WrapIndex { extent } => elementwise::wrap_indices(operands[0], *extent, ty),
        Op::Assert(message) => elementwise::assert(operands[0], message, ty),

        Op::Reshape { shape } => movement::reshape(operands[0], shape),
        Op::Transpose { order } => Ok(operands[0].transposed(order)),
        Op::Broadcast { shape } => Ok(operands[0].broadcast(shape)),
        Op::Slice { starts, steps, shape } => {
            Ok(movement::slice(operands[0], starts, steps, shape))
        }
        Op::Pad { before, after } => movement::pad(operands[0], operands[1], before, after),
        Op::Concat { axis } => movement::concat(operands, *axis),
        Op::Gather { axis } => movement::gather(operands[0], operands[1], *axis, ty),
        Op::Scatter { axis, combine } => {
            movement::scatter([operands[0], operands[1], operands[2]], *axis, *combine)
        }

        Op::Reduce { kind, axes } => reduce::reduce(*kind, operands[0], axes, ty),
        Op::Scan { kind, axis } => reduce::scan(*kind, operands[0], *axis),
        Op::ArgSort { axis, descending } => reduce::argsort(operands[0], *axis, *descending),
        Op::Pool { kind, size, window } => reduce::pool(*kind, operands[0], size, window, ty),
        Op::Conv { window, groups } => {
            contract::conv(operands[0], operands[1], window, *groups, ty)
        }
        Op::SparseMatMul(pattern) => sparse::product(pattern, operands[0], operands[1], ty),
        Op::MatMul => contract::matmul(operands[0], operands[1], ty),
    };
    Ok(vec![result?])
}
