//! Binding the symbolic dimensions of a model's inputs.

mod formula;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use formula::Formula;

/// What the user gave with `--dim` and `--shape`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bindings {
    pub dims: BTreeMap<String, usize>,
    /// For each of the `dims` that is a range: its least size. Its capacity is in `dims`.
    pub least: BTreeMap<String, usize>,
    /// By the name of the input.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The files to read in place of those that a program of text IR names.
    pub files: BTreeMap<String, PathBuf>,
}

/// One axis of an input, as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    Fixed(usize),
    Named(String),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct DeclaredInput {
    pub name: String,
    /// `None` where not even the rank is declared.
    pub shape: Option<Vec<Dim>>,
}

#[derive(Clone, Debug)]
pub struct BoundInputs {
    /// One for each input, in order.
    pub shapes: Vec<Vec<usize>>,
    /// Every named dimension, whether `--dim` or `--shape` bound it.
    pub dims: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    #[error(
        "the model's input shapes are not fixed: {inputs}. Choose the sizes, for example with `{flags}`"
    )]
    Unbound { inputs: String, flags: String },
    #[error("--dim {name}: the model has no such dimension; it has {}", listed(known))]
    UnknownDim { name: String, known: Vec<String> },
    #[error("--shape {name}: the model has no such input; it has {}", listed(known))]
    UnknownInput { name: String, known: Vec<String> },
    #[error("--shape {name}: {given:?} does not fit the model's {declared}")]
    Mismatch { name: String, given: Vec<usize>, declared: String },
    #[error("the dimension {name} is given as both {first} and {second}")]
    Conflict { name: String, first: usize, second: usize },
}

impl Bindings {
    /// Fixes the shapes of all a model's inputs. A `--shape` also binds the dimensions that it covers.
    pub fn bind(&self, inputs: &[DeclaredInput]) -> Result<BoundInputs, BindError> {
        self.check_names(inputs)?;
        let mut dims = self.dims.clone();
        for input in inputs {
            if let Some(given) = self.shapes.get(&input.name) {
                input.learn_dims(given, &mut dims)?;
            }
        }
        // A size that is given wins: exporters write `past + 1` where they mean `past + new`.
        let names = Vec::from_iter(inputs.iter().flat_map(DeclaredInput::dim_names));
        let formulas = names.iter().filter_map(|&name| Some((name, Formula::parse(name)?)));
        let mut waiting = Vec::new();
        for (name, formula) in formulas {
            if let Some(extent) = formula.evaluate(&dims) {
                dims.entry(name.clone()).or_insert(extent);
            } else if formula.waits_for(&names, &dims) {
                waiting.push(name);
            }
        }
        let (mut shapes, mut unbound) = (Vec::new(), Vec::new());
        for input in inputs {
            let declared = || input.shape.as_ref()?.iter().map(|dim| dim.extent(&dims)).collect();
            match self.shapes.get(&input.name).cloned().or_else(declared) {
                Some(shape) => shapes.push(shape),
                None => unbound.push(input),
            }
        }
        if unbound.is_empty() {
            return Ok(BoundInputs { shapes, dims });
        }
        let flags = distinct(unbound.iter().flat_map(|input| input.missing_flags(&dims, &waiting)));
        let inputs: Vec<_> = unbound.iter().map(ToString::to_string).collect();
        Err(BindError::Unbound { inputs: inputs.join(", "), flags: flags.join(" ") })
    }

    /// The same, with each range at its least size.
    pub fn at_least(&self) -> Self {
        let mut least = self.clone();
        least.dims.append(&mut least.least);
        least
    }

    /// Whether a dimension is a range, or is worked out from one.
    pub fn is_range(&self, name: &str) -> bool {
        let formula = Formula::parse(name).filter(|_| !self.dims.contains_key(name));
        self.least.contains_key(name)
            || formula.is_some_and(|formula| formula.names().any(|x| self.least.contains_key(x)))
    }

    fn check_names(&self, inputs: &[DeclaredInput]) -> Result<(), BindError> {
        let known: Vec<_> = inputs.iter().map(|input| input.name.clone()).collect();
        if let Some(name) = self.shapes.keys().find(|name| !known.contains(name)) {
            return Err(BindError::UnknownInput { name: name.clone(), known });
        }
        let known = distinct(inputs.iter().flat_map(DeclaredInput::dim_names).cloned());
        let formulas = Vec::from_iter(known.iter().filter_map(|name| Formula::parse(name)));
        let is_read = |name: &String| formulas.iter().any(|f| f.names().any(|read| read == name));
        match self.dims.keys().find(|name| !known.contains(name) && !is_read(name)) {
            Some(name) => Err(BindError::UnknownDim { name: name.clone(), known }),
            None => Ok(()),
        }
    }
}

impl Dim {
    fn extent(&self, dims: &BTreeMap<String, usize>) -> Option<usize> {
        match self {
            Self::Fixed(extent) => Some(*extent),
            Self::Named(name) => dims.get(name).copied(),
            Self::Unknown => None,
        }
    }
}

impl DeclaredInput {
    fn dim_names(&self) -> impl Iterator<Item = &String> {
        self.shape.iter().flatten().filter_map(|dim| match dim {
            Dim::Named(name) => Some(name),
            _ => None,
        })
    }

    fn learn_dims(
        &self,
        given: &[usize],
        dims: &mut BTreeMap<String, usize>,
    ) -> Result<(), BindError> {
        let Some(declared) = &self.shape else { return Ok(()) };
        let differs = |(dim, &extent): (&Dim, &usize)| matches!(*dim, Dim::Fixed(n) if n != extent);
        if declared.len() != given.len() || declared.iter().zip(given).any(differs) {
            let (name, declared) = (self.name.clone(), self.to_string());
            return Err(BindError::Mismatch { name, given: given.into(), declared });
        }
        for (dim, &second) in declared.iter().zip(given) {
            let Dim::Named(name) = dim else { continue };
            let first = *dims.entry(name.clone()).or_insert(second);
            if first != second {
                return Err(BindError::Conflict { name: name.clone(), first, second });
            }
        }
        Ok(())
    }

    /// `waiting` has the formulas that other flags will settle.
    fn missing_flags(&self, dims: &BTreeMap<String, usize>, waiting: &[&String]) -> Vec<String> {
        let shape = match &self.shape {
            Some(shape) if !shape.contains(&Dim::Unknown) => {
                let unbound = self.dim_names().filter(|&name| !dims.contains_key(name));
                let unbound = unbound.filter(|name| !waiting.contains(name));
                return unbound.map(|name| flag("--dim", name, "1")).collect();
            }
            Some(shape) => {
                let extents = shape.iter().map(|dim| dim.extent(dims).unwrap_or(1).to_string());
                extents.collect::<Vec<_>>().join("x")
            }
            None => "1x3x224x224".into(),
        };
        vec![flag("--shape", &self.name, &shape)]
    }
}

impl fmt::Display for DeclaredInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(shape) = &self.shape else { return write!(f, "{}[...]", self.name) };
        let dims = shape.iter().map(|dim| match dim {
            Dim::Fixed(extent) => extent.to_string(),
            Dim::Named(name) => name.clone(),
            Dim::Unknown => "?".into(),
        });
        write!(f, "{}[{}]", self.name, dims.collect::<Vec<_>>().join(", "))
    }
}

/// A flag that can be pasted into a shell.
fn flag(option: &str, name: &str, value: &str) -> String {
    if name.chars().all(|c| c.is_alphanumeric() || "_./:-".contains(c)) {
        format!("{option} {name}={value}")
    } else {
        format!("{option} '{}={value}'", name.replace('\'', r"'\''"))
    }
}

fn distinct(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

fn listed(names: &[String]) -> String {
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
