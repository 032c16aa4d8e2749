//! Kernels made from kernels: one that runs only if a flag is set, and one that goes on to do the
//! work of the small kernels that follow it.

use graphshot_ir::DType;

use super::Node;
use crate::element::{Buffer, View};
use crate::emit::{Header, Kernel, Parameter, Recipe, WAIT, steering};
use crate::machine::Machine;
use crate::select::Launch;

/// With the bound on each kernel's reductions, it bounds a chain's shared memory.
const MAX_LINKS: usize = 8;
/// Each block of a host must wait for its stores and be counted. With more, a launch costs less.
const MAX_HOST_BLOCKS_A_MULTIPROCESSOR: usize = 16;

/// The kernel, doing nothing unless the bool in `running` is set.
pub fn guard(mut kernel: Kernel, running: Buffer) -> Kernel {
    kernel.code.body.insert_str(0, &kernel.code.loads.take().unwrap_or_default());
    // The copies that a kernel has started, it must finish. One that has no simple way to is stopped
    // before it starts any.
    let finish = if kernel.code.streams_weights { " await_copies<0>()" } else { "" };
    if finish.is_empty() && !is_simple(&kernel) && !kernel.code.prologue.is_empty() {
        kernel.code.body.insert_str(0, &(std::mem::take(&mut kernel.code.prologue) + WAIT));
    }
    kernel.code.body.insert_str(0, &format!("  if (!*running) return{finish};\n"));
    (kernel.code.exits_early, kernel.is_copy) = (true, false);
    kernel.add_parameter("bool*", "running", Parameter::Buffer(running));
    kernel.reads.push(steering::flag(running));
    kernel
}

/// Has the kernel find a whole number among the constants, in place of the one element of `buffer`.
pub fn fix(kernel: &mut Kernel, buffer: Buffer, dtype: DType, number: i64) {
    if !kernel.reads.iter().any(|view| view.buffer == buffer) {
        return;
    }
    let bits = match dtype {
        DType::F32 => (number as f32).to_bits().into(),
        DType::F64 => (number as f64).to_bits(),
        _ => number as u64,
    };
    let (recipe, is_simple) =
        (Recipe::Table([bits as u32, (bits >> 32) as u32].into()), is_simple(kernel));
    let declared = kernel.parameters.iter_mut().zip(&mut kernel.code.parameters);
    for (parameter, (ty, name)) in declared.filter(|x| *x.0 == Parameter::Buffer(buffer)) {
        *parameter = Parameter::Constant { piece: 0, recipe: recipe.clone() };
        // It is then loaded before the wait. Other kernels may copy it from global memory.
        if is_simple {
            let lines =
                format!("  auto {name}_value = *{name}_fixed;\n  {ty} {name} = &{name}_value;\n");
            kernel.code.prologue.insert_str(0, &lines);
            *name += "_fixed";
        }
    }
    kernel.reads.retain(|view| view.buffer != buffer);
    (kernel.may_overwrite, kernel.is_copy) = (Vec::new(), false);
}

/// Charges `whole` with all that `part` does, whose code and parameters it has taken in.
pub fn absorb(whole: &mut Kernel, mut part: Kernel) {
    part.origins.retain(|origin| !whole.origins.contains(origin));
    whole.origins.extend(part.origins);
    whole.code.headers.extend(part.code.headers);
    whole.effort.flops += part.effort.flops;
    whole.effort.bytes += part.effort.bytes;
    whole.microseconds += part.microseconds;
    whole.reads.extend(part.reads);
    whole.writes.extend(part.writes);
}

/// Has each kernel of one block run at the end of the last kernel that it must follow. A host of
/// several blocks leaves that to whichever block finishes last, and needs a `counter` that is zero.
pub fn chain(
    nodes: Vec<Node>,
    machine: &Machine,
    mut counter: impl FnMut() -> Option<Buffer>,
) -> Vec<Node> {
    let mut chains: Vec<Chain> = Vec::new();
    for node in nodes {
        let conflicts = |chain: &&mut Chain| chain.links.iter().any(|link| conflict(link, &node));
        if let Some(host) = chains.iter_mut().rev().find(conflicts)
            && let Some(blocks) = host.blocks_if_it_takes(&node, machine)
        {
            if blocks > 1 && host.counter.is_none() {
                host.counter = counter();
            }
            if blocks == 1 || host.counter.is_some() {
                host.links.push(node);
                continue;
            }
        }
        chains.push(Chain { links: vec![node], counter: None });
    }
    chains.into_iter().map(Chain::join).collect()
}

struct Chain {
    links: Vec<Node>,
    counter: Option<Buffer>,
}

/// Whether it uses nothing that has to be set up or finished: no cluster, and no copies in flight.
fn is_simple(kernel: &Kernel) -> bool {
    let Launch { cluster, shared_bytes, .. } = kernel.launch;
    let has_map = kernel.parameters.iter().any(|each| matches!(each, Parameter::TensorMap(..)));
    (cluster, shared_bytes) == (1, 0) && !has_map
}

fn conflict(a: &Node, b: &Node) -> bool {
    let hinders =
        |writer: &Node, other: &Node| other.accesses().any(|x| writer.writes_to(x.buffer));
    hinders(a, b) || hinders(b, a)
}

impl Chain {
    /// Threads can leave a chain, but none can join it.
    fn blocks_if_it_takes(&self, node: &Node, machine: &Machine) -> Option<usize> {
        let all: Vec<_> =
            self.links.iter().chain([node]).map(Node::kernel).collect::<Option<_>>()?;
        let (host, guest) = (all[0], all[all.len() - 1]);
        // A reduction's shared memory grows with its threads.
        let reduces = |header: &Header| matches!(header, Header::Combine | Header::Scan);
        let reducing = all.iter().filter(|link| link.code.headers.iter().any(reduces));
        let reducing_threads: usize = reducing.map(|link| link.launch.threads).sum();
        let takes = !host.code.exits_early
            && host.launch.blocks <= MAX_HOST_BLOCKS_A_MULTIPROCESSOR * machine.multiprocessors
            && guest.launch.blocks == 1
            && all.iter().all(|link| is_simple(link) && link.code.definitions.is_empty())
            && all.iter().all(|link| link.launch.threads >= guest.launch.threads)
            && self.links.len() < MAX_LINKS
            && reducing_threads <= 2 * host.launch.threads;
        takes.then_some(host.launch.blocks)
    }

    /// The host's body stays as it is, and each of the others becomes a function.
    fn join(mut self) -> Node {
        if self.links.len() == 1 {
            return self.links.remove(0);
        }
        let mut links = self.links.iter().filter_map(Node::kernel).cloned().enumerate();
        let (_, mut whole) = links.next().expect("a chain has a host");
        (whole.may_overwrite, whole.is_copy) = (Vec::new(), false);
        let Launch { blocks, mut threads, .. } = whole.launch;
        if let Some(counter) = self.counter {
            whole.code.headers.insert(Header::LastBlock);
            whole.code.body += &format!("  if (!is_last_block(arrivals, {blocks})) return;\n");
            whole.add_parameter("unsigned*", "arrivals", Parameter::Buffer(counter));
            whole.writes.push(View::dense(counter, DType::I32, &[], &[]));
        }
        for (place, mut link) in links {
            let code = &mut whole.code;
            if place > 1 || self.counter.is_none() {
                code.body += "  __syncthreads();\n";
            }
            if link.launch.threads < threads {
                threads = link.launch.threads;
                code.body += &format!("  if (thread >= {threads}) return;\n");
            }
            let function = link.code.function(&format!("link{place}"), "0", "");
            code.definitions += &format!("__device__ __forceinline__ void {function}\n");

            let mut arguments = Vec::new();
            for (ty, name) in &link.code.parameters {
                arguments.push(format!("{name}_{place}"));
                code.parameters.push((ty.clone(), format!("{name}_{place}")));
            }
            code.body += &format!("  link{place}({});\n", arguments.join(", "));
            whole.label += &format!(", then {}", link.label);
            whole.parameters.append(&mut link.parameters);
            absorb(&mut whole, link);
        }
        whole.into()
    }
}
