//! `graphshot profile`
//!
//! A node's time is what it adds to a replay of the nodes before it. So the times add up to the
//! whole replay's, and overlap between kernels counts as it does in real use.

use std::path::PathBuf;

use graphshot::Engine;
use graphshot_runtime::format::{Node, Work};
use serde_json::json;

use crate::failure::Outcome;
use crate::print::Align::{Left, Right};
use crate::print::{self, listed};
use crate::progress::during;
use crate::timing::{self, TimingFlags};

const ROUNDS: u32 = 3;
const SHOWN_NAMES: usize = 6;

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx, .gsir or .shot file
    #[arg(value_name = "MODEL|PLAN")]
    path: PathBuf,
    #[command(flatten)]
    flags: TimingFlags,
}

pub fn main(Arguments { path, flags }: Arguments) -> Outcome {
    let source = flags.load(&path)?;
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
    let timed_nodes = nodes.iter().zip(times);

    if flags.json {
        let nodes = timed_nodes
            .map(|(node, time)| json!({"label": node.label, "origins": node.origins, "us": time}));
        return print::json(json!({
            "device": gpu.name(),
            "target": variant.target,
            "gpu_us": total,
            "nodes": nodes.collect::<Vec<_>>(),
        }));
    }
    let mut rows = vec![["node", "µs", "share", "blocks", "kernel", "from"].map(String::from)];
    rows.extend(timed_nodes.enumerate().map(|(index, (node, time))| {
        let (time, share) = (format!("{time:.2}"), format!("{:.1}%", 100.0 * time / total));
        [index.to_string(), time, share, blocks(node), node.label.clone(), origins(node)]
    }));
    print::table([Right, Right, Right, Right, Left, Left], &rows)?;
    print::result(format_args!(
        "a replay takes {total:.1} µs on {} ({})",
        gpu.name(),
        variant.target
    ))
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
