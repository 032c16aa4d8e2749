//! `graphshot inspect`

use std::collections::BTreeMap;
use std::path::PathBuf;

use graphshot::{Model, Plan};
use graphshot_ir::{Graph, Op};
use graphshot_runtime::format::Variant;
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::inputs::{Signature, describe, graph_signature, plan_signature};
use crate::print::Align::{Left, Right};
use crate::print::{self, bytes, counted, listed};
use crate::source::{ModelFlags, Source, kernel_count, ops};

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx, .gsir or .shot file
    #[arg(value_name = "MODEL|PLAN")]
    path: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

pub fn main(Arguments { path, json, flags }: Arguments) -> Outcome {
    match (flags.load(&path, None)?, json) {
        (Source::Model(model), false) => model.graphs().iter().try_for_each(print_graph),
        (Source::Model(model), true) => print::json(model_json(&model)),
        (Source::Plan(plan), false) => print_plan(&plan),
        (Source::Plan(plan), true) => print::json(plan_json(&plan)),
    }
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

fn print_graph(graph: &Graph) -> Outcome {
    let counts = op_counts(graph).into_iter().map(|(name, count)| format!("{count} {name}"));
    print::result(format_args!("model {}", graph.name()))?;
    print_facts([
        ("inputs", describe(&graph_signature(graph, graph.inputs()))),
        ("outputs", describe(&graph_signature(graph, graph.outputs()))),
        ("weights", bytes(weight_bytes(graph))),
        ("ops", listed(counts)),
    ])
}

fn print_plan(plan: &Plan) -> Outcome {
    let (modules, weights) = (plan.modules().len(), plan.constants().len() as u64);
    let modules = counted(modules, "distinct kernel");
    print::result(format_args!("plan with {modules} and {} of weights", bytes(weights)))?;
    plan.variants().iter().try_for_each(|variant| {
        let (arena, live) = (bytes(variant.arena_bytes), bytes(variant.peak_live_bytes));
        print::result("")?;
        print::result(format_args!("for {}", variant.target))?;
        print_facts([
            ("inputs", describe(&plan_signature(&variant.inputs))),
            ("outputs", describe(&plan_signature(&variant.outputs))),
            ("arena", format!("{arena}, of which at most {live} are in use at once")),
            ("kernels", kernel_count(variant).to_string()),
        ])?;
        if !variant.states.is_empty() {
            print_facts([("states ", describe(&plan_signature(&variant.states)))])?;
        }
        let nodes = variant.graph.nodes.iter().enumerate();
        let rows = nodes.map(|(index, node)| {
            [format!("    {index}"), node.label.clone(), node.origins.join(", ")]
        });
        print::table([Right, Left, Left], &rows.collect::<Vec<_>>())
    })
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
            "inputs": ports_json(graph_signature(graph, graph.inputs())),
            "outputs": ports_json(graph_signature(graph, graph.outputs())),
            "ops": op_counts(graph),
            "weight_bytes": weight_bytes(graph),
        })
    });
    first_and_all(members.collect())
}

fn plan_json(plan: &Plan) -> Value {
    let describe = |variant: &Variant| {
        let nodes = variant.graph.nodes.iter().map(|node| {
            let after: Vec<_> = node.after.iter().map(|edge| edge.node).collect();
            json!({"label": node.label, "origins": node.origins, "after": after})
        });
        json!({
            "target": variant.target,
            "inputs": ports_json(plan_signature(&variant.inputs)),
            "outputs": ports_json(plan_signature(&variant.outputs)),
            "states": ports_json(plan_signature(&variant.states)),
            "kernel_nodes": kernel_count(variant),
            "arena_bytes": variant.arena_bytes,
            "peak_live_bytes": variant.peak_live_bytes,
            "weight_bytes": plan.constants().len(),
            "nodes": nodes.collect::<Vec<_>>(),
        })
    };
    first_and_all(plan.variants().iter().map(describe).collect())
}
