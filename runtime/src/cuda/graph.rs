//! Building a CUDA graph node by node, and updating it once it is instantiated.

use std::ptr::{self, null};

use cudarc::driver::sys;

use super::context::Owned;
use super::{Context, Operation, Queue, Result, Transfer, call, written};
use crate::format::Edge;

pub struct Graph {
    pub(super) handle: Owned<sys::CUgraph>,
    /// The driver's nodes for each operation. A large copy takes several.
    steps: Vec<Vec<Node>>,
}

struct Node {
    raw: sys::CUgraphNode,
    is_enabled: bool,
}

// SAFETY: a node belongs to its graph, and to no thread.
unsafe impl Send for Node {}

/// A graph that is ready to launch.
pub struct Executable {
    handle: Owned<sys::CUgraphExec>,
    /// Updates name its nodes.
    source: Graph,
}

impl Graph {
    pub fn new(context: Context) -> Result<Self> {
        // SAFETY: the two functions are a pair.
        let handle =
            unsafe { Owned::new(context, |to| call!(cuGraphCreate(to, 0)), sys::cuGraphDestroy) }?;
        Ok(Self { handle, steps: Vec::new() })
    }

    /// Edges count operations in the order of their adding.
    pub fn add(&mut self, operation: &mut Operation, after: &[Edge]) -> Result {
        let nodes = self.handle.context.enter(|| {
            let nodes = self.add_nodes(operation)?;
            for edge in after {
                for from in &self.steps[edge.node] {
                    nodes
                        .iter()
                        .try_for_each(|&to| self.add_edge(from.raw, to, edge.programmatic))?;
                }
            }
            Ok(nodes)
        })?;
        let is_enabled = !matches!(operation, Operation::Copy(Transfer { bytes: 0, .. }));
        self.steps.push(nodes.into_iter().map(|raw| Node { raw, is_enabled }).collect());
        Ok(())
    }

    fn add_nodes(&self, operation: &mut Operation) -> Result<Vec<sys::CUgraphNode>> {
        let (graph, context) = (self.handle.raw, self.handle.context.0);
        // SAFETY: the graph is live, and the driver copies each description. The plan lists the
        // parameters that a kernel takes, and the validator has checked a copy's ranges.
        let node = unsafe {
            match operation {
                Operation::Kernel(kernel) => written(|to| {
                    call!(cuGraphAddKernelNode_v2(to, graph, null(), 0, kernel.describe()))
                }),
                // Later nodes may be ordered through an empty copy.
                Operation::Copy(transfer) if transfer.bytes == 0 => {
                    written(|to| call!(cuGraphAddEmptyNode(to, graph, null(), 0)))
                }
                Operation::Copy(transfer) => {
                    let add = |piece| {
                        written(|to| {
                            call!(cuGraphAddMemcpyNode(to, graph, null(), 0, &piece, context))
                        })
                    };
                    return transfer.pieces().map(add).collect();
                }
                Operation::Wait(event) => {
                    written(|to| call!(cuGraphAddEventWaitNode(to, graph, null(), 0, event.raw())))
                }
                Operation::Record(event) => written(|to| {
                    call!(cuGraphAddEventRecordNode(to, graph, null(), 0, event.raw()))
                }),
            }
        };
        Ok(vec![node?])
    }

    fn add_edge(&self, from: sys::CUgraphNode, to: sys::CUgraphNode, programmatic: bool) -> Result {
        let early_start = sys::CUgraphEdgeData {
            from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
            to_port: 0,
            type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
            reserved: [0; 5],
        };
        let data = if programmatic { ptr::from_ref(&early_start) } else { null() };
        // SAFETY: both nodes are this graph's, and each array has the one element that is claimed.
        unsafe { call!(cuGraphAddDependencies_v2(self.handle.raw, &from, &to, data, 1)) }
    }

    pub fn instantiate(self, for_device_launch: bool) -> Result<Executable> {
        let flag = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
        let flags = if for_device_launch { flag.0.into() } else { 0 };
        // SAFETY: the two functions are a pair.
        let handle = unsafe {
            let create = |to| call!(cuGraphInstantiateWithFlags(to, self.handle.raw, flags));
            Owned::new(self.handle.context, create, sys::cuGraphExecDestroy)
        }?;
        Ok(Executable { handle, source: self })
    }
}

impl Executable {
    pub fn raw(&self) -> sys::CUgraphExec {
        self.handle.raw
    }

    /// Gives an operation new addresses, from the next launch on. A copy may also shrink, and grow
    /// back to its first length.
    pub fn update(&mut self, step: usize, operation: &mut Operation) -> Result {
        let (graph, context) = (self.handle.raw, self.handle.context);
        let nodes = &mut self.source.steps[step];
        context.enter(|| match operation {
            // SAFETY: the node is this kernel's, and the driver copies the description.
            Operation::Kernel(kernel) => unsafe {
                call!(cuGraphExecKernelNodeSetParams_v2(graph, nodes[0].raw, kernel.describe()))
            },
            Operation::Copy(transfer) => {
                let mut pieces = transfer.pieces();
                nodes.iter_mut().try_for_each(|node| {
                    let piece = pieces.next();
                    if node.is_enabled != piece.is_some() {
                        // SAFETY: the node is one of this graph's copies.
                        unsafe {
                            call!(cuGraphNodeSetEnabled(graph, node.raw, piece.is_some().into()))
                        }?;
                        node.is_enabled = piece.is_some();
                    }
                    // SAFETY: as above, and the session has checked the new ranges.
                    piece.map_or(Ok(()), |piece| unsafe {
                        call!(cuGraphExecMemcpyNodeSetParams(graph, node.raw, &piece, context.0))
                    })
                })
            }
            Operation::Wait(_) | Operation::Record(_) => Ok(()),
        })
    }

    /// Moves it to the GPU, which its first launch would otherwise do.
    pub fn upload(&self, queue: Queue) -> Result {
        // SAFETY: both are live.
        unsafe { call!(cuGraphUpload(self.handle.raw, queue.0)) }
    }

    pub fn launch(&self, queue: Queue) -> Result {
        // SAFETY: both are live. The session keeps the graph's memory and kernels until it is idle.
        unsafe { call!(cuGraphLaunch(self.handle.raw, queue.0)) }
    }
}
