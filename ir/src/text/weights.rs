//! Finding weights by name. Each file is read once, and only when a weight in it is asked for.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::ReadWeights;
use super::error::suggestion;
use crate::{Constant, Tensor, WeightSource, reading};

pub(super) struct Weights<'a> {
    program: &'a Path,
    substitutes: &'a BTreeMap<String, PathBuf>,
    default_file: Option<String>,
    read: ReadWeights<'a>,
    files: HashMap<PathBuf, HashMap<String, Tensor>>,
}

impl<'a> Weights<'a> {
    pub fn new(
        program: &'a Path,
        substitutes: &'a BTreeMap<String, PathBuf>,
        default_file: Option<String>,
        read: ReadWeights<'a>,
    ) -> Self {
        Self { program, substitutes, default_file, read, files: HashMap::new() }
    }

    pub fn beside_program(&self, file: &str) -> Result<PathBuf, String> {
        let substitute = self.substitutes.get(file).cloned();
        substitute.map_or_else(|| reading::beside(self.program, file.as_ref()), Ok)
    }

    pub fn find(&mut self, name: &str, file: Option<&str>) -> Result<Constant, String> {
        let file = file.or(self.default_file.as_deref()).ok_or(
            "no file of weights is named; begin the program with `weights \"FILE.safetensors\"`",
        )?;
        let file = self.beside_program(file)?;
        let tensors = match self.files.entry(file.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((self.read)(&file)?.into_iter().collect()),
        };
        let tensor = tensors.get(name).cloned().ok_or_else(|| {
            let hint = suggestion(name, tensors.keys().map(String::as_str));
            format!("{} has no tensor `{name}`{hint}", file.display())
        })?;
        let source = WeightSource { file, name: name.into(), is_replaceable: false };
        Ok(Constant { tensor, source: Some(source) })
    }
}
