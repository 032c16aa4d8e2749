//! Small kernels that lead the next one: each of its blocks does their work again, for itself.
//!
//! That is how a step of a solver finishes a sum. No block then waits to learn that it is the last,
//! and the loads of the partial sums go out together with those of the vectors.

use super::{Node, compose};
use crate::element::{Buffer, View};
use crate::emit::{Kernel, Parameter, steering, type_name};
use crate::machine::Machine;
use crate::select::direct::is_scalar_like;

/// With more blocks, they would read the same partial sums too often.
const MAX_BLOCKS_A_MULTIPROCESSOR: usize = 2;

/// Whether a body has kernels of one block, and each can lead the next, in its trip or the following.
pub fn suits(body: &[Node], machine: &Machine) -> bool {
    let Some(kernels) = body.iter().map(Node::kernel).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let mut pairs = kernels
        .iter()
        .zip(kernels.iter().cycle().skip(1))
        .filter(|x| x.0.launch.blocks == 1)
        .peekable();
    let most = MAX_BLOCKS_A_MULTIPROCESSOR * machine.multiprocessors;
    pairs.peek().is_some()
        && pairs.all(|(lead, host)| fits(lead, host) && host.launch.blocks <= most)
}

fn fits(lead: &Kernel, host: &Kernel) -> bool {
    // A lead runs even when its trip does not, so it must have no fault to report.
    [lead, host].iter().all(|kernel| kernel.code.loads.is_some())
        && lead.launch.blocks == 1
        && host.launch.blocks > 1
        && !lead.parameters.contains(&Parameter::Status)
        && lead.writes.iter().all(|view| is_scalar_like(view) && view.span() == view.elements())
        && (lead.launch.threads == host.launch.threads
            || (lead.launch.threads < host.launch.threads && !lead.code.has_barrier))
}

/// Has each kernel do nothing unless its flag is set, if it has one. If they `are_led`, each kernel of
/// one block becomes the start of the next where it can.
pub fn guard_all(kernels: Vec<(Kernel, Option<Buffer>)>, are_led: bool) -> Vec<Node> {
    let (mut kernels, mut nodes) = (kernels.into_iter().peekable(), Vec::new());
    while let Some((kernel, running)) = kernels.next() {
        // The host's blocks run at any time, so none may see what another has written.
        let can_follow = |(host, flag): &(Kernel, Option<Buffer>)| {
            let is_written =
                |view: &View, by: &Kernel| by.writes.iter().any(|x| x.buffer == view.buffer);
            let flags = Vec::from_iter(running.iter().chain(flag).copied().map(steering::flag));
            let is_covered = |view: &View| {
                kernel.writes.iter().any(|x| {
                    (x.buffer, x.dtype) == (view.buffer, view.dtype) && x.span() >= view.span()
                })
            };
            are_led
                && fits(&kernel, host)
                && !kernel.reads.iter().any(|view| is_written(view, &kernel))
                && !kernel
                    .reads
                    .iter()
                    .chain(&kernel.writes)
                    .chain(&flags)
                    .any(|view| is_written(view, host))
                && host.reads.iter().all(|view| !is_written(view, &kernel) || is_covered(view))
        };
        nodes.push(Node::from(match (kernels.next_if(can_follow), running) {
            (Some((host, flag)), _) => join(kernel, running, host, flag),
            (None, Some(running)) => compose::guard(kernel, running),
            (None, None) => kernel,
        }));
    }
    nodes
}

/// The lead writes to shared memory, where the host then reads. The first block passes that on.
fn join(
    lead: Kernel,
    lead_flag: Option<Buffer>,
    mut host: Kernel,
    host_flag: Option<Buffer>,
) -> Kernel {
    let (mut before, mut after, mut arguments) = (String::new(), String::new(), Vec::new());
    let results = |buffer: Buffer| lead.writes.iter().position(|view| view.buffer == buffer);
    for (parameter, (_, name)) in host.parameters.iter().zip(&host.code.parameters) {
        if let &Parameter::Buffer(buffer) = parameter
            && let Some(result) = results(buffer)
        {
            after += &format!("  {name} = led{result};\n");
        }
    }
    host.reads.retain(|view| results(view.buffer).is_none());
    let mut flag = |name: &str, buffer: Option<Buffer>| match buffer {
        None => "true".into(),
        Some(buffer) if let Some(result) = results(buffer) => format!("*led{result}"),
        Some(buffer) => {
            host.add_parameter("bool*", &format!("{name}_running"), Parameter::Buffer(buffer));
            host.reads.push(steering::flag(buffer));
            before += &format!("  const bool {name}_runs = *{name}_running;\n");
            format!("{name}_runs")
        }
    };
    let (lead_runs, host_runs) = (flag("lead", lead_flag), flag("host", host_flag));
    for (parameter, (ty, name)) in lead.parameters.iter().zip(&lead.code.parameters) {
        host.add_parameter(ty, &format!("lead_{name}"), parameter.clone());
        let result =
            if let &Parameter::Buffer(buffer) = parameter { results(buffer) } else { None };
        arguments.push(result.map_or(format!("lead_{name}"), |result| format!("led{result}")));
        if let Some(result) = result {
            let (ty, count) =
                (type_name(lead.writes[result].dtype), lead.writes[result].elements());
            before += &format!("  __shared__ __align__(16) {ty} led{result}[{count}];\n");
            after += &format!(
                "  if (block == 0 && thread < {count}) lead_{name}[thread] = led{result}[thread];\n"
            );
        }
    }
    let (threads, arguments) = (lead.launch.threads, arguments.join(", "));
    let start = format!(
        "{before}  if (thread < {threads}) lead({arguments});\n  __syncthreads();\n  if (!{lead_runs}) return;\n{after}  if (!{host_runs}) return;\n"
    );
    let code = &mut host.code;
    code.body.insert_str(0, &(code.loads.take().unwrap_or_default() + &start));
    code.definitions +=
        &format!("__device__ __forceinline__ void {}\n", lead.code.function("lead", "0", ""));
    code.exits_early = true;
    (host.may_overwrite, host.is_copy) = (Vec::new(), false);
    host.label = format!("{}, then {}", lead.label, host.label);
    compose::absorb(&mut host, lead);
    host
}
