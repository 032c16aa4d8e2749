//! Matching a caller's inputs to a member of the plan's shape family. Success allocates nothing.

use std::fmt;

use graphshot_ir::{DType, TensorType};

use crate::Error;
use crate::format::{Port, Variant};

/// What the caller has said of an input's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size<'a> {
    Elements(usize),
    Shape(&'a [usize]),
}

impl Size<'_> {
    fn fits(self, ty: &TensorType) -> bool {
        match self {
            Self::Elements(count) => count == ty.elements(),
            Self::Shape(shape) => shape == ty.shape,
        }
    }
}

impl fmt::Display for Size<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elements(count) => write!(f, "{count} elements"),
            Self::Shape(shape) => write!(f, "the shape {shape:?}"),
        }
    }
}

/// A remembered [`Size`].
#[derive(Clone, Copy)]
pub enum Given {
    Nothing,
    Elements(usize),
    Shape { extents: [usize; TensorType::MAX_RANK], rank: usize },
}

impl Given {
    /// The size must fit some tensor type.
    pub fn of(size: Size) -> Self {
        match size {
            Size::Elements(count) => Self::Elements(count),
            Size::Shape(shape) => {
                let mut extents = [0; TensorType::MAX_RANK];
                extents[..shape.len()].copy_from_slice(shape);
                Self::Shape { extents, rank: shape.len() }
            }
        }
    }

    pub fn size(&self) -> Option<Size<'_>> {
        match self {
            Self::Nothing => None,
            Self::Elements(count) => Some(Size::Elements(*count)),
            Self::Shape { extents, rank } => Some(Size::Shape(&extents[..*rank])),
        }
    }
}

pub fn alternatives<'a>(types: impl Iterator<Item = &'a TensorType>) -> String {
    let mut types: Vec<_> = types.map(TensorType::to_string).collect();
    types.dedup();
    types.join(" or ")
}

/// Checks that some member takes such an input.
pub fn check_input<'a>(
    mut family: impl Iterator<Item = &'a Variant> + Clone,
    index: usize,
    dtype: DType,
    size: Size,
) -> Result<(), Error> {
    let types = family.clone().map(|variant| &variant.inputs[index].ty);
    if types.clone().any(|ty| ty.dtype == dtype && size.fits(ty)) {
        return Ok(());
    }
    let name = family.next().map_or("", |variant| &variant.inputs[index].name);
    let types = alternatives(types);
    Err(Error::bad_call(format!(
        "the input `{name}` must be {types}, but it is {dtype} with {size}"
    )))
}

/// The member that all the inputs fit.
pub fn choose<'a>(
    family: impl Iterator<Item = &'a Variant> + Clone,
    given: &[Given],
) -> Result<usize, Error> {
    let family = family.map(|variant| &variant.inputs);
    let mut ports = given.iter().zip(family.clone().flatten());
    if let Some((_, Port { name, .. })) = ports.find(|(given, _)| given.size().is_none()) {
        return Err(Error::bad_call(format!("the input `{name}` is not set")));
    }

    let fits =
        |(given, port): (&Given, &Port)| given.size().is_some_and(|size| size.fits(&port.ty));
    let mut fitting =
        family.clone().enumerate().filter(|(_, ports)| given.iter().zip(*ports).all(fits));
    let problem = match fitting.next() {
        Some((member, first)) if fitting.all(|(_, other)| other == first) => return Ok(member),
        Some(_) => "the inputs fit several of the plan's shapes, so give theirs with `set_tensor`",
        None => "together, the inputs fit none of the plan's shapes",
    };
    let members = family.map(|ports| {
        let ports: Vec<_> =
            ports.iter().map(|port| format!("{}: {}", port.name, port.ty)).collect();
        format!("({})", ports.join(", "))
    });
    Err(Error::bad_call(format!(
        "{problem}. It takes {}",
        members.collect::<Vec<_>>().join(" or ")
    )))
}
