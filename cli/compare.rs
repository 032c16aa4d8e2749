//! How far a tensor lies from its reference.

use std::fmt;

use graphshot::Tensor;
use graphshot_ir::closeness::{distances, relative_error};
use graphshot_ir::row_major_strides;

use crate::print::{counted, element};

/// A bound on each element's error, as in `numpy.allclose`.
#[derive(Clone, Copy, PartialEq)]
pub struct Closeness {
    pub absolute: f64,
    pub relative: f64,
}

impl Closeness {
    pub fn allowance(self, expected: f64) -> f64 {
        self.absolute + self.relative * expected.abs()
    }
}

impl fmt::Display for Closeness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "atol {:e} + rtol {:e}", self.absolute, self.relative)
    }
}

pub struct Gap {
    /// The norm of the difference over the norm of the reference. It is infinite where a NaN, an
    /// infinity or an integer differs.
    pub error: f64,
    /// How many elements are not close enough, if a [`Closeness`] was asked for.
    pub outside: usize,
    /// The element that differs most, or is furthest outside, in words.
    worst: Option<String>,
}

impl Gap {
    pub fn between(found: &Tensor, expected: &Tensor, closeness: Option<Closeness>) -> Self {
        if found.shape() != expected.shape() {
            let worst = format!("in shape, {:?} for {:?}", found.shape(), expected.shape());
            return Self {
                error: f64::INFINITY,
                outside: closeness.map_or(0, |_| 1),
                worst: Some(worst),
            };
        }
        let distances = distances(found, expected);
        if distances.iter().all(|&distance| distance == 0.0) {
            return Self { error: 0.0, outside: 0, worst: None };
        }
        let (reference, error) = (expected.to_f64(), relative_error(found, expected));
        let excess = |at: usize| match closeness {
            Some(bound) if distances[at].is_finite() => {
                distances[at] - bound.allowance(reference[at])
            }
            _ => distances[at],
        };
        let differing = (0..distances.len()).rev().filter(|&at| distances[at] > 0.0);
        let outside = differing.clone().filter(|&at| closeness.is_some() && excess(at) > 0.0);
        let worst = differing.max_by(|&a, &b| excess(a).total_cmp(&excess(b))).map(|at| {
            let axes = row_major_strides(found.shape()).into_iter().zip(found.shape());
            let index: Vec<_> = axes.map(|(stride, extent)| at / stride % extent).collect();
            format!("at {index:?}, {} for {}", element(found, at), element(expected, at))
        });
        Self { error, outside: outside.count(), worst }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.worst {
            None => write!(f, "equal"),
            Some(worst) if self.outside > 0 => {
                write!(f, "{} out of bounds; worst {worst}", counted(self.outside, "element"))
            }
            Some(worst) if self.error.is_infinite() => write!(f, "unequal {worst}"),
            Some(worst) => write!(f, "relative error {:.1e}; worst {worst}", self.error),
        }
    }
}

#[cfg(test)]
mod tests {
    use graphshot::Element;

    use super::*;

    fn error<T: Element>(found: &[T], expected: &[T]) -> f64 {
        let [found, expected] = [found, expected].map(|values| Tensor::vector(values.to_vec()));
        Gap::between(&found, &expected, None).error
    }

    #[test]
    fn elements_are_close_as_in_numpy() {
        let outside = |found: f64, expected: f64| {
            let closeness = Some(Closeness { absolute: 0.5, relative: 0.25 });
            Gap::between(&Tensor::scalar(found), &Tensor::scalar(expected), closeness).outside
        };
        let close = [(0.5, 0.0), (2.5, 4.0), (-5.5, -4.0), (f64::NAN, f64::NAN)];
        let far = [(0.51, 0.0), (4.0, 2.5), (1.0, f64::INFINITY), (f64::NAN, 1.0), (1.0, f64::NAN)];
        assert_eq!(close.map(|(found, expected)| outside(found, expected)), [0; 4]);
        assert_eq!(far.map(|(found, expected)| outside(found, expected)), [1; 5]);
    }

    #[test]
    fn floats_are_compared_by_their_norm() {
        assert_eq!(error(&[3.0, 5.0], &[3.0, 4.0]), 0.2);
        assert_eq!(error(&[2e300, f64::NAN], &[1e300, f64::NAN]), 1.0);
        assert_eq!(error(&[f64::INFINITY, 0.0], &[f64::INFINITY, 0.0]), 0.0);
    }

    #[test]
    fn a_norm_beyond_the_range_of_f64_hides_no_difference() {
        assert_eq!(error(&[f64::MAX / 2.0; 4], &[f64::MAX; 4]), 0.5);
        assert_eq!(error(&[0.0; 4], &[f64::MAX; 4]), 1.0);
        assert_eq!(error(&[1e-320], &[0.0]), f64::INFINITY);
    }

    #[test]
    fn no_tolerance_forgives_a_nan_an_infinity_or_an_integer() {
        assert_eq!(error(&[f64::NAN, 1.0], &[1.0, 1.0]), f64::INFINITY);
        assert_eq!(error(&[1.0, 1.0], &[f64::NEG_INFINITY, 1.0]), f64::INFINITY);
        assert_eq!(error(&[i64::MAX - 1], &[i64::MAX]), f64::INFINITY);
        assert_eq!(error(&[1_000_001], &[1_000_000]), f64::INFINITY);
    }
}
