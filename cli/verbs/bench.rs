//! `graphshot bench`

use std::time::Duration;

use graphshot::{Error, ErrorKind, Session, Tensor};
use graphshot_runtime::Stopwatch;
use serde_json::json;

use crate::budget::replays_within;
use crate::device::engine;
use crate::failure::Outcome;
use crate::print::Align::{Left, Right};
use crate::print::{self, counted, microseconds};
use crate::progress::during;
use crate::source::kernel_count;
use crate::timing::{self, Deadline, TimingFlags, percentile, timed, turns};

const MOST_ROUNDS: usize = 9;

pub fn main(flags: TimingFlags) -> Outcome {
    let (source, loading) = timed(|| flags.load())?;
    let inputs = flags.inputs(&source)?;
    let gpu = flags.gpu()?;
    let (plan, building) = timed(|| source.plan())?;
    let (mut session, preparing) = timed(|| Outcome::Ok(engine(&plan, gpu.clone())?.session()?))?;
    let ((), first_call) = timed(|| session.set_all(&inputs).and_then(|()| session.run()))?;
    let variant = &plan.variants()[session.variant()?];
    let (inputs, states) = inputs.split_at(variant.given_inputs().len());
    let (has_state, deadline) = (!states.is_empty(), flags.deadline());
    let steady = during("measuring", || measure(&mut session, inputs, has_state, deadline))?;
    let compiling = loading + building;

    let figures = [
        ("plan_us", "plan", microseconds(compiling), "compiling the model, or reading the file"),
        ("prepare_us", "preparation", microseconds(preparing), "kernels, weights and graph"),
        ("first_call_us", "first call", microseconds(first_call), "with both transfers"),
        ("gpu_us", "replay", steady.gpu, "on the GPU, back to back"),
        ("cold_us", "replay, cold", steady.cold, "on the GPU, after flushing the L2 cache"),
        ("wall_p50_us", "replay, median", steady.wall_p50, "launch and wait, by the host's clock"),
        ("wall_p99_us", "replay, p99", steady.wall_p99, ""),
        ("input_us", "input transfer", steady.input, "from ordinary host memory"),
        ("output_us", "output transfer", steady.output, ""),
    ];
    let kernels = kernel_count(variant);
    if flags.run.json {
        let mut report = json!({
            "device": gpu.name(),
            "target": variant.target,
            "kernel_nodes": kernels,
            "arena_bytes": variant.arena_bytes,
        });
        figures.iter().for_each(|&(key, _, figure, _)| report[key] = figure.into());
        return print::json(report);
    }
    let kernels = counted(kernels, "kernel");
    print::result(format_args!("{} ({}), {kernels}", gpu.name(), variant.target))?;
    let rows = figures.map(|(_, name, figure, note)| [name.into(), readable(figure), note.into()]);
    print::table([Left, Right, Left], &rows)
}

/// In microseconds.
struct Steady {
    gpu: f64,
    cold: f64,
    wall_p50: f64,
    wall_p99: f64,
    input: f64,
    output: f64,
}

fn measure(
    session: &mut Session,
    inputs: &[Tensor],
    has_state: bool,
    deadline: Deadline,
) -> Result<Steady, Error> {
    let (gpu, cold) = session.with_stopwatch(|stopwatch| {
        let gpu = back_to_back(stopwatch, deadline)?;
        let colds = turns(deadline.share(0.4)).take(MOST_ROUNDS);
        let colds = colds.map(|_| stopwatch.cold_replay().map(microseconds));
        Ok((gpu, percentile(colds.collect::<Result<_, _>>()?, 50)))
    })?;
    let wall = wall_times(deadline.share(0.7), || match session.replay() {
        // So many replays may run off the end of a cache, which the first did not.
        Err(error) if has_state && error.kind() == ErrorKind::BadData => Ok(()),
        outcome => outcome,
    })?;
    let input = wall_times(deadline.share(0.5), || session.set_all(inputs))?;
    let output = wall_times(deadline.share(1.0), || session.download())?;
    Ok(Steady {
        gpu,
        cold,
        wall_p50: percentile(wall.clone(), 50),
        wall_p99: percentile(wall, 99),
        input: percentile(input, 50),
        output: percentile(output, 50),
    })
}

/// The microseconds of a replay, as the median of the rounds.
fn back_to_back(stopwatch: &mut Stopwatch, deadline: Deadline) -> Result<f64, Error> {
    let replay = timing::warm_up(stopwatch, deadline)?;
    let allowed = deadline.share(0.5);
    if allowed < 2 * replay {
        return Ok(microseconds(replay));
    }
    // One round's time is kept spare, so that the last is not lost to a small delay.
    let replays = replays_within(allowed / (MOST_ROUNDS as u32 + 1), replay);
    let rounds = turns(allowed).take(MOST_ROUNDS).map(|_| {
        stopwatch.restore_state()?;
        stopwatch.replays(replays).map(microseconds)
    });
    Ok(percentile(rounds.collect::<Result<_, _>>()?, 50) / f64::from(replays))
}

fn wall_times(
    allowed: Duration,
    mut call: impl FnMut() -> Result<(), Error>,
) -> Result<Vec<f64>, Error> {
    turns(allowed).map(|_| Ok(microseconds(timed(&mut call)?.1))).collect()
}

fn readable(microseconds: f64) -> String {
    if microseconds < 1e4 {
        format!("{microseconds:.1} µs")
    } else {
        format!("{:.1} ms", microseconds / 1e3)
    }
}
