//! `graphshot profile`
//!
//! A node's time is what it adds to a replay of the nodes before it. So the times add up to the
//! whole replay's, and overlap between kernels counts as it does in real use.

use graphshot::Engine;
use graphshot_runtime::format::{Effort, Node, Work};
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::print::Align::{Left, Right};
use crate::print::{self, listed};
use crate::progress::during;
use crate::roofline::{Floor, Peaks};
use crate::timing::{self, TimingFlags};

const ROUNDS: u32 = 5;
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
    let mut session = Engine::new(&plan, gpu.clone())?.session()?;
    session.set_all(&inputs)?;
    let variant = &plan.variants()[session.variant()?];
    let nodes = &variant.graph.nodes;

    // A prefix takes half a replay, on average.
    let prefix = timing::warm_up(&mut session)? / 2;
    let round = flags.budget() / ROUNDS / nodes.len().max(1) as u32;
    let replays = timing::replays_within(round, prefix);
    let prefixes = during("measuring", || session.time_prefixes(ROUNDS, replays))?;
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

    /// What a loop or a branch does depends on the data.
    fn effort(&self) -> Option<&Effort> {
        self.node.work.bodies().is_empty().then_some(&self.node.effort)
    }

    fn json(&self) -> Value {
        let (effort, floor) = (self.effort(), self.floor.as_ref());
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
        let (effort, floor) = (self.effort(), self.floor.as_ref());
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
