//! Conditions on indices.

use super::Index;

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
        self.0.iter().fold(Self::ALWAYS, |all, index| all.and(&Self::not_negative(index.at(point))))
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
