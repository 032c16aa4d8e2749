//! The text form of a graph. [`parse`] reads it, and a graph's `Display` writes it.
//!
//! ```
//! use graphshot_ir::{Bindings, text};
//!
//! let source = "graph double(x: f32[3]) -> (y) { y = relu(2 * x) }";
//! let graph = text::parse(source, "double.gsir".as_ref(), &Bindings::default())?;
//! assert_eq!(graph.shape(graph.outputs()[0].value), [3]);
//! # Ok::<(), text::ParseError>(())
//! ```

mod arguments;
mod builder;
mod builtins;
mod call;
mod error;
mod item;
mod library;
mod names;
mod number;
mod ops;
mod print;
mod sources;
mod sparse;
mod subscript;
mod syntax;
mod token;
mod weights;

use std::path::Path;

pub use error::ParseError;
#[doc(hidden)]
pub use library::{Attribute, Library};
#[doc(hidden)]
pub use ops::op_names;
#[doc(hidden)]
pub use token::{printable, steers_terminals};

use crate::{Bindings, Graph, Tensor, files};

/// Reads a program. `path` names it in errors, and its weights and imports are found beside it.
pub fn parse(source: &str, path: &Path, bindings: &Bindings) -> Result<Graph, ParseError> {
    parse_with(
        source,
        path,
        bindings,
        &|file| files::read(file).map_err(|e| e.to_string()),
        &no_models,
    )
}

/// The [`ImportModel`] of a caller that cannot import any.
#[doc(hidden)]
pub fn no_models(_: &Path, _: &Bindings) -> Result<Graph, String> {
    Err("only the compiler can read ONNX".into())
}

/// Gives the model in a file, with these shapes for its inputs, or says why it cannot.
#[doc(hidden)]
pub type ImportModel<'a> = &'a dyn Fn(&Path, &Bindings) -> Result<Graph, String>;

/// Gives the named tensors of a file of weights, or says why it cannot.
#[doc(hidden)]
pub type ReadWeights<'a> = &'a dyn Fn(&Path) -> Result<Vec<(String, Tensor)>, String>;

/// Like [`parse`], with the caller's own ways to read weights and the models that `onnx` calls.
#[doc(hidden)]
pub fn parse_with(
    source: &str,
    path: &Path,
    bindings: &Bindings,
    read_weights: ReadWeights<'_>,
    import: ImportModel<'_>,
) -> Result<Graph, ParseError> {
    let build = |program: syntax::Program| {
        let weights =
            weights::Weights::new(path, &bindings.files, program.weights.clone(), read_weights);
        builder::build(&program, bindings, weights, import)
    };
    let mut sources = sources::Sources::default();
    sources.read(source, path).and_then(build).map_err(|fault| ParseError::new(fault, &sources))
}
