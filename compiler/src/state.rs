//! State: an input and an output that share one buffer from replay to replay.
//!
//! Kernels are generated as if the two were apart. If every reader of the old value can come before
//! the first writer of the new one, they then become one buffer. Otherwise the new value goes to the
//! arena, and a last kernel copies it over the old.

use std::borrow::Cow;

use graphshot_ir::{Graph, Node, Op, Value};

use crate::codegen::{self, Kernel, Parameter};
use crate::layout::Buffer;
use crate::{Error, Options, lower};

/// Gives each member of a family the states and scalars that the options name.
pub fn declare(family: &mut [Graph], options: &Options) -> Result<(), Error> {
    for graph in &mut *family {
        for (input, output) in &options.states {
            let flagged = |why| Error::input(format!("--state {input}={output}: {why}"));
            graph.make_state(input, output).map_err(flagged)?;
        }
        for input in &options.scalars {
            let flagged = |why| Error::input(format!("--scalar {input}: {why}"));
            graph.make_scalar(input).map_err(flagged)?;
        }
    }
    for (input, _) in family[0].states() {
        let mut types = family.iter().map(|graph| graph.ty(graph.inputs()[input].value));
        let (first, name) = (types.next(), &family[0].inputs()[input].name);
        if let (Some(first), Some(other)) = (first, types.find(|&ty| Some(ty) != first)) {
            return Err(Error::input(format!(
                "the members of a family share their state, but `{name}` is both {first} and {other}"
            )));
        }
    }
    Ok(())
}

fn behind_reshapes(graph: &Graph, mut value: Value) -> Value {
    while let Some(Node { op: Op::Reshape { .. }, operands, .. }) = graph.producer(value) {
        value = operands[0];
    }
    value
}

fn scatters_into(graph: &Graph, value: Value, input: usize) -> bool {
    graph.producer(value).is_some_and(|node| {
        matches!(node.op, Op::Scatter { .. })
            && behind_reshapes(graph, node.operands[0]) == graph.inputs()[input].value
    })
}

/// Whether an output is a state with some elements replaced, as a cache is. Such a value is stored
/// only in the state, and read from there.
pub fn is_update(graph: &Graph, output: usize) -> bool {
    let mut states = graph.states();
    states.any(|(from, to)| to == output && scatters_into(graph, graph.outputs()[to].value, from))
}

/// Has a scatter into a transposed state go into the state itself, and transposes its result.
/// PyTorch exports a cache's update between two transposes, which then cancel.
pub fn scatter_untransposed(graph: Graph) -> Graph {
    if graph.states().len() == 0 {
        return graph;
    }
    lower::translate(&graph, |new, node, operands| {
        if let Op::Scatter { axis, combine } = node.op
            && let Some(Node { op: Op::Transpose { order }, operands: from, .. }) =
                graph.producer(behind_reshapes(&graph, node.operands[0]))
            && let Some((input, _)) = graph.states().find(|s| graph.inputs()[s.0].value == from[0])
            && order.iter().map(|&axis| &graph.shape(from[0])[axis]).eq(new.shape(operands[0]))
        {
            let mut back = Vec::from_iter(0..order.len());
            back.sort_by_key(|&axis| order[axis]);
            let indices = new.add(Op::Transpose { order: back.clone() }, &[operands[1]])?;
            let updates = new.add(Op::Transpose { order: back }, &[operands[2]])?;
            let operands = [new.inputs()[input].value, indices, updates];
            let next = new.add(Op::Scatter { axis: order[axis], combine }, &operands)?;
            return new.add_node(Op::Transpose { order: order.clone() }, &[next]);
        }
        new.add_node(node.op.clone(), operands)
    })
}

/// Drops the reshapes that hide an update, since a dense buffer holds the same bytes without them.
pub fn expose_updates(graph: &Graph) -> Cow<'_, Graph> {
    let mut exposed = Cow::Borrowed(graph);
    for (input, output) in graph.states() {
        let value = behind_reshapes(graph, graph.outputs()[output].value);
        if scatters_into(graph, value, input) {
            exposed.to_mut().replace_output(output, value);
        }
    }
    exposed
}

/// Has the kernels use each state's own buffer. It may reorder, drop and add kernels.
pub fn place(graph: &Graph, kernels: &mut Vec<Kernel>, temporaries: &mut Vec<usize>) {
    for (input, output) in graph.states() {
        delay_writers(kernels, Buffer::Input(input), Buffer::Output(output));
    }
    for (state, (input, output)) in graph.states().enumerate() {
        let (old, new, own) = (Buffer::Input(input), Buffer::Output(output), Buffer::State(state));
        let Some(first) = kernels.iter().position(|kernel| kernel.writes_to(new)) else { continue };
        let is_read_later = kernels[first + 1..].iter().any(|kernel| kernel.reads_from(old));
        // A scatter starts with a kernel that copies its operand.
        let is_needless = is_update(graph, output)
            && kernels[first].parameters == [old, new].map(Parameter::Buffer);
        if is_needless && !is_read_later {
            kernels.remove(first);
        } else if is_read_later || kernels[first].reads_from(old) {
            let port = &graph.inputs()[input];
            let (spare, bytes) =
                (Buffer::Temporary(temporaries.len()), graph.ty(port.value).bytes());
            temporaries.push(bytes);
            rename(kernels, new, spare);
            kernels.push(codegen::copy(spare, own, bytes, &port.name));
        }
        rename(kernels, old, own);
        rename(kernels, new, own);
    }
}

/// Moves the writers of the new value, and all that needs them, behind the other readers of the old.
fn delay_writers(kernels: &mut Vec<Kernel>, old: Buffer, new: Buffer) {
    let Some(last) = kernels.iter().rposition(|kernel| kernel.reads_from(old)) else { return };
    let (mut read, mut written) = (Vec::new(), vec![new]);
    let is_delayed = |kernel: &mut Kernel| {
        let touches = |&buffer: &Buffer| kernel.reads_from(buffer) || kernel.writes_to(buffer);
        // Only a loop replaces what has been read: its starting values.
        let replaces = |&buffer: &Buffer| kernel.nested.is_some() && kernel.writes_to(buffer);
        let depends = written.iter().any(touches) || read.iter().any(replaces);
        if depends {
            read.extend(kernel.reads.iter().map(|view| view.buffer));
            written.extend(kernel.writes.iter().map(|view| view.buffer));
        }
        depends
    };
    let delayed: Vec<_> = kernels.extract_if(..=last, is_delayed).collect();
    let place = last + 1 - delayed.len();
    kernels.splice(place..place, delayed);
}

fn rename(kernels: &mut [Kernel], from: Buffer, to: Buffer) {
    let renamed = |buffer| if buffer == from { to } else { buffer };
    kernels.iter_mut().for_each(|kernel| kernel.rename(&renamed));
}
