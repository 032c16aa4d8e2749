//! A model on the interpreter, with what a session would keep from one replay to the next.

use std::collections::HashMap;

use graphshot_ir::interpret::{self, RunError};
use graphshot_ir::{Graph, Tensor};
use graphshot_runtime::format::Port;
use graphshot_runtime::{Decoder, Error, ErrorKind};

use crate::inputs::zeros;
use crate::{CompileError, Model};

pub struct Interpreter {
    pub graphs: Vec<Graph>,
    pub states: Vec<Tensor>,
    /// By name: the inputs and the last outputs of a [`Decoder`].
    ports: HashMap<String, Tensor>,
}

impl Interpreter {
    pub fn new(model: &Model) -> Result<Self, CompileError> {
        let graphs = model.rounded()?;
        Ok(Self { states: zero_states(&graphs[0]), graphs, ports: HashMap::new() })
    }

    /// Returns the outputs, and advances the states. A new state may be a view of an input.
    pub fn run(&mut self, member: usize, inputs: Vec<Tensor>) -> Result<Vec<Tensor>, RunError> {
        let graph = &self.graphs[member];
        let mut outputs = interpret::call(graph, &[inputs, self.states.clone()].concat())?;
        self.states = outputs.split_off(graph.taken_outputs().len());
        Ok(outputs)
    }

    /// The member that the inputs fit, and those in its order.
    fn chosen(&self) -> Option<(usize, Vec<Tensor>)> {
        self.graphs.iter().enumerate().find_map(|(member, graph)| {
            let inputs = graph.plain_inputs().iter().map(|port| {
                self.ports
                    .get(&port.name)
                    .filter(|given| given.ty() == graph.ty(port.value))
                    .cloned()
            });
            Some((member, inputs.collect::<Option<_>>()?))
        })
    }
}

fn zero_states(graph: &Graph) -> Vec<Tensor> {
    graph.states().map(|(input, _)| zeros(graph.ty(graph.inputs()[input].value))).collect()
}

impl Decoder for Interpreter {
    fn ports(&self) -> Vec<Port> {
        let all = self.graphs.iter().flat_map(|graph| {
            let ports = graph.inputs().iter().chain(graph.plain_outputs());
            ports.map(|port| Port { name: port.name.clone(), ty: graph.ty(port.value).clone() })
        });
        all.collect()
    }

    fn runs_ahead(&self) -> bool {
        false
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.states = zero_states(&self.graphs[0]);
        Ok(())
    }

    fn set(&mut self, input: &str, tensor: &Tensor) -> Result<(), Error> {
        self.ports.insert(input.into(), tensor.clone());
        Ok(())
    }

    fn launch(&mut self, replays: usize) -> Result<(), Error> {
        for _ in 0..replays {
            let unfit = || Error::new(ErrorKind::BadCall, "the model takes other inputs");
            let (member, inputs) = self.chosen().ok_or_else(unfit)?;
            let outputs = self.run(member, inputs).map_err(|error| match error {
                RunError::Memory { .. } => Error::new(ErrorKind::OutOfMemory, error.to_string()),
                _ => Error::new(ErrorKind::BadData, error.to_string()),
            })?;
            let names = self.graphs[member].outputs().iter().map(|port| port.name.clone());
            self.ports.extend(names.zip(outputs));
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<i64>, Error> {
        let found = self.ports.get("recent").and_then(|tensor| tensor.values::<i64>().ok());
        let missing = || Error::new(ErrorKind::BadCall, "the model has no i64 output `recent`");
        found.map(|values| values.to_vec()).ok_or_else(missing)
    }
}
