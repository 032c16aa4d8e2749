//! A file of functions, for another format's ops to call.

use std::path::{Path, PathBuf};

use super::number::Number;
use super::sources::Sources;
use super::token::{Quoted, spell};
use super::{ParseError, ReadWeights, no_models, parse_with};
use crate::{Bindings, Graph, TensorType};

pub struct Library {
    /// Of a program beside the file, which is never written.
    caller: PathBuf,
    import: String,
    functions: Vec<String>,
}

/// An argument that is no tensor.
pub enum Attribute<'a> {
    Integer(i64),
    Float(f64),
    Text(&'a str),
    List(Vec<Attribute<'a>>),
}

impl Library {
    pub fn open(path: &Path) -> Result<Self, ParseError> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let (caller, import) =
            (path.with_file_name("(the call)"), format!("import {}", Quoted('"', &name)));
        let mut sources = Sources::default();
        let program = sources.read(&format!("{import}\ngraph call() -> () {{}}"), &caller);
        let functions = program.map_err(|fault| ParseError::new(fault, &sources))?.functions;
        Ok(Self {
            caller,
            import,
            functions: functions.iter().map(|x| x.name.text.to_string()).collect(),
        })
    }

    pub fn defines(&self, function: &str) -> bool {
        self.functions.iter().any(|known| known == function)
    }

    /// The graph of one call: on tensors of these types, and then on the attributes by name.
    pub fn call(
        &self,
        function: &str,
        inputs: &[TensorType],
        attributes: &[(&str, Attribute)],
        results: usize,
        read_weights: ReadWeights,
    ) -> Result<Graph, ParseError> {
        let numbered = |stem: &'static str, count| (0..count).map(move |at| format!("{stem}_{at}"));
        let parameters =
            numbered("input", inputs.len()).zip(inputs).map(|(name, ty)| format!("{name}: {ty}"));
        let named =
            attributes.iter().map(|(name, value)| format!("{} = {}", spell(name), value.spelled()));
        let [parameters, arguments, outputs] = [
            Vec::from_iter(parameters),
            Vec::from_iter(numbered("input", inputs.len()).chain(named)),
            Vec::from_iter(numbered("output", results)),
        ]
        .map(|parts| parts.join(", "));
        let (import, function) = (&self.import, spell(function));
        let source = format!(
            "{import}\ngraph call({parameters}) -> ({outputs}) {{\n  {outputs} = {function}({arguments})\n}}"
        );
        parse_with(&source, &self.caller, &Bindings::default(), read_weights, &no_models)
    }

    /// An error of [`call`](Self::call) in one line. The call itself is in no file that a user has.
    pub fn explain(&self, error: &ParseError) -> String {
        let line = error.in_one_line();
        match line.starts_with(&*self.caller.to_string_lossy()) {
            true => format!("the node does not fit its function: {}", error.message()),
            false => line,
        }
    }
}

impl Attribute<'_> {
    fn spelled(&self) -> String {
        match self {
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => Number::Float(*number).to_string(),
            Self::Text(text) => Quoted('"', text).to_string(),
            Self::List(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(Self::spelled)).join(", "))
            }
        }
    }
}
