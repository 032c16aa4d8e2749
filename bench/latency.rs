//! Measures what the runtime adds to a plan's kernels. Give it a plan, or several to compare, such
//! as one model compiled with and without `--no-opt`.
//!
//!     cargo run --release --example latency -- fused.shot unfused.shot

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use cudarc::driver::{CudaContext, sys};
use graphshot::{Device, DeviceTensor, Engine, Pipeline, Plan, Session, SessionOptions, Tensor};
use graphshot_ir::interpret::random_tensor;

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

const CALLS: usize = 2000;

#[derive(Parser)]
struct Arguments {
    #[arg(required = true)]
    plans: Vec<PathBuf>,
    /// How many frames the histogram takes
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(100..))]
    frames: u32,
}

fn main() -> Fallible {
    let Arguments { plans, frames } = Arguments::parse();
    let gpu = Device::new(0).map_err(|error| error.to_string())?;
    for path in plans {
        println!("{} on {}", path.display(), gpu.name());
        measure(&path, &gpu, frames as usize).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn row(what: &str, microseconds: f64) {
    println!("  {what:<44}{microseconds:>10.1} µs");
}

/// Each call's microseconds, in rising order.
fn sample(calls: usize, mut call: impl FnMut(usize) -> Fallible) -> Fallible<Vec<f64>> {
    let mut times = Vec::with_capacity(calls);
    for turn in 0..calls {
        let start = Instant::now();
        call(turn)?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    times.sort_by(f64::total_cmp);
    Ok(times)
}

fn median(call: impl FnMut(usize) -> Fallible) -> Fallible<f64> {
    Ok(sample(CALLS, call)?[CALLS / 2])
}

fn measure(path: &Path, gpu: &Device, frames: usize) -> Fallible {
    let plan = Plan::load(path)?;
    let inputs = plan.inputs().zip(0..).map(|((_, ty), seed)| random_tensor(ty, seed));
    let inputs: Vec<_> = inputs.collect::<Result<_, _>>()?;

    let start = Instant::now();
    let engine = Engine::new(&Plan::load(path)?, gpu.clone())?;
    let mut session = engine.session()?;
    session.call(&inputs)?;
    row("from the file to the first result", start.elapsed().as_secs_f64() * 1e6);

    let kernels = median(|_| Ok(session.replay()?))?;
    let transfer = median(|_| Ok(session.set_all(&inputs)?))?;
    let frame = pipelined(&plan, &engine, &inputs)?;
    row("input transfer", transfer);
    row("a frame through a pipeline of three", frame);
    let compute = session.time_replays(CALLS as u32)?.as_secs_f64() * 1e6 / CALLS as f64;
    println!("    {:.0}% of the slower stage's rate", 100.0 * compute.max(transfer) / frame);

    let mut plain = engine.session_with(&SessionOptions::new().plain_launches())?;
    plain.set_all(&inputs)?;
    row("replay and wait, as plain launches", median(|_| Ok(plain.replay()?))?);
    row("replay and wait, as a graph", kernels);

    overheads(&plan, &mut session, &inputs)?;
    histogram(&sample(frames, |_| Ok(session.run()?))?);
    Ok(())
}

/// The mean time of a frame, from host input to host output.
fn pipelined(plan: &Plan, engine: &Engine, inputs: &[Tensor]) -> Fallible<f64> {
    let mut pipeline = Pipeline::new(engine, 3)?;
    let start = Instant::now();
    for _ in 0..CALLS {
        if pipeline.is_full() {
            pipeline.receive()?;
        }
        pipeline.submit(|session| {
            let mut named = plan.inputs().zip(inputs);
            named.try_for_each(|((name, _), tensor)| session.set_tensor(name, tensor))
        })?;
    }
    while pipeline.receive()?.is_some() {}
    Ok(start.elapsed().as_secs_f64() * 1e6 / CALLS as f64)
}

/// Leaves every input and output bound.
fn overheads(plan: &Plan, session: &mut Session, inputs: &[Tensor]) -> Fallible {
    let gpu = session.device().clone();
    let tensors = || -> Fallible<(Vec<_>, Vec<_>)> {
        let inputs = inputs.iter().map(|tensor| DeviceTensor::from_host(&gpu, tensor));
        let outputs = plan.outputs().map(|(_, ty)| DeviceTensor::zeros(&gpu, ty.clone()));
        Ok((inputs.collect::<Result<_, _>>()?, outputs.collect::<Result<_, _>>()?))
    };
    let sets = [tensors()?, tensors()?];
    let rebound = median(|turn| {
        let (inputs, outputs) = &sets[turn % 2];
        plan.inputs().zip(inputs).try_for_each(|((name, _), x)| session.bind_input(name, x))?;
        plan.outputs().zip(outputs).try_for_each(|((name, _), y)| session.bind_output(name, y))?;
        Ok(session.run()?)
    })?;
    let bound = median(|_| Ok(session.run()?))?;

    let (stream, graph) = (CudaContext::new(0)?.new_stream()?, session.raw_graph()?);
    // SAFETY: the graph and the stream are live, and the session is left alone meanwhile.
    let raw = median(|_| unsafe {
        sys::cuGraphLaunch(graph.cast(), stream.cu_stream()).result()?;
        Ok(sys::cuStreamSynchronize(stream.cu_stream()).result()?)
    })?;
    row("launch and wait, by the driver alone", raw);
    row("  added by `run`, with all bound", bound - raw);
    row("  added by rebinding every input and output", rebound - bound);
    Ok(())
}

fn histogram(times: &[f64]) {
    let (median, p99) = (times[times.len() / 2], times[times.len() * 99 / 100]);
    row(&format!("median of {} frames", times.len()), median);
    row(&format!("p99, {:.2} times the median", p99 / median), p99);
    let mut counted = 0;
    for ratio in [0.95, 1.0, 1.02, 1.05, 1.1, 1.2, 1.5, 2.0, f64::INFINITY] {
        let within = times.partition_point(|&time| time <= ratio * median);
        println!("    up to {ratio:>4.2} times the median {:>8}", within - counted);
        counted = within;
    }
}
