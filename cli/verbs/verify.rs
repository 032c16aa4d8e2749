//! `graphshot verify`
//!
//! The outputs decide the verdict. A value inside may be far off and do no harm, as where large
//! terms cancel, so those are compared only to explain a difference, or on request.

mod bounds;
mod rankings;
mod swaps;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use graphshot::{Device, Engine, Model, Options, Session, SessionOptions, Tensor};
use graphshot_compiler::StoredValue;
use graphshot_ir::{Graph, interpret};
use graphshot_runtime::format::OVERFLOW;
use serde_json::{Value, json};

use self::bounds::{Bound, BoundFlags, Bounds};
use self::rankings::{Head, Replay, positions};
use crate::compare::{Closeness, Gap};
use crate::failure::{Failure, Outcome, refuse};
use crate::inputs::{Inputs, describe, graph_signature, read_named};
use crate::print::{self, counted, listed, notice};
use crate::quantized::Layers;
use crate::running::RunFlags;
use crate::source::{compile, interpret, load_model};

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx or .gsir file
    model: PathBuf,
    /// Compare with the outputs in this .npz, .safetensors or .npy file
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    bounds: BoundFlags,
    /// Also list the error of each value that a kernel stores, and of each quantized layer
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
    bound: Bound,
    gap: Gap,
    agrees: bool,
}

impl Compared {
    fn new(name: &str, about: String, bound: Bound, found: &Tensor, expected: &Tensor) -> Self {
        let (gap, agrees) = bound.judge(found, expected);
        Self { name: name.into(), about, bound, gap, agrees }
    }

    /// An infinite error is null.
    fn json(&self) -> Value {
        let mut json = json!({"name": self.name, "error": self.gap.error, "agrees": self.agrees});
        if let Some(Closeness { absolute, relative }) = self.bound.elements {
            (json["atol"], json["rtol"]) = (absolute.into(), relative.into());
            json["outside"] = self.gap.outside.into();
        }
        json
    }
}

pub fn main(arguments: Arguments) -> Outcome {
    let Arguments { model: path, expect, bounds, values, separate_buffers, run } = arguments;
    let RunFlags { json, device, inputs, model: mut flags } = run;
    let mut model =
        load_model(&path, &flags.options(device.card())?.keep_values(separate_buffers))?;
    let inputs = inputs.for_model(&model)?;
    flags.precision = model.precision();
    flags.calibration.apply(&mut model)?;
    let mut options = flags
        .options(device.card())?
        .keep_values(separate_buffers)
        .calibrated_like(model.options());
    let written = &model.reference(inputs.member);
    let bounds = bounds.for_graph(written, &model)?;
    let expected = expect.as_ref().map(|file| read_expected(file, written)).transpose()?;

    let gpu = device.gpu_or_interpreter()?;
    let run = |model: &Model, member: usize| match &gpu {
        Some(gpu) => gpu_outputs(model, gpu, &inputs, separate_buffers),
        None => Ok((interpret(&model.rounded()?[member], &inputs.tensors)?, true)),
    };
    // After an overflow, a run with no check shows what it does to the outputs.
    let (mut overflow, mut unchecked) = (None, None);
    let (found, is_repeatable) = match run(&model, inputs.member) {
        Err(Failure::BadInput(message)) if message.starts_with(OVERFLOW) => {
            (overflow, options) = (Some(message), options.overflow_check(false));
            run(unchecked.insert(Model::load(&path, &options)?), inputs.member)?
        }
        outcome => outcome?,
    };
    let model = unchecked.as_ref().unwrap_or(&model);
    let mut expected = match expected {
        Some(expected) => expected,
        None => interpret(written, &inputs.tensors)?.into_iter().map(Some).collect(),
    };

    let compare = |expected: &[Option<Tensor>]| {
        let each =
            written.outputs_and_states().zip(&bounds.outputs).zip(found.iter().zip(expected));
        Vec::from_iter(each.filter_map(|((port, &bound), (found, expected))| {
            let about = found.ty().to_string();
            Some(Compared::new(&port.name, about, bound, found, expected.as_ref()?))
        }))
    };
    let mut outputs = compare(&expected);
    let (mut rankings, mut followed) = (Vec::new(), HashMap::new());
    if outputs.iter().any(|output| !output.agrees)
        && written.counts().is_empty()
        && let Some(head) = Head::of(written, &inputs.tensors, &bounds)?
    {
        let replay = follow_swaps(&head, &found, &mut expected, &bounds, |exposed| {
            let options = flags.for_loaded_graph(device.card())?.keep_values(separate_buffers);
            let options = options.calibrated_like(model.options()).overflow_check(false);
            Ok(run(&Model::from_graph(exposed, &options)?, 0)?.0)
        })?;
        rankings.extend(head.rankings.into_iter().map(|ranking| ranking.name).zip(replay.swaps));
        (outputs, followed) = (compare(&expected), replay.values);
    }
    let differing = Vec::from_iter(outputs.iter().filter(|output| !output.agrees));
    if !json {
        for Compared { name, about, gap, agrees, .. } in &outputs {
            let verdict = if *agrees { "agrees" } else { "DIFFERS" };
            print::result(format_args!("{name}: {about} {verdict}: {gap}"))?;
        }
        rankings.iter().try_for_each(|(name, swaps)| match swaps {
            Ok(0) => Ok(()),
            Ok(count) => print::result(format_args!(
                "`{name}` settles near ties another way in {}, and the reference follows it",
                counted(*count, "place")
            )),
            Err(fault) => print::result(fault),
        })?;
    }
    let names = written.inputs().iter().map(|port| port.name.clone());
    let layers = Layers::of(model, &[names.zip(inputs.tensors.iter().cloned()).collect()])?;
    if !json {
        layers.print(values)?;
    }
    let mut traced = Vec::new();
    if values || !differing.is_empty() {
        let mut stored = match &gpu {
            Some(gpu) => gpu_values(&path, options, gpu, &inputs)?,
            None => interpreted_values(&model.rounded()?[inputs.member], &inputs)?,
        };
        // Inside the graph, a value that is counted has the shape of its capacity.
        let outputs = written.outputs_and_states().map(|port| port.name.clone()).zip(found);
        stored.extend(outputs.filter(|(name, _)| !written.counts().counts_output(name)));
        traced = trace(written, stored, &inputs, &followed, bounds.tolerance)?;
        if !json {
            print_trace(&traced, values)?;
        }
    }
    overflow.iter().filter(|_| !json).try_for_each(print::result)?;

    let subject = gpu.as_ref().map_or("the optimized graph", Device::name);
    let reference = expect.map_or("the graph as written".into(), |file| file.display().to_string());
    if json {
        let all = |compared: &[Compared]| Vec::from_iter(compared.iter().map(Compared::json));
        let diverging = traced.iter().find(|value| !value.agrees);
        let rankings = rankings.iter().map(|(name, swaps)| {
            json!({"name": name, "swapped": swaps.as_ref().ok(), "fault": swaps.as_ref().err()})
        });
        print::json(json!({
            "agrees": is_repeatable && differing.is_empty() && overflow.is_none(),
            "repeatable": is_repeatable,
            "subject": subject,
            "reference": reference,
            "tolerance": bounds.tolerance,
            "outputs": all(&outputs),
            "values": all(&traced),
            "rankings": Vec::from_iter(rankings),
            "overflow": overflow,
            "quantized": layers.json(),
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
    if overflow.is_some() {
        return Err(Failure::Difference(
            "a value overflows, so a call with these inputs fails".into(),
        ));
    }
    if !differing.is_empty() {
        let names = listed(differing.iter().map(|output| format!("`{}`", output.name)));
        return Err(Failure::Difference(format!(
            "{subject} differs from {reference} by more than {}, in {names}",
            common_bound(differing)
        )));
    }
    if json {
        return Ok(());
    }
    let bound = common_bound(Vec::from_iter(&outputs));
    print::result(format_args!("{subject} agrees with {reference}, within {bound}"))
}

fn common_bound(outputs: Vec<&Compared>) -> String {
    match outputs.first() {
        Some(first) if outputs.iter().all(|output| output.bound == first.bound) => {
            first.bound.to_string()
        }
        _ => "each output's bound".into(),
    }
}

/// Has `expected` follow the subject wherever a ranking has settled a near tie another way.
///
/// `run` gives the subject's outputs for a graph. Returns what the subject's choices lead to.
fn follow_swaps(
    head: &Head,
    found: &[Tensor],
    expected: &mut Vec<Option<Tensor>>,
    bounds: &Bounds,
    run: impl FnOnce(Graph) -> Outcome<Vec<Tensor>>,
) -> Outcome<Replay> {
    let exposed = run(head.exposed())?;
    let seen = exposed[found.len()..].iter().map(|tensor| Some(positions(tensor))).collect();
    let found = Vec::from_iter(found.iter().cloned().map(Some));
    let ours = swaps::explain(head, &found, seen, bounds)?;
    let theirs = swaps::explain(head, expected, vec![None; head.rankings.len()], bounds)?;
    *expected = swaps::realign(expected, [&theirs, &ours], bounds)?;
    Ok(ours)
}

/// In the order of the outputs. The file may leave some out.
fn read_expected(file: &Path, graph: &Graph) -> Outcome<Vec<Option<Tensor>>> {
    let outputs = graph_signature(graph, graph.outputs_and_states());
    let (tensors, file) = (read_named(file, &outputs)?, file.display());
    if tensors.is_empty() {
        refuse!("{file} holds no tensor to compare with");
    }
    for (name, tensor) in &tensors {
        let Some((_, ty)) = outputs.iter().find(|(output, _)| output == name) else {
            refuse!("{file} holds `{name}`, but the model's outputs are {}", describe(&outputs));
        };
        if ty.shape != tensor.shape() && graph.counts().is_empty() {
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
    let mut values = HashMap::new();
    interpret::call_traced(graph, &inputs.tensors, &mut |place, value, tensor| {
        values.extend(traced_name(place, value).map(|name| (name, tensor.clone())));
    })?;
    Ok(values.into_iter().collect())
}

/// Of a value that an op computes.
fn traced_name(place: interpret::Place, value: graphshot_ir::Value) -> Option<String> {
    let name = place.graph.producer(value).and(place.graph.value_name(value))?;
    Some(StoredValue::name_within(name, place.within))
}

/// Holds stored values against the interpreter's, in the model's order. Those in `followed`
/// take the interpreter's place. A value in a loop is that of the last trip.
fn trace(
    written: &Graph,
    stored: Named,
    inputs: &Inputs,
    followed: &HashMap<graphshot_ir::Value, Tensor>,
    tolerance: f64,
) -> Outcome<Vec<Compared>> {
    let stored: HashMap<_, _> = stored.into_iter().collect();
    let (mut seen, mut places) = (Vec::new(), HashMap::new());
    interpret::call_traced(written, &inputs.tensors, &mut |place, value, expected| {
        if let Some(node) = place.graph.producer(value)
            && let Some(name) = traced_name(place, value)
            && stored.get(&name).is_some_and(|found| found.shape() == expected.shape())
        {
            let expected =
                followed.get(&value).filter(|_| place.within.is_none()).unwrap_or(expected);
            let at = *places.entry(name.clone()).or_insert(seen.len());
            seen.splice(at..seen.len().min(at + 1), [(name, node.op.name(), expected.clone())]);
        }
    })?;
    let compare = |(name, op, expected): (String, &str, Tensor)| {
        let about = format!("{op}, {}", expected.ty());
        Compared::new(&name, about, Bound::of_norm(tolerance), &stored[&name], &expected)
    };
    Ok(seen.into_iter().map(compare).collect())
}

fn print_trace(gaps: &[Compared], list: bool) -> Outcome {
    let line = |Compared { name, about, gap, .. }: &Compared| format!("`{name}` ({about}): {gap}");
    if list {
        gaps.iter().try_for_each(|value| print::result(format_args!("  {}", line(value))))?;
    }
    print::result(match gaps.iter().find(|value| !value.agrees) {
        Some(value) => format!("the first value that diverges is {}", line(value)),
        None => format!(
            "against the interpreter, no stored value diverges ({} compared)",
            counted(gaps.len(), "value")
        ),
    })
}
