//! Turns scheduled nodes into a plan's: with edges, addresses and modules.

use graphshot_runtime::format::{
    self, Address, Argument, Edge, NodeGraph, Persistent, Space, TensorMap, Work,
};

use super::constants::Packer;
use super::{Assembler, Source};
use crate::Error;
use crate::element::{Buffer, View};
use crate::emit::{Kernel, Parameter};
use crate::layout::Placed;
use crate::optimize::Piece;
use crate::schedule::{Arena, Control, Node, Order};

pub struct Linker<'a, 'p, 'w> {
    pub assembler: &'a mut Assembler<'w>,
    pub packer: &'a mut Packer<'p>,
    pub placed: &'a [Placed<'a>],
    /// Any piece of the variant, for its options and its machine.
    pub piece: &'a Piece<'a>,
    pub arena: &'a Arena,
}

impl Linker<'_, '_, '_> {
    pub fn graph(&mut self, nodes: &[Node]) -> Result<NodeGraph, Error> {
        let (order, arena) = (Order::new(nodes, self.piece.options.small_arena), self.arena);
        let overlaps =
            |node: usize| self.piece.machine.overlaps_kernels && nodes[node].kernel().is_some();
        let regions =
            |views: &[View]| views.iter().map(|x| x.region(arena.base(x.buffer))).collect();
        let mut linked = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let starts_early =
                overlaps(index) && node.kernel().is_some_and(|x| x.users_shape.is_none());
            let edge = |node: usize| Edge { node, programmatic: overlaps(node) && starts_early };
            let after = order.parents[index].iter().copied().map(edge).collect();
            let (label, origins, work) = match node {
                Node::Kernel(kernel) => (&*kernel.label, &kernel.origins, self.launch(kernel)?),
                &Node::Control(Control { ref origins, condition, runs, ref bodies, .. }) => {
                    let body = self.graph(&bodies[0].nodes)?;
                    match bodies.get(1).map(|other| self.graph(&other.nodes)).transpose()? {
                        None => ("while", origins, Work::While { condition, body, runs }),
                        Some(other) => {
                            ("if", origins, Work::If { condition, sides: [body, other] })
                        }
                    }
                }
            };
            // What a loop or a branch touches, its bodies say.
            let touched = |x: &Kernel| (regions(&x.reads), regions(&x.writes), x.effort);
            let (reads, writes, effort) = node.kernel().map(touched).unwrap_or_default();
            let (label, origins) = (label.into(), origins.clone());
            let estimate = node.kernel().map(|kernel| kernel.estimate(&self.piece.machine));
            linked.push(format::Node {
                label,
                origins,
                work,
                after,
                reads,
                writes,
                effort,
                estimate,
            });
        }
        Ok(NodeGraph { nodes: linked })
    }

    fn launch(&mut self, kernel: &Kernel) -> Result<Work, Error> {
        let Kernel { entry, code, launch, parameters, .. } = kernel;
        let name = kernel.origins.first().unwrap_or(&kernel.label);
        let why = "its result has more elements than one kernel can compute";
        let too_large = |_| Error::input(format!("{name}: {why}"));
        let blocks = i32::try_from(launch.blocks).map_err(too_large)?;
        let [grid, block] =
            kernel.users_shape.unwrap_or([[blocks as u32, 1, 1], [launch.threads as u32, 1, 1]]);
        let (arch, next) = (self.piece.machine.arch, self.assembler.modules.len());
        let source = Source { arch, entry: entry.clone(), text: code.text(entry, launch) };
        Ok(Work::Kernel(format::Launch {
            module: *self.assembler.modules.entry(source).or_insert(next),
            grid,
            block,
            cluster: launch.cluster as u32,
            dynamic_shared_bytes: launch.shared_bytes as u32,
            arguments: parameters.iter().map(|x| self.argument(x)).collect::<Result<_, _>>()?,
            persistent: launch
                .persistent_unit
                .map(|unit| Persistent { resident: launch.resident as u32, unit: unit as u32 }),
        }))
    }

    fn argument(&mut self, parameter: &Parameter) -> Result<Argument, Error> {
        Ok(match *parameter {
            Parameter::Buffer(buffer) => Argument::Pointer(self.arena.base(buffer)),
            Parameter::Constant { piece, ref recipe } => {
                let Assembler { pool, faults, recorder, .. } = &mut *self.assembler;
                if let Some(recorder) = recorder
                    && let Some(offset) =
                        recorder.offset(self.placed[piece].fused.piece, recipe, pool)?
                {
                    return Ok(Argument::Pointer(Address { space: Space::Constant, offset }));
                }
                let faults = faults.entry(self.piece.machine.arch.to_string()).or_default();
                let offset = self.packer.offset(piece, recipe, pool, faults)?;
                Argument::Pointer(Address { space: Space::Constant, offset })
            }
            Parameter::Scalar(Buffer::Input(input)) => Argument::Scalar(input),
            Parameter::Scalar(_) => unreachable!("only a plan's input is passed by value"),
            Parameter::Condition(condition) => Argument::Condition(condition),
            Parameter::Status => Argument::Pointer(Address { space: Space::Status, offset: 0 }),
            Parameter::TensorMap(buffer, ref map) => {
                let mut base = self.arena.base(buffer);
                base.offset += map.base.offset;
                Argument::TensorMap(TensorMap { base, ..map.clone() })
            }
        })
    }
}
