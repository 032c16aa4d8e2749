//! Matrix products and determinants.

use graphshot_ir::{Binary, Composite, DType, Op, Reduction, Unary};

use super::reduce::to_real;
use crate::onnx::error::{invalid, require, unsupported};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

/// Each row of a determinant is a few kernels.
const MAX_ORDER: usize = 128;

pub fn einsum(s: Site) -> Built {
    let equation = s.text("equation")?.ok_or(invalid!("it needs an equation"))?.into();
    s.input(0)?.composite(Composite::Einsum { equation }, &s.rest()?)
}

pub fn gemm(s: Site) -> Built {
    let (mut a, mut b) = (s.input(0)?, s.input(1)?);
    b.sized::<2>()?;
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
        let fitted = bias.broadcast_to(&product.sizes())?;
        require!(
            fitted.may_have(&product.sizes()),
            "{} does not broadcast to {}",
            bias.ty(),
            product.ty()
        );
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

/// Sorts the choices into tiles that each have one group, so that it is one batch of products.
pub fn grouped_matmul(s: Site) -> Built {
    let (x, mut weights, choices) = (s.input(0)?, s.input(1)?, s.input(2)?);
    let ([tokens, depth], [chooser_count, each]) = (x.dims()?, choices.dims()?);
    let [groups, ..] = weights.dims::<3>()?;
    if s.flag("transB", false)? {
        weights = weights.swap_axes(1, 2)?;
    }
    let ([_, rows, width], count) = (weights.dims()?, choices.elements());
    let fits = chooser_count == tokens && rows == depth && (groups > 0 || count == 0);
    require!(fits, "{}, {} and {} do not fit", x.ty(), s.input(1)?.ty(), choices.ty());
    if count == 0 {
        return x.like(0.0).broadcast(&[tokens, each, width]);
    }
    let chosen = choices.apply(Op::WrapIndex { extent: groups }, &[])?.reshape(&[count])?;
    let height = count.div_ceil(groups).next_power_of_two();
    let (slots, tiles) = match height {
        1 => (chosen.positions(0)?, count),
        _ => (slots_by_group(chosen, groups, height)?, (count / height + groups).min(count)),
    };
    let spread = |length: usize, places, values| {
        let zeros = chosen.like(0.0).broadcast(&[length])?;
        zeros.apply(Op::Scatter { axis: 0, combine: None }, &[places, values])
    };
    let sources = spread(tiles * height, slots, chosen.positions(0)?.over(each as f64)?)?;
    let owners = spread(tiles, slots.over(height as f64)?, chosen)?;
    let tiled = x.gather(0, sources.reshape(&[tiles, height])?)?;
    let products = tiled.matmul(weights.gather(0, owners)?)?.reshape(&[tiles * height, width])?;
    let mut result = products.gather(0, slots)?;
    if let Some(bias) = s.optional(3) {
        require!(bias.shape() == [groups, width], "its bias must be [{groups}, {width}]");
        result = result.plus(bias.gather(0, chosen)?)?;
    }
    result.reshape(&[tokens, each, width])
}

/// A row for each choice, in tiles of this height. Each group starts a new tile.
fn slots_by_group(chosen: Val, groups: usize, height: usize) -> Built {
    let (count, running) = (chosen.elements(), |axis| Op::Scan { kind: Reduction::Sum, axis });
    let is_member = chosen.builder.positions(&[groups, count], 0)?.binary(Binary::Eq, chosen)?;
    let ranks = is_member.cast(DType::I32)?.apply(running(1), &[])?.cast(DType::I64)?;
    let members = ranks.slice(1, count - 1, 1, 1)?;
    let rows = members.plus(height as f64 - 1.0)?.over(height as f64)?.times(height as f64)?;
    let slots = rows.apply(running(0), &[])?.minus(rows)?.plus(ranks)?.minus(1.0)?;
    slots.gather_elements(0, chosen.reshape(&[1, count])?)?.reshape(&[count])
}

/// Elimination with partial pivoting, unrolled. The result is the product of the pivots.
pub fn determinant<'a>(_: Site<'a>, x: Val<'a>) -> Built<'a> {
    let shape = x.shape_from_rank(2)?;
    let (batch, order) = (&shape[..shape.len() - 2], shape[shape.len() - 1]);
    require!(shape[batch.len()] == order, "{} must hold square matrices", x.ty());
    if order > MAX_ORDER {
        return Err(unsupported!("it takes matrices of at most {MAX_ORDER} rows"));
    }
    let count = batch.iter().product();
    let mut rest = x.reshape(&[count, order, order])?;
    // A product of pivots may leave the range of f32 on its way.
    let mut product = x.builder.scalar(DType::F64, 1.0).broadcast(&[count, 1, 1])?;
    for left in (0..order).rev() {
        let sizes = rest.slice(2, 0, 1, 1)?.unary(Unary::Abs)?;
        let best =
            sizes.composite(Composite::ArgExtreme { axis: 1, greatest: true, last: false }, &[])?;
        let row = rest.gather_elements(1, best.broadcast(&[count, 1, left + 1])?)?;
        let pivot = row.slice(2, 0, 1, 1)?;
        let signed = best.binary(Binary::Eq, 0.0)?.select(pivot, pivot.unary(Unary::Neg)?)?;
        product = product.times(signed.cast(DType::F64)?)?;
        // The first row takes the place of the pivot's.
        let is_best = rest.positions(1)?.binary(Binary::Eq, best)?;
        let others =
            is_best.select(rest.slice(1, 0, 1, 1)?, rest)?.slice(1, left.min(1), 1, left)?;
        let divisor = pivot.binary(Binary::Ne, 0.0)?.select(pivot, 1.0)?;
        let factors = others.slice(2, 0, 1, 1)?.over(divisor)?;
        rest = others.minus(factors.times(row)?)?.slice(2, left.min(1), 1, left)?;
    }
    product.reshape(batch)
}
