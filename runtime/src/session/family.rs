//! Matching a caller's inputs to a member of the plan's shape family. Success allocates nothing.

use std::fmt;

use graphshot_ir::counts::{CountedAxis, Counts};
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
    /// The shape that an input has with this size, if it takes that. A number of elements tells the
    /// size of one range.
    fn shape(self, counts: &Counts, port: &Port) -> Option<Given> {
        let Port { name, ty } = port;
        let mut shape = Given::of(Size::Shape(&ty.shape));
        match (self, &mut shape) {
            (Self::Shape(given), _) => {
                counts.takes(port.declared(), given).then(|| Given::of(self))
            }
            (Self::Elements(count), Given::Shape { extents, rank })
                if counts.counts_input(name) =>
            {
                let mut counted = counts.inputs.iter().filter(|counted| counted.port == *name);
                let axis = counted.next().filter(|_| counted.next().is_none())?.axis;
                extents[axis] = 1;
                let others: usize = extents[..*rank].iter().product();
                extents[axis] = count.checked_div(others).filter(|size| size * others == count)?;
                counts.takes(port.declared(), &extents[..*rank]).then_some(shape)
            }
            (Self::Elements(count), _) => (count == ty.elements()).then_some(shape),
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

/// What a family takes for these inputs, with each range whole.
fn spelled<'a>(
    family: impl Iterator<Item = &'a Variant> + Clone,
    spell: impl Fn(&Counts, &[Port]) -> String,
) -> String {
    let counts = Counts::spanning(family.clone().map(|variant| &variant.counts));
    let mut distinct = Vec::new();
    for text in family.map(|variant| spell(&counts, variant.given_inputs())) {
        if !distinct.contains(&text) {
            distinct.push(text);
        }
    }
    distinct.join(" or ")
}

/// Checks that some member takes such an input.
pub fn check_input<'a>(
    mut family: impl Iterator<Item = &'a Variant> + Clone,
    index: usize,
    dtype: DType,
    size: Size,
) -> Result<(), Error> {
    let takes = |Variant { inputs, counts, .. }: &Variant| {
        inputs[index].ty.dtype == dtype && size.shape(counts, &inputs[index]).is_some()
    };
    if family.clone().any(takes) {
        return Ok(());
    }
    let types =
        spelled(family.clone(), |counts, ports| counts.spell_input(ports[index].declared()));
    let Variant { inputs, counts, .. } = family.next().expect("a family has a member");
    let name = &inputs[index].name;
    let ranges = counts.inputs.iter().filter(|counted| counted.port == *name).count();
    let needs_shape = ranges > 1 && matches!(size, Size::Elements(_));
    let advice = if needs_shape { "; give its shape with `set_tensor`" } else { "" };
    Err(Error::bad_call(format!(
        "the input `{name}` must be {types}, but it is {dtype} with {size}{advice}"
    )))
}

/// The size that the inputs give to one of a member's ranges, if they agree on it.
pub fn range_size(variant: &Variant, given: &[Given], range: usize) -> Option<usize> {
    let extent = |counted: &CountedAxis| {
        let (port, given) = variant.inputs.iter().zip(given).find(|x| x.0.name == counted.port)?;
        match given.size()?.shape(&variant.counts, port)? {
            Given::Shape { extents, .. } => Some(extents[counted.axis]),
            _ => None,
        }
    };
    variant.counts.size(range, |counted| extent(counted).unwrap_or(0))
}

/// The member that all the inputs fit.
pub fn choose<'a>(
    family: impl Iterator<Item = &'a Variant> + Clone,
    given: &[Given],
) -> Result<usize, Error> {
    let mut ports = given.iter().zip(family.clone().flat_map(|variant| &variant.inputs));
    if let Some((_, Port { name, .. })) = ports.find(|(given, _)| given.size().is_none()) {
        return Err(Error::bad_call(format!("the input `{name}` is not set")));
    }

    let fits = |(_, variant): &(usize, &Variant)| {
        let takes = |(given, port): (&Given, &Port)| {
            given.size().is_some_and(|size| size.shape(&variant.counts, port).is_some())
        };
        given.iter().zip(&variant.inputs).all(takes)
            && (0..variant.counts.ranges.len()).all(|at| range_size(variant, given, at).is_some())
    };
    let mut fitting = family.clone().enumerate().filter(fits);
    let problem = match fitting.next() {
        Some((member, first)) if fitting.all(|(_, other)| other.inputs == first.inputs) => {
            return Ok(member);
        }
        Some(_) => "the inputs fit several of the plan's shapes, so give theirs with `set_tensor`",
        None => "together, the inputs fit none of the plan's shapes",
    };
    let has_ranges = family.clone().any(|variant| !variant.counts.ranges.is_empty());
    let rule = if has_ranges { ", where axes of one name have one size" } else { "" };
    let members = spelled(family, |counts, ports| {
        let spell = |port: &Port| format!("{}: {}", port.name, counts.spell_input(port.declared()));
        format!("({})", Vec::from_iter(ports.iter().map(spell)).join(", "))
    });
    Err(Error::bad_call(format!("{problem}. It takes {members}{rule}")))
}

#[cfg(test)]
mod tests {
    use graphshot_ir::counts::SizeRange;

    use super::*;

    /// Takes `x: f32[least..most, 4]` and `y: f32[least..most]`.
    fn member(least: usize, most: usize) -> Variant {
        let port = |name: &str, dtype, shape: &[usize]| Port {
            name: name.into(),
            ty: TensorType::new(dtype, shape),
        };
        let counted = |port: &str| CountedAxis { port: port.into(), axis: 0, count: 0 };
        let (outputs, states, faults, graph) = Default::default();
        Variant {
            target: "sm_80".into(),
            inputs: vec![
                port("x", DType::F32, &[most, 4]),
                port("y", DType::F32, &[most]),
                port("size of N", DType::I64, &[]),
            ],
            scalars: vec![2],
            counts: Counts {
                ranges: vec![SizeRange { name: "N".into(), least, most }],
                inputs: vec![counted("x"), counted("y")],
                ..Counts::default()
            },
            arena_bytes: 0,
            peak_live_bytes: 0,
            outputs,
            states,
            faults,
            graph,
        }
    }

    #[test]
    fn inputs_choose_the_least_capacity_that_holds_them() {
        let family = [member(1, 8), member(9, 32)];
        for (size, wanted) in [(1, 0), (8, 0), (9, 1), (32, 1)] {
            let given = [Given::of(Size::Elements(4 * size)), Given::of(Size::Shape(&[size]))];
            assert_eq!(choose(family.iter(), &given).unwrap(), wanted);
            assert_eq!(range_size(&family[wanted], &given, 0), Some(size));
        }
    }

    #[test]
    fn sizes_outside_the_range_or_at_odds_are_refused() {
        let family = [member(1, 8), member(9, 32)];
        for size in [Size::Elements(0), Size::Elements(6), Size::Shape(&[33, 4]), Size::Shape(&[4])]
        {
            let error = check_input(family.iter(), 0, DType::F32, size).unwrap_err().to_string();
            assert!(error.contains("must be f32[1..32, 4], but"), "{error}");
        }
        let given = [Given::of(Size::Shape(&[3, 4])), Given::of(Size::Shape(&[4]))];
        let error = choose(family.iter(), &given).unwrap_err().to_string();
        assert!(error.contains("(x: f32[1..32, 4], y: f32[1..32]), where"), "{error}");
    }
}
