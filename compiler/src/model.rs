//! A model on its way through the compiler.

use std::path::Path;
use std::time::Duration;

use graphshot_ir::{Bindings, Graph, Value, reading, text};
use graphshot_runtime::{Device, Plan};

use crate::codegen::Selection;
use crate::program::{Builder, Program};
use crate::tune::{self, Tuning};
use crate::{
    Error, Options, Precision, control, fuse, limits, lower, onnx, precision, rewrite, rounding,
    state,
};

/// A model with its shapes fixed: one graph for each member of its family of shapes.
pub struct Model {
    options: Box<Options>,
    written: Vec<Graph>,
    optimized: Vec<Graph>,
}

impl Model {
    /// Reads a `.gsir` program or an ONNX file.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let read = |bindings: Bindings| read(path.as_ref(), &bindings, &options.cuts);
        Self::new(options.family()?.into_iter().map(read).collect::<Result<_, _>>()?, options)
    }

    #[doc(hidden)]
    pub fn from_graph(graph: Graph, options: &Options) -> Result<Self, Error> {
        Self::new(vec![cut(graph, &options.cuts)?], options)
    }

    fn new(mut written: Vec<Graph>, options: &Options) -> Result<Self, Error> {
        if options.targets.is_empty() {
            return Err(Error::input("no architecture to compile for was given"));
        }
        written.iter().try_for_each(limits::check_ops)?;
        written.iter().try_for_each(Graph::verify).map_err(Error::input)?;
        if let Some(input) = &options.derivative {
            let derived = written.iter().map(|graph| graph.with_derivative(input));
            let flagged = |why| Error::input(format!("--derivative {input}: {why}"));
            written = derived.collect::<Result<_, _>>().map_err(flagged)?;
        }
        state::declare(&mut written, options)?;
        if let Some(tuning) = &options.tuning {
            tuning.check_options(&options.targets, options.precision)?;
        }
        precision::check_kept_names(&written[0], options)?;
        let rewrite: fn(&Graph) -> Graph = match options.precision.narrow() {
            Some(_) => rewrite::rewrite_keeping_casts,
            None => rewrite::rewrite,
        };
        let optimize = |graph: &Graph| {
            let lowered = lower::lower(&precision::widen_statistics(graph));
            limits::check_ops(&lowered)?;
            let optimized = match options.optimize {
                rewrites if lowered.has_control() => {
                    control::optimize(&lowered, rewrites.then_some(rewrite))
                }
                true => rewrite(&state::scatter_untransposed(lowered.with_roles_of(graph))),
                false => lowered,
            };
            Ok(optimized.with_roles_of(graph))
        };
        let optimized = written.iter().map(optimize).collect::<Result<_, Error>>()?;
        Ok(Self { options: Box::new(options.clone()), written, optimized })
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
        &self.optimized
    }

    /// A member as it is written, but for its statistics in f32: what its results are held against.
    pub fn reference(&self, member: usize) -> Graph {
        precision::widen_statistics(&self.written[member])
    }

    /// The optimized graphs, which round wherever the chosen precision has the kernels round.
    pub fn rounded(&self) -> Result<Vec<Graph>, Error> {
        let options = &*self.options;
        if options.precision == Precision::F32 {
            return Ok(self.optimized.clone());
        }
        let round = |graph: Graph| {
            if !graph.has_control() {
                return rounding::rounded(&graph, options, false);
            }
            let (narrows, mut failure) = (options.precision.narrow().is_some(), None);
            let rounded = control::map_pieces(&graph, &mut |piece| {
                let rounded = rounding::rounded(&fuse::prepare(piece, narrows), options, false);
                rounded.map_err(|error| failure = Some(error)).unwrap_or_else(|()| piece.clone())
            });
            failure.map_or(Ok(rounded.with_roles_of(&graph)), Err)
        };
        self.prepared().into_iter().map(round).collect()
    }

    pub fn generate(&self) -> Result<Program, Error> {
        let graphs = self.prepared();
        let mut builder = Builder::new(&self.options);
        for &arch in &self.options.targets {
            let tuning = self.options.tuning.as_ref().filter(|tuning| tuning.arch == arch);
            let selection = tuning.map_or(Selection::Rank(0), |own| Selection::Tuned(&own.choices));
            let each = graphs.iter().map(|graph| builder.add_variant(graph, arch, selection));
            let decisions: Vec<_> = each.collect::<Result<_, _>>()?;
            tuning.map_or(Ok(()), |own| own.check_applied(decisions.iter().flatten().flatten()))?;
        }
        Ok(builder.finish())
    }

    /// Like [`tune`](Self::tune), and reports how many candidates have been timed, and of how many.
    pub fn tune_reporting(
        &mut self,
        device: &Device,
        budget: Duration,
        report: &mut dyn FnMut(usize, usize),
    ) -> Result<&Tuning, Error> {
        let tuning = tune::tune(&self.prepared(), &self.options, device, budget, report)?;
        Ok(self.options.tuning.insert(tuning))
    }

    /// A tuning of the first shapes and target that is not measured, for tests.
    pub fn tuning_by_rank(&self, rank: usize) -> Result<Tuning, Error> {
        tune::by_rank(&self.prepared()[0], &self.options, rank)
    }

    fn prepared(&self) -> Vec<Graph> {
        let narrows = self.options.precision.narrow().is_some();
        let is_prepared = |graph: &Graph| self.options.optimize && !graph.has_control();
        let prepare = |g: &Graph| {
            if is_prepared(g) { fuse::prepare(g, narrows).with_roles_of(g) } else { g.clone() }
        };
        let graphs = Vec::from_iter(self.optimized.iter().map(prepare));
        let fold = |g: &Graph| is_prepared(g).then(|| fuse::fold_norms(g, &self.options))?;
        // A norm changes the weights that it moves into, and a family must go on sharing those.
        match graphs.iter().map(fold).collect::<Option<Vec<_>>>() {
            Some(folded) if folded.iter().all(|own| own.1 == folded[0].1) => {
                folded.into_iter().map(|own| own.0).collect()
            }
            _ => graphs,
        }
    }
}

fn read(path: &Path, bindings: &Bindings, cuts: &[String]) -> Result<Graph, Error> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gsir")) {
        return onnx::import(path, bindings, cuts).map_err(Error::input);
    }
    let source = reading::text(path)
        .map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))?;
    let weights = onnx::read_weights;
    let import =
        |file: &Path, shapes: &Bindings| onnx::import(file, shapes, &[]).map_err(|e| e.to_string());
    cut(text::parse_with(&source, path, bindings, &weights, &import).map_err(Error::input)?, cuts)
}

/// The graph with the named values for its outputs, if there are any.
fn cut(graph: Graph, cuts: &[String]) -> Result<Graph, Error> {
    if cuts.is_empty() {
        return Ok(graph);
    }
    let find = |name: &String| {
        let is_it = |&value: &Value| graph.value_name(value).is_some_and(|own| **own == **name);
        let missing = || Error::input(format!("--cut {name}: the program has no such value"));
        Ok((name.clone(), graph.values().find(is_it).ok_or_else(missing)?))
    };
    let outputs: Vec<_> = cuts.iter().map(find).collect::<Result<_, Error>>()?;
    let mut graph = graph;
    graph.clear_outputs();
    outputs.iter().for_each(|(name, value)| graph.add_output(name, *value));
    Ok(graph)
}
