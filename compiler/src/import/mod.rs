//! Import: from a file to the graph as written, one for each member of a family of shapes.

mod checkpoint;
pub mod onnx;
pub mod replaceable;
mod states;

use std::path::Path;

use graphshot_ir::counts::Counts;
use graphshot_ir::{Bindings, Graph, Port, Tensor, Value, reading, text};
use graphshot_runtime::format::Attachments;

use crate::graphs::limits;
use crate::precision::check_kept_names;
use crate::{Error, Options};
use checkpoint::Checkpoint;
use onnx::Common;

pub enum Input<'a> {
    /// A `.gsir` program, an ONNX file, or a language model's folder.
    File(&'a Path),
    Graph(Box<Graph>),
}

pub struct Imported {
    pub family: Vec<Graph>,
    /// The caller's, with what the model itself settles.
    pub options: Options,
    pub attachments: Attachments,
}

pub fn import(input: Input, options: &Options) -> Result<Imported, Error> {
    let (mut options, mut attachments) = (options.clone(), Attachments::new());
    let is_onnx = matches!(input, Input::File(path) if !path.is_dir() && !is_text(path));
    if let Some(name) = options.fixed.keys().next().filter(|_| !is_onnx) {
        return Err(Error::input(format!("--set {name}: it is for the inputs of an ONNX model")));
    }
    let counted =
        [("--dim", options.ranges.keys().next()), ("--bound", options.bounds.keys().next())];
    if let Some((flag, Some(name))) = counted.into_iter().find(|x| x.1.is_some() && !is_onnx) {
        let why = "sizes that are known only at run time are for ONNX models";
        return Err(Error::input(format!("{flag} {name}: {why}")));
    }
    let common = Common::new(&options)?;
    let family = match input {
        Input::File(path) if path.is_dir() => {
            let checkpoint = Checkpoint::open(path)?;
            options = checkpoint.settle(&options)?;
            let read = |bindings| cut(checkpoint.graph(&bindings, &options)?, &options.cuts);
            let family = options.family()?.into_iter().map(read).collect::<Result<_, _>>()?;
            attachments = checkpoint.attachments;
            family
        }
        Input::File(_) if options.context.is_some() => {
            return Err(Error::input("--context is for a language model's folder"));
        }
        Input::File(path) if is_onnx => onnx::import_family(path, &options, &common)?,
        Input::File(path) => {
            let read = |bindings: Bindings| read(path, &bindings, &options, &common);
            options.family()?.into_iter().map(read).collect::<Result<_, _>>()?
        }
        Input::Graph(graph) => vec![cut(*graph, &options.cuts)?],
    };
    let mut family = complete(family, &options)?;
    if let Some(consulted) = common.consulted {
        options.check_refittable()?;
        options.named_weights = replaceable::mark(&mut family, &consulted.take())?;
    }
    Ok(Imported { family, options, attachments })
}

/// Checks the members, and adds what the options ask of their ports.
fn complete(mut family: Vec<Graph>, options: &Options) -> Result<Vec<Graph>, Error> {
    family.iter().try_for_each(limits::check_ops)?;
    family.iter().try_for_each(Graph::verify).map_err(Error::input)?;
    if family.iter().any(|graph| graph.counts().has_sizes) {
        family.iter_mut().for_each(add_sizes);
    }
    if let Some(input) = &options.derivative {
        if family[0].counts().has_sizes {
            let why =
                "it needs fixed sizes, and this model has some that are known only at run time";
            return Err(Error::input(format!("--derivative {input}: {why}")));
        }
        let derived = family.iter().map(|graph| graph.with_derivative(input));
        let flagged = |why| Error::input(format!("--derivative {input}: {why}"));
        family = derived.collect::<Result<_, _>>().map_err(flagged)?;
    }
    declare_roles(&mut family, options)?;
    check_kept_names(&family[0], options)?;
    Ok(family)
}

/// The members of a family have the same ports, even if one has nothing to count.
fn add_sizes(graph: &mut Graph) {
    if !graph.counts().has_sizes {
        let none = graph.constant(Tensor::vector(Vec::<i64>::new()));
        graph.add_output(Counts::SIZES, none);
        graph.set_counts(Counts { has_sizes: true, ..Counts::default() });
    }
}

fn is_text(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gsir"))
}

fn read(
    path: &Path,
    bindings: &Bindings,
    options: &Options,
    common: &Common,
) -> Result<Graph, Error> {
    let cuts = &options.cuts;
    let source = reading::text(path)
        .map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))?;
    let weights = onnx::read_weights;
    let import = |file: &Path, shapes: &Bindings| match common.import(file, shapes, &[]) {
        Ok(model) if model.counts().has_sizes => {
            Err("it has sizes that depend on the data, so compile it by itself".into())
        }
        imported => imported.map_err(|error| error.to_string()),
    };
    cut(text::parse_with(&source, path, bindings, &weights, &import).map_err(Error::input)?, cuts)
}

/// The graph with the named values for its outputs, if there are any.
fn cut(graph: Graph, cuts: &[String]) -> Result<Graph, Error> {
    if cuts.is_empty() {
        return Ok(graph);
    }
    let find = |name: &String| {
        let is_it = |&value: &Value| graph.value_name(value).is_some_and(|known| **known == **name);
        let missing = || Error::input(format!("--cut {name}: the program has no such value"));
        Ok((name.clone(), graph.values().find(is_it).ok_or_else(missing)?))
    };
    let outputs: Vec<_> = cuts.iter().map(find).collect::<Result<_, Error>>()?;
    let mut graph = graph;
    graph.clear_outputs();
    outputs.iter().for_each(|(name, value)| graph.add_output(name, *value));
    Ok(graph)
}

fn names(ports: &[Port]) -> Vec<&str> {
    ports.iter().map(|port| &*port.name).collect()
}

/// Gives each member of a family the states and scalars that the options name.
fn declare_roles(family: &mut [Graph], options: &Options) -> Result<(), Error> {
    for graph in &mut *family {
        for (input, output) in &options.states {
            let flagged = |why| Error::input(format!("--state {input}={output}: {why}"));
            let [inputs, outputs] = [graph.given_inputs(), graph.taken_outputs()].map(names);
            let pairs = states::pairs([&inputs, &outputs], input, output).map_err(flagged)?;
            for (input, output) in pairs {
                graph.make_state(&input, &output).map_err(flagged)?;
            }
        }
        for input in &options.scalars {
            let flagged = |why| Error::input(format!("--scalar {input}: {why}"));
            graph.make_scalar(input).map_err(flagged)?;
        }
    }
    for (input, _) in family[0].states() {
        let mut types = family.iter().map(|graph| graph.ty(graph.inputs()[input].value));
        let (first, name) = (types.next(), &family[0].inputs()[input].name);
        if let (Some(first), Some(other)) = (first, types.find(|&ty| Some(ty) != first)) {
            return Err(Error::input(format!(
                "the members of a family share their state, but `{name}` is both {first} and {other}"
            )));
        }
    }
    Ok(())
}
