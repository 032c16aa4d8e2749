//! Making loops and branches.
//!
//! A body is first imported into the graph around it, with placeholders for what it takes, so that
//! it sees the names and the constants there. Then it is copied out as a region.

use std::collections::BTreeSet;

use graphshot_ir::{Binary, DType, Graph, Op, TensorType, Value};

use super::error::{Lowered, unsupported};
use super::val::{Built, GraphBuilder, Val};
use crate::graphs::{Copier, Sink, reached};

/// A loop whose body is being imported.
pub struct Loop<'g> {
    builder: &'g GraphBuilder,
    /// The values from this one on belong to the body.
    first: usize,
    /// The i64 number of the trip, from zero.
    pub trip: Val<'g>,
    /// For each carried value, its placeholder and its start.
    carried: Vec<(Val<'g>, Val<'g>)>,
}

impl<'g> Loop<'g> {
    /// Also returns a placeholder for each start.
    pub fn new(builder: &'g GraphBuilder, starts: &[Val<'g>]) -> Lowered<(Self, Vec<Val<'g>>)> {
        let (zero, first) = (builder.scalar(DType::I64, 0.0), builder.value_count());
        let mut new = Self { builder, first, trip: zero, carried: Vec::new() };
        new.trip = new.carry(zero)?;
        let placeholders = starts.iter().map(|&start| new.carry(start)).collect::<Lowered<_>>()?;
        Ok((new, placeholders))
    }

    fn carry(&mut self, start: Val<'g>) -> Built<'g> {
        let placeholder = self.builder.placeholder(start.ty())?;
        self.carried.push((placeholder, start));
        Ok(placeholder)
    }

    /// Ends a loop of `length` trips. Returns the last of the carried values, and then for each of
    /// the `slices` all its values, each at its position along a new first axis.
    pub fn scan(
        mut self,
        length: usize,
        next: &[Val<'g>],
        slices: &[(Val<'g>, Val<'g>)],
    ) -> Lowered<Vec<Val<'g>>> {
        let mut next = next.to_vec();
        for &(slice, position) in slices {
            let stack =
                self.carry(slice.like(0.0).broadcast(&[&[length], &slice.shape()[..]].concat())?)?;
            next.push(stack.positions(0)?.binary(Binary::Eq, position)?.select(slice, stack)?);
        }
        let goes_on = self.trip.binary(Binary::Lt, length as f64 - 1.0)?;
        let starts = self.builder.scalar(DType::Bool, length as f64);
        self.finish([starts, goes_on], &next, length.max(1))
    }

    /// `tests` has the condition for the first trip, and that for the next.
    pub fn finish(
        self,
        tests: [Val<'g>; 2],
        next: &[Val<'g>],
        limit: usize,
    ) -> Lowered<Vec<Val<'g>>> {
        let outputs = [&[tests[1], self.trip.plus(1.0)?], next].concat();
        for ((placeholder, _), next) in self.carried.iter().zip(&outputs[1..]) {
            let (before, after) = (placeholder.ty(), next.ty());
            if before != after {
                return Err(unsupported!(
                    "it carries a value that goes from {before} to {after}, and shapes must be fixed"
                ));
            }
        }
        let (placeholders, starts): (Vec<_>, Vec<_>) = self.carried.into_iter().unzip();
        let ([body], captured) = extract(self.builder, self.first, &placeholders, [&outputs]);
        let results = tests[0]
            .apply_many(Op::While { body: body.into(), limit }, &[starts, captured].concat());
        Ok(results?.split_off(1))
    }
}

/// A branch whose sides have been imported from the value `first` on.
pub fn branch<'g>(
    condition: Val<'g>,
    first: usize,
    sides: [&[Val<'g>]; 2],
) -> Lowered<Vec<Val<'g>>> {
    if let Some((a, b)) = sides[0].iter().zip(sides[1]).find(|(a, b)| a.ty() != b.ty()) {
        return Err(unsupported!(
            "its sides give {} and {}, and shapes must be fixed. If an input decides it, choose a \
             side with --set INPUT=VALUE",
            a.ty(),
            b.ty()
        ));
    }
    let (sides, captured) = extract(condition.builder, first, &[], sides);
    condition.apply_many(Op::If { sides: sides.map(Into::into) }, &captured)
}

/// A region for each list of outputs, and the earlier values that they take after the placeholders.
fn extract<'g, const N: usize>(
    builder: &'g GraphBuilder,
    first: usize,
    placeholders: &[Val],
    outputs: [&[Val]; N],
) -> ([Graph; N], Vec<Val<'g>>) {
    let values = |list: &[Val]| Vec::from_iter(list.iter().map(|x| x.value));
    let (graph, is_outer) = (builder.graph.borrow(), |value: Value| value.index() < first);
    let needed = outputs.iter().flat_map(|list| reached(&graph, &values(list), is_outer));
    let captured: BTreeSet<_> = needed.filter(|&value| is_outer(value)).collect();
    let regions = outputs.map(|list| {
        let (mut target, mut copier) = (Sink::new("body"), Copier::new(&graph));
        for value in values(placeholders).into_iter().chain(captured.iter().copied()) {
            copier.bind(value, target.input(&graph, value));
        }
        for (position, image) in copier.images(&mut target, &values(list)).into_iter().enumerate() {
            target.graph.add_output(&format!("output_{position}"), image);
        }
        target.graph
    });
    (regions, captured.into_iter().map(|value| builder.val(value)).collect())
}

impl GraphBuilder {
    pub fn value_count(&self) -> usize {
        self.graph.borrow().values().len()
    }

    /// An input for now, which the finished graph does not have.
    fn placeholder(&self, ty: TensorType) -> Built<'_> {
        Ok(self.val(self.graph.borrow_mut().add_input("carried", ty)?))
    }
}
