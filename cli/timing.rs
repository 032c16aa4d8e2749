//! What `bench` and `profile` share.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use graphshot::{Device, Error, Tensor};
use graphshot_runtime::Stopwatch;

use crate::budget::{has_room, replays_within};
use crate::failure::Outcome;
use crate::running::RunFlags;
use crate::source::Source;

/// An idle GPU takes about this long to raise its clocks.
const WARM_UP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct TimingFlags {
    /// An .onnx, .gsir or .shot file
    #[arg(value_name = "MODEL|PLAN")]
    path: PathBuf,
    /// About how long to measure for; longer is steadier
    #[arg(long, default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    #[command(flatten)]
    pub run: RunFlags,
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number from 0.001 to 3600")
}

impl TimingFlags {
    pub fn load(&self) -> Outcome<Source> {
        self.run.model.load(&self.path, self.run.device.card())
    }

    pub fn inputs(&self, source: &Source) -> Outcome<Vec<Tensor>> {
        Ok(self.run.inputs.for_source(source)?.tensors)
    }

    pub fn gpu(&self) -> Outcome<Device> {
        self.run.device.gpu("timing needs a GPU; `run`, `verify` and `inspect` work without one")
    }

    /// The time starts to run at this call.
    pub fn deadline(&self) -> Deadline {
        Deadline(Instant::now() + self.seconds)
    }
}

/// Each phase takes a share of the time that is left, so one that overruns shortens the others.
#[derive(Clone, Copy)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn share(self, share: f64) -> Duration {
        self.0.saturating_duration_since(Instant::now()).mul_f64(share)
    }
}

/// Counts the turns of a loop while they fit in the time `allowed`. There is at least one.
pub fn turns(allowed: Duration) -> impl Iterator<Item = u32> {
    let start = Instant::now();
    (0..u32::MAX).take_while(move |&done| has_room(allowed, start.elapsed(), done))
}

pub fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, Duration), E> {
    let start = Instant::now();
    work().map(|value| (value, start.elapsed()))
}

/// Keeps the GPU busy for a while, and returns about how long a replay takes.
pub fn warm_up(stopwatch: &mut Stopwatch, deadline: Deadline) -> Result<Duration, Error> {
    let first = stopwatch.replays(1)?;
    match replays_within(WARM_UP.min(deadline.share(0.2)), first) {
        1 => Ok(first),
        replays => Ok(stopwatch.replays(replays)? / replays),
    }
}

/// By nearest rank.
pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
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
