//! Kernels made from kernels: one that runs only if a flag is set, and one that goes on to do the
//! work of the small kernels that follow it.

use graphshot_ir::DType;

use super::control::flag;
use super::kernel::{Kernel, Launch};
use super::loops::COMBINE;
use super::parts::WAIT;
use super::signature::Parameter;
use super::sparse::PIECES;
use crate::MULTIPROCESSORS;
use crate::layout::{Buffer, View};

const LAST_BLOCK: &str = include_str!("cuda/last_block.cuh");
/// With the bound on each kernel's reductions, it bounds a chain's shared memory.
const MAX_LINKS: usize = 8;
/// Each block of a host must wait for its stores and be counted. With more, a launch costs less.
const MAX_HOST_BLOCKS: usize = 16 * MULTIPROCESSORS;

/// The kernel, doing nothing unless the bool in `running` is set.
pub fn guard(mut kernel: Kernel, running: Buffer) -> Kernel {
    let guarded = format!("{WAIT}  if (!*running) return;\n");
    let body = &kernel.parts.body;
    // What a kernel with copies in flight has started, it must finish. So it is stopped at once.
    kernel.parts.body = match body.split_once(&format!("\n{WAIT}")) {
        Some((before, after)) if is_simple(&kernel) => format!("{before}\n{guarded}{after}"),
        _ => guarded + body.strip_prefix(WAIT).unwrap_or(body),
    };
    kernel.parts.parameters.push(("bool*".into(), "running".into()));
    kernel.parameters.push(Parameter::Buffer(running));
    kernel.reads.push(flag(running));
    kernel.text = kernel.parts.text(&kernel.entry, &kernel.launch);
    kernel
}

/// Has each kernel of one block run at the end of the last kernel that it must follow. A host of
/// several blocks leaves that to whichever block finishes last, and needs a `counter` that is zero.
pub fn chain(kernels: Vec<Kernel>, mut counter: impl FnMut() -> Option<Buffer>) -> Vec<Kernel> {
    let mut chains: Vec<Chain> = Vec::new();
    for kernel in kernels {
        let conflicts = |chain: &&mut Chain| chain.links.iter().any(|link| conflict(link, &kernel));
        if let Some(host) = chains.iter_mut().rev().find(conflicts).filter(|c| c.takes(&kernel)) {
            let needs_counter = host.links[0].launch.blocks > 1;
            if needs_counter && host.counter.is_none() {
                host.counter = counter();
            }
            if !needs_counter || host.counter.is_some() {
                host.links.push(kernel);
                continue;
            }
        }
        chains.push(Chain { links: vec![kernel], counter: None });
    }
    chains.into_iter().map(Chain::join).collect()
}

struct Chain {
    links: Vec<Kernel>,
    counter: Option<Buffer>,
}

/// Whether it uses nothing that has to be set up or finished: no cluster, and no copies in flight.
fn is_simple(kernel: &Kernel) -> bool {
    let Launch { cluster, shared_bytes, .. } = kernel.launch;
    let has_map = kernel.parameters.iter().any(|each| matches!(each, Parameter::TensorMap(..)));
    (cluster, shared_bytes) == (1, 0) && !has_map && kernel.nested.is_none()
}

/// Whether its definitions can stand beside those of another such kernel.
fn is_plain(kernel: &Kernel) -> bool {
    is_simple(kernel) && format!("{COMBINE}\n{PIECES}").starts_with(&kernel.parts.support)
}

fn conflict(a: &Kernel, b: &Kernel) -> bool {
    let hinders = |writer: &Kernel, other: &Kernel| {
        let mut touched = other.reads.iter().chain(&other.writes);
        touched.any(|view| writer.writes_to(view.buffer))
    };
    hinders(a, b) || hinders(b, a)
}

impl Chain {
    /// Threads can leave a chain, but none can join it.
    fn takes(&self, kernel: &Kernel) -> bool {
        let combines = |link: &&Kernel| link.parts.support.starts_with(COMBINE);
        let reducing = self.links.iter().chain([kernel]).filter(combines);
        // A reduction's shared memory grows with its threads.
        let reducing_threads: usize = reducing.map(|link| link.launch.threads).sum();
        let host_keeps_its_threads = !self.links[0].parts.body.contains("return;");
        host_keeps_its_threads
            && self.links[0].launch.blocks <= MAX_HOST_BLOCKS
            && is_plain(&self.links[0])
            && is_plain(kernel)
            && kernel.launch.blocks == 1
            && self.links.iter().all(|link| link.launch.threads >= kernel.launch.threads)
            && self.links.len() < MAX_LINKS
            && reducing_threads <= 2 * self.links[0].launch.threads
    }

    /// The host's body stays as it is, and each of the others becomes a function.
    fn join(self) -> Kernel {
        let supports = self.links.iter().map(|link| link.parts.support.clone());
        let support = supports.max_by_key(String::len).filter(|longest| !longest.is_empty());
        let mut links = self.links.into_iter().enumerate().peekable();
        let (_, mut whole) = links.next().expect("a chain has a host");
        if links.peek().is_none() {
            return whole;
        }
        whole.may_overwrite.clear();
        let (parts, launch) = (&mut whole.parts, whole.launch);
        parts.support = support.map_or(String::new(), |support| support + "\n");
        if let Some(counter) = self.counter {
            parts.support += &format!("{LAST_BLOCK}\n");
            parts.body += &format!("  if (!is_last_block(arrivals, {})) return;\n", launch.blocks);
            parts.parameters.push(("unsigned*".into(), "arrivals".into()));
            whole.parameters.push(Parameter::Buffer(counter));
            whole.writes.push(View::dense(counter, DType::I32, &[], &[]));
        }
        let mut threads = launch.threads;
        for (place, mut link) in links {
            if place > 1 || self.counter.is_none() {
                parts.body += "  __syncthreads();\n";
            }
            if link.launch.threads < threads {
                threads = link.launch.threads;
                parts.body += &format!("  if (thread >= {threads}) return;\n");
            }
            link.parts.body =
                link.parts.body.split_inclusive('\n').filter(|&line| line != WAIT).collect();
            let definition = link.parts.definition(&format!("link{place}"), "0");
            parts.support += &format!("__device__ __forceinline__ void {definition}\n");

            let mut arguments = Vec::new();
            for (ty, name) in link.parts.parameters {
                arguments.push(format!("{name}_{place}"));
                parts.parameters.push((ty, format!("{name}_{place}")));
            }
            parts.body += &format!("  link{place}({});\n", arguments.join(", "));
            whole.label += &format!(", then {}", link.label);
            link.origins.retain(|origin| !whole.origins.contains(origin));
            whole.origins.extend(link.origins);
            whole.effort.flops += link.effort.flops;
            whole.effort.bytes += link.effort.bytes;
            whole.parameters.extend(link.parameters);
            whole.reads.extend(link.reads);
            whole.writes.extend(link.writes);
        }
        Kernel { text: whole.parts.text(&whole.entry, &whole.launch), ..whole }
    }
}
