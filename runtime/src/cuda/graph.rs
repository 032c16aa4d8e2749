//! Building a CUDA graph, node by node.

use std::ffi::c_void;
use std::ptr::{self, null, null_mut};

use cudarc::driver::sys;

use super::context::Owned;
use super::{Context, Kernel, Result, call, written};
use crate::format::Launch;

/// A copy node's row must stay under the driver's largest pitch, which is 2 GiB less a byte.
const MAX_COPY_BYTES: u64 = 1 << 30;

pub struct Graph(Owned<sys::CUgraph>);

/// A graph that is ready to launch.
pub struct Executable(pub(super) Owned<sys::CUgraphExec>);

/// One piece of work in a [`Graph`]. A large copy takes several of the driver's nodes.
pub struct Step(Vec<sys::CUgraphNode>);

pub enum Parameter {
    Pointer(u64),
    TensorMap(Box<sys::CUtensorMap>),
}

impl Graph {
    pub fn new(context: Context) -> Result<Self> {
        // SAFETY: the two functions are a pair.
        unsafe { Owned::new(context, |to| call!(cuGraphCreate(to, 0)), sys::cuGraphDestroy) }
            .map(Self)
    }

    /// A cluster needs no attribute here, since the kernel declares its own.
    pub fn add_kernel(
        &mut self,
        kernel: &Kernel,
        launch: &Launch,
        parameters: &[Parameter],
    ) -> Result<Step> {
        let values = parameters.iter().map(|parameter| match parameter {
            Parameter::Pointer(address) => ptr::from_ref(address).cast_mut().cast(),
            Parameter::TensorMap(map) => ptr::from_ref(&**map).cast_mut().cast(),
        });
        let mut values: Vec<*mut c_void> = values.collect();
        let description = sys::CUDA_KERNEL_NODE_PARAMS {
            func: kernel.function,
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.block[0],
            blockDimY: launch.block[1],
            blockDimZ: launch.block[2],
            sharedMemBytes: launch.dynamic_shared_bytes,
            kernelParams: if values.is_empty() { null_mut() } else { values.as_mut_ptr() },
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        // SAFETY: the plan lists the parameters that the kernel takes, and the driver copies them.
        let node = self.0.context.enter(|| unsafe {
            written(|to| call!(cuGraphAddKernelNode_v2(to, self.0.raw, null(), 0, &description)))
        })?;
        Ok(Step(vec![node]))
    }

    pub fn add_copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<Step> {
        let (graph, context) = (self.0.raw, self.0.context);
        let add_piece = |start: u64| {
            let piece = row_copy(from + start, to + start, MAX_COPY_BYTES.min(bytes - start));
            // SAFETY: the graph is live, and the validator has checked both ranges.
            unsafe {
                written(|to| call!(cuGraphAddMemcpyNode(to, graph, null(), 0, &piece, context.0)))
            }
        };
        let nodes = context.enter(|| {
            if bytes > 0 {
                return (0..bytes).step_by(MAX_COPY_BYTES as usize).map(add_piece).collect();
            }
            // The driver refuses an empty copy, and later nodes may be ordered through this one.
            // SAFETY: the graph is live.
            Ok(vec![unsafe { written(|to| call!(cuGraphAddEmptyNode(to, graph, null(), 0))) }?])
        });
        nodes.map(Step)
    }

    /// Both steps must be this graph's.
    pub fn add_edge(&mut self, earlier: &Step, later: &Step, programmatic: bool) -> Result {
        let early_start = sys::CUgraphEdgeData {
            from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
            to_port: 0,
            type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
            reserved: [0; 5],
        };
        let data = if programmatic { ptr::from_ref(&early_start) } else { null() };
        let mut pairs = earlier.0.iter().flat_map(|from| later.0.iter().map(move |to| (from, to)));
        self.0.context.enter(|| {
            pairs.try_for_each(|(from, to)| {
                // SAFETY: each array has the one element that the driver is told of.
                unsafe { call!(cuGraphAddDependencies_v2(self.0.raw, from, to, data, 1)) }
            })
        })
    }

    pub fn instantiate(self) -> Result<Executable> {
        // SAFETY: the two functions are a pair, and the result does not refer to this graph.
        let executable = unsafe {
            let create = |to| call!(cuGraphInstantiateWithFlags(to, self.0.raw, 0));
            Owned::new(self.0.context, create, sys::cuGraphExecDestroy)
        };
        executable.map(Executable)
    }
}

fn row_copy(from: u64, to: u64, bytes: u64) -> sys::CUDA_MEMCPY3D {
    let (device, bytes) = (sys::CUmemorytype::CU_MEMORYTYPE_DEVICE, bytes as usize);
    sys::CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: device,
        srcHost: null(),
        srcDevice: from,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: bytes,
        srcHeight: 1,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: device,
        dstHost: null_mut(),
        dstDevice: to,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: bytes,
        dstHeight: 1,
        WidthInBytes: bytes,
        Height: 1,
        Depth: 1,
    }
}
