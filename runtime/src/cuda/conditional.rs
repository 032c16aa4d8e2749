//! The nodes of loops and branches, and the handles through which kernels steer them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::MaybeUninit;
use std::ptr::null;

use cudarc::driver::sys::{self, CUgraphConditionalNodeType as Kind};

use super::{Conditional, KernelCall, Parameter, Result, call, driver_version, written};
use crate::{Error, ErrorKind};

/// Its driver brought branches with two sides.
const CUDA_FOR_BRANCHES: (u32, u32) = (12, 8);

/// The handle of each condition of one graph and its bodies.
#[derive(Default)]
pub(super) struct Handles {
    made: BTreeMap<usize, sys::CUgraphConditionalHandle>,
    pub unheeded: Unheeded,
}

/// The conditions that steer no node of a graph. A loop that has one is written out.
#[derive(Clone, Default)]
pub struct Unheeded {
    pub conditions: BTreeSet<usize>,
    /// The address of the word that kernels set in their place.
    pub word: u64,
}

impl Handles {
    /// A handle is made in the graph that first needs it. The validator has seen to it that this is
    /// the graph of its node.
    fn get(
        &mut self,
        condition: usize,
        graph: sys::CUgraph,
        context: sys::CUcontext,
    ) -> Result<u64> {
        if let Some(&handle) = self.made.get(&condition) {
            return Ok(handle);
        }
        // SAFETY: the graph and the context are live. The handle goes with the graph.
        let handle = unsafe {
            written(|to| call!(cuGraphConditionalHandleCreate(to, graph, context, 0, 0)))
        }?;
        Ok(*self.made.entry(condition).or_insert(handle))
    }

    /// Makes the handles that a kernel of `graph` takes, and passes them to it.
    pub fn provide(
        &mut self,
        call: &mut KernelCall,
        graph: sys::CUgraph,
        context: sys::CUcontext,
    ) -> Result {
        for &(_, condition) in &call.conditions {
            if !self.unheeded.conditions.contains(&condition) {
                self.get(condition, graph, context)?;
            }
        }
        self.pass(call);
        Ok(())
    }

    /// The kernel must be in the graph.
    pub fn pass(&self, call: &mut KernelCall) {
        for (place, condition) in &call.conditions {
            call.parameters[*place] = match self.made.get(condition) {
                Some(&handle) => Parameter::word(handle),
                None => Parameter::host_condition(self.unheeded.word),
            };
        }
    }

    /// Adds the node, and returns it with its bodies, which are empty and belong to it.
    pub fn add_node(
        &mut self,
        Conditional { condition, bodies, .. }: &Conditional,
        graph: sys::CUgraph,
        context: sys::CUcontext,
    ) -> Result<(sys::CUgraphNode, Vec<sys::CUgraph>)> {
        let kind = match bodies.len() {
            1 => Kind::CU_GRAPH_COND_TYPE_WHILE,
            _ if driver_version()? < CUDA_FOR_BRANCHES => {
                let why = "a branch in a graph needs CUDA 12.8; install NVIDIA driver 570 or newer, \
                           or write it with `select`, or give the session `plain_launches`";
                return Err(Error::new(ErrorKind::NoDevice, why));
            }
            _ => Kind::CU_GRAPH_COND_TYPE_IF,
        };
        let conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
            handle: self.get(*condition, graph, context)?,
            type_: kind,
            size: bodies.len() as u32,
            phGraph_out: std::ptr::null_mut(),
            ctx: context,
        };
        let mut description = MaybeUninit::<sys::CUgraphNodeParams>::zeroed();
        let fields = description.as_mut_ptr();
        // SAFETY: the driver wants every unused byte to be zero, so the description is only written
        // field by field. On success it points to `size` graphs, which last as long as the node.
        unsafe {
            (&raw mut (*fields).type_).write(sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL);
            let own = &raw mut (*fields).__bindgen_anon_1.conditional;
            own.write(conditional);
            let node =
                written(|to| call!(cuGraphAddNode_v2(to, graph, null(), null(), 0, fields)))?;
            Ok((node, std::slice::from_raw_parts((*own).phGraph_out, bodies.len()).to_vec()))
        }
    }
}
