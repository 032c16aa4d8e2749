//! Sizes that are known only at run time.
//!
//! A counted axis has a fixed extent, its capacity, and a [`Size`] that says how much of it is in use.
//! The rest is spare: it may hold anything, and no result depends on it. Counts live only here, beside
//! the graph. Each op on a counted value is spelled in ops of fixed shape, which mask or move what
//! they must. Later stages see only those masks, which [tell them](crate::analysis::Needed) what to skip.
//!
//! An ONNX op follows counts if it is written with [`Val`]'s ops and with [`Val::sizes`]. One that
//! reads [`Val::shape`] of a counted value would take the capacity for the size, so it is refused.

mod checks;
mod contents;
mod indexing;
mod interval;
mod movement;
pub mod ports;
mod reshape;
pub mod rules;
mod size;

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Binary, Composite, DType, Op, Tensor, Value};

use super::error::{Lowered, Refusal, invalid, unsupported};
use super::val::{Built, GraphBuilder, Operand, Val};
pub use checks::Mark;
pub use movement::unify;
pub use reshape::inferred;
use size::Kind;
pub use size::Size;

/// All that the importer knows of counts.
#[derive(Default)]
pub struct Ledger {
    /// Of each value that has a counted axis.
    sizes: HashMap<Value, Vec<Size>>,
    /// The elements of small values, or `None` for floats that are no sizes.
    contents: HashMap<Value, Option<Vec<Size>>>,
    values: HashMap<Size, Value>,
    /// For a size that had no bound of its own: the tensor that gave it one, and that bound.
    bounds: HashMap<Size, (String, usize)>,
    /// The assertions so far, with the size that each holds to be at most zero.
    checks: Vec<(Option<Size>, Value)>,
    /// The values that are known to have zeros in all their spare places.
    cleared: HashSet<Value>,
    /// The states that grow, by their values.
    caches: HashMap<Value, ports::Cache>,
    /// What NonZero made of each operand, so that two such nodes have one count. It holds as long as
    /// the assertions up to its mark do.
    pub selections: HashMap<Value, (Value, Mark)>,
    /// The tensor that is being imported, and its `--bound`.
    pub target: (String, Option<usize>),
    is_at_capacity: bool,
    /// Whether the node that is being imported has taken a capacity for a size.
    has_lost_count: bool,
}

pub fn lost_count() -> Refusal {
    unsupported!(
        "it cannot take this size at run time. Give the dimension fixed sizes with --dim, or end the \
         model before it with --cut"
    )
}

pub fn sizes_of(shape: &[usize]) -> Vec<Size> {
    shape.iter().map(|&extent| extent.into()).collect()
}

impl Size {
    /// For an axis that an op cannot count.
    pub fn fixed(&self) -> Lowered<usize> {
        let number = self.constant().ok_or_else(lost_count)?;
        super::site::size(number)
    }
}

impl GraphBuilder {
    /// Runs the import of a node, and refuses it if it has not followed its operands' counts.
    pub fn following_counts<T>(&self, import: impl FnOnce() -> Lowered<T>) -> Lowered<T> {
        let outer = std::mem::take(&mut self.ledger.borrow_mut().has_lost_count);
        let results = import();
        let is_lost = std::mem::replace(&mut self.ledger.borrow_mut().has_lost_count, outer);
        match results {
            // What seems invalid at the capacity may be right at the real size.
            Ok(_) | Err(Refusal::Invalid(_)) if is_lost => Err(lost_count()),
            results => results,
        }
    }

    /// Notes that a value has been used as if all of its capacity were real.
    pub fn take_whole(&self, value: Value) {
        if self.val(value).is_counted() {
            self.ledger.borrow_mut().has_lost_count = true;
        }
    }

    /// Runs `build` as if no axis were counted.
    pub fn uncounted<T>(&self, build: impl FnOnce() -> T) -> T {
        let outer = std::mem::replace(&mut self.ledger.borrow_mut().is_at_capacity, true);
        let result = build();
        self.ledger.borrow_mut().is_at_capacity = outer;
        result
    }

    /// The value that `build` makes [uncounted](Self::uncounted), with these sizes.
    pub fn counted<'g>(&'g self, sizes: &[Size], build: impl FnOnce() -> Built<'g>) -> Built<'g> {
        let first_new = self.value_count();
        let x = self.uncounted(|| {
            sizes.iter().enumerate().try_fold(build()?, |x, (axis, size)| match size.varies() {
                true => x.fitted(axis, x.capacities()[axis].min(size.capacity())),
                false => x.fitted(axis, size.capacity()),
            })
        })?;
        if x.value.index() >= first_new { Ok(x.marked(sizes)) } else { x.with_sizes(sizes) }
    }

    /// A size as an i64 of rank zero.
    pub fn value_of(&self, size: &Size) -> Built<'_> {
        if let Some(number) = size.constant() {
            return Ok(self.constant(Tensor::scalar(number)));
        }
        if let Some(&known) = self.ledger.borrow().values.get(size) {
            return Ok(self.val(known));
        }
        let value = match Vec::from_iter(size.terms())[..] {
            [([atom], 1)] => match atom.kind() {
                Kind::Symbol(value) => self.val(*value),
                Kind::Min(a, b) => self.value_of(a)?.binary(Binary::Min, self.value_of(b)?)?,
                Kind::Max(a, b) => self.value_of(a)?.binary(Binary::Max, self.value_of(b)?)?,
                Kind::Quotient(a, b) => {
                    let (mut dividend, divisor) = (self.value_of(a)?, self.value_of(b)?);
                    if a.least() < 0 {
                        dividend =
                            dividend.minus(dividend.composite(Composite::Mod, &[divisor])?)?;
                    }
                    dividend.over(divisor)?
                }
            },
            ref terms => {
                let terms = terms.iter().map(|&(atoms, coefficient)| {
                    let factors = atoms.iter().map(|atom| Size::from(atom.clone()));
                    let factors = factors
                        .chain((coefficient != 1 || atoms.is_empty()).then(|| coefficient.into()));
                    combined(Binary::Mul, factors.map(|factor| self.value_of(&factor)))
                });
                combined(Binary::Add, terms)?
            }
        };
        self.note_value(size, value);
        Ok(value)
    }

    fn note_value(&self, size: &Size, value: Val) {
        let mut ledger = self.ledger.borrow_mut();
        ledger.values.entry(size.clone()).or_insert(value.value);
        ledger.contents.insert(value.value, Some(vec![size.clone()]));
    }

    /// Some sizes as a vector of i64.
    pub fn vector_of(&self, sizes: &[Size]) -> Built<'_> {
        if let Some(numbers) = sizes.iter().map(Size::constant).collect() {
            return Ok(self.constant(Tensor::vector::<i64>(numbers)));
        }
        let parts = sizes.iter().map(|size| self.value_of(size)?.reshape(&[1]));
        let parts = parts.collect::<Lowered<Vec<_>>>()?;
        let vector = parts[0].concat(0, &parts[1..])?;
        self.ledger.borrow_mut().contents.insert(vector.value, Some(sizes.to_vec()));
        Ok(vector)
    }

    /// The i64 numbers from zero to just under a size.
    pub fn count_up(&self, size: &Size) -> Built<'_> {
        self.counted(std::slice::from_ref(size), || self.positions(&[size.capacity()], 0))
    }

    /// The positions along an axis of a shape, in the narrowest type that holds `reach`.
    fn narrow_positions(&self, shape: &[usize], axis: usize, reach: usize) -> Built<'_> {
        self.positions(shape, axis)?.cast(if reach < 1 << 30 { DType::I32 } else { DType::I64 })
    }
}

fn combined<'g>(op: Binary, mut terms: impl Iterator<Item = Built<'g>>) -> Built<'g> {
    let first = terms.next().expect("there is a term")?;
    terms.try_fold(first, |total, term| total.binary(op, term?))
}

impl<'g> Val<'g> {
    pub fn is_counted(self) -> bool {
        let ledger = self.builder.ledger.borrow();
        !ledger.is_at_capacity && ledger.sizes.contains_key(&self.value)
    }

    /// The extents that it has in the graph.
    pub fn capacities(self) -> Vec<usize> {
        self.builder.graph.borrow().shape(self.value).to_vec()
    }

    pub fn sizes(self) -> Vec<Size> {
        match self.is_counted() {
            true => self.builder.ledger.borrow().sizes[&self.value].clone(),
            false => sizes_of(&self.capacities()),
        }
    }

    pub fn size(self, axis: usize) -> Size {
        self.sizes().swap_remove(axis)
    }

    /// The extent of an axis that must not be counted.
    pub fn extent(self, axis: usize) -> Lowered<usize> {
        self.size(axis).fixed()
    }

    /// The sizes, of which there must be `N`.
    pub fn sized<const N: usize>(self) -> Lowered<[Size; N]> {
        self.sizes().try_into().map_err(|_| invalid!("{} must have {N} axes", self.ty()))
    }

    /// The sizes, with another on one axis.
    pub fn sizes_with(self, axis: usize, size: impl Into<Size>) -> Vec<Size> {
        let mut sizes = self.sizes();
        sizes[axis] = size.into();
        sizes
    }

    /// Whether it has these sizes, as far as that can be told before a run.
    pub fn may_have(self, sizes: &[Size]) -> bool {
        let may_equal = |(a, b): (&Size, &Size)| a == b || a.varies() || b.varies();
        self.rank() == sizes.len() && self.sizes().iter().zip(sizes).all(may_equal)
    }

    /// For a value that nothing has read yet.
    pub fn marked(self, sizes: &[Size]) -> Self {
        if sizes.iter().any(Size::varies) {
            self.builder.ledger.borrow_mut().sizes.insert(self.value, sizes.to_vec());
        }
        self
    }

    /// The same elements at capacity, with other counts.
    pub fn with_sizes(self, sizes: &[Size]) -> Built<'g> {
        if self.sizes() == sizes {
            return Ok(self);
        }
        let same = Op::Reshape { shape: self.capacities() };
        Ok(self.builder.uncounted(|| self.apply(same, &[]))?.marked(sizes))
    }

    /// Cuts the end off an uncounted axis, or extends it with zeros.
    pub fn fitted(self, axis: usize, length: usize) -> Built<'g> {
        let kept = self.extent(axis)?.min(length);
        self.slice(axis, 0, 1, kept)?.pad_axis(axis, [0, length - kept], 0.0)
    }

    /// [`fitted`](Self::fitted), on every axis.
    pub fn fitted_to(self, shape: &[usize]) -> Built<'g> {
        shape.iter().enumerate().try_fold(self, |x, (axis, &length)| x.fitted(axis, length))
    }

    /// Changes an axis's capacity and its size, and moves no element.
    fn refitted(self, axis: usize, capacity: usize, size: &Size) -> Built<'g> {
        if (self.capacities()[axis], &self.size(axis)) == (capacity, size) {
            return Ok(self);
        }
        let sizes = self.sizes_with(axis, size.clone());
        self.builder.uncounted(|| self.fitted(axis, capacity))?.with_sizes(&sizes)
    }

    /// Which of its places are in use on these axes, unless all are. It is uncounted, and broadcasts.
    fn is_real(self, axes: &[usize]) -> Lowered<Option<Val<'g>>> {
        let (builder, sizes, shape) = (self.builder, self.sizes(), self.capacities());
        let has_spare = |&&axis: &&usize| sizes[axis].least() < shape[axis] as i64;
        let tests = axes.iter().filter(has_spare).map(|&axis| {
            let positions = builder.narrow_positions(&shape, axis, shape[axis])?;
            positions.binary(Binary::Lt, builder.value_of(&sizes[axis])?.cast(positions.dtype())?)
        });
        let mut tests = tests.peekable();
        tests.peek().is_some().then(|| combined(Binary::And, tests)).transpose()
    }

    /// With `fill` in the spare places of these axes.
    pub fn masked(self, axes: &[usize], fill: impl Operand<'g>) -> Built<'g> {
        let Some(is_real) = self.is_real(axes)? else { return Ok(self) };
        let filled = self.builder.uncounted(|| is_real.select(self, fill))?;
        Ok(filled.marked(&self.sizes()))
    }

    /// With what would spoil any result in all its spare places.
    pub fn poisoned(self) -> Built<'g> {
        let poison = if self.dtype().is_float() { f64::NAN } else { 123.0 };
        self.masked(&Vec::from_iter(0..self.rank()), poison)
    }

    /// With zeros in all its spare places.
    pub fn cleared(self) -> Built<'g> {
        if self.builder.ledger.borrow().cleared.contains(&self.value) {
            return Ok(self);
        }
        let cleared = self.masked(&Vec::from_iter(0..self.rank()), 0.0)?;
        if cleared.value != self.value {
            self.builder.ledger.borrow_mut().cleared.insert(cleared.value);
        }
        Ok(cleared)
    }
}
