//! Matrix products.

use super::reduce::to_real;
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

/// As in NumPy: a vector is a row on the left, and a column on the right.
pub fn matmul<'a>(a: Val<'a>, b: Val<'a>) -> Built<'a> {
    let left = if a.rank() == 1 { a.reshape_axes(0..0, &[1])? } else { a };
    let right = if b.rank() == 1 { b.reshape_axes(1..1, &[1])? } else { b };
    let product = left.matmul(right)?;
    let added = [(a, product.rank() - 2), (b, product.rank() - 1)];
    let added = added.into_iter().filter(|(operand, _)| operand.rank() == 1);
    product.squeeze(&added.map(|(_, axis)| axis).collect::<Vec<_>>())
}

pub fn gemm(s: Site) -> Built {
    let (mut a, mut b) = (s.input(0)?, s.input(1)?);
    b.dims::<2>()?;
    if s.flag("transA", false)? && a.rank() > 1 {
        a = a.swap_axes(a.rank() - 2, a.rank() - 1)?;
    }
    if s.flag("transB", false)? {
        b = b.swap_axes(0, 1)?;
    }
    let (product, alpha, beta) = (matmul(a, b)?, s.float("alpha", 1.0)?, s.float("beta", 1.0)?);
    let bias = s.optional(2).filter(|_| beta != 0.0);
    if let Some(bias) = bias {
        // Only to check that it fits.
        bias.broadcast(&product.shape())?;
    }
    if alpha == 1.0 && (beta == 1.0 || bias.is_none()) {
        return bias.map_or(Ok(product), |bias| product.plus(bias));
    }
    let mut result = to_real(product)?.scaled(alpha)?;
    if let Some(bias) = bias {
        result = result.plus(to_real(bias)?.scaled(beta)?)?;
    }
    result.cast(product.dtype())
}
