//! Making loops and branches.
//!
//! A body is first imported into the graph around it, with placeholders for what it takes, so that
//! it sees the names and the constants there. Then it is copied out as a region.

use std::collections::BTreeSet;

use graphshot_ir::{Binary, DType, Graph, Op, TensorType, Value};

use super::counts::{Mark, Size, lost_count};
use super::error::{Lowered, unsupported};
use super::val::{Built, GraphBuilder, Val};
use crate::graphs::{Copier, Sink, reached};

/// A loop whose body is being imported.
pub struct Loop<'g> {
    builder: &'g GraphBuilder,
    /// The values from this one on belong to the body.
    first: usize,
    checks: Mark,
    /// The i64 number of the trip, from zero.
    pub trip: Val<'g>,
    /// For each carried value, its placeholder and its start.
    carried: Vec<(Val<'g>, Val<'g>)>,
}

impl<'g> Loop<'g> {
    /// Also returns a placeholder for each start.
    pub fn new(builder: &'g GraphBuilder, starts: &[Val<'g>]) -> Lowered<(Self, Vec<Val<'g>>)> {
        let (zero, first) = (builder.scalar(DType::I64, 0.0), builder.value_count());
        let mut new =
            Self { builder, first, checks: builder.open_checks(), trip: zero, carried: Vec::new() };
        new.trip = new.carry(zero)?;
        let placeholders = starts.iter().map(|&start| new.carry(start)).collect::<Lowered<_>>()?;
        Ok((new, placeholders))
    }

    fn carry(&mut self, start: Val<'g>) -> Built<'g> {
        let placeholder =
            self.builder.uncounted(|| self.builder.placeholder(start.ty()))?.marked(&start.sizes());
        self.carried.push((placeholder, start));
        Ok(placeholder)
    }

    /// Ends a loop of `length` trips. Returns the last of the carried values, and then for each of
    /// the `slices` all its values, each at its position along a new first axis.
    pub fn scan(
        mut self,
        length: &Size,
        next: &[Val<'g>],
        slices: &[(Val<'g>, Val<'g>)],
    ) -> Lowered<Vec<Val<'g>>> {
        let mut next = next.to_vec();
        for &(slice, position) in slices {
            if slice.sizes().iter().any(Size::depends_on_data) {
                return Err(lost_count());
            }
            let sizes = [vec![length.clone()], slice.sizes()].concat();
            let stack = self.carry(slice.like(0.0).broadcast_to(&sizes)?)?;
            next.push(self.builder.counted(&sizes, || {
                let row = slice.fitted_to(&stack.capacities()[1..])?.reshape_axes(0..0, &[1])?;
                let operands = [position.broadcast(&row.shape())?, row];
                stack.apply(Op::Scatter { axis: 0, combine: None }, &operands)
            })?);
        }
        let goes_on =
            self.trip.binary(Binary::Lt, self.builder.value_of(&(length.clone() - 1))?)?;
        let starts = match length.least() > 0 || length.is(0) {
            true => self.builder.scalar(DType::Bool, length.least() as f64),
            false => self.builder.value_of(length)?.cast(DType::Bool)?,
        };
        self.finish([starts, goes_on], &next, length.capacity().max(1))
    }

    /// `tests` has the condition for the first trip, and that for the next.
    pub fn finish(
        mut self,
        tests: [Val<'g>; 2],
        next: &[Val<'g>],
        limit: usize,
    ) -> Lowered<Vec<Val<'g>>> {
        let (builder, count) = (self.builder, next.len());
        let mut outputs = [&[tests[1], self.trip.plus(1.0)?], next].concat();
        if let Some(zero) = builder.close_checks(self.checks)? {
            outputs.push(self.carry(zero.like(0.0))?.plus(zero)?);
        }
        for (&(placeholder, _), next) in self.carried.iter().zip(&mut outputs[1..]) {
            let [before, after] = [placeholder, *next].map(|x| (x.dtype(), x.sizes()));
            if before != after {
                let [before, after] =
                    [before, after].map(|(dtype, sizes)| format!("{dtype}{sizes:?}"));
                return Err(unsupported!(
                    "it carries a value that goes from {before} to {after}, and shapes must be fixed"
                ));
            }
            *next = builder.uncounted(|| next.fitted_to(&placeholder.capacities()))?;
        }
        let (placeholders, starts): (Vec<_>, Vec<_>) = self.carried.into_iter().unzip();
        let ([body], captured) = extract(builder, self.first, &placeholders, [&outputs]);
        let (op, operands) = (Op::While { body: body.into(), limit }, [starts, captured].concat());
        let results = builder.uncounted(|| tests[0].apply_many(op, &operands))?;
        let results = results.iter().zip(placeholders).skip(1);
        let mut results = Vec::from_iter(results.map(|(x, like)| x.marked(&like.sizes())));
        results.drain(count..).for_each(|zero| builder.keep_checks(zero));
        Ok(results)
    }
}

/// Like [`branch`], and where the sides differ in a size, the result counts that axis. `checks` has
/// the assertions of each side.
pub fn counted_branch<'g>(
    condition: Val<'g>,
    first: usize,
    mut sides: [Vec<Val<'g>>; 2],
    checks: [Option<Val<'g>>; 2],
) -> Lowered<Vec<Val<'g>>> {
    let (builder, count) = (condition.builder, sides[0].len());
    let mut sizes = Vec::new();
    for at in 0..count {
        let pair = [sides[0][at], sides[1][at]];
        let shape = pair[0].capacities().into_iter().zip(pair[1].capacities());
        let shape = Vec::from_iter(shape.map(|(a, b)| a.max(b)));
        sizes.push(Vec::from_iter(pair[0].sizes().into_iter().zip(pair[1].sizes())));
        for (side, x) in sides.iter_mut().zip(pair).filter(|_| pair[0].rank() == pair[1].rank()) {
            side[at] = builder.uncounted(|| x.fitted_to(&shape))?;
            for axis in (0..shape.len()).filter(|&axis| sizes[at][axis].0 != sizes[at][axis].1) {
                side.push(builder.value_of(&x.size(axis))?);
            }
        }
    }
    for (side, zero) in sides.iter_mut().zip(checks).filter(|_| checks.iter().any(Option::is_some))
    {
        side.push(zero.unwrap_or_else(|| builder.scalar(DType::I64, 0.0)));
    }
    let mut results = builder.uncounted(|| branch(condition, first, [&sides[0], &sides[1]]))?;
    let mut added = results.split_off(count).into_iter();
    for (result, pairs) in results.iter_mut().zip(sizes) {
        let size = |((a, b), capacity): ((Size, Size), usize)| match a == b {
            true => a,
            false => {
                let found = added.next().expect("the sides give each size that differs");
                Size::computed(found.value, a.least().min(b.least()).max(0), capacity as i64)
            }
        };
        *result =
            result.marked(&Vec::from_iter(pairs.into_iter().zip(result.capacities()).map(size)));
    }
    added.for_each(|zero| builder.keep_checks(zero));
    Ok(results)
}

/// A branch whose sides have been imported from the value `first` on.
pub fn branch<'g>(
    condition: Val<'g>,
    first: usize,
    sides: [&[Val<'g>]; 2],
) -> Lowered<Vec<Val<'g>>> {
    if let Some((a, b)) = sides[0].iter().zip(sides[1]).find(|(a, b)| a.ty() != b.ty()) {
        return Err(unsupported!(
            "its sides give {} and {}, which differ in rank or in type. If an input decides it, choose a \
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
