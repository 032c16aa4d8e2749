//! What tests and the command need of a session, beyond its stable API.

use std::time::Duration;

use graphshot_ir::Tensor;

use super::{Memory, Replay, Session};
use crate::Error;
use crate::cuda::{Buffer, Stream};

/// As any float it is NaN, and as a signed integer it is -1.
const POISON: u8 = 0xff;
/// Writing so many times the size of the L2 cache leaves nothing else in it.
const FLUSH_FACTOR: usize = 4;

#[doc(hidden)]
impl Session {
    /// Sets every input, runs, and copies out every output. Both are in the plan's order.
    /// If states follow the inputs, their next values follow the outputs.
    pub fn call(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        self.set_all(inputs)?;
        self.run()?;
        let outputs = (0..self.memory.outputs().len()).map(|index| self.output_tensor_at(index));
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
        self.finished = Some(member);
        Ok(())
    }

    /// The GPU's time for `replays` back-to-back replays in all, by device events.
    pub fn time_replays(&mut self, replays: u32) -> Result<Duration, Error> {
        self.rehearse(|Self { stream, memory, replays: all, .. }, member, states| {
            let time = time(stream, &mut all[member], replays)?;
            take_one_step(stream, memory, &mut all[member], states).map(|()| time)
        })
    }

    /// The GPU's time for each of `count` single replays, each after the L2 cache was flushed.
    pub fn time_cold_replays(&mut self, count: u32) -> Result<Vec<Duration>, Error> {
        let device = self.device();
        let filler = Buffer::new(device.context, FLUSH_FACTOR * device.properties().l2_bytes)?;
        self.rehearse(|Self { stream, memory, replays, .. }, member, states| {
            let cold = |_| {
                memory.restore(stream, states)?;
                // It also keeps the GPU busy until the launch is in the queue.
                filler.fill(stream, 0)?;
                stream.time(|queue| replays[member].launch(queue))
            };
            (0..count).map(cold).collect()
        })
    }

    /// For each node, the microseconds that a replay of the graph up to and including it takes:
    /// the median of `rounds` rounds, of `replays` replays each.
    ///
    /// The step from one figure to the next is what a node adds. Events between the kernels would
    /// instead stop them from overlapping, and so time another graph than the one that runs.
    pub fn time_prefixes(&mut self, rounds: u32, replays: u32) -> Result<Vec<f64>, Error> {
        self.rehearse(|session, member, states| {
            let mut times = vec![Vec::new(); session.engine.member(member).graph.nodes.len()];
            // A GPU that slows down for a while then spoils only one of each node's rounds.
            for _ in 0..rounds.max(1) {
                for (last, own) in times.iter_mut().enumerate() {
                    own.push(session.median(
                        member,
                        &vec![member; last + 1],
                        1,
                        replays,
                        states,
                    )?);
                }
            }
            times.iter_mut().for_each(|own| own.sort_by(f64::total_cmp));
            Ok(times.iter().map(|own| own[own.len() / 2]).collect())
        })
    }

    /// The microseconds of a replay that takes each node from the member in `sources`. Those
    /// members must differ in nothing but their kernels and how those are launched.
    pub fn time_mixed(
        &mut self,
        sources: &[usize],
        rounds: u32,
        replays: u32,
    ) -> Result<f64, Error> {
        self.rehearse(|session, member, states| {
            session.median(member, sources, rounds, replays, states)
        })
    }

    fn median(
        &mut self,
        member: usize,
        sources: &[usize],
        rounds: u32,
        replays: u32,
        states: &[Tensor],
    ) -> Result<f64, Error> {
        let mut replay = self.build(member, sources)?;
        let rounds = (0..rounds.max(1)).map(|_| time(&self.stream, &mut replay, replays));
        let mut times: Vec<_> = rounds.collect::<Result<_, _>>()?;
        take_one_step(&self.stream, &mut self.memory, &mut replay, states)?;
        times.sort();
        Ok(times[times.len() / 2].as_secs_f64() * 1e6 / f64::from(replays.max(1)))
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

fn time(stream: &Stream, replay: &mut Replay, count: u32) -> Result<Duration, Error> {
    // One replay goes first, so that the clock starts on a GPU that is already busy.
    stream.with(|queue| replay.launch(queue))?;
    stream.time(|queue| (0..count).try_for_each(|_| replay.launch(queue)))
}
