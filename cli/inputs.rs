//! The inputs of a run: read from files and checked, or else random.

use std::path::{Path, PathBuf};

use graphshot::{DType, Model, Tensor, TensorType};
use graphshot_ir::counts::Counts;
use graphshot_ir::{Graph, Op, Port, files, interpret, with_element};
use graphshot_runtime::format;

use crate::failure::{Outcome, refuse};
use crate::print::{listed, notice};
use crate::source::Source;

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFlags {
    /// One input; the name may be left out if the model has only one
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = parse_input)]
    single: Vec<NamedFile>,
    /// Inputs by name, from an .npz or .safetensors file
    #[arg(long = "inputs", value_name = "FILE")]
    archive: Option<PathBuf>,
    /// The seed of the random inputs that are used when none is given
    #[arg(long, default_value_t = 0, conflicts_with_all = ["single", "archive"])]
    seed: u64,
    /// Refuse an input that holds NaN or infinity
    #[arg(long)]
    check_finite: bool,
}

/// `FILE` or `NAME=FILE`, where both the name and the path may hold `=`.
#[derive(Clone)]
struct NamedFile {
    /// Each way to part the text, and last the whole of it as a path.
    readings: Vec<(Option<String>, PathBuf)>,
}

fn parse_input(text: &str) -> Result<NamedFile, &'static str> {
    let parts = text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    let parts = parts.filter(|(name, path)| !name.is_empty() && !path.is_empty());
    let mut readings = Vec::from_iter(parts.map(|(name, path)| (Some(name.into()), path.into())));
    if readings.is_empty() && text.contains('=') && !Path::new(text).exists() {
        return Err("write an input's name and a file, such as x=x.npy");
    }
    readings.push((None, text.into()));
    Ok(NamedFile { readings })
}

impl NamedFile {
    /// The first reading whose name is an input's, if it has one, and whose file exists. Failing
    /// that, the nearest to it, which then gives the clearest error.
    fn resolve(&self, inputs: &Signature) -> &(Option<String>, PathBuf) {
        let faults = |(name, path): &&(Option<String>, PathBuf)| {
            let is_unknown = name.as_ref().is_some_and(|n| inputs.iter().all(|port| port.0 != *n));
            (!path.exists(), is_unknown)
        };
        self.readings.iter().min_by_key(faults).expect("the whole text is a reading")
    }
}

/// The names and types of the inputs, or of the outputs, of one member of a shape family.
pub type Signature = Vec<(String, TensorType)>;

pub fn graph_signature<'a>(graph: &Graph, ports: impl IntoIterator<Item = &'a Port>) -> Signature {
    ports.into_iter().map(|port| (port.name.clone(), graph.ty(port.value).clone())).collect()
}

pub fn plan_signature(ports: &[format::Port]) -> Signature {
    ports.iter().map(|port| (port.name.clone(), port.ty.clone())).collect()
}

pub fn describe(signature: &Signature) -> String {
    listed(signature.iter().map(|(name, ty)| format!("{name}: {ty}")))
}

/// A variant's inputs, with their ranges.
pub fn describe_inputs(variant: &format::Variant) -> String {
    describe_ranged(&plan_signature(variant.given_inputs()), &variant.counts)
}

pub fn describe_ranged(signature: &Signature, counts: &Counts) -> String {
    listed(signature.iter().map(|(name, ty)| format!("{name}: {}", counts.spell_input((name, ty)))))
}

/// A variant's outputs, with their capacities.
pub fn describe_outputs(variant: &format::Variant) -> String {
    describe_counted(&plan_signature(variant.taken_outputs()), &variant.counts)
}

pub fn describe_counted(outputs: &Signature, counts: &Counts) -> String {
    listed(outputs.iter().map(|(name, ty)| format!("{name}: {}", counts.spell_output((name, ty)))))
}

pub struct Inputs {
    /// Which of a model's graphs they fit.
    pub member: usize,
    pub tensors: Vec<Tensor>,
}

impl InputFlags {
    /// Every file that the flags could mean.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let readings = self.single.iter().flat_map(|file| &file.readings);
        readings.map(|(_, path)| path).chain(&self.archive)
    }

    pub fn for_model(&self, model: &Model) -> Outcome<Inputs> {
        let family =
            model.graphs().iter().map(|g| (graph_signature(g, g.inputs_and_states()), g.counts()));
        self.read(family.collect(), model.graphs()[0].states().len())
    }

    pub fn for_source(&self, source: &Source) -> Outcome<Inputs> {
        match source {
            Source::Model(model) => self.for_model(model),
            Source::Plan(plan) => {
                let family = plan
                    .variants()
                    .iter()
                    .map(|v| (plan_signature(&[v.given_inputs(), &v.states].concat()), &v.counts));
                self.read(family.collect(), plan.states().len())
            }
        }
    }

    /// The last `states` of a signature are zeros unless a file has them.
    fn read(&self, family: Vec<(Signature, &Counts)>, states: usize) -> Outcome<Inputs> {
        let first = &family[0].0;
        if self.files().next().is_none() {
            let (mut tensors, plain) = (self.random(first)?, first.len() - states);
            // A cache starts empty, since a random length would not fit it.
            for (tensor, (_, ty)) in tensors.iter_mut().zip(first).skip(plain) {
                if family[0].1.has_sizes {
                    *tensor = zeros(ty);
                }
            }
            return Ok(Inputs { member: 0, tensors });
        }
        let mut given = self.read_files(first)?;
        for (name, ty) in &first[first.len() - states..] {
            given.push((name.clone(), zeros(ty)));
        }
        let tensors = first.iter().map(|(name, ty)| take(&given, name, ty));
        let tensors: Vec<_> = tensors.collect::<Outcome<_>>()?;
        for ((name, _), tensor) in first.iter().zip(&tensors).filter(|_| self.check_finite) {
            if let Some(at) = tensor.first_non_finite() {
                refuse!("element {at} of the input `{name}` is not finite");
            }
        }
        let shapes = Vec::from_iter(tensors.iter().map(Tensor::shape));
        let fits = |(member, counts): &(Signature, &Counts)| {
            let ports = Vec::from_iter(member.iter().map(|(name, ty)| (&**name, ty)));
            counts.sizes(&ports, &shapes).is_some()
        };
        if let Some(member) = family.iter().position(fits) {
            return Ok(Inputs { member, tensors });
        }
        let found = first.iter().zip(&tensors).map(|((name, _), t)| (name.clone(), t.ty().clone()));
        let (mut members, counts) = (Vec::new(), Counts::spanning(family.iter().map(|x| x.1)));
        for member in family.iter().map(|(member, _)| describe_ranged(member, &counts)) {
            if !members.contains(&member) {
                members.push(member);
            }
        }
        refuse!(
            "the inputs have the wrong shapes\n  given  {}\n  wanted {}\n\
             Reshape them, or compile the model for their shapes with --dim or --shape",
            describe(&found.collect()),
            members.join("\n      or ")
        )
    }

    fn random(&self, signature: &Signature) -> Outcome<Vec<Tensor>> {
        if !signature.is_empty() {
            let (seed, inputs) = (self.seed, describe(signature));
            notice!("note: no inputs were given, so they are random, with seed {seed}: {inputs}");
        }
        // Each input gets its own stream, which no `random` op with a small seed shares.
        let seed = |index: usize| !(self.seed.rotate_left(32) ^ index as u64);
        let types = signature.iter().map(|(_, ty)| ty).enumerate();
        types.map(|(index, ty)| Ok(interpret::random_tensor(ty, seed(index))?)).collect()
    }

    fn read_files(&self, signature: &Signature) -> Outcome<Vec<(String, Tensor)>> {
        let mut given = match &self.archive {
            Some(path) => read_named(path, signature)?,
            None => Vec::new(),
        };
        for (name, path) in self.single.iter().map(|file| file.resolve(signature)) {
            let name = match (name, signature.as_slice()) {
                (Some(name), _) | (None, [(name, _)]) => name,
                _ => refuse!(
                    "say which input the file is, as in `--input NAME={}`; the model has {}",
                    path.display(),
                    describe(signature)
                ),
            };
            let Ok([(_, tensor)]) = <[_; 1]>::try_from(files::read(path)?) else {
                refuse!(
                    "{} does not hold exactly one tensor; give it with --inputs",
                    path.display()
                )
            };
            if given.iter().any(|(earlier, _)| earlier == name) {
                refuse!("the input `{name}` is given twice");
            }
            given.push((name.clone(), tensor));
        }
        match given.iter().find(|(name, _)| signature.iter().all(|port| port.0 != *name)) {
            Some((name, _)) => {
                refuse!("the model has no input `{name}`; it has {}", describe(signature))
            }
            None => Ok(given),
        }
    }
}

/// A file's tensors. An `.npy` has no name of its own, so it is taken for the only one wanted.
pub fn read_named(path: &Path, wanted: &Signature) -> Outcome<Vec<(String, Tensor)>> {
    let mut tensors = files::read(path)?;
    if let ([(name, _)], [(only, _)]) = (tensors.as_mut_slice(), wanted.as_slice())
        && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
    {
        name.clone_from(only);
    }
    Ok(tensors)
}

fn take(given: &[(String, Tensor)], name: &str, ty: &TensorType) -> Outcome<Tensor> {
    let Some((_, tensor)) = given.iter().find(|(candidate, _)| candidate == name) else {
        refuse!("the input `{name}`, of type {ty}, is missing; add `--input {name}=FILE.npy`");
    };
    match (tensor.dtype(), ty.dtype) {
        (found, wanted) if found == wanted => Ok(tensor.clone()),
        // NumPy has no bf16.
        (DType::F32, DType::BF16) => {
            notice!("note: the input `{name}` is rounded from f32 to bf16");
            Ok(interpret::evaluate(&Op::Cast(DType::BF16), &[tensor])?.remove(0))
        }
        (_, wanted) => refuse!(
            "the input `{name}` must be {ty}, but it is {}; convert it with `.astype(\"{}\")`",
            tensor.ty(),
            numpy_name(wanted)
        ),
    }
}

fn numpy_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F64 => "float64",
        DType::F32 | DType::BF16 => "float32",
        DType::F16 => "float16",
        DType::I64 => "int64",
        DType::I32 => "int32",
        DType::I8 => "int8",
        DType::U8 => "uint8",
        DType::I16 => "int16",
        DType::U16 => "uint16",
        DType::U32 => "uint32",
        DType::U64 => "uint64",
        other => other.name(),
    }
}

/// What a state starts as. It takes no memory.
pub fn zeros(ty: &TensorType) -> Tensor {
    with_element!(ty.dtype, T => Tensor::scalar(T::default())).broadcast(&ty.shape)
}
