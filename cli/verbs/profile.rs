//! `graphshot profile`
//!
//! A node's time is what it adds to a replay of the nodes before it. So the times add up to the
//! whole replay's, and overlap between kernels counts as it does in real use.

use std::time::Duration;

use graphshot::Error;
use graphshot_runtime::Stopwatch;
use graphshot_runtime::format::{Node, NodeGraph, Stretch, Work};
use serde_json::{Value, json};

use super::inspect::sides;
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
const BODY_ROUNDS: usize = 3;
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

    let (deadline, peaks) = (flags.deadline(), Peaks::of(gpu.properties()));
    let measure = |stopwatch: &mut Stopwatch| {
        let prefixes = time_prefixes(stopwatch, &variant.graph, deadline)?;
        timed(stopwatch, &variant.graph, &prefixes, &[], &peaks)
    };
    let nodes = during("measuring", || session.with_stopwatch(measure))?;
    let total = nodes.iter().map(|node| node.time).sum();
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
    add_rows(&variant.graph, &nodes, "", Some(total), &mut rows);
    print::table(
        [Right, Right, Right, Right, Right, Right, Right, Left, Right, Left, Left],
        &rows,
    )?;
    let floor = floor.map_or(String::new(), |floor| format!("; the roofline is {floor:.1} µs"));
    let (name, target) = (gpu.name(), &variant.target);
    print::result(format_args!("a replay takes {total:.1} µs on {name} ({target}){floor}"))?;
    if nodes.iter().any(|node| !node.bodies.is_empty()) {
        print::result(
            "the time of a node in a body is that of one pass, without any loop or branch inside",
        )?;
    }
    print::result(format_args!("peaks, from the GPU's attributes: {peaks}"))
}

/// For each stretch of nodes, the microseconds that a replay of the graph up to its end takes.
///
/// Events between the kernels would instead stop them from overlapping, and so time another graph
/// than the one that runs. Where no graph can end, a node gets the figure of the one before it.
fn time_prefixes(
    stopwatch: &mut Stopwatch,
    graph: &NodeGraph,
    deadline: Deadline,
) -> Result<Vec<f64>, Error> {
    let stretches = graph.stretches();
    let nodes = stretches.len();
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
        for (last, samples) in stretches.iter().map(Stretch::last).zip(&mut times) {
            if graph.can_end_after(last + 1) {
                replay = stopwatch.prefix(last + 1, replays, replay < LONG_REPLAY)? / replays;
            }
            samples.push(microseconds(replay));
        }
    }
    Ok(times.into_iter().map(|samples| percentile(samples, 50)).collect())
}

/// The same for one pass over the body at the end of `path`.
fn time_passes(
    stopwatch: &mut Stopwatch,
    body: &NodeGraph,
    path: &[(usize, usize)],
) -> Result<Vec<f64>, Error> {
    let counts = Vec::from_iter(body.stretches().iter().map(|stretch| stretch.last() + 1));
    let rounds =
        (0..BODY_ROUNDS).map(|_| stopwatch.passes(path, &counts)).collect::<Result<Vec<_>, _>>()?;
    let median =
        |at: usize| percentile(rounds.iter().map(|round| microseconds(round[at])).collect(), 50);
    Ok((0..counts.len()).map(median).collect())
}

/// Each node with what it adds to the `prefixes`. Repeats share their time as their estimates do.
fn timed<'a>(
    stopwatch: &mut Stopwatch,
    graph: &'a NodeGraph,
    prefixes: &[f64],
    path: &[(usize, usize)],
    peaks: &Peaks,
) -> Result<Vec<Timed<'a>>, Error> {
    let (mut all, mut before) = (Vec::new(), 0.0);
    for (stretch, &after) in graph.stretches().iter().zip(prefixes) {
        let nodes = &graph.nodes[stretch.first..=stretch.last()];
        let weight = |node: &Node| node.estimate.map_or(1.0, |x| x.microseconds().max(1e-3));
        let each =
            (after - std::mem::replace(&mut before, after)) / nodes.iter().map(weight).sum::<f64>();
        for node in nodes {
            let inside = |(side, body)| {
                let path = [path, &[(all.len(), side)]].concat();
                let prefixes = time_passes(stopwatch, body, &path)?;
                timed(stopwatch, body, &prefixes, &path, peaks)
            };
            let bodies =
                node.work.bodies().iter().enumerate().map(inside).collect::<Result<_, _>>()?;
            all.push(Timed {
                node,
                time: each * weight(node),
                floor: peaks.floor(&node.effort),
                bodies,
            });
        }
    }
    Ok(all)
}

/// Only the nodes outside bodies have a share of the `total`.
fn add_rows(
    graph: &NodeGraph,
    nodes: &[Timed],
    prefix: &str,
    total: Option<f64>,
    rows: &mut Vec<Row>,
) {
    for stretch in graph.stretches() {
        let (number, timed) = (format!("{prefix}{}", stretch.first), &nodes[stretch.first]);
        let time: f64 = nodes[stretch.first..=stretch.last()].iter().map(|node| node.time).sum();
        let mut row = match stretch.repeats() {
            Some(repeats) => ["", "", "", "", "", "", "", "", "", &repeats, ""].map(String::from),
            None => timed.details(),
        };
        let share = total.map(|total| percent(time / total)).unwrap_or_default();
        row[..3].clone_from_slice(&[number.clone(), format!("{time:.2}"), share]);
        rows.push(row);
        for ((body, nodes), side) in
            timed.node.work.bodies().iter().zip(&timed.bodies).zip(sides(timed.node))
        {
            add_rows(body, nodes, &format!("{number}{side}"), None, rows);
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

type Row = [String; HEADINGS.len()];

struct Timed<'a> {
    node: &'a Node,
    /// In microseconds.
    time: f64,
    floor: Option<Floor>,
    bodies: Vec<Vec<Timed<'a>>>,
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
            "bodies": Vec::from_iter(self.bodies.iter().map(|body| Value::from_iter(body.iter().map(Self::json)))),
        })
    }

    /// Its row, but for the first three cells.
    fn details(&self) -> Row {
        let (effort, floor) = (effort(self.node), self.floor.as_ref());
        let cells = [
            None,
            None,
            None,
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
