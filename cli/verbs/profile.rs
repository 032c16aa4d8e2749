//! `graphshot profile`
//!
//! A node's time is what it adds to a replay of the nodes before it. So the times add up to the
//! whole replay's, and overlap between kernels counts as it does in real use.

use std::time::Duration;

use graphshot::Error;
use graphshot_runtime::Stopwatch;
use graphshot_runtime::format::{Node, NodeGraph, Work};
use serde_json::{Value, json};

use crate::budget::replays_within;
use crate::device::engine;
use crate::estimate::effort;
use crate::failure::Outcome;
use crate::print::Align::{Left, Right};
use crate::print::{self, listed, microseconds};
use crate::progress::during;
use crate::roofline::{Floor, Peaks};
use crate::timing::{self, Deadline, TimingFlags, percentile, turns};

const MOST_ROUNDS: usize = 5;
/// Beside a replay of this length, the wait for its launch is lost in the noise.
const LONG_REPLAY: Duration = Duration::from_millis(10);
const SHOWN_NAMES: usize = 6;
const HEADINGS: [&str; 11] = [
    "node",
    "µs",
    "share",
    "MFLOP",
    "MB",
    "roofline µs",
    "of peak",
    "bound",
    "blocks",
    "kernel",
    "from",
];

pub fn main(flags: TimingFlags) -> Outcome {
    let source = flags.load()?;
    let inputs = flags.inputs(&source)?;
    let gpu = flags.gpu()?;
    let plan = source.plan()?;
    let mut session = engine(&plan, gpu.clone())?.session()?;
    session.set_all(&inputs)?;
    let variant = &plan.variants()[session.variant()?];
    let nodes = &variant.graph.nodes;

    let deadline = flags.deadline();
    let measure = |stopwatch: &mut Stopwatch| time_prefixes(stopwatch, &variant.graph, deadline);
    let prefixes = during("measuring", || session.with_stopwatch(measure))?;
    let total = prefixes.last().copied().unwrap_or(0.0);
    let before = [0.0].into_iter().chain(prefixes.iter().copied());
    let times = prefixes.iter().zip(before).map(|(after, before)| after - before);
    let peaks = Peaks::of(gpu.properties());
    let timed = |(node, time)| Timed { node, time, floor: peaks.floor(&node.effort) };
    let nodes: Vec<_> = nodes.iter().zip(times).map(timed).collect();
    let floors = nodes.iter().map(|node| Some(node.floor.as_ref()?.microseconds));
    let floor = floors.sum::<Option<f64>>();

    if flags.run.json {
        return print::json(json!({
            "device": gpu.name(),
            "target": variant.target,
            "gpu_us": total,
            "roofline_us": floor,
            "peaks": peaks.json(),
            "nodes": Vec::from_iter(nodes.iter().map(Timed::json)),
        }));
    }
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(nodes.iter().enumerate().map(|(index, node)| node.row(index, total)));
    print::table(
        [Right, Right, Right, Right, Right, Right, Right, Left, Right, Left, Left],
        &rows,
    )?;
    let floor = floor.map_or(String::new(), |floor| format!("; the roofline is {floor:.1} µs"));
    let (name, target) = (gpu.name(), &variant.target);
    print::result(format_args!("a replay takes {total:.1} µs on {name} ({target}){floor}"))?;
    print::result(format_args!("peaks, from the GPU's attributes: {peaks}"))
}

/// For each node, the microseconds that a replay of the graph up to and including it takes.
///
/// Events between the kernels would instead stop them from overlapping, and so time another graph
/// than the one that runs. Where no graph can end, a node gets the figure of the one before it.
fn time_prefixes(
    stopwatch: &mut Stopwatch,
    graph: &NodeGraph,
    deadline: Deadline,
) -> Result<Vec<f64>, Error> {
    let nodes = graph.nodes.len();
    // A prefix takes half a replay, on average.
    let average = timing::warm_up(stopwatch, deadline)? / 2;
    // The rest of the time is for building the graphs. If that takes more, there are fewer rounds.
    let round = deadline.share(0.7) / MOST_ROUNDS as u32;
    let replays = replays_within(round / nodes.max(1) as u32, average);
    let mut times = vec![Vec::new(); nodes];
    // A GPU that slows down for a while then spoils only one of each node's rounds.
    for _ in turns(deadline.share(1.0)).take(MOST_ROUNDS) {
        stopwatch.restore_state()?;
        let mut replay = Duration::ZERO;
        for (last, samples) in times.iter_mut().enumerate() {
            if graph.can_end_after(last + 1) {
                replay = stopwatch.prefix(last + 1, replays, replay < LONG_REPLAY)? / replays;
            }
            samples.push(microseconds(replay));
        }
    }
    Ok(times.into_iter().map(|samples| percentile(samples, 50)).collect())
}

struct Timed<'a> {
    node: &'a Node,
    /// In microseconds.
    time: f64,
    floor: Option<Floor>,
}

impl Timed<'_> {
    /// The share of the peak that it reaches. A kernel that adds no time has none.
    fn of_peak(&self) -> Option<f64> {
        Some(self.floor.as_ref()?.microseconds / self.time).filter(|_| self.time > 0.0)
    }

    fn json(&self) -> Value {
        let (effort, floor) = (effort(self.node), self.floor.as_ref());
        json!({
            "label": self.node.label,
            "origins": self.node.origins,
            "us": self.time,
            "flops": effort.map(|effort| effort.flops),
            "arithmetic": effort.map(|effort| effort.arithmetic),
            "bytes": effort.map(|effort| effort.bytes),
            "roofline_us": floor.map(|floor| floor.microseconds),
            "bound": floor.map(|floor| floor.bound),
            "of_peak": self.of_peak(),
        })
    }

    fn row(&self, index: usize, total: f64) -> [String; HEADINGS.len()] {
        let (effort, floor) = (effort(self.node), self.floor.as_ref());
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let cells = [
            Some(index.to_string()),
            Some(format!("{:.2}", self.time)),
            Some(percent(self.time / total)),
            effort.map(|effort| format!("{:.2}", effort.flops as f64 / 1e6)),
            effort.map(|effort| format!("{:.3}", effort.bytes as f64 / 1e6)),
            floor.map(|floor| format!("{:.2}", floor.microseconds)),
            self.of_peak().map(percent),
            floor.map(|floor| floor.bound.into()),
            Some(blocks(self.node)),
            Some(self.node.label.clone()),
            Some(origins(self.node)),
        ];
        cells.map(Option::unwrap_or_default)
    }
}

fn blocks(node: &Node) -> String {
    match &node.work {
        Work::Kernel(launch) => launch.grid.map(u64::from).iter().product::<u64>().to_string(),
        _ => String::new(),
    }
}

fn origins(node: &Node) -> String {
    match node.origins.split_at_checked(SHOWN_NAMES) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", listed(shown), rest.len()),
        _ => node.origins.join(", "),
    }
}
