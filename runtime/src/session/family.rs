//! Matching a caller's inputs to a member of the plan's shape family.

use std::fmt;

use graphshot_ir::{DType, TensorType};

use super::bad_call;
use crate::Error;
use crate::format::Variant;

/// What the caller has said of an input's size.
#[derive(Clone, Debug, PartialEq)]
pub enum Given {
    Elements(usize),
    Shape(Vec<usize>),
}

impl Given {
    fn fits(&self, ty: &TensorType) -> bool {
        match self {
            Self::Elements(count) => *count == ty.elements(),
            Self::Shape(shape) => *shape == ty.shape,
        }
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elements(count) => write!(f, "{count} elements"),
            Self::Shape(shape) => write!(f, "the shape {shape:?}"),
        }
    }
}

/// Checks that some member takes such an input.
pub fn check_input<'a>(
    family: impl Iterator<Item = &'a Variant> + Clone,
    index: usize,
    dtype: DType,
    given: &Given,
) -> Result<(), Error> {
    let ports = family.map(|variant| &variant.inputs[index]);
    if ports.clone().any(|port| port.ty.dtype == dtype && given.fits(&port.ty)) {
        return Ok(());
    }
    let ports: Vec<_> = ports.collect();
    let mut types: Vec<_> = ports.iter().map(|port| port.ty.to_string()).collect();
    types.dedup();
    let (name, types) = (&ports[0].name, types.join(" or "));
    Err(bad_call(format!("the input `{name}` must be {types}, but it is {dtype} with {given}")))
}

/// The member that all the inputs fit.
pub fn choose<'a>(
    family: impl Iterator<Item = &'a Variant>,
    given: &[Option<Given>],
) -> Result<usize, Error> {
    let family: Vec<_> = family.map(|variant| &variant.inputs).collect();
    let given = given.iter().zip(family[0]).map(|(given, port)| {
        given.as_ref().ok_or_else(|| bad_call(format!("the input `{}` is not set", port.name)))
    });
    let given: Vec<_> = given.collect::<Result<_, _>>()?;

    let fits = |&member: &usize| given.iter().zip(family[member]).all(|(g, p)| g.fits(&p.ty));
    let fitting: Vec<_> = (0..family.len()).filter(fits).collect();
    let problem = match fitting[..] {
        [first, ..] if fitting.iter().all(|&other| family[other] == family[first]) => {
            return Ok(first);
        }
        [] => "together, the inputs fit none of the plan's shapes",
        _ => "the inputs fit several of the plan's shapes, so give theirs with `set_tensor`",
    };
    let members = family.iter().map(|ports| {
        let ports: Vec<_> =
            ports.iter().map(|port| format!("{}: {}", port.name, port.ty)).collect();
        format!("({})", ports.join(", "))
    });
    Err(bad_call(format!("{problem}. It takes {}", members.collect::<Vec<_>>().join(" or "))))
}
