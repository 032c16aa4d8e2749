//! Scheduling: the edges between kernels, and a place in the arena for each buffer.

mod arena;
mod edges;

use graphshot_runtime::format::{
    Address, Argument, Edge, Launch, Node, NodeGraph, Space, TensorMap, Work,
};

use crate::codegen::{Kernel, Parameter};
use crate::layout::{Buffer, View};
use crate::{Arch, Error, Options};
pub use arena::Arena;

pub struct Schedule {
    pub arena: Arena,
    /// Node `i` launches kernel `i`.
    pub graph: NodeGraph,
}

/// `modules` has each kernel's module.
pub fn schedule(
    kernels: &[Kernel],
    modules: &[usize],
    temporaries: &[usize],
    arch: Arch,
    options: &Options,
) -> Result<Schedule, Error> {
    let order = edges::Order::new(kernels, options.small_arena);
    let arena = Arena::plan(kernels, temporaries, &order.ancestry, !options.keep_values);
    let programmatic = arch.target().is_hopper_or_newer();
    let node = |(index, kernel): (usize, &Kernel)| {
        let regions =
            |views: &[View]| views.iter().map(|v| v.region(arena.base(v.buffer))).collect();
        Ok(Node {
            label: kernel.label.clone(),
            origins: kernel.origins.clone(),
            work: Work::Kernel(launch(kernel, modules[index], &arena)?),
            after: order.parents(index).map(|node| Edge { node, programmatic }).collect(),
            reads: regions(&kernel.reads),
            writes: regions(&kernel.writes),
        })
    };
    let nodes = kernels.iter().enumerate().map(node).collect::<Result<_, Error>>()?;
    Ok(Schedule { arena, graph: NodeGraph { nodes } })
}

fn launch(kernel: &Kernel, module: usize, arena: &Arena) -> Result<Launch, Error> {
    let blocks = i32::try_from(kernel.launch.blocks).map_err(|_| {
        let name = kernel.origins.first().unwrap_or(&kernel.label);
        Error::input(format!("{name}: its result has more elements than one kernel can compute"))
    })?;
    let argument = |parameter: &Parameter| match *parameter {
        Parameter::Buffer(buffer) => Argument::Pointer(arena.base(buffer)),
        Parameter::Constant(offset) => {
            Argument::Pointer(Address { space: Space::Constant, offset })
        }
        Parameter::Scalar(input) => Argument::Scalar(input),
        Parameter::Status => Argument::Pointer(Address { space: Space::Status, offset: 0 }),
        Parameter::TensorMap(buffer, ref map) => {
            let mut base = arena.base(buffer);
            base.offset += map.base.offset;
            Argument::TensorMap(TensorMap { base, ..map.clone() })
        }
    };
    Ok(Launch {
        module,
        grid: [blocks as u32, 1, 1],
        block: [kernel.launch.threads as u32, 1, 1],
        cluster: kernel.launch.cluster as u32,
        dynamic_shared_bytes: kernel.launch.shared_bytes as u32,
        arguments: kernel.parameters.iter().map(argument).collect(),
    })
}

impl Arena {
    /// Where a buffer starts.
    pub fn base(&self, buffer: Buffer) -> Address {
        match buffer {
            Buffer::Input(index) => Address { space: Space::Input(index), offset: 0 },
            Buffer::Output(index) => Address { space: Space::Output(index), offset: 0 },
            Buffer::State(index) => Address { space: Space::State(index), offset: 0 },
            Buffer::Temporary(index) => {
                Address { space: Space::Arena, offset: self.offsets[index] }
            }
        }
    }
}
