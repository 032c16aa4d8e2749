//! Building a CUDA graph node by node, and updating it once it is instantiated.

use std::ptr::{self, null};

use cudarc::driver::sys;

use super::conditional::{Handles, Unheeded};
use super::context::Owned;
use super::{Conditional, Context, Operation, Queue, Result, Transfer, call, status, written};
use crate::format::Edge;

pub struct Graph {
    pub(super) handle: Owned<sys::CUgraph>,
    steps: Vec<Step>,
    handles: Handles,
}

/// The driver's nodes for one operation. A large copy takes several.
struct Step {
    nodes: Vec<Node>,
    bodies: Vec<Vec<Step>>,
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
        let handle = unsafe {
            Owned::new(
                context,
                |to| call!(cuGraphCreate(to, 0)),
                |raw| status!(cuGraphDestroy(raw)),
            )
        }?;
        Ok(Self { handle, steps: Vec::new(), handles: Handles::default() })
    }

    pub fn ignoring(mut self, unheeded: Unheeded) -> Self {
        self.handles.unheeded = unheeded;
        self
    }

    /// Edges count operations in the order of their adding.
    pub fn add(&mut self, operation: &mut Operation, after: &[Edge]) -> Result {
        let (graph, context) = (self.handle.raw, self.handle.context);
        let mut filler = Filler { graph, context: context.0, handles: &mut self.handles };
        context.enter(|| filler.add(&mut self.steps, operation, after))
    }

    pub fn instantiate(self, for_device_launch: bool) -> Result<Executable> {
        let flag = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH;
        let flags = if for_device_launch { flag.0.into() } else { 0 };
        // SAFETY: the two functions are a pair.
        let handle = unsafe {
            let create = |to| call!(cuGraphInstantiateWithFlags(to, self.handle.raw, flags));
            Owned::new(self.handle.context, create, |raw| status!(cuGraphExecDestroy(raw)))
        }?;
        Ok(Executable { handle, source: self })
    }
}

/// Adds nodes to a graph or to a body in it, whose context is current.
struct Filler<'a> {
    graph: sys::CUgraph,
    context: sys::CUcontext,
    handles: &'a mut Handles,
}

impl Filler<'_> {
    fn add(&mut self, steps: &mut Vec<Step>, operation: &mut Operation, after: &[Edge]) -> Result {
        let mut bodies = Vec::new();
        let nodes = self.add_nodes(operation, &mut bodies)?;
        for edge in after {
            for from in &steps[edge.node].nodes {
                nodes.iter().try_for_each(|&to| self.add_edge(from.raw, to, edge.programmatic))?;
            }
        }
        let is_enabled = !matches!(operation, Operation::Copy(Transfer { bytes: 0, .. }));
        let nodes = nodes.into_iter().map(|raw| Node { raw, is_enabled }).collect();
        steps.push(Step { nodes, bodies });
        Ok(())
    }

    fn add_conditional(
        &mut self,
        conditional: &mut Conditional,
        bodies: &mut Vec<Vec<Step>>,
    ) -> Result<sys::CUgraphNode> {
        if self.handles.unheeded.conditions.contains(&conditional.condition) {
            return self.add_written_out(conditional);
        }
        let (node, graphs) = self.handles.add_node(conditional, self.graph, self.context)?;
        for (graph, operations) in graphs.into_iter().zip(&mut conditional.bodies) {
            let mut filler = Filler { graph, context: self.context, handles: self.handles };
            let steps = bodies.push_mut(Vec::new());
            operations.iter_mut().try_for_each(|(each, after)| filler.add(steps, each, after))?;
        }
        Ok(node)
    }

    /// One child node, which has a child for each run of a counted loop's body.
    fn add_written_out(&mut self, repeated: &mut Conditional) -> Result<sys::CUgraphNode> {
        let (context, unheeded) = (Context(self.context), self.handles.unheeded.clone());
        let (mut body, all) = (Graph::new(context)?.ignoring(unheeded), Graph::new(context)?);
        repeated.bodies[0].iter_mut().try_for_each(|(each, after)| body.add(each, after))?;
        let mut last = None;
        // SAFETY: both parents are live, and `last` is a node of the first.
        unsafe {
            for _ in 0..repeated.runs.unwrap_or(0) {
                last = Some(body.add_to(all.handle.raw, last.as_slice())?);
            }
            all.add_to(self.graph, &[])
        }
    }

    fn add_nodes(
        &mut self,
        operation: &mut Operation,
        bodies: &mut Vec<Vec<Step>>,
    ) -> Result<Vec<sys::CUgraphNode>> {
        let (graph, context) = (self.graph, self.context);
        // SAFETY: the graph is live, and the driver copies each description. The plan lists the
        // parameters that a kernel takes, and the validator has checked a copy's ranges.
        let node = unsafe {
            match operation {
                Operation::Conditional(conditional) => self.add_conditional(conditional, bodies),
                Operation::Kernel(kernel) => written(|to| {
                    self.handles.provide(kernel, graph, context)?;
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
        unsafe { call!(cuGraphAddDependencies_v2(self.graph, &from, &to, data, 1)) }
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
        let Graph { steps, handles, .. } = &mut self.source;
        context.enter(|| steps[step].update(operation, graph, context, handles))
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

impl Step {
    fn update(
        &mut self,
        operation: &mut Operation,
        graph: sys::CUgraphExec,
        context: Context,
        handles: &Handles,
    ) -> Result {
        let Self { nodes, bodies } = self;
        match operation {
            // SAFETY: the node is this kernel's, and the driver copies the description.
            Operation::Kernel(kernel) => unsafe {
                handles.pass(kernel);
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
            Operation::Conditional(conditional) => {
                let operations = conditional.bodies.iter_mut().flatten();
                let mut pairs = bodies.iter_mut().flatten().zip(operations);
                pairs.try_for_each(|(step, (each, _))| step.update(each, graph, context, handles))
            }
        }
    }
}
