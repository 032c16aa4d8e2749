//! Division, remainders and clamping, each cancelled as far as the bounds allow.

use super::{AtomKind, Index};

pub fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Index {
    /// The quotient, rounded down, and the remainder.
    pub fn div_rem(&self, divisor: usize) -> (Index, Index) {
        let (whole, rest) = self.split(divisor as i64);
        let (quotient, remainder) = rest.divide_rest(divisor as i64);
        (whole + quotient, remainder)
    }

    /// `(whole, rest)` with `self = whole * unit + rest`, where the least `rest` is in `0..unit`.
    fn split(&self, unit: i64) -> (Index, Index) {
        let (mut whole, mut rest) = (Index::ZERO, Index::from(self.constant));
        for (atom, factor) in &self.terms {
            if factor % unit == 0 {
                whole.terms.push((atom.clone(), factor / unit));
            } else {
                rest.terms.push((atom.clone(), *factor));
            }
        }
        whole.constant = rest.bounds().0.div_euclid(unit);
        rest.constant -= whole.constant * unit;
        (whole, rest)
    }

    /// `(unit, coarse, fine)` with `self = coarse * unit + fine` and `fine` in `0..unit`, for the
    /// largest unit above one that divides `multiple`. Every unit divides zero.
    pub(super) fn factor_out(&self, multiple: usize) -> Option<(usize, Index, Index)> {
        let factors = self.terms.iter().map(|term| term.1.unsigned_abs() as usize);
        let common = factors.clone().fold(multiple, gcd);
        let mut units: Vec<_> = factors.map(|f| gcd(f, multiple)).chain([common]).collect();
        units.sort_unstable();
        units.dedup();
        units.into_iter().rev().filter(|&unit| unit > 1).find_map(|unit| {
            let (coarse, fine) = self.split(unit as i64);
            (fine.bounds().1 < unit as i64).then_some((unit, coarse, fine))
        })
    }

    /// Divides what [`split`](Self::split) left.
    fn divide_rest(self, divisor: i64) -> (Index, Index) {
        let greatest = self.bounds().1;
        if greatest < divisor {
            return (Index::ZERO, self);
        }
        if let Some((unit, coarse, fine)) = self.factor_out(divisor as usize) {
            let (quotient, remainder) = coarse.div_rem(divisor as usize / unit);
            return (quotient, remainder * unit + fine);
        }
        let remainder = Index::atom(AtomKind::Remainder(self.clone(), divisor), divisor);
        match self.as_atom() {
            Some(AtomKind::Quotient(inner, first)) => {
                (inner.div_rem((first * divisor) as usize).0, remainder)
            }
            Some(AtomKind::Remainder(inner, first)) if first % divisor == 0 => {
                let (quotient, remainder) = inner.div_rem(divisor as usize);
                (quotient.div_rem((first / divisor) as usize).1, remainder)
            }
            _ => {
                let extent = greatest / divisor + 1;
                (Index::atom(AtomKind::Quotient(self, divisor), extent), remainder)
            }
        }
    }

    fn as_atom(&self) -> Option<&AtomKind> {
        match &self.terms[..] {
            [(atom, 1)] if self.constant == 0 => Some(atom.kind()),
            _ => None,
        }
    }

    /// Itself where that is in `0..extent`, and elsewhere some number that is.
    ///
    /// Neighbours in an aligned run stay neighbours, so that they can still be read as a vector.
    pub fn confined(&self, extent: usize) -> Index {
        let (least, greatest) = self.bounds();
        if least >= 0 && greatest < extent as i64 {
            return self.clone();
        }
        match self.factor_out(extent) {
            Some((unit, coarse, fine)) => coarse.confined(extent / unit) * unit + fine,
            None => self.clamped(extent),
        }
    }

    /// The nearest number in `0..extent`.
    pub fn clamped(&self, extent: usize) -> Index {
        let last = extent as i64 - 1;
        match self.bounds() {
            (least, greatest) if least >= 0 && greatest <= last => self.clone(),
            (_, ..=0) => Index::ZERO,
            (least, _) if least >= last => Index::from(last),
            _ => Index::atom(AtomKind::Clamped(self.clone()), extent as i64),
        }
    }

    /// Undoes divisions: `x / d * d + x % d` is `x`.
    pub(super) fn recombined(mut self) -> Index {
        while let Some(simpler) = self.recombine_once() {
            self = simpler;
        }
        self
    }

    fn recombine_once(&self) -> Option<Index> {
        self.terms.iter().find_map(|(low, factor)| {
            let AtomKind::Remainder(dividend, divisor) = low.kind() else { return None };
            let quotient = dividend.div_rem(*divisor as usize).0;
            let partners = self.terms.iter().filter(|term| term.1 == factor * divisor);
            partners.into_iter().find_map(|(high, _)| {
                let digit = Index::term(high.clone(), 1);
                let whole = match high.kind() {
                    _ if digit == quotient => dividend.clone(),
                    AtomKind::Remainder(inner, next) if *inner == quotient => {
                        dividend.div_rem((divisor * next) as usize).1
                    }
                    _ => return None,
                };
                let parts = digit * *divisor + Index::term(low.clone(), 1);
                (whole != parts).then(|| self.clone() + (whole - parts) * *factor)
            })
        })
    }
}
