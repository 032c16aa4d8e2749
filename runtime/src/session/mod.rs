//! One caller's memory and graphs.

mod arena;
mod family;
mod hooks;
mod memory;
mod options;
mod outline;
mod ports;
mod replay;
mod state;
mod tokens;

use std::collections::BTreeSet;
use std::fmt;

use crate::cuda::{Executable, Graph, Queue, Stream};
use crate::format::{Port, Space};
use crate::{Device, Engine, Error, ErrorKind, TensorType};
use family::Given;
pub use hooks::Stopwatch;
use memory::Memory;
pub use options::SessionOptions;
use replay::Replay;
pub use tokens::Tokens;

/// A child graph has its loops written out, and the driver keeps some kilobytes for each node.
const MOST_CHILD_NODES: u64 = 1 << 18;

/// One caller's inputs, outputs, arena and graph. It can move between threads.
///
/// Inputs keep their values from one run to the next. Where the plan holds a family of shapes,
/// each run uses the member that the inputs fit. Dropping it waits for its launches.
pub struct Session {
    /// First, so that the GPU is idle before anything else is dropped.
    stream: Stream,
    /// One for each member of the shape family.
    replays: Vec<Replay>,
    memory: Memory,
    engine: Engine,
    options: SessionOptions,
    given: Vec<Given>,
    /// For each input, the bytes that were filled in place and are still to be sent.
    unsent: Vec<Option<usize>>,
    /// The member that the inputs fit, until they change shape.
    chosen: Option<usize>,
    /// The launch that `wait` will finish.
    launched: Option<Launched>,
    /// The member that was last made ready.
    prepared: usize,
    /// The members whose graphs the caller has, and may launch unseen.
    exported: BTreeSet<usize>,
    /// The member whose outputs are on the host.
    finished: Option<usize>,
    /// The real shape of each of those.
    shapes: Vec<Vec<usize>>,
}

#[derive(Clone, Copy)]
struct Launched {
    member: usize,
    is_downloading: bool,
}

impl Session {
    pub(crate) fn new(engine: &Engine, options: &SessionOptions) -> Result<Self, Error> {
        let copies = options.wiring(engine)?.copies;
        let (inputs, outputs) = (engine.member(0).given_inputs(), engine.member(0).taken_outputs());
        let mut session = Self {
            stream: Stream::new(engine.device().context)?,
            replays: Vec::new(),
            memory: Memory::new(engine, &copies, options.separate_buffers)?,
            engine: engine.clone(),
            options: options.clone(),
            given: vec![Given::Nothing; inputs.len()],
            unsent: vec![None; inputs.len()],
            chosen: None,
            launched: None,
            prepared: 0,
            exported: BTreeSet::new(),
            finished: None,
            shapes: outputs.iter().map(|_| Vec::with_capacity(TensorType::MAX_RANK)).collect(),
        };
        for port in copies {
            session.memory.slot(port).own.device.fill(&session.stream, 0)?;
        }
        session.reset_state()?;
        for (member, variant) in engine.family().enumerate() {
            let replay = session.build(member, &vec![member; variant.graph.nodes.len()])?;
            session.replays.push(replay);
        }
        session.stream.wait()?;
        Ok(session)
    }

    /// A replay that is on the GPU and ready.
    fn build(&self, member: usize, sources: &[usize]) -> Result<Replay, Error> {
        let replay = Replay::new(&self.engine, member, sources, &self.options, &self.memory)?;
        if let Some(executable) = &replay.executable {
            self.stream.with(|queue| executable.upload(queue))?;
        }
        Ok(replay)
    }

    pub fn device(&self) -> &Device {
        self.engine.device()
    }

    /// Replays the graph, and waits until the outputs are on the host.
    ///
    /// After an error of the kind [`BadData`](ErrorKind::BadData) there are no outputs, and the
    /// session goes on working.
    pub fn run(&mut self) -> Result<(), Error> {
        self.launch()?;
        self.wait()
    }

    /// Starts a replay on the session's own stream, and returns at once. Launches run in order.
    /// Bindings may be changed for the next one meanwhile; setting an input again waits first.
    pub fn launch(&mut self) -> Result<(), Error> {
        let member = self.start(None)?;
        self.start_downloads()?;
        self.launched = Some(Launched { member, is_downloading: true });
        Ok(())
    }

    /// Waits for every launch so far, and reports any bad data that one of them met. Otherwise the
    /// last one's outputs are then on the host, or in the tensors that they are bound to.
    pub fn wait(&mut self) -> Result<(), Error> {
        let Launched { member, is_downloading } = match self.launched.take() {
            Some(launched) => launched,
            None if self.exported.is_empty() => return self.memory.settle(&self.stream).map(drop),
            None if self.exported.iter().any(|&member| member != self.prepared) => {
                return self.wait_for_unknown_member();
            }
            None => Launched { member: self.prepared, is_downloading: false },
        };
        self.finished = None;
        if !is_downloading {
            self.start_downloads()?;
        }
        self.check_status(member)?;
        self.finish(member)
    }

    /// Notes that a member's outputs are on the host, and reads their shapes.
    fn finish(&mut self, member: usize) -> Result<(), Error> {
        let variant = self.engine.member(member);
        let mut sizes: &[i64] = &[];
        if !variant.counts.outputs.is_empty() {
            let last = variant.outputs.len() - 1;
            let host = self.memory.slot(Space::Output(last)).own.host(&self.stream)?;
            sizes = bytemuck::cast_slice(&host[..variant.outputs[last].ty.bytes()]);
        }
        for (shape, Port { name, ty }) in self.shapes.iter_mut().zip(&variant.outputs) {
            shape.clone_from(&ty.shape);
            variant.counts.resize(name, shape, sizes);
        }
        self.finished = Some(member);
        Ok(())
    }

    /// The caller may have launched the graph of any of several shapes.
    fn wait_for_unknown_member(&mut self) -> Result<(), Error> {
        self.finished = None;
        self.check_status(self.prepared)?;
        if self.memory.outputs()[..self.shapes.len()].iter().all(|slot| slot.fetched.is_none()) {
            return Ok(());
        }
        Err(Error::bad_call(
            "the session cannot tell which of several shapes the caller's graph has run; bind its \
             outputs to tensors, or give each shape a session",
        ))
    }

    /// Launches on the caller's stream, or else on the session's. Returns the member.
    pub(crate) fn start(&mut self, foreign: Option<Queue>) -> Result<usize, Error> {
        let member = self.get_ready()?;
        let (replay, memory) = (&mut self.replays[member], &self.memory);
        let launch = |queue| memory.stage(queue).and_then(|()| replay.launch(queue));
        match foreign {
            Some(queue) => self.stream.divert(queue, launch),
            None => self.stream.with(launch),
        }?;
        self.launched = Some(Launched { member, is_downloading: false });
        Ok(member)
    }

    /// A graph for the caller to make a part of its own.
    pub(crate) fn export(&mut self) -> Result<Graph, Error> {
        let member = self.member()?;
        let refusal = match self.engine.member(member).graph.unrolled_nodes() {
            None => Some("a branch, or a loop whose trips depend on the data,".into()),
            Some(nodes) => (nodes > MOST_CHILD_NODES)
                .then(|| format!("loops that launch over {MOST_CHILD_NODES} kernels")),
        };
        if let Some(what) = refusal {
            return Err(Error::bad_call(format!(
                "a plan with {what} cannot join a capture or another graph; \
                 launch it on a stream that is not capturing"
            )));
        }
        self.get_ready()?;
        self.hand_over(member)?;
        self.replays[member].child()
    }

    pub(crate) fn export_executable(&mut self) -> Result<&Executable, Error> {
        let member = self.get_ready()?;
        if let Some(executable) = &self.replays[member].executable {
            self.stream.with(|queue| executable.upload(queue))?;
        }
        self.hand_over(member)?;
        self.replays[member].executable.as_ref().ok_or_else(|| {
            Error::bad_call("the session has no graph: it makes plain launches, or has no work")
        })
    }

    /// The caller's launches cannot wait for the session's stream, so it must be idle.
    fn hand_over(&mut self, member: usize) -> Result<(), Error> {
        if self.memory.staged().next().is_some() {
            return Err(Error::bad_call(
                "a bound input with a range is copied before each launch, which the caller's graph \
                 would not do; set it from the host, or compile for fixed sizes",
            ));
        }
        self.launched = None;
        self.check_status(member)?;
        self.exported.insert(member);
        Ok(())
    }

    fn member(&mut self) -> Result<usize, Error> {
        if let Some(member) = self.chosen {
            return Ok(member);
        }
        let member = family::choose(self.engine.family(), &self.given)?;
        let variant = self.engine.member(member);
        for range in 0..variant.counts.ranges.len() {
            let size = family::range_size(variant, &self.given, range).unwrap_or(0);
            self.memory.set_scalar(Space::Input(self.given.len() + range), size as u64);
        }
        Ok(*self.chosen.insert(member))
    }

    /// Checks the bindings, and brings the graph and the inputs up to date. Returns the member.
    fn get_ready(&mut self) -> Result<usize, Error> {
        let member = self.member()?;
        let variant = self.engine.member(member);
        self.memory.check(variant)?;
        self.replays[member].refresh(&self.memory)?;
        for (index, unsent) in self.unsent.iter_mut().enumerate() {
            if let Some(bytes) = unsent.take() {
                self.memory.slot_mut(Space::Input(index)).own.upload(&self.stream, bytes)?;
            }
        }
        self.finished = None;
        self.prepared = member;
        self.memory.lend(variant, &self.stream);
        Ok(member)
    }

    fn start_downloads(&mut self) -> Result<(), Error> {
        let outputs = self.memory.outputs().iter_mut().filter(|slot| !slot.is_copied_in_graph);
        for slot in outputs {
            slot.own.download(&self.stream, slot.fetched.unwrap_or(0))?;
        }
        Ok(())
    }

    /// Waits for the GPU, and reports any bad data that a kernel met.
    fn check_status(&mut self, member: usize) -> Result<(), Error> {
        let Some(fault) = self.memory.settle(&self.stream)?.checked_sub(1) else {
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

fn find(ports: &[Port], role: &str, name: &str) -> Result<usize, Error> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| format!("`{}`", port.name)).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        Error::bad_call(format!("the plan has no {role} `{name}`; it has {names}"))
    })
}
