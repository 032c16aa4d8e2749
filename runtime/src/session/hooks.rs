//! What tests and the command need of a session, beyond its stable API.

use std::time::Duration;

use graphshot_ir::Tensor;

use super::replay::excerpt;
use super::{Memory, Replay, Session};
use crate::Error;
use crate::cuda::{Buffer, Stream};

/// As any float it is NaN, and as a signed integer it is -1.
const POISON: u8 = 0xff;
/// Writing so many times the size of the L2 cache leaves nothing else in it.
const FLUSH_FACTOR: usize = 4;

/// So many passes over a body hide the launch of their graph.
const PASSES: u32 = 32;

#[doc(hidden)]
impl Session {
    /// Sets every input, runs, and copies out every output. Both are in the plan's order.
    /// If states follow the inputs, their next values follow the outputs.
    pub fn call(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        self.set_all(inputs)?;
        self.run()?;
        let outputs = (0..self.shapes.len()).map(|index| self.output_tensor_at(index));
        outputs.chain((0..inputs.len() - self.given.len()).map(|i| self.state_at(i))).collect()
    }

    /// Sets every input and perhaps every state, in the plan's order, and waits until they are on the GPU.
    pub fn set_all(&mut self, inputs: &[Tensor]) -> Result<(), Error> {
        let (expected, found) = (self.given.len(), inputs.len());
        if found != expected && found != expected + self.memory.states.len() {
            return Err(Error::bad_call(format!("the plan takes {expected} inputs, not {found}")));
        }
        for (index, tensor) in inputs.iter().enumerate() {
            match index.checked_sub(expected) {
                None => self.set_tensor_at(index, tensor)?,
                Some(state) => self.set_state_at(state, tensor)?,
            }
        }
        self.stream.wait()
    }

    /// Which of the plan's variants the inputs select.
    pub fn variant(&mut self) -> Result<usize, Error> {
        let member = self.member()?;
        Ok(self.engine.0.variants[member])
    }

    /// Overwrites the arena and the outputs, so that a stale or missing value shows in the next run.
    pub fn poison(&mut self) -> Result<(), Error> {
        for output in self.memory.outputs() {
            output.own.device.fill(&self.stream, POISON)?;
        }
        self.memory.arena.buffers().try_for_each(|buffer| buffer.fill(&self.stream, POISON))
    }

    /// The arena, as the last run left it.
    pub fn read_arena(&mut self) -> Result<Vec<u8>, Error> {
        let member = self.member()?;
        self.memory.arena.read(&self.stream, self.engine.member(member).arena_bytes)
    }

    /// Launches the graph and waits for it. The outputs stay on the GPU.
    pub fn replay(&mut self) -> Result<(), Error> {
        let member = self.start(None)?;
        self.launched = None;
        self.check_status(member)
    }

    /// Brings the outputs of the last [`replay`](Self::replay) to the host.
    pub fn download(&mut self) -> Result<(), Error> {
        let member = self.member()?;
        self.start_downloads()?;
        self.stream.wait()?;
        self.finish(member)
    }

    /// The GPU's time for `replays` back-to-back replays in all, by device events.
    pub fn time_replays(&mut self, replays: u32) -> Result<Duration, Error> {
        self.with_stopwatch(|stopwatch| stopwatch.replays(replays))
    }

    /// Lets `work` time replays, and then puts the state back. A large state takes long to save,
    /// so all of a measurement goes in one call.
    pub fn with_stopwatch<T>(
        &mut self,
        work: impl FnOnce(&mut Stopwatch) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.rehearse(|session, member, states| {
            let result = work(&mut Stopwatch { session, member, states, filler: None })?;
            let Self { stream, memory, replays, .. } = session;
            take_one_step(stream, memory, &mut replays[member], states).map(|()| result)
        })
    }

    /// The microseconds of a replay that takes each node from the member in `sources`. Those
    /// members must differ in nothing but their kernels and how those are launched, or else be all one.
    pub fn time_mixed(
        &mut self,
        sources: &[usize],
        rounds: u32,
        replays: u32,
    ) -> Result<f64, Error> {
        self.rehearse(|session, member, states| {
            let mut replay = session.build(sources.first().copied().unwrap_or(member), sources)?;
            let Self { stream, memory, .. } = session;
            let rounds = (0..rounds.max(1)).map(|_| time(stream, &mut replay, replays, true));
            let mut times: Vec<_> = rounds.collect::<Result<_, _>>()?;
            take_one_step(stream, memory, &mut replay, states)?;
            times.sort();
            Ok(times[times.len() / 2].as_secs_f64() * 1e6 / f64::from(replays.max(1)))
        })
    }
}

/// Times a session's replays by device events. They advance its state until that is restored.
#[doc(hidden)]
pub struct Stopwatch<'a> {
    session: &'a mut Session,
    member: usize,
    states: &'a [Tensor],
    /// What flushes the L2 cache.
    filler: Option<Buffer>,
}

impl Stopwatch<'_> {
    /// The time of `count` back-to-back replays in all, which follow one that is not timed.
    pub fn replays(&mut self, count: u32) -> Result<Duration, Error> {
        time(&self.session.stream, &mut self.session.replays[self.member], count, true)
    }

    /// The time of `count` replays of a new graph that has only the first `nodes` nodes.
    pub fn prefix(&mut self, nodes: usize, count: u32, leads_in: bool) -> Result<Duration, Error> {
        let mut replay = self.session.build(self.member, &vec![self.member; nodes])?;
        time(&self.session.stream, &mut replay, count, leads_in)
    }

    /// For each of the `counts`, the time of one pass over so many first nodes of a body, from where
    /// a replay enters it. `path` leads there, by the number of each node and of its body.
    pub fn passes(
        &mut self,
        path: &[(usize, usize)],
        counts: &[usize],
    ) -> Result<Vec<Duration>, Error> {
        let Session { engine, stream, memory, .. } = &mut *self.session;
        let spare = Buffer::new(engine.device().context, size_of::<u32>())?;
        let (mut nodes, mut entries) = (&engine.member(self.member).graph.nodes, Vec::new());
        for &(node, body) in path {
            entries.extend(
                (node > 0)
                    .then(|| excerpt(engine, &nodes[..node], 1, memory, spare.address()))
                    .transpose()?,
            );
            nodes = &nodes[node].work.bodies()[body].nodes;
        }
        let time = |&count: &usize| {
            let passes =
                excerpt(engine, &nodes[..count], PASSES as usize, memory, spare.address())?;
            stream.with(|queue| passes.upload(queue))?;
            memory.restore(stream, self.states)?;
            stream.with(|queue| entries.iter().try_for_each(|entry| entry.launch(queue)))?;
            let time = stream.time(|queue| passes.launch(queue))?;
            // Part of a body may make bad data of good.
            memory.status.take(stream).map(|_| time / PASSES)
        };
        counts.iter().map(time).collect()
    }

    /// The time of one replay from the restored state, after the L2 cache was flushed.
    pub fn cold_replay(&mut self) -> Result<Duration, Error> {
        self.restore_state()?;
        let device = self.session.device();
        let filler = match self.filler.take() {
            Some(filler) => filler,
            None => Buffer::new(device.context, FLUSH_FACTOR * device.properties().l2_bytes)?,
        };
        // It also keeps the GPU busy until the launch is in the queue.
        self.filler.insert(filler).fill(&self.session.stream, 0)?;
        time(&self.session.stream, &mut self.session.replays[self.member], 1, false)
    }

    pub fn restore_state(&mut self) -> Result<(), Error> {
        self.session.memory.restore(&self.session.stream, self.states)
    }
}

/// Leaves the outputs and the status of a single replay from `states`. Many in a row lead elsewhere,
/// and may well run off the end of a cache.
fn take_one_step(
    stream: &Stream,
    memory: &mut Memory,
    replay: &mut Replay,
    states: &[Tensor],
) -> Result<(), Error> {
    if states.is_empty() {
        return Ok(());
    }
    memory.status.take(stream)?;
    memory.restore(stream, states)?;
    stream.with(|queue| replay.launch(queue))?;
    memory.restore(stream, states)
}

/// If it `leads_in`, one replay goes first, so that the clock starts on a GPU that is already busy.
fn time(
    stream: &Stream,
    replay: &mut Replay,
    count: u32,
    leads_in: bool,
) -> Result<Duration, Error> {
    if leads_in {
        stream.with(|queue| replay.launch(queue))?;
    }
    stream.time(|queue| (0..count).try_for_each(|_| replay.launch(queue)))
}
