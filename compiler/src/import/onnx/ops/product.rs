//! Matrix products.

use graphshot_ir::Composite;

use super::reduce::to_real;
use crate::onnx::error::invalid;
use crate::onnx::site::Site;
use crate::onnx::val::Built;

pub fn einsum(s: Site) -> Built {
    let equation = s.text("equation")?.ok_or(invalid!("it needs an equation"))?.into();
    s.input(0)?.composite(Composite::Einsum { equation }, &s.rest()?)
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
    let (product, alpha, beta) = (a.matmul(b)?, s.float("alpha", 1.0)?, s.float("beta", 1.0)?);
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
