//! Sizes that may be known only at run time, as polynomials that know their bounds.
//!
//! The importer reasons with them, so that `[B, S, 384]` reshaped to `[B, -1, 12, 32]` moves nothing.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::{Add, Mul, Neg, Sub};
use std::{fmt, iter};

use graphshot_ir::Value;

use crate::fingerprint::Fingerprinted;

/// With more minima and maxima than this, a bound does not look into them.
const MAX_CASES: usize = 3;
const MAX_TERMS: usize = 1 << 10;
const MAX_DEGREE: usize = 8;

/// A sum of terms. Each is a sorted list of factors, with a coefficient that is not zero.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Size(BTreeMap<Vec<Atom>, i128>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Atom(Fingerprinted<Facts>);

struct Facts {
    kind: Kind,
    least: i128,
    most: i128,
    depends_on_data: bool,
}

#[derive(Hash)]
pub enum Kind {
    /// An i64 of rank zero.
    Symbol(Value),
    /// Rounded down.
    Quotient(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
}

impl Atom {
    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }
}

impl Size {
    fn atom(kind: Kind, [least, most]: [i128; 2], depends_on_data: bool) -> Self {
        if least == most {
            return Self::term(Vec::new(), least);
        }
        let facts = Facts { kind, least, most, depends_on_data };
        let atom = Fingerprinted::new(facts, |facts, hasher| facts.kind.hash(hasher));
        Self::term(vec![Atom(atom)], 1)
    }

    fn term(factors: Vec<Atom>, coefficient: i128) -> Self {
        Self::sum([(factors, coefficient)])
    }

    fn sum(terms: impl IntoIterator<Item = (Vec<Atom>, i128)>) -> Self {
        let mut sum = BTreeMap::<_, i128>::new();
        for (factors, coefficient) in terms {
            let total = sum.entry(factors).or_default();
            *total = total.saturating_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Self(sum)
    }

    /// The size that a call gives to a range.
    pub fn given(value: Value, least: usize, most: usize) -> Self {
        Self::atom(Kind::Symbol(value), [least as i128, most as i128], false)
    }

    /// A number that the model computes.
    pub fn computed(value: Value, least: i64, most: i64) -> Self {
        Self::atom(Kind::Symbol(value), [least.into(), most.into()], true)
    }

    pub fn terms(&self) -> impl Iterator<Item = (&[Atom], i64)> {
        self.0.iter().map(|(factors, &coefficient)| (&factors[..], saturated(coefficient)))
    }

    pub fn constant(&self) -> Option<i64> {
        let is_constant = self.0.keys().all(Vec::is_empty);
        is_constant.then(|| self.terms().next().map_or(0, |term| term.1))
    }

    pub fn is(&self, number: i64) -> bool {
        self.constant() == Some(number)
    }

    pub fn varies(&self) -> bool {
        self.constant().is_none()
    }

    pub fn depends_on_data(&self) -> bool {
        self.0.keys().flatten().any(|atom| atom.0.depends_on_data)
    }

    /// How much it takes to say. Of two sizes that are equal, the plainer serves better.
    pub fn intricacy(&self) -> usize {
        let weight = |atom: &Atom| if matches!(atom.kind(), Kind::Symbol(_)) { 1 } else { 4 };
        self.0.keys().flatten().map(weight).sum()
    }

    /// Whether more arithmetic on it stays cheap.
    pub fn is_manageable(&self) -> bool {
        self.0.len() <= MAX_TERMS && self.0.keys().all(|factors| factors.len() <= MAX_DEGREE)
    }

    pub fn least(&self) -> i64 {
        saturated((-self.clone()).upper_bound(MAX_CASES).saturating_neg())
    }

    pub fn most(&self) -> i64 {
        saturated(self.upper_bound(MAX_CASES))
    }

    /// The extent of an axis that holds it.
    pub fn capacity(&self) -> usize {
        self.most().max(0) as usize
    }

    /// Whether that is so at every size.
    pub fn is_at_most(&self, other: &Self) -> bool {
        (self.clone() - other.clone()).most() <= 0
    }

    fn upper_bound(&self, cases: usize) -> i128 {
        let plain = self.upper_bound_of_terms().unwrap_or(i128::MAX);
        let extremes = self.0.iter().filter_map(|(factors, &coefficient)| match &factors[..] {
            [atom] => match atom.kind() {
                Kind::Min(a, b) => Some((factors, coefficient, [a, b], coefficient > 0)),
                Kind::Max(a, b) => Some((factors, coefficient, [a, b], coefficient < 0)),
                _ => None,
            },
            _ => None,
        });
        let extremes = Vec::from_iter(extremes);
        if !(1..=cases).contains(&extremes.len()) {
            return plain;
        }
        let (factors, coefficient, sides, takes_lesser) = extremes[0];
        let rest = self.clone() - Self::term(factors.clone(), coefficient);
        let [a, b] = sides.map(|side| {
            (rest.clone() + side.clone() * Self::term(Vec::new(), coefficient))
                .upper_bound(cases - 1)
        });
        plain.min(if takes_lesser { a.min(b) } else { a.max(b) })
    }

    /// Each atom is measured from its least value, so that `S * S - S` gets its true bounds.
    fn upper_bound_of_terms(&self) -> Option<i128> {
        let mut shifted = BTreeMap::<Vec<&Atom>, i128>::new();
        for (factors, &coefficient) in &self.0 {
            let mut parts = vec![(Vec::new(), coefficient)];
            if factors.len() > MAX_DEGREE {
                return None;
            }
            for atom in factors {
                for at in 0..parts.len() {
                    let (kept, coefficient) = parts[at].clone();
                    parts[at].1 = coefficient.checked_mul(atom.0.least)?;
                    parts.push(([kept, vec![atom]].concat(), coefficient));
                }
            }
            for (kept, coefficient) in parts {
                let total = shifted.entry(kept).or_default();
                *total = total.checked_add(coefficient)?;
            }
        }
        let mut terms = shifted.into_iter().filter(|(kept, x)| kept.is_empty() || *x > 0);
        terms.try_fold(0i128, |total, (kept, coefficient)| {
            let widen = |x: i128, atom: &&Atom| x.checked_mul(atom.0.most - atom.0.least);
            total.checked_add(kept.iter().try_fold(coefficient, widen)?)
        })
    }

    pub fn min(&self, other: &Self) -> Self {
        self.extreme(other, false)
    }

    pub fn max(&self, other: &Self) -> Self {
        self.extreme(other, true)
    }

    fn extreme(&self, other: &Self, greatest: bool) -> Self {
        for (low, high) in [(self, other), (other, self)] {
            if low.is_at_most(high) {
                return if greatest { high.clone() } else { low.clone() };
            }
        }
        let pick = if greatest { i64::max } else { i64::min };
        let bounds = [pick(self.least(), other.least()), pick(self.most(), other.most())];
        let (a, b) = if self.0 < other.0 { (self, other) } else { (other, self) };
        let kind = if greatest { Kind::Max } else { Kind::Min }(a.clone(), b.clone());
        Self::atom(kind, bounds.map(i128::from), a.depends_on_data() || b.depends_on_data())
    }

    /// Rounded down. The divisor must not be negative, and one of zero gives any number.
    pub fn over(&self, divisor: &Self) -> Self {
        if self == divisor {
            return 1.into();
        }
        let (mut whole, mut rest) = (Self::from(0), self.clone());
        if let [(factors, &scale)] = Vec::from_iter(&divisor.0)[..] {
            let divided = self.0.iter().filter_map(|(own, &coefficient)| {
                let is_whole = coefficient % scale == 0 || own.is_empty();
                let quotient = without(own, factors).filter(|_| is_whole)?;
                Some((quotient, coefficient.div_euclid(scale)))
            });
            whole = Self::sum(divided);
            rest = rest - whole.clone() * divisor.clone();
        }
        let divisors = [divisor.least(), divisor.most()].map(|x| x.max(1));
        let quotients = |dividend: i64| divisors.map(|x| i128::from(dividend.div_euclid(x)));
        let ([a, b], [c, d]) = (quotients(rest.least()), quotients(rest.most()));
        let depends_on_data = rest.depends_on_data() || divisor.depends_on_data();
        let kind = Kind::Quotient(rest, divisor.clone());
        whole + Self::atom(kind, [a.min(b), c.max(d)], depends_on_data)
    }

    pub fn over_rounding_up(&self, divisor: i64) -> Self {
        (self.clone() + (divisor - 1)).over(&divisor.into())
    }

    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().cloned().fold(1.into(), Mul::mul)
    }
}

/// What is left of some items, if they hold all of `others`.
pub fn without<T: Clone + PartialEq>(items: &[T], others: &[T]) -> Option<Vec<T>> {
    let mut left = items.to_vec();
    for other in others {
        left.remove(left.iter().position(|item| item == other)?);
    }
    Some(left)
}

fn saturated(number: i128) -> i64 {
    number.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

macro_rules! from_numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Size {
            fn from(number: $type) -> Self {
                Self::term(Vec::new(), number as i128)
            }
        }
    )*};
}
from_numbers!(i32, i64, usize);

impl From<Atom> for Size {
    fn from(atom: Atom) -> Self {
        Self::term(vec![atom], 1)
    }
}

impl<T: Into<Size>> Add<T> for Size {
    type Output = Self;

    fn add(self, other: T) -> Self {
        Self::sum(self.0.into_iter().chain(other.into().0))
    }
}

impl<T: Into<Size>> Sub<T> for Size {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        Add::add(self, -other.into())
    }
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        Self::sum(self.0.into_iter().map(|(factors, x)| (factors, x.saturating_neg())))
    }
}

impl<T: Into<Size>> Mul<T> for Size {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        let pairs = self.0.iter().flat_map(|own| iter::repeat(own).zip(&other.0));
        Self::sum(pairs.map(|((a, x), (b, y))| {
            let mut factors = [&a[..], b].concat();
            factors.sort();
            (factors, x.saturating_mul(*y))
        }))
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.constant(), self.least(), self.most()) {
            (Some(number), ..) => write!(f, "{number}"),
            (_, i64::MIN, _) | (.., i64::MAX) => write!(f, "?"),
            (_, least, most) => write!(f, "{least}..{most}"),
        }
    }
}
