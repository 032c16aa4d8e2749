//! `graphshot report`

use std::path::{Path, PathBuf};

use graphshot::Arch;
use graphshot_ir::write_atomically;
use serde_json::json;

use crate::device::card_of;
use crate::failure::{Failure, Outcome};
use crate::paths::{check_kind, check_not_among, named_after, weight_files};
use crate::print::{self, bytes, counted};
use crate::quantized::Layers;
use crate::report::{self, Profile};
use crate::source::generate;
use crate::source::{ModelFlags, kernel_count, load_model};

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx or .gsir file
    model: PathBuf,
    /// Where to write the page [default: the model's name with .html, in this folder]
    #[arg(short, long, value_name = "OUT.html")]
    output: Option<PathBuf>,
    /// Draw a timeline, from what `graphshot profile --json` printed for the same model and flags
    #[arg(long, value_name = "FILE.json")]
    profile: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

pub fn main(
    Arguments { model: path, output, profile: profile_path, json, flags }: Arguments,
) -> Outcome {
    let profile = profile_path.as_deref().map(Profile::read).transpose()?;
    let chosen = flags.targets.first().copied().or(flags.gpu.map(|gpu| gpu.arch()));
    let (chosen, present) = (chosen.or(profile.as_ref().map(|own| own.target)), card_of(0));
    let target = chosen.or(present.map(|gpu| gpu.arch())).unwrap_or(Arch::DEFAULTS[0]);
    let options = flags.options(present.filter(|gpu| gpu.arch() == target))?;
    let mut model = load_model(&path, &options.targets(&[target]))?;

    let file_name = Path::new(path.file_name().unwrap_or_default());
    let output = output.unwrap_or_else(|| named_after(&path, "html"));
    check_not_among(&output, weight_files(&model.graphs()[0]).chain([&path]).chain(&profile_path))?;
    check_kind(&output, "html", b"<!doctype html>")?;

    let calibration = flags.calibration.apply(&mut model)?;
    let layers = Layers::of(&model, &flags.calibration.samples(&model)?)?;
    let program = generate(&model)?;
    profile.iter().try_for_each(|profile| profile.check(&program.variants[0]))?;
    let subject = report::Subject {
        title: &file_name.to_string_lossy(),
        precision: model.precision(),
        model: &model,
        program: &program,
        profile: profile.as_ref(),
        layers: &layers,
        error: calibration.map(|found| found.error),
    };
    let page = report::page(&subject);
    write_atomically(&output, |file| file.write_all(page.as_bytes())).map_err(|error| {
        Failure::BadInput(format!("cannot write {}: {error}", output.display()))
    })?;

    let kernels = kernel_count(&program.variants[0]);
    if json {
        return print::json(json!({
            "path": output.to_string_lossy(),
            "bytes": page.len(),
            "target": target.to_string(),
            "kernel_nodes": kernels,
        }));
    }
    let (size, kernels) = (bytes(page.len() as u64), counted(kernels, "kernel"));
    print::result(format_args!("wrote {}: {size}, {kernels} for {target}", output.display()))
}
