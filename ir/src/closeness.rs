//! How far a tensor lies from its reference, and how far rounding may take it.

use crate::{DType, Tensor};

/// The relative error that the roundings of a deep network add up to, if this is its coarsest type.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1e-1,
        DType::F16 => 2e-2,
        DType::F32 => 1e-4,
        _ => 1e-10,
    }
}

/// The norm of the difference over the norm of the reference. It is infinite where a NaN, an
/// infinity or an integer differs. The two tensors must have one shape.
pub fn relative_error(found: &Tensor, expected: &Tensor) -> f64 {
    let distances = distances(found, expected);
    if distances.iter().all(|&distance| distance == 0.0) {
        0.0
    } else if found.dtype().is_float() && !distances.contains(&f64::INFINITY) {
        ratio_of_norms(&distances, &expected.to_f64())
    } else {
        f64::INFINITY
    }
}

/// The same, over only the elements that are finite in `expected`.
pub fn relative_error_where_finite(found: &Tensor, expected: &Tensor) -> f64 {
    let pairs = found.to_f64().into_iter().zip(expected.to_f64());
    let (found, expected): (Vec<_>, Vec<_>) = pairs.filter(|pair| pair.1.is_finite()).unzip();
    relative_error(&Tensor::vector(found), &Tensor::vector(expected))
}

/// Each element's distance from its reference. A NaN is at no distance from a NaN.
pub fn distances(found: &Tensor, expected: &Tensor) -> Vec<f64> {
    // Two large integers can be one f64.
    if let (Ok(ours), Ok(theirs)) = (found.values::<i64>(), expected.values::<i64>()) {
        return ours.iter().zip(theirs.iter()).map(|(a, b)| a.abs_diff(*b) as f64).collect();
    }
    if let (Ok(ours), Ok(theirs)) = (found.values::<u64>(), expected.values::<u64>()) {
        return ours.iter().zip(theirs.iter()).map(|(a, b)| a.abs_diff(*b) as f64).collect();
    }
    let distance = |(a, b): (f64, f64)| {
        if a == b || (a.is_nan() && b.is_nan()) {
            0.0
        } else if a.is_finite() && b.is_finite() {
            (a - b).abs()
        } else {
            f64::INFINITY
        }
    };
    found.to_f64().into_iter().zip(expected.to_f64()).map(distance).collect()
}

/// Of their finite values. A norm itself may overflow, so each is kept as a scale and a factor.
fn ratio_of_norms(above: &[f64], below: &[f64]) -> f64 {
    let [above, below] = [above, below].map(|values| {
        let finite = || values.iter().filter(|value| value.is_finite());
        let scale = finite().fold(f64::MIN_POSITIVE, |most, value| value.abs().max(most));
        (scale, finite().map(|value| (value / scale).powi(2)).sum::<f64>().sqrt())
    });
    (above.0 / below.0) * (above.1 / below.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finite_elements_of_any_magnitude_are_compared() {
        for size in [1e-200, 1.0, 1e200] {
            let expected = Tensor::vector(vec![size, size, f64::INFINITY]);
            let agrees = |factor: f64| {
                let found = Tensor::vector(vec![size, factor * size, 0.0]);
                relative_error_where_finite(&found, &expected) <= tolerance(DType::F16)
            };
            assert_eq!([1.01, 1.5, f64::NAN].map(agrees), [true, false, false]);
        }
    }
}
