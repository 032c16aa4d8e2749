//! Symbolic integer arithmetic on positions in tensors.
//!
//! Every shape is known, so each expression has known bounds. The constructors use them to cancel
//! divisions, which is how a chain of index maps comes to cost nothing, and how neighbouring
//! elements come to have addresses that differ by a constant.

mod condition;
mod division;
pub mod maps;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::{Add, Mul, Sub};

use crate::fingerprint::Fingerprinted;
pub use condition::Condition;
pub use division::gcd;

/// A greater count is as good as this one, since no position that is compared with one reaches it.
pub const MOST_COUNT: usize = 1 << 30;

/// A constant plus multiples of atoms, in a normal form.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    /// Sorted by atom. No factor is zero.
    terms: Vec<(Atom, i64)>,
    constant: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Variable {
    /// A coordinate of some tensor, for analysis. It is never printed.
    Axis(usize),
    /// One of the [counts](crate::analysis::Needed) of a piece. It is never printed either.
    Count(usize),
    /// A variable of the kernel.
    Named(&'static str),
}

#[derive(Clone, Debug, Hash)]
pub enum AtomKind {
    Variable(Variable),
    /// The dividend is never negative.
    Quotient(Index, i64),
    Remainder(Index, i64),
    /// The nearest number in the atom's range.
    Clamped(Index),
    /// A scalar of the kernel, read from a table of indices at `along`.
    Data {
        scalar: usize,
        along: Index,
    },
    /// The scalar of the kernel that holds a count, and so is the same in all its threads.
    Count(usize),
}

/// A number in `0..extent`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Atom(Fingerprinted<AtomFacts>);

#[derive(Debug)]
struct AtomFacts {
    kind: AtomKind,
    extent: i64,
    depth: usize,
    paces: Vec<(Variable, f64)>,
}

impl Atom {
    pub fn kind(&self) -> &AtomKind {
        &self.0.kind
    }

    pub fn extent(&self) -> i64 {
        self.0.extent
    }
}

impl Index {
    pub const ZERO: Self = Self { terms: Vec::new(), constant: 0 };

    pub fn variable(variable: Variable, extent: usize) -> Self {
        Self::atom(AtomKind::Variable(variable), extent as i64)
    }

    pub fn named(name: &'static str, extent: usize) -> Self {
        Self::variable(Variable::Named(name), extent)
    }

    pub fn data(scalar: usize, along: Index, extent: usize) -> Self {
        Self::atom(AtomKind::Data { scalar, along }, extent as i64)
    }

    pub fn count(scalar: usize) -> Self {
        Self::atom(AtomKind::Count(scalar), MOST_COUNT as i64 + 1)
    }

    fn atom(kind: AtomKind, extent: i64) -> Self {
        // A data atom stays even then, since reading it checks the index.
        if extent <= 1 && !matches!(kind, AtomKind::Data { .. }) {
            return Self::ZERO;
        }
        let (paces, depth) = match &kind {
            AtomKind::Variable(variable) => (vec![(*variable, 1.0)], 0),
            AtomKind::Count(_) => (Vec::new(), 1),
            AtomKind::Quotient(inner, by) => (inner.paces(1.0 / *by as f64), inner.depth() + 1),
            AtomKind::Remainder(inner, _)
            | AtomKind::Clamped(inner)
            | AtomKind::Data { along: inner, .. } => (inner.paces(1.0), inner.depth() + 1),
        };
        let facts = AtomFacts { kind, extent, depth, paces };
        let atom = Fingerprinted::new(facts, |x, hasher| (&x.kind, x.extent).hash(hasher));
        Self::term(Atom(atom), 1)
    }

    fn term(atom: Atom, factor: i64) -> Self {
        Self { terms: vec![(atom, factor)], constant: 0 }
    }

    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    pub fn constant(&self) -> i64 {
        self.constant
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// How deeply divisions, and the like, nest in it.
    pub fn depth(&self) -> usize {
        self.terms.iter().map(|(atom, _)| atom.0.depth).max().unwrap_or(0)
    }

    /// The least and the greatest value that it can take.
    pub fn bounds(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), (atom, factor)| {
            let reach = factor.saturating_mul(atom.extent() - 1);
            (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)))
        })
    }

    /// Whether it is a multiple of `unit`, whatever its atoms are.
    pub fn is_multiple_of(&self, unit: usize) -> bool {
        let mut numbers = self.terms.iter().map(|term| term.1).chain([self.constant]);
        numbers.all(|number| number % unit as i64 == 0)
    }

    /// About how far it moves when `variable` grows by one, wrapping aside.
    pub fn pace(&self, variable: Variable) -> f64 {
        self.paces(1.0).iter().find(|pace| pace.0 == variable).map_or(0.0, |pace| pace.1)
    }

    fn paces(&self, scale: f64) -> Vec<(Variable, f64)> {
        let mut paces: Vec<(Variable, f64)> = Vec::new();
        for (atom, factor) in &self.terms {
            for &(variable, pace) in &atom.0.paces {
                let pace = pace * factor.abs() as f64 * scale;
                match paces.iter_mut().find(|known| known.0 == variable) {
                    Some(known) => known.1 = known.1.max(pace),
                    None => paces.push((variable, pace)),
                }
            }
        }
        paces
    }

    /// The factor of each of `Variable::Axis(0..count)`, if it has no other atoms.
    pub fn axis_factors(&self, count: usize) -> Option<Vec<i64>> {
        let mut factors = vec![0; count];
        for (atom, factor) in &self.terms {
            let AtomKind::Variable(Variable::Axis(axis)) = atom.kind() else { return None };
            *factors.get_mut(*axis)? = *factor;
        }
        Some(factors)
    }

    /// Puts `point[i]` in place of each `Variable::Axis(i)`.
    pub fn at(&self, point: &[Index]) -> Self {
        self.replacing(&mut coordinates(point))
    }

    /// With others in the place of some variables.
    pub fn replacing(&self, image: Image) -> Self {
        self.substitute(image, &mut HashMap::new())
    }

    fn substitute(&self, image: Image, done: &mut HashMap<Atom, Index>) -> Self {
        let mut sum = Self::from(self.constant);
        for (atom, factor) in &self.terms {
            if !done.contains_key(atom) {
                let itself = || Self::term(atom.clone(), 1);
                let replaced = match atom.kind() {
                    AtomKind::Variable(variable) => image(*variable).unwrap_or_else(itself),
                    AtomKind::Data { .. } | AtomKind::Count(_) => itself(),
                    AtomKind::Quotient(x, d) => x.substitute(image, done).div_rem(*d as usize).0,
                    AtomKind::Remainder(x, d) => x.substitute(image, done).div_rem(*d as usize).1,
                    AtomKind::Clamped(x) => {
                        x.substitute(image, done).confined(atom.extent() as usize)
                    }
                };
                done.insert(atom.clone(), replaced);
            }
            sum = sum + done[atom].clone() * *factor;
        }
        sum.recombined()
    }

    /// A lower bound, in the variables that are kept and in counts, whatever the other variables are.
    fn least(&self, is_kept: &dyn Fn(Variable) -> bool) -> Self {
        self.terms.iter().fold(self.constant.into(), |sum: Self, (atom, factor)| {
            let itself = Self::term(atom.clone(), 1);
            let least = match atom.kind() {
                AtomKind::Variable(Variable::Count(_)) | AtomKind::Count(_) => itself.clone(),
                AtomKind::Variable(variable) if is_kept(*variable) => itself.clone(),
                AtomKind::Quotient(x, divisor) => x.least(is_kept).div_rem(*divisor as usize).0,
                AtomKind::Clamped(x) => x.least(is_kept).clamped(atom.extent() as usize),
                AtomKind::Remainder(x, _) if x.least(is_kept) == *x => itself.clone(),
                _ => Self::ZERO,
            };
            sum + if *factor > 0 || least == itself { least } else { (atom.extent() - 1).into() }
                * *factor
        })
    }
}

/// What takes the place of a variable, if anything does.
pub type Image<'a> = &'a mut dyn FnMut(Variable) -> Option<Index>;

fn coordinates(point: &[Index]) -> impl FnMut(Variable) -> Option<Index> {
    |variable| if let Variable::Axis(axis) = variable { Some(point[axis].clone()) } else { None }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { terms: Vec::new(), constant }
    }
}

impl From<usize> for Index {
    fn from(constant: usize) -> Self {
        Self::from(constant as i64)
    }
}

impl From<&Index> for Index {
    fn from(index: &Index) -> Self {
        index.clone()
    }
}

impl<T: Into<Index>> Add<T> for Index {
    type Output = Index;

    fn add(mut self, other: T) -> Index {
        let other = other.into();
        self.constant += other.constant;
        for (atom, factor) in other.terms {
            match self.terms.binary_search_by(|term| term.0.cmp(&atom)) {
                Ok(place) => self.terms[place].1 += factor,
                Err(place) => self.terms.insert(place, (atom, factor)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

impl<T: Into<Index>> Sub<T> for Index {
    type Output = Index;

    fn sub(self, other: T) -> Index {
        self + other.into() * -1i64
    }
}

impl Mul<i64> for Index {
    type Output = Index;

    fn mul(mut self, scale: i64) -> Index {
        self.constant *= scale;
        self.terms.iter_mut().for_each(|term| term.1 *= scale);
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

impl Mul<usize> for Index {
    type Output = Index;

    fn mul(self, scale: usize) -> Index {
        self * scale as i64
    }
}
