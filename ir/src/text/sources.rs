//! A program's files: its own, and those that it imports.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::error::{Parsed, Span};
use super::syntax::{self, File, Name, Program};
use crate::reading::{self, MAX_TEXT_BYTES};

const MAX_FILES: usize = 128;

#[derive(Default)]
pub(super) struct Sources {
    /// The files' texts, one after another, so that a span says which file it is in.
    pub text: String,
    files: Vec<(PathBuf, Span)>,
    token_count: usize,
    /// The files whose imports are being read, and those that are done.
    open: Vec<PathBuf>,
    done: HashSet<PathBuf>,
}

impl Sources {
    /// The program, with the functions and constants of all that it imports.
    pub fn read(&mut self, source: &str, path: &Path) -> Parsed<Program> {
        let File { weights, functions, constants, graph, .. } = self.add(source, path)?;
        Ok(Program {
            weights: weights.map(|file| file.text.to_string()),
            functions,
            constants,
            graph: graph?,
        })
    }

    /// The path and the whole of the file that a span lies in.
    pub fn file_of(&self, span: Span) -> (&Path, Span) {
        let (path, whole) = &self.files[self.files.partition_point(|file| file.1.end < span.start)];
        (path, *whole)
    }

    fn add(&mut self, source: &str, path: &Path) -> Parsed<File> {
        if !self.files.is_empty() {
            self.text.push('\n');
        }
        let start = self.text.len();
        self.text.push_str(source.strip_prefix('\u{feff}').unwrap_or(source));
        self.files.push((path.into(), Span { start, end: self.text.len() }));
        let mut file = syntax::parse(&self.text, start, &mut self.token_count)?;
        self.open.push(identity(path));
        for name in &file.imports {
            if let Some(imported) = self.import(name, path)? {
                file.functions.splice(..0, imported.functions);
                file.constants.splice(..0, imported.constants);
            }
        }
        self.done.extend(self.open.pop());
        Ok(file)
    }

    /// None if another file has imported it.
    fn import(&mut self, name: &Name, importer: &Path) -> Parsed<Option<File>> {
        let refuse = |why: String| name.span.fault(format!("cannot import {}: {why}", name.text));
        let path = reading::beside(importer, Path::new(&*name.text)).map_err(refuse)?;
        let identity = identity(&path);
        if self.done.contains(&identity) {
            return Ok(None);
        }
        if self.open.contains(&identity) {
            return Err(refuse("it imports itself, or a file that does".into()));
        }
        let source = reading::text(&path).map_err(|error| refuse(error.to_string()))?;
        if self.files.len() == MAX_FILES || (self.text.len() + source.len()) as u64 > MAX_TEXT_BYTES
        {
            let size = MAX_TEXT_BYTES >> 20;
            return Err(refuse(format!("a program has at most {MAX_FILES} files and {size} MiB")));
        }
        let file = self.add(&source, &path)?;
        match &file.weights {
            Some(weights) => Err(weights
                .span
                .fault("an imported file has no `weights` line; write weight(NAME, file = PATH)")),
            None => Ok(Some(file)),
        }
    }
}

/// The same for every path to one file.
fn identity(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or(path.into())
}
