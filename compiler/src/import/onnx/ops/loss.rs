//! Classification losses.

use graphshot_ir::{Binary, DType, Unary};

use super::Results;
use super::activation::log_softmax;
use crate::onnx::error::require;
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

#[derive(Clone, Copy)]
enum Total {
    Mean,
    Sum,
    Each,
}

pub fn negative_log_likelihood<'a>(s: Site<'a>, x: Val<'a>) -> Built<'a> {
    let (labels, mut shape) = (s.input(1)?.cast(DType::I64)?, x.shape_from_rank(2)?);
    shape.remove(1);
    require!(labels.shape() == shape, "the labels {} must have the shape {shape:?}", labels.ty());
    let counts = match s.optional_int("ignore_index")? {
        Some(ignored) => labels.binary(Binary::Ne, ignored as f64)?,
        None => s.builder.scalar(DType::Bool, 1.0).broadcast(&shape)?,
    };
    let labels = counts.select(labels, 0.0)?;
    let picked = x.gather_elements(1, labels.reshape_axes(1..1, &[1])?)?.reshape(&shape)?;
    let weights = match s.optional(2) {
        Some(weights) => weights.widen()?.gather(0, labels)?,
        None => x.like(1.0),
    };
    let losses = counts.select(picked.unary(Unary::Neg)?.times(weights)?, 0.0)?;
    let sum = |terms: Val<'a>| terms.sum(&Vec::from_iter(0..shape.len()))?.reshape(&[]);
    let totals = [("mean", Total::Mean), ("sum", Total::Sum), ("none", Total::Each)];
    match s.choice("reduction", &totals)? {
        Total::Mean => sum(losses)?.over(sum(counts.select(weights, 0.0)?)?),
        Total::Sum => sum(losses),
        Total::Each => Ok(losses),
    }
}

pub fn softmax_cross_entropy(s: Site) -> Results {
    let scores = s.input(0)?;
    let logs = log_softmax(scores.widen()?, scores.axis(1)?)?;
    [negative_log_likelihood(s, logs)?, logs].iter().map(|x| x.cast(scores.dtype())).collect()
}
