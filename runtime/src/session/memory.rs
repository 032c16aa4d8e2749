//! A session's memory, and the graphs over it.

use super::arena::Arena;
use crate::cuda::{Executable, Graph, Parameter, Staged, StatusWord, encode_tensor_map};
use crate::format::{Address, Argument, Node, Port, Space, Variant, Work};
use crate::{Engine, Error};

/// The members of a shape family share it, so each part has the size that the largest needs.
pub struct Memory {
    pub inputs: Vec<Staged>,
    pub outputs: Vec<Staged>,
    pub arena: Arena,
    pub status: StatusWord,
}

impl Memory {
    pub fn new(engine: &Engine, separate_buffers: bool) -> Result<Self, Error> {
        let context = engine.device().context;
        let staged = |ports: fn(&Variant) -> &[Port]| {
            let sizes = (0..ports(engine.member(0)).len()).map(|index| {
                engine.family().map(|variant| ports(variant)[index].ty.bytes()).fold(0, usize::max)
            });
            sizes.map(|bytes| Staged::new(context, bytes)).collect::<Result<_, _>>()
        };
        Ok(Self {
            inputs: staged(|variant| &variant.inputs)?,
            outputs: staged(|variant| &variant.outputs)?,
            arena: Arena::new(engine, separate_buffers)?,
            status: StatusWord::new(context)?,
        })
    }

    /// Without `programmatic`, every edge is a plain one.
    pub fn build_graph(
        &self,
        engine: &Engine,
        nodes: &[Node],
        programmatic: bool,
    ) -> Result<Executable, Error> {
        let context = engine.device().context;
        let resolve = |address| self.resolve(engine, address);
        let parameter = |argument: &Argument| match argument {
            Argument::Pointer(address) => Ok(Parameter::Pointer(resolve(*address))),
            Argument::TensorMap(recipe) => encode_tensor_map(context, recipe, resolve(recipe.base)),
        };

        let mut graph = Graph::new(context)?;
        let mut steps = Vec::new();
        let mut add = |node: &Node| {
            let step = match node.work {
                Work::Kernel(ref launch) => {
                    let parameters: Vec<_> =
                        launch.arguments.iter().map(parameter).collect::<Result<_, _>>()?;
                    graph.add_kernel(&engine.0.kernels[&launch.module], launch, &parameters)?
                }
                Work::Copy { from, to, bytes } => {
                    graph.add_copy(resolve(from), resolve(to), bytes)?
                }
            };
            for edge in &node.after {
                graph.add_edge(&steps[edge.node], &step, programmatic && edge.programmatic)?;
            }
            steps.push(step);
            Ok::<_, Error>(())
        };
        for (index, node) in nodes.iter().enumerate() {
            add(node).map_err(|error| error.within(&format!("node {index} ({})", node.label)))?;
        }
        graph.instantiate()
    }

    fn resolve(&self, engine: &Engine, Address { space, offset }: Address) -> u64 {
        let base = match space {
            Space::Constant => engine.0.constants.address(),
            Space::Input(index) => self.inputs[index].device.address(),
            Space::Output(index) => self.outputs[index].device.address(),
            Space::Arena => return self.arena.address(offset),
            Space::Status => self.status.address,
        };
        base + offset
    }
}
