//! What `bench` and `profile` share.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use graphshot::{Device, Session, Tensor};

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
        self.run.model.load(&self.path, self.run.device.arch())
    }

    pub fn inputs(&self, source: &Source) -> Outcome<Vec<Tensor>> {
        Ok(self.run.inputs.for_source(source)?.tensors)
    }

    pub fn gpu(&self) -> Outcome<Device> {
        self.run.device.gpu("timing needs a GPU; `run`, `verify` and `inspect` work without one")
    }

    pub fn budget(&self) -> Duration {
        self.seconds
    }
}

pub fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, Duration), E> {
    let start = Instant::now();
    work().map(|value| (value, start.elapsed()))
}

/// Keeps the GPU busy for a while, and returns about how long a replay takes.
pub fn warm_up(session: &mut Session) -> Outcome<Duration> {
    let replays = replays_within(WARM_UP, session.time_replays(1)?);
    Ok(session.time_replays(replays)? / replays)
}

/// At least two, so that one replay's start hides behind another's end.
pub fn replays_within(budget: Duration, replay: Duration) -> u32 {
    let launch = Duration::from_micros(3);
    (budget.div_duration_f64(replay.max(launch)) as u32).max(2)
}
