//! `graphshot compile`

use std::fmt::Display;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use graphshot::{Arch, Model, Plan};
use graphshot_compiler::Stage as Listed;
use graphshot_runtime::format::Variant;
use serde_json::{Value, json};

use super::inspect::ports_json;
use crate::calibration::calibration_json;
use crate::device::card_of;
use crate::failure::Outcome;
use crate::inputs::{describe_inputs, plan_signature};
use crate::paths::{check_kind, check_not_among, named_after, weight_files};
use crate::print::{self, bytes, counted, listed, notice};
use crate::source::{ModelFlags, build, generate, kernel_count, load_model, ops};
use crate::timing::parse_seconds;
use crate::tuning;

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx or .gsir file, or a language model's folder
    model: PathBuf,
    /// Where to write the plan [default: the model's name with .shot, in this folder]
    #[arg(short, long, value_name = "OUT.shot")]
    output: Option<PathBuf>,
    /// Print this stage, and write no plan
    #[arg(long, value_name = "STAGE", conflicts_with = "output")]
    emit: Option<Stage>,
    /// Print the summary as JSON
    #[arg(long, conflicts_with = "emit")]
    json: bool,
    /// Measure each kernel's candidates on the GPU, and write the best to OUT.tuning too
    #[arg(long, conflicts_with_all = ["emit", "tuning"])]
    tune: bool,
    /// About the longest that tuning may take
    #[arg(long, value_name = "SECONDS", default_value = "60", requires = "tune", value_parser = parse_seconds)]
    tune_seconds: Duration,
    #[command(flatten)]
    flags: ModelFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    /// The graph as written
    Ir,
    /// The graph after lowering and rewriting
    Optimized,
    /// Its pieces of straight code, made ready for each target
    Prepared,
    /// The ops of each kernel, and what it loads and stores
    Fused,
    /// The buffer, type and strides of each stored value
    Layout,
    /// Each kernel's kind and shape, its estimated time, and the runners-up
    Kernels,
    /// Every candidate of each kernel, with the terms of its estimate
    Costs,
    /// The generated kernels
    Cuda,
    /// The scheduled nodes and their edges
    Graph,
    /// The same, for Graphviz
    Dot,
}

pub fn main(arguments: Arguments) -> Outcome {
    let Arguments { model: path, output, emit, json, tune, tune_seconds, flags } = arguments;
    let start = Instant::now();
    let needs_target = !matches!(emit, Some(Stage::Ir | Stage::Optimized));
    let wants_gpu = needs_target && flags.targets.is_empty() && flags.gpu.is_none();
    let present = wants_gpu.then(|| card_of(0)).flatten();
    let mut model = load_model(&path, &flags.options(present)?)?;
    if wants_gpu && present.is_none() {
        let targets = listed(Arch::DEFAULTS);
        notice!(
            "note: no supported GPU is here, so compiling for {targets}; --gpu or --arch chooses others"
        );
    }
    let calibration = flags.calibration.apply(&mut model)?;
    if let Some(stage) = emit {
        return print_stage(&model, stage);
    }

    let output = output.unwrap_or_else(|| named_after(&path, "shot"));
    check_not_among(&output, weight_files(&model.graphs()[0]).chain([&path]))?;
    check_kind(&output, "shot", Plan::MAGIC)?;
    if tune {
        tuning::tune(&mut model, tune_seconds, &output)?;
    }
    let (program, op_count) = (generate(&model)?, ops(&model.graphs()[0]).count());
    // NVRTC need not share the memory with the model's graphs and unpacked weights.
    drop(model);
    let plan = build(program)?;
    plan.save(&output)?;

    let size = output.metadata().map_or(0, |file| file.len());
    if json {
        return print::json(json!({
            "path": output.to_string_lossy(),
            "seconds": start.elapsed().as_secs_f64(),
            "bytes": size,
            "weight_bytes": plan.constants().len(),
            "ops": op_count,
            "calibration": calibration.as_ref().map(calibration_json),
            "variants": Vec::from_iter(plan.variants().iter().map(variant_json)),
        }));
    }
    print::result(format_args!(
        "wrote {} in {:.1} s: {}, of which weights {}",
        output.display(),
        start.elapsed().as_secs_f64(),
        bytes(size),
        bytes(plan.constants().len() as u64)
    ))?;
    summarize(op_count, &plan)
}

fn variant_json(variant: &Variant) -> Value {
    json!({
        "target": variant.target,
        "inputs": ports_json(plan_signature(variant.given_inputs())),
        "kernel_nodes": kernel_count(variant),
        "arena_bytes": variant.arena_bytes,
    })
}

fn print_stage(model: &Model, stage: Stage) -> Outcome {
    fn each(graphs: &[impl Display]) -> Outcome {
        graphs.iter().try_for_each(print::listing)
    }
    match stage {
        Stage::Ir => each(model.graphs()),
        Stage::Optimized => each(model.optimized()),
        Stage::Prepared => print::listing(model.listing(Listed::Prepared)?),
        Stage::Fused => print::listing(model.listing(Listed::Fused)?),
        Stage::Layout => print::listing(model.listing(Listed::Layout)?),
        Stage::Kernels => print::listing(model.listing(Listed::Kernels)?),
        Stage::Costs => print::listing(model.listing(Listed::Costs)?),
        Stage::Cuda => print::listing(generate(model)?.cuda()),
        Stage::Graph => print::listing(generate(model)?.listing()),
        Stage::Dot => print::listing(generate(model)?.dot()),
    }
}

fn summarize(op_count: usize, plan: &Plan) -> Outcome {
    let ops = counted(op_count, "op");
    plan.variants().iter().try_for_each(|variant| {
        print::result(format_args!(
            "  {} ({}): {ops} in, {} out, arena {}",
            variant.target,
            describe_inputs(variant),
            counted(kernel_count(variant), "kernel"),
            bytes(variant.arena_bytes)
        ))
    })
}
