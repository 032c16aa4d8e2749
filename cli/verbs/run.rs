//! `graphshot run`

use std::path::PathBuf;

use graphshot::{Device, Plan, Tensor};
use graphshot_ir::files;
use serde_json::{Value, json};

use crate::device::engine;
use crate::failure::Outcome;
use crate::paths::{check_not_among, weight_files};
use crate::print::{self, notice};
use crate::running::RunFlags;
use crate::source::{Source, interpret};

const SHOWN_ELEMENTS: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx, .gsir or .shot file
    #[arg(value_name = "MODEL|PLAN")]
    path: PathBuf,
    /// Save the outputs to an .npz or .safetensors file, or a single one to an .npy file
    #[arg(long, value_name = "FILE")]
    outputs: Option<PathBuf>,
    #[command(flatten)]
    run: RunFlags,
}

pub fn main(Arguments { path, outputs, run }: Arguments) -> Outcome {
    let RunFlags { json, device, inputs, model: flags } = run;
    let source = flags.load(&path, device.card())?;
    if let Some(file) = &outputs {
        check_not_among(file, inputs.files().chain(&flags.calibration.files).chain([&path]))?;
        if let Source::Model(model) = &source {
            check_not_among(file, weight_files(&model.graphs()[0]))?;
        }
    }
    let inputs = inputs.for_source(&source)?;

    let results = match &source {
        Source::Plan(plan) => {
            let need =
                "a plan runs only on a GPU; the model that it came from also runs on the CPU";
            on_gpu(plan, device.gpu(need)?, &inputs.tensors)?
        }
        Source::Model(model) => match device.gpu_or_interpreter()? {
            Some(gpu) => on_gpu(&source.plan()?, gpu, &inputs.tensors)?,
            None => {
                let graph = &model.rounded()?[inputs.member];
                let names = graph.outputs_and_states().map(|port| port.name.clone());
                names.zip(interpret(graph, &inputs.tensors)?).collect()
            }
        },
    };

    if json {
        print::json(json!({"outputs": Vec::from_iter(results.iter().map(output_json))}))?;
    } else {
        for (name, tensor) in &results {
            print::result(format_args!("{name}: {} = {}", tensor.ty(), preview(tensor)))?;
        }
    }
    if let Some(file) = &outputs {
        files::write(file, &results)?;
        notice!("wrote {}", file.display());
    }
    Ok(())
}

fn on_gpu(plan: &Plan, gpu: Device, inputs: &[Tensor]) -> Outcome<Vec<(String, Tensor)>> {
    let engine = engine(plan, gpu)?;
    notice!("running on {} ({})", engine.device().name(), engine.target());
    let outputs = engine.session()?.call(inputs)?;
    Ok(plan.outputs().chain(plan.states()).map(|(name, _)| name.into()).zip(outputs).collect())
}

fn output_json((name, tensor): &(String, Tensor)) -> Value {
    // JSON has no number for NaN or infinity, so those stay text.
    let element = |position| {
        let text = print::element(tensor, position);
        serde_json::from_str(&text).unwrap_or(Value::String(text))
    };
    let first = Vec::from_iter((0..tensor.ty().elements().min(SHOWN_ELEMENTS)).map(element));
    json!({"name": name, "dtype": tensor.dtype(), "shape": tensor.shape(), "first": first})
}

fn preview(tensor: &Tensor) -> String {
    let count = tensor.ty().elements();
    let shown = (0..count.min(SHOWN_ELEMENTS)).map(|position| print::element(tensor, position));
    let rest = (count > SHOWN_ELEMENTS).then(|| "...".into());
    format!("[{}]", shown.chain(rest).collect::<Vec<_>>().join(", "))
}
