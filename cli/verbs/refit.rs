//! `graphshot refit`

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use graphshot::Plan;
use graphshot_compiler::onnx::{notice_of_absent, read_weights};
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::paths::{check_kind, check_not_among};
use crate::print::{self, counted, notice};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .shot file that was compiled with --refittable
    plan: PathBuf,
    /// An .onnx, .safetensors or .npz file with some or all of the weights, by name
    weights: PathBuf,
    /// Where to write the new plan, which may be in the old one's place
    #[arg(short, long, value_name = "OUT.shot")]
    output: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { plan, weights: file, output, json }: Arguments) -> Outcome {
    check_not_among(&output, [&file])?;
    check_kind(&output, "shot", Plan::MAGIC)?;
    let start = Instant::now();
    let (plan, tensors) = (Plan::load(plan)?, read_weights(&file).map_err(Failure::BadInput)?);
    let weights = Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)));
    let loaded = Instant::now();
    let refitted = plan.refit(&weights)?;
    let refitting = loaded.elapsed();
    refitted.save(&output)?;
    let all = plan.recipes().map_or(&[][..], |recipes| &recipes.weights);
    notice_of_absent(&file, &weights, all).inspect(|what| notice!("note: {what}"));

    let known: HashSet<_> = plan.weights().map(|weight| weight.0).collect();
    let replaced = weights.iter().filter(|weight| known.contains(weight.0)).count();
    let seconds = start.elapsed().as_secs_f64();
    if json {
        return print::json(json!({
            "path": output.to_string_lossy(),
            "seconds": seconds,
            "refit_seconds": refitting.as_secs_f64(),
            "replaced": replaced,
            "weights": known.len(),
        }));
    }
    print::result(format_args!(
        "wrote {} in {seconds:.1} s: replaced {replaced} of {}",
        output.display(),
        counted(known.len(), "weight")
    ))
}
