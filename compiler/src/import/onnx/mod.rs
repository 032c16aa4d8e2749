//! Importing ONNX models.

mod catalog;
mod counts;
mod error;
mod fixed;
mod fold;
mod format;
mod member;
mod ops;
mod order;
mod proto;
mod regions;
mod seed;
mod site;
#[cfg(test)]
mod tests;
mod val;
mod walk;
mod weights;

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::Path;

use graphshot_ir::files::{self, FileError};
use graphshot_ir::text::Library;
use graphshot_ir::{Bindings, Graph, Tensor, WeightSource};
use graphshot_runtime::format::{Role, Weight};
use prost::Message;

use crate::{Error, Options};
use catalog::Held;
use error::Refusal;
pub use error::{ImportError, Problem, Problems};
use member::Reader;
use seed::SEED;
use weights::Weights;

const OPSETS: RangeInclusive<i64> = 1..=29;

/// What all the ONNX files and members of one compilation share.
#[derive(Default)]
pub(crate) struct Common {
    custom_ops: Option<Library>,
    /// For a refittable model: gathers the tensors on whose elements the graphs depend.
    pub consulted: Option<RefCell<HashSet<WeightSource>>>,
}

impl Common {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let custom_ops = options.custom_ops.as_deref().map(Library::open).transpose();
        Ok(Self {
            custom_ops: custom_ops.map_err(Error::input)?,
            consulted: options.refittable.then(RefCell::default),
        })
    }

    pub fn import(
        &self,
        path: &Path,
        bindings: &Bindings,
        cuts: &[String],
    ) -> Result<Graph, ImportError> {
        let model = decode(path)?;
        let options = Options { cuts: cuts.into(), ..Options::new() };
        Reader::new(path, &model, &options, self)?.member(bindings)
    }
}

/// Reads the ONNX model at `path`, with its inputs' shapes fixed by `bindings`.
///
/// If there are `cuts`, those tensors are the outputs, and whatever they do not need is ignored.
pub fn import(path: &Path, bindings: &Bindings, cuts: &[String]) -> Result<Graph, ImportError> {
    Common::default().import(path, bindings, cuts)
}

/// Each member of the family that the options ask for. They share the model's weights.
pub(crate) fn import_family(
    path: &Path,
    options: &Options,
    common: &Common,
) -> Result<Vec<Graph>, Error> {
    let model = decode(path).map_err(Error::input)?;
    let reader = Reader::new(path, &model, options, common).map_err(Error::input)?;
    // The members share their states, so a cache has one capacity.
    let whole = |options: Options, name: &str| match options.ranges.contains_key(name) {
        true => options.capacities(name, &[]),
        false => options,
    };
    let family = reader.dimensions_of_states().fold(options.clone(), whole).family()?;
    // A small capacity may hold no size that suits the model, where the greater ones do.
    let refused = |error: ImportError, bindings: &Bindings| match family.last() {
        Some(last) if last.least != bindings.least && reader.member(last).is_ok() => {
            let sizes = bindings.least.keys().map(|name| format!("{name}={}", bindings.dims[name]));
            let sizes = Vec::from_iter(sizes).join(", ");
            Error::input(format!(
                "{error}\nThat is at {sizes}, so start the range at a greater size"
            ))
        }
        _ => Error::input(error),
    };
    family.iter().map(|each| reader.member(each).map_err(|error| refused(error, each))).collect()
}

/// The named tensors of a file that text IR takes weights from: an ONNX model, or a tensor file.
pub fn read_weights(path: &Path) -> Result<Vec<(String, Tensor)>, String> {
    let model = match files::read(path) {
        // A model's file may have any name.
        Err(unknown @ FileError::Extension { .. }) => decode(path).map_err(|error| {
            if has_onnx_extension(path) {
                error.to_string()
            } else {
                format!("{unknown}, or it must be ONNX")
            }
        })?,
        tensors => return tensors.map_err(|error| error.to_string()),
    };
    let (weights, mut tensors) = (Weights::new(path, &model), Vec::new());
    for (name, held) in catalog::catalog(&model) {
        match held.read(&weights) {
            Ok(tensor) => tensors.extend(tensor.map(|tensor| (name, tensor))),
            // The part of the model that can be imported does not read it.
            Err(Refusal::Unsupported(_)) => {}
            Err(Refusal::Invalid(why)) => {
                return Err(malformed(path, &format!("weight {name}: {why}")).to_string());
            }
        }
    }
    Ok(tensors)
}

/// The name of each [copy](Held::Copy) in a model's file, and that of its original.
pub(super) fn copies(path: &Path) -> Vec<(String, String)> {
    let Ok(model) = decode(path) else { return Vec::new() };
    let pair = |(name, held)| match held {
        Held::Copy(_, original) => Some((name, original.name.clone())),
        _ => None,
    };
    catalog::catalog(&model).into_iter().filter_map(pair).collect()
}

/// A notice, if a model's file lacks some replaceable weights. A user takes it to be whole, but an
/// exporter may keep only one of two equal weights.
pub fn notice_of_absent(path: &Path, given: &[(&str, &Tensor)], all: &[Weight]) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let given: HashSet<_> = given.iter().map(|weight| weight.0).collect();
    let is_given =
        |x: &Weight| [&x.name].into_iter().chain(&x.copy_of).any(|x| given.contains(&**x));
    let absent = all.iter().filter(|x| x.role == Role::Replaceable && !is_given(x));
    let mut names = Vec::from_iter(absent.map(|weight| format!("`{}`", weight.name)));
    if names.len() > MOST_NAMED {
        let others = names.drain(MOST_NAMED..).len();
        names.push(format!("and {others} more"));
    }
    (has_onnx_extension(path) && !names.is_empty()).then(|| {
        format!(
            "{} lacks these weights, which keep their old values: {}. Its exporter may have merged \
             or folded them",
            path.display(),
            names.join(", ")
        )
    })
}

fn has_onnx_extension(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx"))
}

fn malformed(path: &Path, reason: &str) -> ImportError {
    ImportError::Malformed { path: path.into(), reason: reason.into() }
}

fn decode(path: &Path) -> Result<proto::Model, ImportError> {
    let bytes =
        weights::map(path).map_err(|error| ImportError::Read { path: path.into(), error })?;
    if bytes.starts_with(b"PK\x03\x04") {
        return Err(malformed(
            path,
            "it is a zip archive, as PyTorch saves. Use `torch.onnx.export`",
        ));
    }
    proto::Model::decode(bytes)
        .map_err(|error| malformed(path, &format!("{error}. If it was cut short, copy it again")))
}
