//! State: an input and an output that share one buffer from replay to replay.
//!
//! Kernels are generated as if the two were apart. If every reader of the old value can come before
//! the first writer of the new one, they then become one buffer. Otherwise the new value goes to the
//! arena, and a last kernel copies it over the old.

use graphshot_ir::Graph;

use super::node::Node;
use crate::element::view::Buffer;
use crate::emit;
use crate::emit::Parameter;
use crate::optimize::is_update;

/// Has the kernels use each state's own buffer. It may reorder, drop and add kernels.
pub fn place(graph: &Graph, kernels: &mut Vec<Node>, temporaries: &mut Vec<usize>) {
    for (input, output) in graph.states() {
        delay_writers(kernels, Buffer::Input(input), Buffer::Output(output));
    }
    for (state, (input, output)) in graph.states().enumerate() {
        let (old, new, own) = (Buffer::Input(input), Buffer::Output(output), Buffer::State(state));
        let Some(first) = kernels.iter().position(|kernel| kernel.writes_to(new)) else { continue };
        let is_read_later = kernels[first + 1..].iter().any(|kernel| kernel.reads_from(old));
        // A scatter starts with a kernel that copies its operand.
        let is_needless = is_update(graph, output)
            && kernels[first]
                .kernel()
                .is_some_and(|kernel| kernel.parameters == [old, new].map(Parameter::Buffer));
        if is_needless && !is_read_later {
            kernels.remove(first);
        } else if is_read_later || kernels[first].reads_from(old) {
            let port = &graph.inputs()[input];
            let (spare, bytes) =
                (Buffer::Temporary(temporaries.len()), graph.ty(port.value).bytes());
            temporaries.push(bytes);
            rename(kernels, new, spare);
            kernels.push(emit::copy(spare, own, bytes, &port.name).into());
        }
        rename(kernels, old, own);
        rename(kernels, new, own);
    }
}

/// Moves the writers of the new value, and all that needs them, behind the other readers of the old.
fn delay_writers(kernels: &mut Vec<Node>, old: Buffer, new: Buffer) {
    let Some(last) = kernels.iter().rposition(|kernel| kernel.reads_from(old)) else { return };
    let (mut read, mut written) = (Vec::new(), vec![new]);
    let is_delayed = |kernel: &mut Node| {
        let touches = |&buffer: &Buffer| kernel.reads_from(buffer) || kernel.writes_to(buffer);
        // Only a loop replaces what has been read: its starting values.
        let replaces = |&buffer: &Buffer| kernel.kernel().is_none() && kernel.writes_to(buffer);
        let depends = written.iter().any(touches) || read.iter().any(replaces);
        if depends {
            read.extend(kernel.reads().iter().map(|view| view.buffer));
            written.extend(kernel.writes().iter().map(|view| view.buffer));
        }
        depends
    };
    let delayed: Vec<_> = kernels.extract_if(..=last, is_delayed).collect();
    let place = last + 1 - delayed.len();
    kernels.splice(place..place, delayed);
}

fn rename(kernels: &mut [Node], from: Buffer, to: Buffer) {
    let renamed = |buffer| if buffer == from { to } else { buffer };
    kernels.iter_mut().for_each(|kernel| kernel.rename(&renamed));
}
