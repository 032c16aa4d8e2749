//! The constants that `--set` puts in the place of inputs.

use graphshot_ir::{DType, Op, Tensor, TensorType, Value, interpret};

use super::ImportError;
use super::val::GraphBuilder;

/// From here on an f64 may be another integer than the one that was written.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

pub fn refusal(name: &str, reason: String) -> ImportError {
    ImportError::Set { name: name.into(), reason }
}

/// `numbers` has every element, or one for all.
pub fn constant(
    builder: &GraphBuilder,
    name: &str,
    ty: &TensorType,
    numbers: &[f64],
) -> Result<Value, ImportError> {
    let count = numbers.len();
    if count != 1 && count != ty.elements() {
        let reason = format!("{count} numbers do not fill {ty}. Give them all, or one for all");
        return Err(refusal(name, reason));
    }
    let shape = if count == 1 { &[] } else { &ty.shape[..] };
    let cast = |given| interpret::evaluate(&Op::Cast(ty.dtype), &[&given]).ok()?.pop();
    let tensor = Tensor::new(shape, numbers.to_vec()).ok().and_then(cast);
    let tensor = tensor.expect("the numbers fill the shape, and f64 casts to any type");
    let fits = |given: f64, held: f64| match ty.dtype {
        DType::I64 | DType::U64 if given.abs() >= EXACT_INTEGERS => false,
        dtype if dtype.is_float() => held.is_finite() == given.is_finite(),
        _ => held == given,
    };
    if let Some((number, _)) = numbers.iter().zip(tensor.to_f64()).find(|(a, b)| !fits(**a, *b)) {
        let limit = if matches!(ty.dtype, DType::I64 | DType::U64) { " under 2^53" } else { "" };
        return Err(refusal(name, format!("{number} is not a value of {}{limit}", ty.dtype)));
    }
    let mut graph = builder.graph.borrow_mut();
    let given = graph.constant(tensor);
    graph.broadcast(given, &ty.shape).map_err(|error| refusal(name, error.to_string()))
}
