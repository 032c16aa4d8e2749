//! New weights for a compiled model, with no compiler.

mod elements;
mod recipes;

use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use graphshot_ir::{Tensor, TensorType};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, ErrorKind, Plan};
pub use recipes::{Operation, Recipes, Role, Step, Unfit, Weight};

/// A PyTorch `state_dict` has this counter for each batch norm, and no export does.
const BATCH_COUNTER: &str = "num_batches_tracked";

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
        let mut recipes = self.recipes().cloned().ok_or_else(|| {
            Error::bad_call("the plan is not refittable; compile the model with `--refittable`")
        })?;
        let new = recipes.admit(weights)?;
        let new = Vec::from_iter(new.iter().map(Option::as_deref));
        let constants = Mutex::new(self.constants().to_vec());
        let store = |offset: usize, bytes: &[u8]| {
            let mut constants = constants.lock().unwrap_or_else(PoisonError::into_inner);
            constants[offset..][..bytes.len()].copy_from_slice(bytes);
        };
        let refuse = |step: usize, fault| match &recipes.steps[step] {
            Step { tolerated, .. } if *tolerated == Some(fault) => Ok(()),
            Step { dtype, .. } => Err(unfit(&recipes.names_behind(step), fault, dtype.name())),
        };
        recipes.follow(&new, &refuse, &store)?;

        let mut data = recipes.data.to_vec();
        for step in &recipes.steps {
            if let (Some(bytes), Some(offset)) = (step.weight.and_then(|at| new[at]), step.offset) {
                data[offset..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        let constants = constants.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(self.with_constants(constants, Recipes { data: data.into(), ..recipes }))
    }
}

fn unfit(names: &str, fault: Unfit, dtype: &str) -> Error {
    let fault = match fault {
        Unfit::Vanishes => "vanishes in",
        Unfit::Overflows => "overflows",
        Unfit::IsNan => "is NaN in",
    };
    let advice = "check the weights, or compile the model with them";
    Error::new(ErrorKind::BadData, format!("a value from {names} {fault} {dtype}; {advice}"))
}

/// What a fixed weight is known by.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    xxh3_64(bytes)
}

impl Recipes {
    /// By weight: its new bytes, in its own type, if it is replaceable and given, or is a copy of
    /// one that is given. A copy that gets values of its own is none from then on.
    pub fn admit(&mut self, given: &[(&str, &Tensor)]) -> Result<Vec<Option<Bytes>>, Error> {
        let mut tensors = vec![None; self.weights.len()];
        for &(name, tensor) in given {
            match self.place_of(name) {
                Some(at) if tensors[at].is_none() => tensors[at] = Some(tensor),
                Some(_) => {
                    return Err(Error::bad_call(format!("the weight `{name}` is given twice")));
                }
                None if name.ends_with(BATCH_COUNTER) => {}
                None => {
                    return Err(Error::bad_call(format!(
                        "the model has no weight `{name}`; `graphshot inspect --list-weights PLAN` names them"
                    )));
                }
            }
        }
        let mut new = Vec::new();
        for (at, &own) in tensors.iter().enumerate() {
            let original = self.weights[at].copy_of.as_ref();
            let original = original.and_then(|name| tensors[self.place_of(name)?]);
            let weight = &mut self.weights[at];
            let differs = |own: &Tensor| original.is_none_or(|x| x.to_bytes() != own.to_bytes());
            weight.copy_of.take_if(|_| own.is_some_and(differs));
            new.push(own.or(original).map_or(Ok(None), |tensor| weight.admit(tensor))?);
        }
        Ok(new)
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.weights.binary_search_by(|weight| weight.name.as_str().cmp(name)).ok()
    }
}

impl Weight {
    fn admit(&self, tensor: &Tensor) -> Result<Option<Bytes>, Error> {
        let Self { name, ty, role, .. } = self;
        match *role {
            Role::Unused => Ok(None),
            Role::Replaceable => converted(name, tensor, ty).map(Some),
            Role::Fixed(old) if old == fingerprint(&converted(name, tensor, ty)?) => Ok(None),
            Role::Fixed(_) => Err(Error::bad_call(format!(
                "`{name}` is built into the plan's shapes or kernels, and differs; compile the \
                 model with it"
            ))),
        }
    }
}

fn converted(name: &str, tensor: &Tensor, ty: &TensorType) -> Result<Bytes, Error> {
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
