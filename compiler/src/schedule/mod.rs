//! Scheduling: the edges between kernels, and a place in the arena for each buffer.

mod arena;
mod edges;
mod in_place;

use graphshot_runtime::format::{
    Address, Argument, Edge, Launch, Node, NodeGraph, Space, TensorMap, Work,
};

use crate::codegen::control::Nested;
use crate::codegen::{Kernel, Parameter};
use crate::layout::{Buffer, View};
use crate::{Arch, Error, Options};
pub use arena::Arena;
pub use in_place::overwrite;

pub struct Schedule {
    pub arena: Arena,
    /// Node `i` launches kernel `i`.
    pub graph: NodeGraph,
}

/// `module` gives a kernel's module.
pub fn schedule(
    kernels: &[Kernel],
    module: &mut dyn FnMut(&Kernel) -> usize,
    fault: &mut dyn FnMut(&str) -> u64,
    temporaries: &[usize],
    arch: Arch,
    options: &Options,
) -> Result<Schedule, Error> {
    let mut arena = Arena::of_body(kernels, (0, temporaries), options);
    arena.place_nested(kernels);
    let graph = Linker { module, fault, arena: &arena, arch, options }.graph(kernels)?;
    Ok(Schedule { arena, graph })
}

struct Linker<'a> {
    module: &'a mut dyn FnMut(&Kernel) -> usize,
    fault: &'a mut dyn FnMut(&str) -> u64,
    arena: &'a Arena,
    arch: Arch,
    options: &'a Options,
}

impl Linker<'_> {
    fn graph(&mut self, kernels: &[Kernel]) -> Result<NodeGraph, Error> {
        let (order, arena) = (edges::Order::new(kernels, self.options.small_arena), self.arena);
        let is_hopper = self.arch.target().is_hopper_or_newer();
        let node = |(index, kernel): (usize, &Kernel)| {
            let is_launch = kernel.nested.is_none();
            // What a loop or a branch touches, its bodies say.
            let regions = |views: &[View]| {
                views.iter().filter(|_| is_launch).map(|v| v.region(arena.base(v.buffer))).collect()
            };
            let edge = |node: usize| Edge {
                node,
                programmatic: is_hopper && is_launch && kernels[node].nested.is_none(),
            };
            Ok(Node {
                label: kernel.label.clone(),
                origins: kernel.origins.clone(),
                work: self.work(kernel)?,
                after: order.parents(index).map(edge).collect(),
                reads: regions(&kernel.reads),
                writes: regions(&kernel.writes),
                effort: kernel.effort,
            })
        };
        Ok(NodeGraph { nodes: kernels.iter().enumerate().map(node).collect::<Result<_, Error>>()? })
    }

    fn work(&mut self, kernel: &Kernel) -> Result<Work, Error> {
        let Some(Nested { condition, bodies }) = &kernel.nested else {
            return launch(kernel, (self.module)(kernel), self.fault, self.arena).map(Work::Kernel);
        };
        let (condition, body) = (*condition, self.graph(&bodies[0].kernels)?);
        Ok(match bodies.get(1) {
            None => Work::While { condition, body },
            Some(second) => Work::If { condition, sides: [body, self.graph(&second.kernels)?] },
        })
    }
}

fn launch(
    kernel: &Kernel,
    module: usize,
    fault: &mut dyn FnMut(&str) -> u64,
    arena: &Arena,
) -> Result<Launch, Error> {
    let blocks = i32::try_from(kernel.launch.blocks).map_err(|_| {
        let name = kernel.origins.first().unwrap_or(&kernel.label);
        Error::input(format!("{name}: its result has more elements than one kernel can compute"))
    })?;
    let argument = |parameter: &Parameter| match *parameter {
        Parameter::Buffer(buffer) => Argument::Pointer(arena.base(buffer)),
        Parameter::Constant(offset) => {
            Argument::Pointer(Address { space: Space::Constant, offset })
        }
        Parameter::Fault(ref message) => {
            Argument::Pointer(Address { space: Space::Constant, offset: fault(message) })
        }
        Parameter::Scalar(input) => Argument::Scalar(input),
        Parameter::Condition(condition) => Argument::Condition(condition),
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
    /// For the kernels of a plan, or of a body in it.
    pub fn of_body(kernels: &[Kernel], temporaries: (usize, &[usize]), options: &Options) -> Self {
        let order = edges::Order::new(kernels, options.small_arena);
        Self::plan(kernels, temporaries, &order.ancestry, !options.keep_values)
    }

    /// Puts the temporaries of each body within its scratch buffer.
    fn place_nested(&mut self, kernels: &[Kernel]) {
        for body in kernels.iter().flat_map(|kernel| &kernel.nested).flat_map(|each| &each.bodies) {
            let start = self.base(body.scratch).offset;
            for (own, offset) in body.own.clone().zip(&body.arena.offsets) {
                self.offsets[own] = start + offset;
            }
            self.place_nested(&body.kernels);
        }
    }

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
