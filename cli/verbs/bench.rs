//! `graphshot bench`

use std::time::{Duration, Instant};

use graphshot::{Engine, ErrorKind, Session, Tensor};
use serde_json::json;

use crate::failure::Outcome;
use crate::print::Align::{Left, Right};
use crate::print::{self, counted, microseconds};
use crate::progress::during;
use crate::source::kernel_count;
use crate::timing::{self, TimingFlags, timed};

/// Enough for a 99th percentile to mean something.
const FEWEST_CALLS: usize = 100;
const FEWEST_TRANSFERS: usize = 3;
const ROUNDS: u32 = 9;

pub fn main(flags: TimingFlags) -> Outcome {
    let (source, loading) = timed(|| flags.load())?;
    let inputs = flags.inputs(&source)?;
    let gpu = flags.gpu()?;
    let (plan, building) = timed(|| source.plan())?;
    let (mut session, preparing) = timed(|| Engine::new(&plan, gpu.clone())?.session())?;
    let ((), first_call) = timed(|| session.set_all(&inputs).and_then(|()| session.run()))?;
    let variant = &plan.variants()[session.variant()?];
    let (inputs, states) = inputs.split_at(variant.inputs.len());
    let (has_state, budget) = (!states.is_empty(), flags.budget());
    let steady = during("measuring", || measure(&mut session, inputs, has_state, budget))?;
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
    budget: Duration,
) -> Outcome<Steady> {
    let replay = timing::warm_up(session)?;
    let replays = timing::replays_within(budget.mul_f64(0.4) / ROUNDS, replay);
    let rounds = (0..ROUNDS).map(|_| Ok(microseconds(session.time_replays(replays)?)));
    let rounds = rounds.collect::<Outcome<_>>()?;
    let cold = session.time_cold_replays(ROUNDS)?.into_iter().map(microseconds).collect();

    let wall = sample(FEWEST_CALLS, budget.mul_f64(0.4), || match session.replay() {
        // So many replays may run off the end of a cache, which the first did not.
        Err(error) if has_state && error.kind() == ErrorKind::BadData => Ok(()),
        outcome => outcome,
    })?;
    let input = sample(FEWEST_TRANSFERS, budget / 10, || session.set_all(inputs))?;
    let output = sample(FEWEST_TRANSFERS, budget / 10, || session.download())?;
    Ok(Steady {
        gpu: percentile(rounds, 50) / f64::from(replays),
        cold: percentile(cold, 50),
        wall_p50: percentile(wall.clone(), 50),
        wall_p99: percentile(wall, 99),
        input: percentile(input, 50),
        output: percentile(output, 50),
    })
}

fn sample(
    fewest: usize,
    budget: Duration,
    mut call: impl FnMut() -> Result<(), graphshot::Error>,
) -> Outcome<Vec<f64>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < fewest || start.elapsed() < budget {
        times.push(microseconds(timed(&mut call)?.1));
    }
    Ok(times)
}

/// By nearest rank.
fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

fn readable(microseconds: f64) -> String {
    if microseconds < 1e4 {
        format!("{microseconds:.1} µs")
    } else {
        format!("{:.1} ms", microseconds / 1e3)
    }
}

#[cfg(test)]
mod tests {
    use super::percentile;

    #[test]
    fn a_percentile_is_the_sample_of_that_rank() {
        let samples: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([50, 99].map(|percent| percentile(samples.clone(), percent)), [100.0, 198.0]);
        assert_eq!(percentile(vec![7.0], 50), 7.0);
    }
}
