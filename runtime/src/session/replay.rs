//! The work of one member of the family, kept in step with the session's bindings.

use std::collections::BTreeSet;

use super::memory::Memory;
use super::options::{Launching, SessionOptions};
use super::outline::{Job, Task, outline};
use crate::cuda::{
    Buffer, Conditional, Event, Executable, Graph, KernelCall, Operation, Parameter, Place,
    PlainLauncher, Queue, Transfer, Unheeded, encode_tensor_map,
};
use crate::format::{Argument, Edge, Node, Space, Work};
use crate::{Engine, Error};

pub struct Replay {
    engine: Engine,
    member: usize,
    steps: Vec<Step>,
    /// None with plain launches, or with nothing to do.
    pub executable: Option<Executable>,
    plain: PlainLauncher,
    /// What the kernels of a child graph set in place of their loops' conditions.
    spare_word: Option<Buffer>,
    /// The memory's revision that the steps agree with.
    revision: u64,
}

struct Step {
    task: Task<Event>,
    operation: Operation,
}

impl Replay {
    /// Of the member's first nodes, each as the member in `sources` launches it. Only a replay
    /// whose sources are all the member itself can be refreshed.
    pub fn new(
        engine: &Engine,
        member: usize,
        sources: &[usize],
        options: &SessionOptions,
        memory: &Memory,
    ) -> Result<Self, Error> {
        let nodes = &engine.member(member).graph.nodes[..sources.len()];
        let steps = outline(nodes, &options.wiring(engine)?).into_iter().map(|mut task| {
            task.after.iter_mut().for_each(|edge| edge.programmatic &= !options.plain_edges);
            let member = if let Job::Node(index) = task.job { sources[index] } else { member };
            let mut step = Step { operation: blank(engine, member, &task.job, options), task };
            step.fill(engine, member, memory).map(|()| step)
        });
        let mut replay = Self {
            steps: steps.collect::<Result<_, _>>()?,
            engine: engine.clone(),
            member,
            executable: None,
            plain: PlainLauncher::default(),
            spare_word: None,
            revision: memory.revision,
        };
        if options.launching == Launching::Plain {
            for step in &replay.steps {
                replay.plain.prepare(engine.device().context, &step.operation)?;
            }
        } else if !replay.steps.is_empty() {
            let for_device = options.launching == Launching::DeviceGraph;
            replay.executable = Some(replay.graph(Unheeded::default())?.instantiate(for_device)?);
        }
        Ok(replay)
    }

    /// A graph that can be another's child, since its loops are written out. They must be counted.
    pub fn child(&mut self) -> Result<Graph, Error> {
        let nodes = self.engine.member(self.member).graph.all_nodes();
        let conditions = BTreeSet::from_iter(nodes.filter_map(|node| node.work.condition()));
        if !conditions.is_empty() && self.spare_word.is_none() {
            self.spare_word = Some(Buffer::new(self.engine.device().context, size_of::<u32>())?);
        }
        let word = self.spare_word.as_ref().map_or(0, Buffer::address);
        self.graph(Unheeded { conditions, word })
    }

    /// A new graph of the steps as they stand.
    fn graph(&mut self, unheeded: Unheeded) -> Result<Graph, Error> {
        let mut graph = Graph::new(self.engine.device().context)?.ignoring(unheeded);
        for step in &mut self.steps {
            let added = graph.add(&mut step.operation, &step.task.after);
            added.map_err(|error| step.blame(&self.engine, self.member, error))?;
        }
        Ok(graph)
    }

    /// Updates the steps whose ports have changed. It neither allocates nor instantiates.
    pub fn refresh(&mut self, memory: &Memory) -> Result<(), Error> {
        if self.revision == memory.revision {
            return Ok(());
        }
        for (index, step) in self.steps.iter_mut().enumerate() {
            if step.task.ports.iter().any(|&port| memory.revision_of(port) > self.revision) {
                step.fill(&self.engine, self.member, memory)?;
                if let Some(executable) = &mut self.executable {
                    executable.update(index, &mut step.operation)?;
                }
            }
        }
        self.revision = memory.revision;
        Ok(())
    }

    pub fn launch(&mut self, queue: Queue) -> Result<(), Error> {
        let _weights = self.engine.hold_weights();
        match &self.executable {
            Some(executable) => executable.launch(queue),
            None => self.steps.iter_mut().try_for_each(|step| {
                let added = self.plain.launch(queue, &mut step.operation);
                added.map_err(|error| step.blame(&self.engine, self.member, error))
            }),
        }
    }
}

/// A graph of some passes over the first nodes of a graph or a body, for timing. With several passes
/// it leaves out loops and branches. A condition that steers none of its nodes is set at `word`.
pub fn excerpt(
    engine: &Engine,
    nodes: &[Node],
    passes: usize,
    memory: &Memory,
    word: u64,
) -> Result<Executable, Error> {
    let is_kept = |node: &&Node| passes == 1 || node.work.condition().is_none();
    let mut conditions = BTreeSet::from_iter(nodes.iter().flat_map(Node::conditions_set));
    conditions.retain(|&set| nodes.iter().filter(is_kept).all(|x| x.work.condition() != Some(set)));
    let mut graph = Graph::new(engine.device().context)?.ignoring(Unheeded { conditions, word });

    let edges = || nodes.iter().flat_map(|node| &node.after);
    let overlaps = edges().any(|edge| edge.programmatic);
    let can_overlap = |index: usize| overlaps && matches!(nodes[index].work, Work::Kernel(_));
    let lasts = Vec::from_iter((0..nodes.len()).filter(|&x| edges().all(|edge| edge.node != x)));
    for start in (0..passes).map(|pass| pass * nodes.len()) {
        for (index, node) in nodes.iter().enumerate() {
            let mut operation = match is_kept(&node) {
                true => blank_work(engine, &node.work, &SessionOptions::new()),
                false => NO_COPY,
            };
            fill(&mut operation, &node.work, engine, memory)?;
            let within = |edge: &Edge| Edge { node: start + edge.node, ..*edge };
            let across = |&last: &usize| Edge {
                node: start - nodes.len() + last,
                programmatic: can_overlap(last) && can_overlap(index),
            };
            let after = match node.after.is_empty() && start > 0 {
                true => Vec::from_iter(lasts.iter().map(across)),
                false => Vec::from_iter(node.after.iter().map(within)),
            };
            graph.add(&mut operation, &after)?;
        }
    }
    graph.instantiate(false)
}

/// A job's operation, with no addresses yet.
fn blank(engine: &Engine, member: usize, job: &Job<Event>, options: &SessionOptions) -> Operation {
    match job {
        Job::Wait(event) => Operation::Wait(event.clone()),
        Job::Signal(event) => Operation::Record(event.clone()),
        Job::Node(index) => {
            blank_work(engine, &engine.member(member).graph.nodes[*index].work, options)
        }
        Job::Transfer(_) => NO_COPY,
    }
}

const NO_COPY: Operation =
    Operation::Copy(Transfer { from: Place::Device(0), to: Place::Device(0), bytes: 0 });

fn blank_work(engine: &Engine, work: &Work, options: &SessionOptions) -> Operation {
    let step = |node: &Node| {
        let mut after = node.after.clone();
        after.iter_mut().for_each(|edge| edge.programmatic &= !options.plain_edges);
        (blank_work(engine, &node.work, options), after)
    };
    match work {
        Work::Kernel(launch) => {
            let (kernel, gpu) = (&engine.0.kernels[&launch.module], engine.device().properties());
            Operation::Kernel(KernelCall::new(kernel, launch, gpu.multiprocessors))
        }
        Work::Copy { .. } => NO_COPY,
        &(Work::While { condition, .. } | Work::If { condition, .. }) => {
            let bodies = work.bodies().iter().map(|body| body.nodes.iter().map(step).collect());
            let runs = if let Work::While { runs, .. } = *work { runs } else { None };
            Operation::Conditional(Conditional { condition, runs, bodies: bodies.collect() })
        }
    }
}

/// Gives the operation that was made for `work` its addresses.
fn fill(
    operation: &mut Operation,
    work: &Work,
    engine: &Engine,
    memory: &Memory,
) -> Result<(), Error> {
    let resolve = |address| memory.resolve(engine, address);
    let parameter = |argument: &Argument| match argument {
        Argument::Pointer(address) => Ok(Parameter::word(resolve(*address))),
        Argument::Scalar(input) => Ok(Parameter::word(memory.slot(Space::Input(*input)).scalar)),
        // The graph or the launcher knows these.
        Argument::Condition(_) => Ok(Parameter::word(0)),
        Argument::TensorMap(map) => encode_tensor_map(engine.device(), map, resolve(map.base)),
    };
    match (work, operation) {
        (Work::Kernel(launch), Operation::Kernel(call)) => {
            let mut pairs = call.parameters.iter_mut().zip(&launch.arguments);
            pairs.try_for_each(|(to, from)| parameter(from).map(|value| *to = value))
        }
        (&Work::Copy { from, to, bytes }, Operation::Copy(transfer)) => {
            let (from, to) = (Place::Device(resolve(from)), Place::Device(resolve(to)));
            *transfer = Transfer { from, to, bytes };
            Ok(())
        }
        (_, Operation::Conditional(Conditional { bodies, .. })) => {
            let nodes = work.bodies().iter().flat_map(|body| &body.nodes);
            let mut pairs = bodies.iter_mut().flatten().zip(nodes);
            pairs.try_for_each(|((inner, _), node)| fill(inner, &node.work, engine, memory))
        }
        _ => Ok(()),
    }
}

impl Step {
    fn fill(&mut self, engine: &Engine, member: usize, memory: &Memory) -> Result<(), Error> {
        match (&self.task.job, &mut self.operation) {
            (&Job::Node(index), operation) => {
                let filled =
                    fill(operation, &engine.member(member).graph.nodes[index].work, engine, memory);
                return filled.map_err(|error| self.blame(engine, member, error));
            }
            (&Job::Transfer(port), Operation::Copy(transfer)) => {
                *transfer = memory.transfer(engine.member(member), port);
            }
            _ => {}
        }
        Ok(())
    }

    fn blame(&self, engine: &Engine, member: usize, error: Error) -> Error {
        let Job::Node(index) = self.task.job else { return error };
        error.within(&format!("node {index} ({})", engine.member(member).graph.nodes[index].label))
    }
}
