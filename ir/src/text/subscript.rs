//! What subscripts mean: a type's shape, a part of a list, or a part of a tensor as in NumPy.

mod part;
mod range;

use super::builtins::Emitter;
use super::error::{Parsed, Span};
use super::item::{Item, Located};
use super::syntax::Subscript;
use crate::{DType, TensorType, TypeError, Value};
use part::{Part, Pick};
use range::Run;

type Given = Subscript<Located>;

pub(super) fn read(emitter: &mut Emitter, base: &Located, subscripts: &[Given]) -> Parsed<Item> {
    match (&base.item, subscripts) {
        (Item::DType(dtype), _) => {
            // A list stands for several extents, as in `f32[shape(x)]`.
            let extents = |subscript: &Given| match subscript {
                Subscript::Index(list @ Located { item: Item::List(_), .. }) => list.counts(),
                Subscript::Index(extent) => extent.count().map(|extent| vec![extent]),
                other => Err(span_of(other).fault("expected an extent")),
            };
            let ty = TensorType::new(
                *dtype,
                subscripts.iter().map(extents).collect::<Parsed<Vec<_>>>()?.concat(),
            );
            if !ty.is_within_limits() {
                return Err(base.span.fault(TypeError::too_large("type", &[&ty])));
            }
            Ok(Item::Type(ty.into()))
        }
        (Item::List(numbers), [Subscript::Index(position)]) => {
            let element = position.axis(numbers.len()).ok().and_then(|at| numbers.get(at));
            let wanted = format!("a position in a list of {}", numbers.len());
            Ok(Item::Number(*element.ok_or_else(|| position.is_not(&wanted))?))
        }
        (Item::List(numbers), [Subscript::Range(_, bounds)]) => Ok(Item::List(
            Run::new(bounds, numbers.len())?.positions().map(|at| numbers[at]).collect(),
        )),
        (Item::List(_), _) => Err(base.span.fault("a list takes one position or one range")),
        (&Item::Tensor(x), _) => {
            let taken = part(emitter, x, subscripts, base.span)?.take(&mut emitter.graph, x);
            taken.map(Item::Tensor).map_err(|error| base.span.fault(error))
        }
        _ => Err(base.is_not("a tensor, an element type or a list")),
    }
}

/// The tensor `base`, with `new` in the part that the subscripts name.
pub(super) fn replace(
    emitter: &mut Emitter,
    base: &Located,
    subscripts: &[Given],
    new: &Located,
) -> Parsed<Item> {
    let Item::Tensor(x) = base.item else { return Err(base.is_not("a tensor")) };
    let (part, dtype) = (part(emitter, x, subscripts, base.span)?, emitter.graph.dtype(x));
    let value = emitter.tensor(new, Some(dtype))?;
    let (found, wanted) = (emitter.graph.ty(value).clone(), TensorType::new(dtype, &*part.shape));
    let replaced = part.replace(&mut emitter.graph, x, value).ok().filter(|_| found.dtype == dtype);
    replaced
        .map(Item::Tensor)
        .ok_or_else(|| new.span.fault(format!("{found} cannot fill this part, which is {wanted}")))
}

fn span_of(subscript: &Given) -> Span {
    match subscript {
        Subscript::Index(index) => index.span,
        Subscript::Range(span, _) | Subscript::Ellipsis(span) => *span,
    }
}

fn part(emitter: &mut Emitter, x: Value, subscripts: &[Given], span: Span) -> Parsed<Part> {
    emitter.check_size(span)?;
    let ty = emitter.graph.ty(x).clone();
    let takes_axis = |subscript: &&Given| {
        !matches!(
            subscript,
            Subscript::Ellipsis(_) | Subscript::Index(Located { item: Item::NewAxis, .. })
        )
    };
    if let Some(extra) = subscripts.iter().filter(takes_axis).nth(ty.rank()) {
        return Err(span_of(extra).fault(format!("{ty} has no axis left for this subscript")));
    }
    let mut unnamed = Some(ty.rank() - subscripts.iter().filter(takes_axis).count());
    let (mut part, mut axis) = (Part::default(), 0);
    // Where the subscripts that are positions stand, and the one that has many.
    let (mut places, mut many) = (Vec::new(), None);
    for (place, subscript) in subscripts.iter().enumerate() {
        let pick = match subscript {
            Subscript::Index(Located { item: Item::NewAxis, .. }) => {
                part.shape.push(1);
                continue;
            }
            Subscript::Ellipsis(span) => {
                let count =
                    unnamed.take().ok_or_else(|| span.fault("`...` may be here only once"))?;
                part.shape.extend(&ty.shape[axis..axis + count]);
                axis += count;
                continue;
            }
            Subscript::Range(span, bounds) => {
                let pick = range::pick(emitter, bounds, ty.shape[axis], *span)?;
                part.shape.push(pick.length(&emitter.graph));
                pick
            }
            Subscript::Index(index) => {
                let pick = positions(emitter, index, ty.shape[axis])?;
                if let Pick::Indices(indices) = pick
                    && let shape @ [_, ..] = emitter.graph.shape(indices)
                {
                    if many.replace(index.span).is_some() {
                        return Err(index.span.fault("only one subscript may hold many positions"));
                    }
                    part.shape.extend(shape);
                }
                places.push(place);
                pick
            }
        };
        if pick != Pick::Run(Run::whole(ty.shape[axis])) {
            part.picks.push((axis, pick));
        }
        axis += 1;
    }
    if let Some(span) = many
        && places.windows(2).any(|pair| pair[1] != pair[0] + 1)
    {
        // NumPy would move their axes to the front, which few expect.
        return Err(span.fault(
            "these positions are apart from the others; use two subscripts, as in x[0][:, i]",
        ));
    }
    part.shape.extend(&ty.shape[axis..]);
    Ok(part)
}

fn positions(emitter: &mut Emitter, index: &Located, extent: usize) -> Parsed<Pick> {
    let checked = |given: &Located| {
        let position = given.axis(extent).ok().filter(|&position| position < extent);
        position.ok_or_else(|| given.is_not(&format!("a position on an axis of {extent}")))
    };
    match &index.item {
        Item::Tensor(_) => {}
        Item::List(numbers) => {
            for &number in numbers.iter() {
                checked(&Located { item: Item::Number(number), ..*index })?;
            }
        }
        _ => return Ok(Pick::Run(Run { start: checked(index)?, step: 1, length: 1 })),
    }
    let indices = emitter.tensor(index, Some(DType::I64))?;
    match emitter.graph.dtype(indices) {
        DType::I32 | DType::I64 => Ok(Pick::Indices(indices)),
        other => Err(index.span.fault(format!("a position is i32 or i64, not {other}"))),
    }
}
