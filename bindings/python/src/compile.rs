//! Models and plans.

use std::collections::BTreeMap;
use std::path::PathBuf;

use graphshot::{Arch, CompileError, Device, Gpu, Options, Tuning};
use graphshot_ir::files;
use graphshot_ir::text::printable;
use pyo3::prelude::*;

use crate::error::{BadInputError, from_compiler, from_runtime};

/// A model, and the nodes that it keeps in f32, and those that it keeps wide.
#[pyclass(frozen, module = "graphshot._native")]
pub struct Model(pub graphshot::Model, pub Vec<String>, pub Vec<String>);

#[pyclass(frozen, module = "graphshot._native")]
pub struct Plan(pub graphshot::Plan);

#[derive(FromPyObject)]
pub enum Source<'py> {
    Model(PyRef<'py, Model>),
    Plan(PyRef<'py, Plan>),
}

type Sizes = BTreeMap<String, Vec<usize>>;

/// The options of `graphshot.compile`, as a dictionary.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Choices {
    dims: Sizes,
    ranges: BTreeMap<String, (usize, usize)>,
    capacities: Sizes,
    paired: Vec<Vec<String>>,
    bounds: BTreeMap<String, usize>,
    shapes: Sizes,
    fixed: BTreeMap<String, Vec<f64>>,
    custom_ops: Option<PathBuf>,
    precision: Option<String>,
    weights: Option<String>,
    context: Option<usize>,
    targets: Vec<String>,
    gpu: Option<String>,
    /// The number of the GPU to compile for, if nothing else is chosen.
    present: Option<usize>,
    cuts: Vec<String>,
    states: Vec<(String, String)>,
    scalars: Vec<String>,
    kept_in_f32: Vec<String>,
    kept_wide: Vec<String>,
    samples: Option<Vec<PathBuf>>,
    calibrate_tolerance: Option<f64>,
    overflow_check: bool,
    tuning: Option<PathBuf>,
    derivative: Option<String>,
    files: BTreeMap<String, PathBuf>,
    small_arena: bool,
    refittable: bool,
    optimize: bool,
}

impl Choices {
    fn options(&self) -> Result<Options, CompileError> {
        let mut options = Options::new().optimize(self.optimize).small_arena(self.small_arena);
        options = options.overflow_check(self.overflow_check).refittable(self.refittable);
        options = self.dims.iter().fold(options, |o, (name, sizes)| o.dim(name, sizes));
        options =
            self.ranges.iter().fold(options, |o, (name, ends)| o.range(name, ends.0..=ends.1));
        options =
            self.capacities.iter().fold(options, |o, (name, sizes)| o.capacities(name, sizes));
        options = self
            .paired
            .iter()
            .fold(options, |o, names| o.pair(&Vec::from_iter(names.iter().map(String::as_str))));
        options = self.bounds.iter().fold(options, |o, (tensor, &most)| o.bound(tensor, most));
        options = self.shapes.iter().fold(options, |o, (name, shape)| o.shape(name, shape));
        options = self.fixed.iter().fold(options, |o, (input, elements)| o.set(input, elements));
        options = self.cuts.iter().fold(options, |o, tensor| o.cut(tensor));
        options = self.states.iter().fold(options, |o, (input, output)| o.state(input, output));
        options = self.scalars.iter().fold(options, |o, input| o.scalar(input));
        options = self.kept_in_f32.iter().fold(options, |o, node| o.keep_f32(node));
        options = self.kept_wide.iter().fold(options, |o, node| o.keep_wide(node));
        options = self.derivative.iter().fold(options, |o, input| o.derivative(input));
        options =
            self.files.iter().fold(options, |o, (name, path)| o.substitute_file(name, path.into()));
        options = self.custom_ops.iter().fold(options, Options::custom_ops);
        options = self.context.into_iter().fold(options, Options::context);
        if let Some(file) = &self.tuning {
            options = options.tuning(Tuning::load(file)?);
        }
        if let Some(precision) = &self.precision {
            options = options.precision(precision.parse()?);
        }
        if let Some(weights) = &self.weights {
            options = options.weights(weights.parse()?);
        }
        if let Some(name) = &self.gpu {
            options = options.gpu(name.parse()?);
        } else if let Some(ordinal) = self.present.filter(|_| self.targets.is_empty()) {
            options = options.gpu(Gpu::of(&Device::new(ordinal)?)?);
        }
        if !self.targets.is_empty() {
            let targets = self.targets.iter().map(|name| name.parse());
            options = options.targets(&targets.collect::<Result<Vec<Arch>, _>>()?);
        }
        Ok(options)
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, choices: Choices) -> PyResult<Self> {
        let load = || graphshot::Model::load(path, &choices.options()?);
        let mut model = py.detach(load).map_err(from_compiler)?;
        let Choices { mut kept_in_f32, mut kept_wide, samples, calibrate_tolerance, .. } = choices;
        if let Some(paths) = samples {
            let samples: Result<Vec<_>, _> = paths.iter().map(|path| files::read(path)).collect();
            let samples = samples.map_err(|error| BadInputError::new_err(error.to_string()))?;
            let found = py.detach(|| model.calibrate(&samples, calibrate_tolerance));
            let found = found.map_err(from_compiler)?;
            kept_in_f32.extend(found.keep_f32);
            kept_wide.extend(found.keep_wide);
        }
        Ok(Self(model, kept_in_f32, kept_wide))
    }

    fn kept_in_f32(&self) -> Vec<String> {
        self.1.clone()
    }

    fn kept_wide(&self) -> Vec<String> {
        self.2.clone()
    }

    fn notices(&self) -> Vec<String> {
        self.0.graphs()[0].notices().iter().map(|what| printable(what)).collect()
    }

    fn compile(&self, py: Python<'_>) -> PyResult<Plan> {
        let (program, notices) =
            py.detach(|| self.0.generate_with_notices()).map_err(from_compiler)?;
        for notice in notices {
            py.import("warnings")?.call_method1("warn", (printable(&notice),))?;
        }
        py.detach(|| program.build()).map(Plan).map_err(from_compiler)
    }
}

#[pymethods]
impl Plan {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| graphshot::Plan::load(path)).map(Self).map_err(from_runtime)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(from_runtime)
    }
}

/// The architecture to compile for a GPU. It raises if there is none that graphshot can use.
#[pyfunction]
pub fn gpu_arch(py: Python<'_>, ordinal: usize) -> PyResult<String> {
    let device = py.detach(|| Device::new(ordinal)).map_err(from_runtime)?;
    Ok(Gpu::of(&device).map_err(from_compiler)?.arch().to_string())
}
