//! `graphshot verify`
//!
//! The outputs decide the verdict. A value inside may be far off and do no harm, as where large
//! terms cancel, so those are compared only to explain a difference, or on request.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use graphshot::{
    DType, Device, Engine, Model, Options, Precision, Session, SessionOptions, Tensor, f16,
};
use graphshot_ir::{Graph, Op, interpret};
use serde_json::{Value, json};

use crate::compare::Gap;
use crate::failure::{Failure, Outcome, refuse};
use crate::inputs::{Inputs, describe, graph_signature, read_named};
use crate::print::{self, counted, listed, notice};
use crate::running::RunFlags;
use crate::source::{compile, interpret, load_model};

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx or .gsir file
    model: PathBuf,
    /// Compare with the outputs in this .npz, .safetensors or .npy file
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// The largest relative error, by norm, that passes [default: by the coarsest type in use]
    #[arg(long, value_name = "ERROR", value_parser = parse_tolerance)]
    tolerance: Option<f64>,
    /// Also list the error of each value that a kernel stores
    #[arg(long)]
    values: bool,
    /// Give each value a GPU allocation of its own, so that compute-sanitizer sees an overrun
    #[arg(long)]
    separate_buffers: bool,
    #[command(flatten)]
    run: RunFlags,
}

type Named = Vec<(String, Tensor)>;

struct Compared {
    name: String,
    /// Its type, and for a stored value its op.
    about: String,
    gap: Gap,
}

impl Compared {
    /// An infinite error is null.
    fn json(&self, tolerance: f64) -> Value {
        json!({"name": self.name, "error": self.gap.error, "agrees": self.gap.is_within(tolerance)})
    }
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let tolerance = text.parse().ok().filter(|error| (0.0..f64::INFINITY).contains(error));
    tolerance.ok_or("write a number that is not negative, such as 1e-3")
}

pub fn main(arguments: Arguments) -> Outcome {
    let Arguments { model: path, expect, tolerance, values, separate_buffers, run } = arguments;
    let RunFlags { json, device, inputs, model: flags } = run;
    let options = flags.options(device.arch())?.keep_values(separate_buffers);
    let model = load_model(&path, &options)?;
    let inputs = inputs.for_model(&model)?;
    let written = &model.graphs()[inputs.member];
    let tolerance = tolerance.unwrap_or_else(|| default_tolerance(written, flags.precision));
    let expected = expect.as_ref().map(|file| read_expected(file, written)).transpose()?;

    let gpu = device.gpu_or_interpreter()?;
    let (found, is_repeatable) = match &gpu {
        Some(gpu) => gpu_outputs(&model, gpu, &inputs, separate_buffers)?,
        None => (interpret(&model.rounded()?[inputs.member], &inputs.tensors)?, true),
    };
    let expected = match expected {
        Some(expected) => expected,
        None => interpret(written, &inputs.tensors)?.into_iter().map(Some).collect(),
    };

    let pairs = written.outputs().iter().zip(&found).zip(&expected);
    let outputs = Vec::from_iter(pairs.filter_map(|((port, found), expected)| {
        let gap = Gap::between(found, expected.as_ref()?);
        Some(Compared { name: port.name.clone(), about: found.ty().to_string(), gap })
    }));
    let differing = outputs.iter().filter(|output| !output.gap.is_within(tolerance));
    let differing = Vec::from_iter(differing.map(|output| format!("`{}`", output.name)));
    if !json {
        for Compared { name, about, gap } in &outputs {
            let verdict = if gap.is_within(tolerance) { "agrees" } else { "DIFFERS" };
            print::result(format_args!("{name}: {about} {verdict}: {gap}"))?;
        }
    }
    let (mut traced, mut overflow) = (Vec::new(), None);
    if values || !differing.is_empty() {
        let mut stored = match &gpu {
            Some(gpu) => gpu_values(&path, options, gpu, &inputs)?,
            None => interpreted_values(&model.rounded()?[inputs.member], &inputs)?,
        };
        stored.extend(written.outputs().iter().map(|port| port.name.clone()).zip(found));
        if flags.precision == Some(Precision::F16) {
            overflow = first_overflow(&model, &inputs)?;
        }
        traced = trace(written, stored, &inputs)?;
        if !json {
            print_trace(&traced, tolerance, values)?;
            overflow.iter().try_for_each(print::result)?;
        }
    }

    let subject = gpu.as_ref().map_or("the optimized graph", Device::name);
    let reference = expect.map_or("the graph as written".into(), |file| file.display().to_string());
    if json {
        let all =
            |compared: &[Compared]| Vec::from_iter(compared.iter().map(|c| c.json(tolerance)));
        let diverging = traced.iter().find(|value| !value.gap.is_within(tolerance));
        print::json(json!({
            "agrees": is_repeatable && differing.is_empty(),
            "repeatable": is_repeatable,
            "subject": subject,
            "reference": reference,
            "tolerance": tolerance,
            "outputs": all(&outputs),
            "values": all(&traced),
            "overflow": overflow,
            "first_diverging": diverging.map(|value| &value.name),
        }))?;
    }
    if !is_repeatable {
        return Err(Failure::Difference(
            "the outputs change when no kernel may start early, so two kernels race; this is a bug \
             in graphshot"
                .into(),
        ));
    }
    if !differing.is_empty() {
        return Err(Failure::Difference(format!(
            "{subject} differs from {reference} by more than {tolerance:e}, in {}",
            listed(differing)
        )));
    }
    if json {
        return Ok(());
    }
    print::result(format_args!("{subject} agrees with {reference}, within {tolerance:e}"))
}

/// What the roundings of a deep network add up to, in the coarsest type that it uses.
fn default_tolerance(graph: &Graph, precision: Option<Precision>) -> f64 {
    let of_type = |dtype| match dtype {
        DType::BF16 => 1e-1,
        DType::F16 => 2e-2,
        DType::F32 => 1e-4,
        _ => 1e-10,
    };
    let chosen = match precision {
        Some(Precision::BF16) => DType::BF16,
        // They have the same ten bits of fraction.
        Some(Precision::F16 | Precision::TF32) => DType::F16,
        _ => DType::F64,
    };
    graph.values().map(|value| of_type(graph.dtype(value))).fold(of_type(chosen), f64::max)
}

/// In the order of the outputs. The file may leave some out.
fn read_expected(file: &Path, graph: &Graph) -> Outcome<Vec<Option<Tensor>>> {
    let outputs = graph_signature(graph, graph.outputs());
    let (tensors, file) = (read_named(file, &outputs)?, file.display());
    if tensors.is_empty() {
        refuse!("{file} holds no tensor to compare with");
    }
    for (name, tensor) in &tensors {
        let Some((_, ty)) = outputs.iter().find(|(output, _)| output == name) else {
            refuse!("{file} holds `{name}`, but the model's outputs are {}", describe(&outputs));
        };
        if ty.shape != tensor.shape() {
            refuse!("`{name}` is {} in {file}, but the model gives {ty}", tensor.ty());
        }
    }
    let expected = outputs.iter().map(|(output, _)| {
        let tensor = tensors.iter().find(|(name, _)| name == output);
        if tensor.is_none() {
            notice!("note: {file} has no `{output}`, so that output is not checked");
        }
        tensor.map(|(_, tensor)| tensor.clone())
    });
    Ok(expected.collect())
}

/// Also says whether plain edges give the same bits.
fn gpu_outputs(
    model: &Model,
    gpu: &Device,
    inputs: &Inputs,
    separate_buffers: bool,
) -> Outcome<(Vec<Tensor>, bool)> {
    let engine = Engine::new(&compile(model)?, gpu.clone())?;
    let session = engine.session_with(&SessionOptions::new().separate_buffers(separate_buffers));
    let outputs = call_poisoned(&mut session?, inputs)?;
    let is_repeatable = outputs == call_poisoned(&mut engine.session_with_plain_edges()?, inputs)?;
    Ok((outputs, is_repeatable))
}

/// Whatever a kernel reads without its having been written is NaN.
fn call_poisoned(session: &mut Session, inputs: &Inputs) -> Outcome<Vec<Tensor>> {
    session.poison()?;
    Ok(session.call(&inputs.tensors)?)
}

/// Compiles the model again so that no value overwrites another, and reads them all back.
fn gpu_values(path: &Path, options: Options, gpu: &Device, inputs: &Inputs) -> Outcome<Named> {
    let mut program = Model::load(path, &options.keep_values(true))?.generate()?;
    let stored = std::mem::take(&mut program.stored);
    let mut session = Engine::new(&program.build()?, gpu.clone())?.session()?;
    call_poisoned(&mut session, inputs)?;
    let arena = session.read_arena()?;
    let values = stored[session.variant()?].iter();
    Ok(values.map(|value| (value.name.to_string(), value.read(&arena))).collect())
}

fn interpreted_values(graph: &Graph, inputs: &Inputs) -> Outcome<Named> {
    let mut values = Vec::new();
    interpret::run_observed(graph, &inputs.tensors, |value, tensor| {
        values.extend(graph.value_name(value).map(|name| (name.to_string(), tensor.clone())));
    })?;
    Ok(values)
}

/// The first value that the precision rounds to f16, and that is too large for it.
fn first_overflow(model: &Model, inputs: &Inputs) -> Outcome<Option<String>> {
    let (graph, mut first) = (&model.rounded()?[inputs.member], None);
    let mut largest = vec![0.0; graph.values().len()];
    interpret::run_observed(graph, &inputs.tensors, |value, tensor| {
        let finite = tensor.to_f64().into_iter().filter(|number| number.is_finite());
        largest[value.index()] = finite.map(f64::abs).fold(0.0, f64::max);
        if let Some(cast) = graph.producer(value).filter(|node| node.op == Op::Cast(DType::F16))
            && f16::from_f64(largest[cast.operands[0].index()]).is_infinite()
        {
            first.get_or_insert(cast);
        }
    })?;
    Ok(first.map(|cast| {
        let (value, reader) = (cast.operands[0], cast.origin.nodes.first());
        let maker = graph.producer(value).and_then(|node| node.origin.nodes.last());
        let name = graph.value_name(value).or(maker).map_or("unnamed", |name| name);
        let advice = reader.map_or(String::new(), |node| format!("`--keep-f32 {node}` or "));
        format!(
            "the first value that overflows f16 is `{name}`, which reaches {:.3e}; \
             try {advice}`--precision bf16`",
            largest[value.index()]
        )
    }))
}

/// Holds stored values against the interpreter's, in the model's order.
fn trace(written: &Graph, stored: Named, inputs: &Inputs) -> Outcome<Vec<Compared>> {
    let stored: HashMap<_, _> = stored.into_iter().collect();
    let mut gaps = Vec::new();
    interpret::run_observed(written, &inputs.tensors, |value, expected| {
        if let Some(node) = written.producer(value)
            && let Some(name) = written.value_name(value)
            && let Some(found) = stored.get(&**name)
            && found.shape() == expected.shape()
        {
            let gap = Gap::between(found, expected);
            let about = format!("{}, {}", node.op.name(), expected.ty());
            gaps.push(Compared { name: name.to_string(), about, gap });
        }
    })?;
    Ok(gaps)
}

fn print_trace(gaps: &[Compared], tolerance: f64, list: bool) -> Outcome {
    let line = |Compared { name, about, gap }: &Compared| format!("`{name}` ({about}): {gap}");
    if list {
        gaps.iter().try_for_each(|value| print::result(format_args!("  {}", line(value))))?;
    }
    print::result(match gaps.iter().find(|value| !value.gap.is_within(tolerance)) {
        Some(value) => format!("the first value that diverges is {}", line(value)),
        None => format!(
            "against the interpreter, no stored value diverges ({} compared)",
            counted(gaps.len(), "value")
        ),
    })
}
