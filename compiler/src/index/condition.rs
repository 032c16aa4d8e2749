//! Conditions on indices.

use super::{Image, Index, Variable, coordinates};

/// That some indices are all at least zero. The default always holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Condition(Vec<Index>);

impl Condition {
    pub const ALWAYS: Self = Self(Vec::new());

    /// That `index` is in `0..extent`.
    pub fn within(index: &Index, extent: usize) -> Self {
        Self::not_negative(index.clone()).and(&Self::below(index, extent))
    }

    pub fn below(index: &Index, limit: usize) -> Self {
        Self::not_negative(Index::from(limit) - index - 1i64)
    }

    fn not_negative(index: Index) -> Self {
        match index.bounds() {
            (0.., _) => Self::ALWAYS,
            (_, ..0) => Self(vec![Index::from(-1i64)]),
            // The elements of an aligned run then share one condition.
            _ => match index.factor_out(0) {
                Some((_, coarse, _)) => Self::not_negative(coarse),
                None => Self(vec![index]),
            },
        }
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self.0.sort();
        self.0.dedup();
        self
    }

    /// Puts `point[i]` in place of each `Variable::Axis(i)`.
    pub fn at(&self, point: &[Index]) -> Self {
        self.replacing(&mut coordinates(point))
    }

    /// With others in the place of some variables.
    pub fn replacing(&self, image: Image) -> Self {
        Self::all(self.0.iter().map(|index| index.replacing(image)))
    }

    fn all(indices: impl Iterator<Item = Index>) -> Self {
        indices.fold(Self::ALWAYS, |all, index| all.and(&Self::not_negative(index)))
    }

    pub fn filtered(mut self, is_kept: impl Fn(&Index) -> bool) -> Self {
        self.0.retain(is_kept);
        self
    }

    /// A condition on counts and the kept variables, which holds if this one does for any of the others.
    pub fn relaxed(&self, is_kept: &dyn Fn(Variable) -> bool) -> Self {
        let greatest = self.0.iter().map(|index| (index.clone() * -1i64).least(is_kept) * -1i64);
        // One that has lost its position only says that a count is not zero.
        Self::all(greatest.filter(|index| index.terms().len() > 1))
    }

    /// A condition that holds if either does.
    pub fn either(&self, other: &Self) -> Self {
        let weaker = |a: &Index, b: &Index| match (a.clone() - b).bounds() {
            (0.., _) => Some(a.clone()),
            (_, ..=0) => Some(b.clone()),
            _ => None,
        };
        Self::all(self.0.iter().filter_map(|a| other.0.iter().find_map(|b| weaker(a, b))))
    }

    /// Whether it holds, if that is the same everywhere.
    pub fn as_constant(&self) -> Option<bool> {
        if self.0.iter().any(|index| index.as_constant().is_some()) {
            return Some(false);
        }
        self.0.is_empty().then_some(true)
    }

    pub fn indices(&self) -> &[Index] {
        &self.0
    }
}
