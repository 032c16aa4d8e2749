//! One caller's memory and graphs.

mod arena;
mod family;
mod hooks;
mod memory;

use std::fmt;

use graphshot_ir::{DType, Element, Tensor};

use crate::cuda::{Executable, Stream};
use crate::format::{Port, Variant};
use crate::{Engine, Error, ErrorKind};
use family::Given;
use memory::Memory;

/// How a session is laid out. All but the first are for finding faults.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Normal,
    PlainEdges,
    SeparateBuffers,
}

/// One caller's inputs, outputs, arena and graph. It can move between threads.
///
/// Inputs keep their values from one run to the next. Where the plan holds a family of shapes,
/// each run uses the member that the inputs fit.
pub struct Session {
    /// First, so that the GPU is idle before anything else is dropped.
    stream: Stream,
    /// One for each member of the shape family. A member with no nodes has none.
    graphs: Vec<Option<Executable>>,
    memory: Memory,
    engine: Engine,
    programmatic: bool,
    given: Vec<Option<Given>>,
    /// The member that the inputs fit, until they change shape.
    chosen: Option<usize>,
    /// The member whose outputs are on the host.
    finished: Option<usize>,
}

impl Session {
    pub(crate) fn new(engine: Engine, mode: Mode) -> Result<Self, Error> {
        let mut session = Self {
            stream: Stream::new(engine.device().context)?,
            graphs: Vec::new(),
            memory: Memory::new(&engine, mode == Mode::SeparateBuffers)?,
            given: vec![None; engine.member(0).inputs.len()],
            engine: engine.clone(),
            programmatic: mode != Mode::PlainEdges,
            chosen: None,
            finished: None,
        };
        for variant in engine.family() {
            let graph = session.build(variant, variant.graph.nodes.len())?;
            session.graphs.push(graph);
        }
        session.stream.wait()?;
        Ok(session)
    }

    /// The graph of a variant's first `count` nodes.
    fn build(&self, variant: &Variant, count: usize) -> Result<Option<Executable>, Error> {
        if count == 0 {
            return Ok(None);
        }
        let nodes = &variant.graph.nodes[..count];
        let graph = self.memory.build_graph(&self.engine, nodes, self.programmatic)?;
        self.stream.prepare(&graph)?;
        Ok(Some(graph))
    }

    /// Copies an input's elements, in row-major order.
    pub fn set_input<T: Element>(&mut self, name: &str, values: &[T]) -> Result<(), Error> {
        let index = find(&self.engine.member(0).inputs, "input", name)?;
        self.set(index, T::DTYPE, Given::Elements(values.len()), bytemuck::cast_slice(values))
    }

    /// Like [`set_input`](Self::set_input), and checks the shape too.
    pub fn set_tensor(&mut self, name: &str, tensor: &Tensor) -> Result<(), Error> {
        self.set_tensor_at(find(&self.engine.member(0).inputs, "input", name)?, tensor)
    }

    fn set_tensor_at(&mut self, index: usize, tensor: &Tensor) -> Result<(), Error> {
        self.set(index, tensor.dtype(), Given::Shape(tensor.shape().into()), &tensor.to_bytes())
    }

    fn set(&mut self, index: usize, dtype: DType, given: Given, bytes: &[u8]) -> Result<(), Error> {
        family::check_input(self.engine.family(), index, dtype, &given)?;
        self.memory.inputs[index].upload(&self.stream, bytes)?;
        if self.given[index].as_ref() != Some(&given) {
            self.given[index] = Some(given);
            self.chosen = None;
        }
        Ok(())
    }

    /// Replays the graph, and waits until the outputs are on the host.
    ///
    /// After an error of the kind [`BadData`](ErrorKind::BadData) there are no outputs, and the
    /// session goes on working.
    pub fn run(&mut self) -> Result<(), Error> {
        let member = self.launch()?;
        self.start_downloads(member)?;
        self.check_status(member)?;
        self.finished = Some(member);
        Ok(())
    }

    /// An output of the last run, in row-major order.
    pub fn output<T: Element>(&self, name: &str) -> Result<&[T], Error> {
        let (Port { ty, .. }, bytes) = self.named_result(name)?;
        if ty.dtype != T::DTYPE {
            return Err(bad_call(format!("the output `{name}` is {ty}, not {}", T::DTYPE)));
        }
        bytemuck::checked::try_cast_slice(bytes).map_err(|_| {
            Error::new(ErrorKind::BadPlan, format!("the output `{name}` holds no valid {ty}"))
        })
    }

    /// The shape of an output of the last run.
    pub fn output_shape(&self, name: &str) -> Result<&[usize], Error> {
        Ok(&self.named_result(name)?.0.ty.shape)
    }

    /// A copy of an output of the last run.
    pub fn output_tensor(&self, name: &str) -> Result<Tensor, Error> {
        self.named_result(name).map(to_tensor)
    }

    fn named_result(&self, name: &str) -> Result<(&Port, &[u8]), Error> {
        self.result(find(&self.engine.member(0).outputs, "output", name)?)
    }

    fn result(&self, index: usize) -> Result<(&Port, &[u8]), Error> {
        let missing = || bad_call("there are no outputs until `run` succeeds".into());
        let port = &self.engine.member(self.finished.ok_or_else(missing)?).outputs[index];
        Ok((port, &self.memory.outputs[index].host(&self.stream)?[..port.ty.bytes()]))
    }

    fn member(&mut self) -> Result<usize, Error> {
        let member = match self.chosen {
            Some(member) => member,
            None => family::choose(self.engine.family(), &self.given)?,
        };
        Ok(*self.chosen.insert(member))
    }

    fn launch(&mut self) -> Result<usize, Error> {
        let member = self.member()?;
        self.finished = None;
        if let Some(graph) = &self.graphs[member] {
            self.stream.launch(graph)?;
        }
        Ok(member)
    }

    fn start_downloads(&mut self, member: usize) -> Result<(), Error> {
        let mut outputs = self.memory.outputs.iter_mut().zip(&self.engine.member(member).outputs);
        outputs.try_for_each(|(output, port)| output.download(&self.stream, port.ty.bytes()))
    }

    /// Waits for the GPU, and reports any bad data that a kernel met.
    fn check_status(&mut self, member: usize) -> Result<(), Error> {
        let Some(fault) = self.memory.status.take(&self.stream)?.checked_sub(1) else {
            return Ok(());
        };
        let message = self.engine.member(member).faults.get(fault as usize);
        Err(Error::new(ErrorKind::BadData, message.map_or("a kernel met bad data", String::as_str)))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("engine", &self.engine).finish_non_exhaustive()
    }
}

fn to_tensor((port, bytes): (&Port, &[u8])) -> Tensor {
    Tensor::from_bytes(port.ty.clone(), bytes.to_vec()).expect("the bytes were cut to the type")
}

fn find(ports: &[Port], role: &str, name: &str) -> Result<usize, Error> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| format!("`{}`", port.name)).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        bad_call(format!("the plan has no {role} `{name}`; it has {names}"))
    })
}

fn bad_call(message: String) -> Error {
    Error::new(ErrorKind::BadCall, message)
}
