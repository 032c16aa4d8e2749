//! The report: one page that holds its data as JSON, and the script that draws it.

mod arena;
mod ops;
mod profile;

use std::collections::HashMap;

use graphshot::{Model, Precision};
use graphshot_compiler::{Program, Source};
use graphshot_runtime::format::{Node, NodeGraph, Work};
use serde_json::{Value, json};

use crate::estimate;
use crate::inputs::describe_inputs;
use crate::quantized::Layers;
use crate::source::kernel_count;
pub use profile::Profile;

const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/graph.js"),
    include_str!("page/charts.js"),
    include_str!("page/details.js"),
    include_str!("page/main.js"),
);

/// The page shows the program's first variant.
pub struct Subject<'a> {
    pub title: &'a str,
    pub precision: Option<Precision>,
    pub model: &'a Model,
    pub program: &'a Program,
    pub profile: Option<&'a Profile>,
    pub layers: &'a Layers,
    /// Of the outputs, on the samples of a calibration.
    pub error: Option<f64>,
}

pub fn page(subject: &Subject) -> String {
    // With no `<` in it, no name can end the element that holds the data.
    let data = data(subject).to_string().replace('<', "\\u003c");
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/style.css"),
        data = data,
        script = SCRIPT
    )
}

fn data(&Subject { title, precision, model, program, profile, layers, error }: &Subject) -> Value {
    let (variant, written) = (&program.variants[0], &model.graphs()[0]);
    let mut steps = Vec::new();
    flatten(&variant.graph, None, &mut steps);
    let nodes = Vec::from_iter(steps.iter().map(|step| step.node));
    let homes = ops::Homes::new(&nodes);
    let mut paragraphs = Paragraphs::default();
    let kernels = steps.iter().map(|step| kernel(step, &program.sources, &mut paragraphs));
    let kernels = Vec::from_iter(kernels);
    json!({
        "title": title,
        "target": variant.target,
        "precision": precision.map(|precision| precision.to_string()),
        "inputs": describe_inputs(variant),
        "members": model.graphs().len(),
        "opCount": crate::source::ops(written).count(),
        "kernelCount": kernel_count(variant),
        "estimate": estimate::replay_microseconds(variant),
        "weightBytes": program.constants.len(),
        "written": ops::as_written(written, &homes),
        "rewritten": ops::rewritten(&model.optimized()[0], &homes),
        "rules": ops::rules(&model.optimized()[0]),
        "quantized": layers.json(),
        "error": error,
        "kernels": kernels,
        "paragraphs": paragraphs.texts,
        "arena": {
            "bytes": variant.arena_bytes,
            "peak": variant.peak_live_bytes,
            "blocks": arena::blocks(&nodes),
        },
        "profile": profile.map(|own| json!({"device": own.device, "times": times(own, &steps)})),
    })
}

/// A node of the plan. Those in a loop or a branch follow it, and all are numbered in that order.
struct Step<'a> {
    node: &'a Node,
    after: Vec<usize>,
    /// The loop or the branch that holds it.
    within: Option<usize>,
}

fn flatten<'a>(graph: &'a NodeGraph, within: Option<usize>, steps: &mut Vec<Step<'a>>) {
    let mut places = Vec::new();
    for node in &graph.nodes {
        let mut after = Vec::from_iter(node.after.iter().map(|edge| places[edge.node]));
        after.extend(within.filter(|_| node.after.is_empty()));
        let place = steps.len();
        places.push(place);
        steps.push(Step { node, after, within });
        node.work.bodies().iter().for_each(|body| flatten(body, Some(place), steps));
    }
}

/// A profile times a loop or a branch as a whole, so what is inside has no time.
fn times(profile: &Profile, steps: &[Step]) -> Vec<Option<f64>> {
    let mut times = profile.times();
    steps.iter().map(|step| step.within.is_none().then(|| times.next()).flatten()).collect()
}

fn kernel<'a>(
    Step { node, after, within }: &Step,
    sources: &'a [Source],
    paragraphs: &mut Paragraphs<'a>,
) -> Value {
    let mut kernel =
        json!({"label": node.label, "names": node.origins, "from": after, "within": within});
    if let Work::Kernel(launch) = &node.work {
        let source = &sources[launch.module];
        let (support, own) = source.text.split_at(source.text.rfind("extern \"C\"").unwrap_or(0));
        kernel["launch"] = json!({
            "blocks": launch.grid.map(u64::from).iter().product::<u64>(),
            "threads": launch.block.iter().product::<u32>(),
            "cluster": launch.cluster,
            "sharedBytes": launch.dynamic_shared_bytes,
        });
        kernel["expected"] = estimate::json(node);
        kernel["refusal"] = source.refusal().into();
        kernel["support"] = paragraphs.add(support).into();
        kernel["source"] = paragraphs.add(own).into();
    }
    kernel
}

/// Kernels share most of their text, so the page holds each paragraph once.
#[derive(Default)]
struct Paragraphs<'a> {
    texts: Vec<&'a str>,
    places: HashMap<&'a str, usize>,
}

impl<'a> Paragraphs<'a> {
    fn add(&mut self, text: &'a str) -> Vec<usize> {
        let place = |paragraph| {
            *self.places.entry(paragraph).or_insert_with(|| {
                self.texts.push(paragraph);
                self.texts.len() - 1
            })
        };
        text.split_inclusive("\n\n").map(place).collect()
    }
}
