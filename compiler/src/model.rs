//! A model on its way through the compiler.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use graphshot_ir::{Graph, Tensor};
use graphshot_runtime::format::{Attachments, Weight};
use graphshot_runtime::{Device, Plan};

use crate::assemble::Program;
use crate::import::{Imported, Input};
use crate::listing::{Listing, Stage};
use crate::optimize::widen_statistics;
use crate::pipeline::Compiled;
use crate::quantize::{Layer, Store, quantize};
use crate::select::Selection;
use crate::{Error, Options, Precision, Tuning, pipeline, tune};

/// A model with its shapes fixed: one graph for each member of its family of shapes.
pub struct Model {
    options: Box<Options>,
    written: Vec<Graph>,
    /// Optimized, and not yet quantized.
    wide: Vec<Graph>,
    /// Only if the options quantize.
    quantized: Option<Vec<Graph>>,
    /// For each member, the layers that are quantized.
    layers: Vec<Vec<Layer>>,
    store: Arc<Mutex<Store>>,
    path: Option<PathBuf>,
    attachments: Attachments,
}

impl Model {
    /// Reads a `.gsir` program, an ONNX file, or the Hugging Face folder of a language model.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        Self::new(Input::File(path.as_ref()), options)
    }

    #[doc(hidden)]
    pub fn from_graph(graph: Graph, options: &Options) -> Result<Self, Error> {
        Self::new(Input::Graph(graph.into()), options)
    }

    fn new(input: Input, options: &Options) -> Result<Self, Error> {
        if options.targets.is_empty() {
            return Err(Error::input("no architecture to compile for was given"));
        }
        let path = if let Input::File(path) = input { Some(path.into()) } else { None };
        let (Imported { family: written, options, attachments }, wide) =
            pipeline::load(input, options)?;
        options.tuning.iter().try_for_each(|tuning| tuning.check_options(&options))?;
        let (options, (quantized, layers, store)) = (Box::new(options), Default::default());
        Self { options, written, wide, quantized, layers, store, path, attachments }.quantized()
    }

    fn quantized(mut self) -> Result<Self, Error> {
        self.layers = vec![Vec::new(); self.wide.len()];
        if self.options.quantizes() {
            let each = self.wide.iter().map(|x| quantize(x, &self.options, &mut self.store()));
            let (graphs, layers) = each.collect::<Result<_, _>>()?;
            (self.quantized, self.layers) = (Some(graphs), layers);
        }
        Ok(self)
    }

    /// Generates the kernels and compiles them. It needs NVRTC, and no GPU.
    pub fn compile(&self) -> Result<Plan, Error> {
        self.generate()?.build()
    }

    /// Measures its kernels' candidates on a GPU, for about `budget` at most, and keeps the best
    /// for the next [`compile`](Self::compile). The options must name one architecture.
    pub fn tune(&mut self, device: &Device, budget: Duration) -> Result<&Tuning, Error> {
        self.tune_reporting(device, budget, &mut |_, _| {})
    }
}

/// The stages, for the command and the tests.
#[doc(hidden)]
impl Model {
    pub fn graphs(&self) -> &[Graph] {
        &self.written
    }

    pub fn optimized(&self) -> &[Graph] {
        self.quantized.as_ref().unwrap_or(&self.wide)
    }

    pub fn attachments(&self) -> &Attachments {
        &self.attachments
    }

    /// The precision, if the caller or the model's folder chose one.
    pub fn precision(&self) -> Option<Precision> {
        self.options.has_precision.then_some(self.options.precision)
    }

    /// A member as it is written, but for its statistics in f32: what its results are held against.
    pub fn reference(&self, member: usize) -> Graph {
        widen_statistics(&self.written[member])
    }

    /// The optimized graphs, which round wherever the chosen precision has the kernels round.
    pub fn rounded(&self) -> Result<Vec<Graph>, Error> {
        match self.options.precision {
            Precision::F32 => Ok(self.optimized().to_vec()),
            _ => pipeline::rounded(self.optimized(), &self.options),
        }
    }

    pub fn generate(&self) -> Result<Program, Error> {
        Ok(self.generate_with_notices()?.0)
    }

    /// Also what a user should know of it, such as the entries of a tuning file that did not apply.
    pub fn generate_with_notices(&self) -> Result<(Program, Vec<String>), Error> {
        let Compiled { program, notices, .. } = self.run_pipeline(&mut Listing::default())?;
        Ok((Program { attachments: self.attachments.clone(), ..program }, notices))
    }

    /// The text of a stage.
    pub fn listing(&self, stage: Stage) -> Result<String, Error> {
        let mut listing = Listing { stage: Some(stage), lines: Vec::new() };
        self.run_pipeline(&mut listing)?;
        Ok(listing.lines.join("\n"))
    }

    fn run_pipeline(&self, listing: &mut Listing) -> Result<Compiled, Error> {
        let tuning = |arch| self.options.tuning.as_ref().filter(|tuning| tuning.arch == arch);
        let selection =
            |arch| vec![tuning(arch).map_or(Selection::Rank(0), |x| Selection::Tuned(&x.choices))];
        pipeline::compile(self.optimized(), &self.options, selection, listing)
    }

    /// Like [`tune`](Self::tune), and reports how many candidates have been timed, and of how many.
    pub fn tune_reporting(
        &mut self,
        device: &Device,
        budget: Duration,
        report: &mut dyn FnMut(usize, usize),
    ) -> Result<&Tuning, Error> {
        let tuning = tune::tune(self.optimized(), &self.options, device, budget, report)?;
        Ok(self.options.tuning.insert(tuning))
    }

    /// A tuning of the first shapes and target that is not measured, for tests.
    pub fn tuning_by_rank(&self, rank: usize) -> Result<Tuning, Error> {
        tune::by_rank(&self.optimized()[..1], &self.options, rank)
    }

    /// What the model's files hold, if it is refittable.
    pub fn weights(&self) -> &[Weight] {
        &self.options.named_weights
    }

    /// A refit for the interpreter, which has no plan.
    pub fn refit(&self, weights: &[(&str, &Tensor)]) -> Result<Self, Error> {
        if !self.options.refittable {
            return Err(Error::input(
                "the model is not refittable; compile it with `--refittable`",
            ));
        }
        let mut options = *self.options.clone();
        let (written, wide) = pipeline::refit(&self.written, weights, &mut options)?;
        Self { written, wide, ..self.with_options(options)? }.quantized()
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn wide(&self) -> &[Graph] {
        &self.wide
    }

    pub(crate) fn layers(&self) -> &[Vec<Layer>] {
        &self.layers
    }

    pub(crate) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The same model. The options may differ only in what calibration finds, and in their checks.
    pub(crate) fn with_options(&self, options: Options) -> Result<Self, Error> {
        let model = Self {
            options: Box::new(options),
            written: self.written.clone(),
            wide: self.wide.clone(),
            quantized: None,
            layers: Vec::new(),
            store: self.store.clone(),
            path: self.path.clone(),
            attachments: self.attachments.clone(),
        };
        model.quantized()
    }
}
