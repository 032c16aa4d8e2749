//! New weights for a compiled model, with no compiler.

mod elements;
mod recipes;

use std::sync::{Mutex, PoisonError};

use graphshot_ir::{Tensor, TensorType};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, ErrorKind, Plan};
pub use recipes::{Operation, Recipes, Role, Step, Weight};

impl Plan {
    /// The names and types of the weights that [`refit`](Self::refit) can replace. There are none
    /// unless the plan was compiled to be refittable.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &TensorType)> {
        let all = self.recipes().into_iter().flat_map(|recipes| &recipes.weights);
        all.filter(|weight| weight.role == Role::Replaceable).map(|x| (x.name.as_str(), &x.ty))
    }

    /// The same plan with new values for some or all of its weights. Floats may come in any width.
    ///
    /// A wrong name or shape is a [`BadCall`](ErrorKind::BadCall), and a value that the plan's
    /// types cannot hold is [`BadData`](ErrorKind::BadData).
    pub fn refit(&self, weights: &[(&str, &Tensor)]) -> Result<Self, Error> {
        let recipes = self.recipes().ok_or_else(|| {
            Error::bad_call("the plan is not refittable; compile the model with `--refittable`")
        })?;
        let new = recipes.admit(weights)?;
        let new = Vec::from_iter(new.iter().map(Option::as_deref));
        let constants = Mutex::new(self.constants().to_vec());
        let store = |offset: usize, bytes: &[u8]| {
            let mut constants = constants.lock().unwrap_or_else(PoisonError::into_inner);
            constants[offset..][..bytes.len()].copy_from_slice(bytes);
        };
        let refuse = |step: usize, fault: &str| match recipes.steps[step].is_checked {
            true => {
                Err(unfit(&recipes.names_behind(step), fault, recipes.steps[step].dtype.name()))
            }
            false => Ok(()),
        };
        recipes.follow(&new, &refuse, &store)?;

        let mut data = recipes.data.to_vec();
        for step in &recipes.steps {
            if let (Some(bytes), Some(offset)) = (step.weight.and_then(|at| new[at]), step.offset) {
                data[offset..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        let constants = constants.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(self.with_constants(constants, Recipes { data: data.into(), ..recipes.clone() }))
    }
}

fn unfit(names: &str, fault: &str, dtype: &str) -> Error {
    let advice = "check the weights, or compile the model with them";
    Error::new(ErrorKind::BadData, format!("a value from {names} {fault} {dtype}; {advice}"))
}

/// What a fixed weight is known by.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    xxh3_64(bytes)
}

impl Recipes {
    /// By weight: its new bytes, in its own type, if it is replaceable and among those given.
    pub fn admit(&self, given: &[(&str, &Tensor)]) -> Result<Vec<Option<bytes::Bytes>>, Error> {
        let (mut new, mut is_given) =
            (vec![None; self.weights.len()], vec![false; self.weights.len()]);
        for &(name, tensor) in given {
            let at = self.weights.partition_point(|weight| weight.name.as_str() < name);
            let Some(Weight { ty, role, .. }) = self.weights.get(at).filter(|x| x.name == name)
            else {
                return Err(Error::bad_call(format!(
                    "the model has no weight `{name}`; `graphshot inspect --list-weights PLAN` names them"
                )));
            };
            if std::mem::replace(&mut is_given[at], true) {
                return Err(Error::bad_call(format!("the weight `{name}` is given twice")));
            }
            match *role {
                Role::Unused => {}
                Role::Replaceable => new[at] = Some(converted(name, tensor, ty)?),
                Role::Fixed(old) if old == fingerprint(&converted(name, tensor, ty)?) => {}
                Role::Fixed(_) => {
                    return Err(Error::bad_call(format!(
                        "`{name}` is built into the plan's shapes or kernels, and differs; compile \
                         the model with it"
                    )));
                }
            }
        }
        Ok(new)
    }
}

fn converted(name: &str, tensor: &Tensor, ty: &TensorType) -> Result<bytes::Bytes, Error> {
    let (from, bytes) = (tensor.dtype(), tensor.to_bytes());
    if tensor.shape() != ty.shape || (from != ty.dtype && !(from.is_float() && ty.dtype.is_float()))
    {
        return Err(Error::bad_call(format!("the weight `{name}` is {ty}, not {}", tensor.ty())));
    }
    if from == ty.dtype {
        return Ok(bytes);
    }
    match elements::map(Operation::Cast, &[(from, &bytes)], ty.dtype) {
        (_, Some(fault)) => Err(unfit(&format!("`{name}`"), fault, ty.dtype.name())),
        (bytes, None) => Ok(bytes.into()),
    }
}
