//! The model or plan that a verb works on, and the flags that say how to compile a model.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use graphshot::{Arch, Gpu, Model, Options, Plan, Precision, Tensor, Tuning, Weights};
use graphshot_compiler::Program;
use graphshot_ir::{Graph, Op};
use graphshot_runtime::format::{Variant, Work};

use crate::calibration::CalibrationFlags;
use crate::failure::{Outcome, refuse};
use crate::paths::is_plan;
use crate::print::notice;
use crate::progress::during;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Compiling a model")]
pub struct ModelFlags {
    /// Fix a symbolic dimension; several sizes, as in N=1,8,32, make a family of shapes, and with a
    /// range, as in S=1..512, each call chooses
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = parse_dim)]
    dims: Vec<Dim>,
    /// The sizes that a range is compiled for besides its last, as in S=32,128 [default: up to eight]
    #[arg(long, value_name = "NAME=SIZES", value_parser = parse_list)]
    capacities: Vec<Sizes>,
    /// Take the sizes of these dimensions in step, as in N,S, and not in every combination
    #[arg(long = "pair", value_name = "NAME,NAME")]
    paired: Vec<String>,
    /// The most elements on each axis of a tensor whose size depends on the data
    #[arg(long = "bound", value_name = "TENSOR=N", value_parser = parse_bound)]
    bounds: Vec<Sizes>,
    /// Fix an input's shape, as in image=1x3x224x224
    #[arg(long = "shape", value_name = "NAME=SHAPE", value_parser = parse_shape)]
    shapes: Vec<Sizes>,
    /// Make an input of an ONNX model a constant, as in use_cache_branch=true or size=480,640
    #[arg(long = "set", value_name = "INPUT=VALUE", value_parser = parse_fixed)]
    fixed: Vec<(String, Vec<f64>)>,
    /// Take the ONNX ops of other domains from this file's functions, each named DOMAIN.OP
    #[arg(long, value_name = "FILE.gsir")]
    custom_ops: Option<PathBuf>,
    /// f32, tf32, f16 or bf16; or int8 or fp8, with --calibrate [default: the model's own types]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// Quantize the large weights to int8 or int4, by blocks
    #[arg(long, value_name = "TYPE")]
    weights: Option<Weights>,
    /// For a language model's folder: the most tokens of a prompt and its answer [default: 2048]
    #[arg(long, value_name = "TOKENS")]
    context: Option<usize>,
    /// GPU architectures, as in sm_90a,sm_80 [default: the GPU present, else a stated list]
    #[arg(long = "arch", value_name = "ARCH", value_delimiter = ',')]
    pub targets: Vec<Arch>,
    /// Compile for this card's multiprocessors and shared memory, as in t4, rtx4090 or orin-nano
    /// [default: the GPU present, unless --arch is given]
    #[arg(long, value_name = "NAME")]
    pub gpu: Option<Gpu>,
    /// End the model at this tensor; repeat it for several outputs
    #[arg(long = "cut", value_name = "TENSOR")]
    cuts: Vec<String>,
    /// Keep an input on the GPU as state, which each replay replaces with that output; 'past*=present*' pairs many
    #[arg(long = "state", value_name = "INPUT=OUTPUT", value_parser = parse_state)]
    states: Vec<(String, String)>,
    /// Pass an input of one element to the kernels by value
    #[arg(long = "scalar", value_name = "INPUT")]
    scalars: Vec<String>,
    /// Run independent branches one after another, so that they can share memory
    #[arg(long)]
    small_arena: bool,
    /// Keep in the plan what `graphshot refit` needs to replace its weights
    #[arg(long)]
    refittable: bool,
    /// Keep this node's operands and result in f32, whatever the precision; * and ? make a pattern,
    /// and it may be repeated
    #[arg(long = "keep-f32", value_name = "NODE")]
    kept_in_f32: Vec<String>,
    /// Do not quantize this node; it takes patterns too, and may be repeated
    #[arg(long = "keep-wide", value_name = "NODE")]
    kept_wide: Vec<String>,
    #[command(flatten)]
    pub calibration: CalibrationFlags,
    /// Let a value that is too large for --precision become infinite, with no error
    #[arg(long)]
    no_overflow_check: bool,
    /// Take each kernel's tile from this file, which `compile --tune` wrote
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// Also give the derivative of each float output by this input, as d_OUTPUT
    #[arg(long, value_name = "INPUT")]
    derivative: Option<String>,
    /// No rewrites and no fusion
    #[arg(long)]
    no_opt: bool,
}

#[derive(Clone)]
struct Sizes {
    name: String,
    sizes: Vec<usize>,
}

fn parse_sizes(text: &str, separator: char) -> Option<Sizes> {
    let (name, sizes) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty())?;
    let sizes = sizes.split_terminator(separator).map(|size| size.trim().parse().ok());
    Some(Sizes { name: name.into(), sizes: sizes.collect::<Option<_>>()? })
}

#[derive(Clone)]
enum Dim {
    Listed(Sizes),
    Range(String, RangeInclusive<usize>),
}

impl Dim {
    fn name(&self) -> &String {
        let (Self::Listed(Sizes { name, .. }) | Self::Range(name, _)) = self;
        name
    }
}

fn parse_dim(text: &str) -> Result<Dim, &'static str> {
    let range = || {
        let (name, sizes) = text.rsplit_once('=').filter(|(name, _)| !name.is_empty())?;
        let (least, most) = sizes.split_once("..")?;
        Some(Dim::Range(name.into(), least.trim().parse().ok()?..=most.trim().parse().ok()?))
    };
    let dim = parse_list(text).ok().map(Dim::Listed).or_else(range);
    dim.ok_or("write a name and whole numbers, such as N=1 or N=1,8,32 or S=1..512")
}

fn parse_list(text: &str) -> Result<Sizes, &'static str> {
    let list = parse_sizes(text, ',').filter(|list| !list.sizes.is_empty());
    list.ok_or("write a name and whole numbers, such as S=32,128")
}

fn parse_bound(text: &str) -> Result<Sizes, &'static str> {
    let bound = parse_sizes(text, ',').filter(|bound| bound.sizes.len() == 1);
    bound.ok_or("write a tensor's name and a whole number, such as selected=300")
}

fn parse_shape(text: &str) -> Result<Sizes, &'static str> {
    parse_sizes(text, 'x').ok_or("write an input's name and its shape, such as image=1x3x224x224")
}

fn parse_fixed(text: &str) -> Result<(String, Vec<f64>), &'static str> {
    let element = |word: &str| match word.trim() {
        "true" => Some(1.0),
        "false" => Some(0.0),
        number => number.parse().ok(),
    };
    let pair = text.rsplit_once('=').filter(|(name, _)| !name.is_empty());
    pair.and_then(|(name, list)| {
        Some((name.into(), list.split(',').map(element).collect::<Option<_>>()?))
    })
    .ok_or("write an input's name and its elements, such as use_cache=true or size=480,640")
}

fn parse_state(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').map(|(input, output)| (input.into(), output.into()));
    pair.ok_or("write an input's name and an output's, such as past=present")
}

pub enum Source {
    Model(Model),
    Plan(Plan),
}

impl ModelFlags {
    /// `present` is the GPU at hand.
    pub fn options(&self, present: Option<Gpu>) -> Outcome<Options> {
        let mut options = Options::new().optimize(!self.no_opt).small_arena(self.small_arena);
        options = options.overflow_check(!self.no_overflow_check).refittable(self.refittable);
        let names = |list: &[Sizes]| Vec::from_iter(list.iter().map(|each| each.name.clone()));
        let family = "; a family is written as --dim N=1,8";
        for (flag, names, advice) in [
            ("--dim", self.dims.iter().map(Dim::name).cloned().collect(), family),
            ("--shape", names(&self.shapes), family),
            ("--capacities", names(&self.capacities), ""),
            ("--bound", names(&self.bounds), ""),
        ] {
            for (index, name) in names.iter().enumerate() {
                if names[..index].contains(name) {
                    refuse!("{flag} {name} is given twice{advice}");
                }
            }
        }
        for (index, (input, elements)) in self.fixed.iter().enumerate() {
            if self.fixed[..index].iter().any(|(earlier, _)| earlier == input) {
                refuse!("--set {input} is given twice");
            }
            options = options.set(input, elements);
        }
        options = self.dims.iter().fold(options, |o, dim| match dim {
            Dim::Listed(Sizes { name, sizes }) => o.dim(name, sizes),
            Dim::Range(name, sizes) => o.range(name, sizes.clone()),
        });
        options = self.capacities.iter().fold(options, |o, x| o.capacities(&x.name, &x.sizes));
        options = self.paired.iter().fold(options, |o, x| o.pair(&Vec::from_iter(x.split(','))));
        options = self.bounds.iter().fold(options, |o, x| o.bound(&x.name, x.sizes[0]));
        options = self.shapes.iter().fold(options, |o, input| o.shape(&input.name, &input.sizes));
        options = self.cuts.iter().fold(options, |o, tensor| o.cut(tensor));
        options = self.states.iter().fold(options, |o, (input, output)| o.state(input, output));
        options = self.scalars.iter().fold(options, |o, input| o.scalar(input));
        options = self.kept_in_f32.iter().fold(options, |o, node| o.keep_f32(node));
        options = self.kept_wide.iter().fold(options, |o, node| o.keep_wide(node));
        options = self.weights.into_iter().fold(options, Options::weights);
        if let Some(file) = &self.tuning {
            options = options.tuning(Tuning::load(file)?);
        }
        options = self.derivative.iter().fold(options, |o, input| o.derivative(input));
        options = self.custom_ops.iter().fold(options, Options::custom_ops);
        options = self.context.into_iter().fold(options, Options::context);
        if let Some(precision) = self.precision {
            options = options.precision(precision);
        }
        if let (Some(gpu), Some(&oldest)) = (self.gpu, self.targets.iter().min())
            && oldest > gpu.arch()
        {
            refuse!("the card of --gpu is an {}, and cannot run --arch {oldest}", gpu.arch());
        }
        let gpu = self.gpu.or(present.filter(|_| self.targets.is_empty()));
        options = gpu.into_iter().fold(options, Options::gpu);
        Ok(if self.targets.is_empty() { options } else { options.targets(&self.targets) })
    }

    /// For compiling one of a loaded model's graphs again. Its ports have been settled already.
    pub fn for_loaded_graph(&self, present: Option<Gpu>) -> Outcome<Options> {
        let (fixed, cuts, states, scalars, derivative) = Default::default();
        Self { fixed, cuts, states, scalars, derivative, ..self.clone() }.options(present)
    }

    pub fn load(&self, path: &Path, present: Option<Gpu>) -> Outcome<Source> {
        if !is_plan(path) {
            let mut model = load_model(path, &self.options(present)?)?;
            self.calibration.apply(&mut model)?;
            return Ok(Source::Model(model));
        }
        let flags = [
            ("--dim", !self.dims.is_empty()),
            ("--shape", !self.shapes.is_empty()),
            ("--capacities", !self.capacities.is_empty()),
            ("--pair", !self.paired.is_empty()),
            ("--bound", !self.bounds.is_empty()),
            ("--set", !self.fixed.is_empty()),
            ("--custom-ops", self.custom_ops.is_some()),
            ("--precision", self.precision.is_some()),
            ("--context", self.context.is_some()),
            ("--arch", !self.targets.is_empty()),
            ("--gpu", self.gpu.is_some()),
            ("--cut", !self.cuts.is_empty()),
            ("--state", !self.states.is_empty()),
            ("--scalar", !self.scalars.is_empty()),
            ("--small-arena", self.small_arena),
            ("--refittable", self.refittable),
            ("--keep-f32", !self.kept_in_f32.is_empty()),
            ("--keep-wide", !self.kept_wide.is_empty()),
            ("--weights", self.weights.is_some()),
            ("--calibrate", !self.calibration.files.is_empty()),
            ("--no-overflow-check", self.no_overflow_check),
            ("--tuning", self.tuning.is_some()),
            ("--derivative", self.derivative.is_some()),
            ("--no-opt", self.no_opt),
        ];
        if let Some((flag, _)) = flags.into_iter().find(|&(_, given)| given) {
            refuse!("{} is compiled already; give {flag} to `graphshot compile`", path.display());
        }
        Ok(Source::Plan(Plan::load(path)?))
    }
}

impl Source {
    pub fn plan(&self) -> Outcome<Plan> {
        match self {
            Self::Model(model) => compile(model),
            Self::Plan(plan) => Ok(plan.clone()),
        }
    }
}

/// For a verb that takes no plan.
pub fn load_model(path: &Path, options: &Options) -> Outcome<Model> {
    if is_plan(path) {
        refuse!("{} is a plan, which holds no IR; give the .onnx or .gsir file", path.display());
    }
    let model = during("reading the model", || Model::load(path, options))?;
    model.graphs()[0].notices().iter().for_each(|what| notice!("note: {what}"));
    Ok(model)
}

pub fn compile(model: &Model) -> Outcome<Plan> {
    build(generate(model)?)
}

pub fn build(program: Program) -> Outcome<Plan> {
    Ok(during("compiling", || program.build())?)
}

pub fn generate(model: &Model) -> Outcome<Program> {
    let (program, notices) = during("generating kernels", || model.generate_with_notices())?;
    notices.iter().for_each(|what| notice!("note: {what}"));
    Ok(program)
}

pub fn interpret(graph: &Graph, inputs: &[Tensor]) -> Outcome<Vec<Tensor>> {
    Ok(during("interpreting", || graphshot_ir::interpret::call(graph, inputs))?)
}

/// The names of a graph's ops. Constants do not count.
pub fn ops(graph: &Graph) -> impl Iterator<Item = &'static str> {
    let ops = graph.all_nodes().into_iter().map(|node| &node.op);
    ops.filter(|op| !matches!(op, Op::Constant(_) | Op::Random { .. })).map(Op::name)
}

pub fn kernel_count(variant: &Variant) -> usize {
    variant.graph.all_nodes().filter(|node| matches!(node.work, Work::Kernel(_))).count()
}
