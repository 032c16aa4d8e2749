//! Plans: their contents, their file and their validator. Nothing here touches a GPU.

mod ancestry;
mod conditions;
mod counts;
mod file;
pub mod format;
mod races;
mod region;
mod repeats;
mod target;
#[cfg(test)]
mod tests;
mod validate;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use bytes::Bytes;
use graphshot_ir::TensorType;

use crate::{Error, ErrorKind, write_atomically};
use format::{Attachments, Module, Recipes, Variant};
pub use races::accesses;

/// A compiled model: kernels, weights, and the graphs that run them. Cloning it is cheap.
///
/// Every plan has been validated. It holds GPU code all the same, so trust it as you would a program.
#[derive(Clone)]
pub struct Plan(Arc<Contents>);

#[derive(Clone)]
struct Contents {
    variants: Vec<Variant>,
    modules: Vec<Module>,
    constants: Bytes,
    attachments: Attachments,
    recipes: Option<Recipes>,
}

impl Plan {
    /// Reads and validates a `.shot` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
        })?;
        Self::decode(bytes.into()).map_err(|error| error.within(&path.display().to_string()))
    }

    /// Validates the contents of a `.shot` file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self, Error> {
        Self::decode(bytes.into().into())
    }

    /// Writes a `.shot` file. If that fails, any earlier file at `path` is as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let parts = file::encode(&self.0);
        write_atomically(path, |out| parts.iter().try_for_each(|part| out.write_all(part))).map_err(
            |error| Error::new(ErrorKind::Io, format!("cannot write {}: {error}", path.display())),
        )
    }

    /// The contents of the `.shot` file. Equal plans give equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        file::encode(&self.0).concat()
    }

    /// The inputs' names and types. In a family of shapes, they are the first member's. An axis
    /// with a range has that member's capacity.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.variants()[0].given_inputs().iter().map(|port| (port.name.as_str(), &port.ty))
    }

    /// The outputs' names and types. In a family of shapes, they are the first member's.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.variants()[0].taken_outputs().iter().map(|port| (port.name.as_str(), &port.ty))
    }

    /// The names and types of what each session keeps on the GPU from one replay to the next.
    pub fn states(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.variants()[0].states.iter().map(|port| (port.name.as_str(), &port.ty))
    }

    fn decode(bytes: Bytes) -> Result<Self, Error> {
        let contents = file::decode(bytes).map_err(|why| Error::new(ErrorKind::BadPlan, why))?;
        Self::validated(contents, "compile the model again")
    }

    fn validated(contents: Contents, advice: &str) -> Result<Self, Error> {
        validate::validate_plan(&contents).map_err(|invalid| {
            Error::new(ErrorKind::BadPlan, format!("the plan is not valid: {invalid}; {advice}"))
        })?;
        Ok(Self(Arc::new(contents)))
    }
}

/// For the compiler and the command.
#[doc(hidden)]
impl Plan {
    /// The first bytes of every plan file.
    pub const MAGIC: &[u8] = file::MAGIC;

    pub fn assemble(
        variants: Vec<Variant>,
        modules: Vec<Module>,
        constants: Vec<u8>,
    ) -> Result<Self, Error> {
        let (constants, attachments) = (constants.into(), Attachments::new());
        let contents = Contents { variants, modules, constants, attachments, recipes: None };
        Self::validated(contents, "this is a bug in graphshot's compiler")
    }

    pub fn with_attachments(mut self, attachments: Attachments) -> Self {
        Arc::make_mut(&mut self.0).attachments = attachments;
        self
    }

    pub fn with_recipes(mut self, recipes: Option<Recipes>) -> Self {
        Arc::make_mut(&mut self.0).recipes = recipes;
        self
    }

    /// Only a refittable plan has them.
    pub fn recipes(&self) -> Option<&Recipes> {
        self.0.recipes.as_ref()
    }

    pub(crate) fn with_constants(&self, constants: Vec<u8>, recipes: Recipes) -> Self {
        let mut plan = self.clone().with_recipes(Some(recipes));
        Arc::make_mut(&mut plan.0).constants = constants.into();
        plan
    }

    pub fn attachments(&self) -> &Attachments {
        &self.0.attachments
    }

    /// Never empty. All have the same inputs and outputs, but for their shapes.
    pub fn variants(&self) -> &[Variant] {
        &self.0.variants
    }

    pub fn modules(&self) -> &[Module] {
        &self.0.modules
    }

    pub fn constants(&self) -> &[u8] {
        &self.0.constants
    }

    /// The distinct targets of the variants, in order.
    pub fn targets(&self) -> Vec<&str> {
        let mut targets = Vec::new();
        for variant in self.variants() {
            if !targets.contains(&variant.target.as_str()) {
                targets.push(variant.target.as_str());
            }
        }
        targets
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("targets", &self.targets())
            .field("weight_bytes", &self.constants().len())
            .finish_non_exhaustive()
    }
}
