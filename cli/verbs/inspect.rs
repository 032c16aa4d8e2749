//! `graphshot inspect`

use std::collections::BTreeMap;
use std::path::PathBuf;

use graphshot::Model;
use graphshot_ir::{Graph, Op};
use graphshot_runtime::format::{Node, NodeGraph, Role, Variant};
use serde_json::{Value, json};

use crate::estimate::{self, replay_microseconds};
use crate::failure::{Outcome, refuse};
use crate::inputs::{
    Signature, describe, describe_counted, describe_inputs, describe_outputs, describe_ranged,
    graph_signature, plan_signature,
};
use crate::print::Align::{Left, Right};
use crate::print::{self, bytes, counted, listed};
use crate::quantized::Layers;
use crate::source::{ModelFlags, Source, generate, kernel_count, ops};

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx, .gsir or .shot file
    #[arg(value_name = "MODEL|PLAN")]
    path: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Describe the plan that a model would give, with each kernel's estimated time; needs no NVRTC
    #[arg(long)]
    kernels: bool,
    /// List the weights that `refit` can replace
    #[arg(long, conflicts_with = "kernels")]
    list_weights: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

pub fn main(Arguments { path, json, kernels, list_weights, flags }: Arguments) -> Outcome {
    if list_weights {
        return show_weights(&flags.load(&path, None)?, json);
    }
    let show_plan = |variants: &[Variant], modules: usize, weights: &[u8]| {
        let weights = weights.len() as u64;
        if json {
            print::json(plan_json(variants, weights))
        } else {
            print_plan(variants, modules, weights)
        }
    };
    match flags.load(&path, None)? {
        Source::Plan(plan) => show_plan(plan.variants(), plan.modules().len(), plan.constants()),
        Source::Model(model) if kernels => {
            let program = generate(&model)?;
            show_plan(&program.variants, program.sources.len(), &program.constants)
        }
        Source::Model(model) => {
            let layers = Layers::of(&model, &flags.calibration.samples(&model)?)?;
            if json {
                let mut facts = model_json(&model);
                facts["quantized"] = layers.json();
                return print::json(facts);
            }
            model.graphs().iter().try_for_each(print_graph)?;
            layers.print(true)
        }
    }
}

fn show_weights(source: &Source, json: bool) -> Outcome {
    let all = match source {
        Source::Plan(plan) => plan.recipes().map_or(&[][..], |recipes| &recipes.weights),
        Source::Model(model) => model.weights(),
    };
    let weights = all.iter().filter(|weight| weight.role == Role::Replaceable);
    let weights = Vec::from_iter(weights.map(|weight| (weight.name.clone(), weight.ty.clone())));
    if weights.is_empty() {
        refuse!("no weight can be replaced: that takes named weights, and `--refittable`");
    }
    if json {
        return print::json(json!({"weights": ports_json(weights)}));
    }
    let rows = weights.iter().map(|(name, ty)| [name.clone(), ty.to_string()]);
    print::table([Left, Left], &Vec::from_iter(rows))
}

fn op_counts(graph: &Graph) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    ops(graph).for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

fn weight_bytes(graph: &Graph) -> u64 {
    let sizes = graph.all_nodes().into_iter().map(|node| match &node.op {
        Op::Constant(constant) => constant.tensor.ty().bytes(),
        Op::Random { ty, .. } => ty.bytes(),
        _ => 0,
    });
    sizes.fold(0, usize::saturating_add) as u64
}

fn print_facts<const N: usize>(facts: [(&str, String); N]) -> Outcome {
    print::table([Left, Left], &facts.map(|(name, fact)| [format!("  {name}"), fact]))
}

fn inputs_of(graph: &Graph) -> Signature {
    graph_signature(graph, graph.inputs_and_states())
}

fn outputs_of(graph: &Graph) -> Signature {
    graph_signature(graph, graph.outputs_and_states())
}

fn print_graph(graph: &Graph) -> Outcome {
    let counts = op_counts(graph).into_iter().map(|(name, count)| format!("{count} {name}"));
    print::result(format_args!("model {}", graph.name()))?;
    print_facts([
        ("inputs", describe_ranged(&inputs_of(graph), graph.counts())),
        ("outputs", describe_counted(&outputs_of(graph), graph.counts())),
        ("weights", bytes(weight_bytes(graph))),
        ("ops", listed(counts)),
    ])
}

fn print_plan(variants: &[Variant], modules: usize, weights: u64) -> Outcome {
    let modules = counted(modules, "distinct kernel");
    print::result(format_args!("plan with {modules} and {} of weights", bytes(weights)))?;
    variants.iter().try_for_each(|variant| {
        let (arena, live) = (bytes(variant.arena_bytes), bytes(variant.peak_live_bytes));
        let time =
            replay_microseconds(variant).map(|time| format!(", estimated at {time:.1} µs in all"));
        print::result("")?;
        print::result(format_args!("for {}", variant.target))?;
        print_facts([
            ("inputs", describe_inputs(variant)),
            ("outputs", describe_outputs(variant)),
            ("arena", format!("{arena}, of which at most {live} are in use at once")),
            ("kernels", format!("{}{}", kernel_count(variant), time.unwrap_or_default())),
        ])?;
        if !variant.states.is_empty() {
            print_facts([("states ", describe(&plan_signature(&variant.states)))])?;
        }
        let [flops, bytes, time, roofline] = estimate::HEADINGS;
        let mut rows =
            vec![["  node", flops, bytes, time, roofline, "kernel", "from"].map(String::from)];
        add_rows(&variant.graph, "  ", &mut rows);
        print::table([Left, Right, Right, Right, Right, Left, Left], &rows)
    })
}

/// The nodes in loop 3 are numbered 3.0, 3.1 and so on, and those in a branch 3.then.0 or 3.else.0.
fn add_rows(graph: &NodeGraph, prefix: &str, rows: &mut Vec<[String; 7]>) {
    for stretch in graph.stretches() {
        let (number, node) = (format!("{prefix}{}", stretch.first), &graph.nodes[stretch.first]);
        if let Some(repeats) = stretch.repeats() {
            rows.push([&number, "", "", "", "", &repeats, ""].map(String::from));
            continue;
        }
        let [flops, bytes, time, roofline] = estimate::cells(node);
        rows.push([
            number.clone(),
            flops,
            bytes,
            time,
            roofline,
            node.label.clone(),
            node.origins.join(", "),
        ]);
        for (body, side) in node.work.bodies().iter().zip(sides(node)) {
            add_rows(body, &format!("{number}{side}"), rows);
        }
    }
}

/// What stands between the number of a loop or a branch and that of a node in each of its bodies.
pub fn sides(node: &Node) -> &'static [&'static str] {
    if node.work.bodies().len() == 2 { &[".then.", ".else."] } else { &["."] }
}

pub fn ports_json(signature: Signature) -> Value {
    let ports = signature.into_iter();
    ports.map(|(name, ty)| json!({"name": name, "dtype": ty.dtype, "shape": ty.shape})).collect()
}

/// The first of several, with all of them under "variants".
fn first_and_all(all: Value) -> Value {
    let mut report = all[0].clone();
    report["variants"] = all;
    report
}

fn model_json(model: &Model) -> Value {
    let members = model.graphs().iter().map(|graph| {
        json!({
            "inputs": ports_json(inputs_of(graph)),
            "outputs": ports_json(outputs_of(graph)),
            "ops": op_counts(graph),
            "weight_bytes": weight_bytes(graph),
        })
    });
    first_and_all(members.collect())
}

fn nodes_json(graph: &NodeGraph) -> Value {
    let nodes = graph.nodes.iter().map(|node| {
        let mut json = estimate::json(node);
        json["label"] = json!(node.label);
        json["origins"] = json!(node.origins);
        json["after"] = node.after.iter().map(|edge| edge.node).collect();
        json["bodies"] = node.work.bodies().iter().map(nodes_json).collect();
        json
    });
    nodes.collect()
}

fn plan_json(variants: &[Variant], weights: u64) -> Value {
    let describe = |variant: &Variant| {
        json!({
            "target": variant.target,
            "inputs": ports_json(plan_signature(variant.given_inputs())),
            "outputs": ports_json(plan_signature(variant.taken_outputs())),
            "states": ports_json(plan_signature(&variant.states)),
            "ranges": variant.counts.ranges,
            "kernel_nodes": kernel_count(variant),
            "arena_bytes": variant.arena_bytes,
            "peak_live_bytes": variant.peak_live_bytes,
            "weight_bytes": weights,
            "estimate_us": replay_microseconds(variant),
            "nodes": nodes_json(&variant.graph),
        })
    };
    first_and_all(variants.iter().map(describe).collect())
}
