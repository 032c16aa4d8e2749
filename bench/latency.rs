//! Measures what the runtime adds to a plan's kernels. `streams.sh` runs all of it.
//!
//!     cargo run --release --example latency -- replay fused.shot unfused.shot

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use cudarc::driver::{CudaContext, sys};
use graphshot::{Device, DeviceTensor, Engine, Pipeline, Plan, Session, SessionOptions, Tensor};
use graphshot_ir::interpret::random_tensor;
use graphshot_ir::with_element;

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

const CALLS: usize = 1000;
const FRAMES: usize = 100_000;
/// Ways that are compared take turns so often, so that a drift in the clocks reaches them alike.
const ROUNDS: usize = 9;

#[derive(Parser)]
struct Arguments {
    figure: Figure,
    #[arg(required = true)]
    plans: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Figure {
    /// From the file to the first result. Only the first plan meets a fresh process
    Start,
    /// A replay as plain launches, and as a graph
    Replay,
    /// What a session adds to the driver's own launch and wait
    Overhead,
    /// Frames from the host through a pipeline, against its slower stage
    Pipeline,
    /// The spread of 100,000 frames, each from the host and back
    Frames,
}

fn main() -> Fallible {
    let Arguments { figure, plans } = Arguments::parse();
    let gpu = Device::new(0).map_err(|error| error.to_string())?;
    for path in plans {
        println!("{} on {}", path.display(), gpu.name());
        measure(figure, &path, &gpu).map_err(|error| error.to_string())?;
    }
    Ok(())
}

/// A plan on the GPU, with inputs for it.
struct Subject {
    plan: Plan,
    engine: Engine,
    inputs: Vec<Tensor>,
}

fn measure(figure: Figure, path: &Path, gpu: &Device) -> Fallible {
    let (plan, reading) = timed(|| Ok(Plan::load(path)?))?;
    let (engine, loading) = timed(|| Ok(Engine::new(&plan, gpu.clone())?))?;
    let inputs = plan.inputs().zip(0..).map(|((_, ty), seed)| random_tensor(ty, seed));
    let subject = Subject { inputs: inputs.collect::<Result<_, _>>()?, plan, engine };
    match figure {
        Figure::Start => subject.start(reading, loading),
        Figure::Replay => subject.replay(),
        Figure::Overhead => subject.overhead(),
        Figure::Pipeline => subject.pipeline(),
        Figure::Frames => subject.frames(),
    }
}

fn row(what: &str, microseconds: f64) {
    println!("  {what:<56}{microseconds:>10.1} µs");
}

/// The result, and the microseconds that it took.
fn timed<T>(work: impl FnOnce() -> Fallible<T>) -> Fallible<(T, f64)> {
    let start = Instant::now();
    work().map(|result| (result, start.elapsed().as_secs_f64() * 1e6))
}

/// Each call's microseconds, in rising order.
fn sample(calls: usize, mut call: impl FnMut(usize) -> Fallible) -> Fallible<Vec<f64>> {
    let mut times = Vec::with_capacity(calls);
    for turn in 0..calls {
        times.push(timed(|| call(turn))?.1);
    }
    times.sort_by(f64::total_cmp);
    Ok(times)
}

fn median(calls: usize, call: impl FnMut(usize) -> Fallible) -> Fallible<f64> {
    Ok(sample(calls, call)?[calls / 2])
}

/// Each figure's median over the rounds.
fn medians<const N: usize>(round: impl FnMut(usize) -> Fallible<[f64; N]>) -> Fallible<[f64; N]> {
    let mut rounds: Vec<_> = (0..ROUNDS).map(round).collect::<Fallible<_>>()?;
    Ok(std::array::from_fn(|figure| {
        rounds.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
        rounds[ROUNDS / 2][figure]
    }))
}

fn gpu_time(session: &mut Session, replays: usize) -> Fallible<f64> {
    Ok(session.time_replays(replays as u32)?.as_secs_f64() * 1e6 / replays as f64)
}

impl Subject {
    fn session(&self, options: &SessionOptions) -> Fallible<Session> {
        let mut session = self.engine.session_with(options)?;
        session.set_all(&self.inputs)?;
        Ok(session)
    }

    fn named_inputs(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.plan.inputs().map(|(name, _)| name).zip(&self.inputs)
    }

    fn start(&self, reading: f64, loading: f64) -> Fallible {
        let (mut session, building) = timed(|| Ok(self.engine.session()?))?;
        let (_, first) = timed(|| Ok(session.call(&self.inputs)?))?;
        row("reading and checking the file", reading);
        row("loading kernels and weights", loading);
        row("making a session", building);
        row("the first call", first);
        row("from the file to the first result", reading + loading + building + first);
        row("a later call", median(CALLS / 10, |_| Ok(session.call(&self.inputs).map(drop)?))?);
        Ok(())
    }

    fn replay(&self) -> Fallible {
        let variant = &self.plan.variants()[0];
        println!("  {} nodes, {} bytes of arena", variant.graph.nodes.len(), variant.arena_bytes);
        let plain = SessionOptions::new().plain_launches();
        for (way, options) in [("plain launches", plain), ("a graph", SessionOptions::new())] {
            let mut session = self.session(&options)?;
            row(&format!("{way}, launch and wait"), median(CALLS / 5, |_| Ok(session.replay()?))?);
            row(&format!("{way}, back to back"), gpu_time(&mut session, CALLS / 5)?);
        }
        Ok(())
    }

    fn overhead(&self) -> Fallible {
        let (gpu, mut session) = (self.engine.device(), self.engine.session()?);
        let tensors = || -> Fallible<(Vec<_>, Vec<_>)> {
            let inputs = self.inputs.iter().map(|tensor| DeviceTensor::from_host(gpu, tensor));
            let outputs = self.plan.outputs().map(|(_, ty)| DeviceTensor::zeros(gpu, ty.clone()));
            Ok((inputs.collect::<Result<_, _>>()?, outputs.collect::<Result<_, _>>()?))
        };
        let (sets, stream) = ([tensors()?, tensors()?], CudaContext::new(0)?.new_stream()?);
        let figures = medians(|_| {
            let rebound = median(CALLS, |turn| {
                let (inputs, outputs) = &sets[turn % 2];
                for ((name, _), tensor) in self.plan.inputs().zip(inputs) {
                    session.bind_input(name, tensor)?;
                }
                for ((name, _), tensor) in self.plan.outputs().zip(outputs) {
                    session.bind_output(name, tensor)?;
                }
                Ok(session.run()?)
            })?;
            let bound = median(CALLS, |_| Ok(session.run()?))?;
            let graph = session.raw_graph()?;
            // SAFETY: the graph and the stream are live, and the session is left alone meanwhile.
            let raw = median(CALLS, |_| unsafe {
                sys::cuGraphLaunch(graph.cast(), stream.cu_stream()).result()?;
                Ok(sys::cuStreamSynchronize(stream.cu_stream()).result()?)
            })?;
            Ok([raw, bound - raw, rebound - bound])
        })?;
        let rows = [
            "launch and wait, by the driver alone",
            "added by `run`, with all bound",
            "added by rebinding every input and output",
        ];
        rows.into_iter().zip(figures).for_each(|(what, figure)| row(what, figure));
        Ok(())
    }

    fn copy(&self, session: &mut Session) -> Result<(), graphshot::Error> {
        self.named_inputs().try_for_each(|(name, tensor)| session.set_tensor(name, tensor))
    }

    /// Has a session send its inputs again, as if a producer had written them where they lie.
    fn resend(&self, session: &mut Session) -> Result<(), graphshot::Error> {
        self.named_inputs().try_for_each(|(name, tensor)| {
            with_element!(tensor.dtype(), T => session.input_mut::<T>(name, tensor.shape()).map(drop))
        })
    }

    fn pipeline(&self) -> Fallible {
        let compute = gpu_time(&mut self.session(&SessionOptions::new())?, CALLS)?;
        let bytes = self.inputs.iter().map(|tensor| tensor.ty().bytes()).sum();
        row("kernels alone, back to back", compute);
        for depth in [3, 4] {
            println!("  a pipeline of {depth}");
            let mut pipeline = Pipeline::new(&self.engine, depth)?;
            for (is_copied, way) in [(true, "ordinary"), (false, "page-locked")] {
                let round = |_| {
                    let (frame, filling) = self.play(&mut pipeline, is_copied)?;
                    Ok([raw_transfer(bytes, !is_copied)?, frame, filling])
                };
                let [transfer, frame, filling] = medians(round)?;
                let share = 100.0 * compute.max(transfer) / frame;
                row(&format!("transfers alone from {way} memory, by the driver"), transfer);
                row(&format!("  a frame, at {share:.0}% of the slower one's rate"), frame);
                row("  of which the caller sets the inputs", filling);
            }
        }
        Ok(())
    }

    /// The mean microseconds of a frame, and of setting its inputs.
    fn play(&self, pipeline: &mut Pipeline, is_copied: bool) -> Fallible<(f64, f64)> {
        let mut filling = Duration::ZERO;
        let mut fill = |session: &mut Session| {
            let start = Instant::now();
            let outcome = if is_copied { self.copy(session) } else { self.resend(session) };
            filling += start.elapsed();
            outcome
        };
        let ((), all) = timed(|| {
            for _ in 0..CALLS {
                if pipeline.is_full() {
                    pipeline.receive()?;
                }
                pipeline.submit(&mut fill)?;
            }
            while pipeline.receive()?.is_some() {}
            Ok(())
        })?;
        Ok((all / CALLS as f64, filling.as_secs_f64() * 1e6 / CALLS as f64))
    }

    fn frames(&self) -> Fallible {
        let names = self.plan.inputs().chain(self.plan.outputs()).map(|(name, _)| name);
        let mut session =
            self.session(&names.fold(SessionOptions::new(), |o, name| o.copy_in_graph(name)))?;
        session.warm_up()?;
        let times = sample(FRAMES, |_| Ok(session.run()?))?;
        let (median, p99) = (times[FRAMES / 2], times[FRAMES * 99 / 100]);
        row(&format!("the median of {FRAMES} frames"), median);
        row(&format!("p99, {:.2} times the median", p99 / median), p99);
        row("the slowest", times[FRAMES - 1]);
        let mut counted = 0;
        for ratio in [0.98, 1.0, 1.02, 1.05, 1.1, 1.2, 1.5, 2.0, f64::INFINITY] {
            let within = times.partition_point(|&time| time <= ratio * median);
            println!("    up to {ratio:>4.2} times the median {:>8}", within - counted);
            counted = within;
        }
        Ok(())
    }
}

/// The microseconds for the driver to send so many bytes, one transfer after another.
fn raw_transfer(bytes: usize, is_locked: bool) -> Fallible<f64> {
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let (mut host, mut device) = (std::ptr::null_mut(), 0);
    let ordinary = vec![1u8; bytes];
    // SAFETY: the buffers have that size, and are freed once the stream is idle.
    unsafe {
        sys::cuMemHostAlloc(&mut host, bytes.max(1), 0).result()?;
        sys::cuMemAlloc_v2(&mut device, bytes.max(1)).result()?;
        let from = if is_locked { host.cast_const() } else { ordinary.as_ptr().cast() };
        let ((), all) = timed(|| {
            for _ in 0..CALLS {
                sys::cuMemcpyHtoDAsync_v2(device, from, bytes, stream.cu_stream()).result()?;
            }
            Ok(stream.synchronize()?)
        })?;
        sys::cuMemFree_v2(device).result()?;
        sys::cuMemFreeHost(host).result()?;
        Ok(all / CALLS as f64)
    }
}
