//! onnxruntime's rotary embedding, whose operands differ from the standard's of the same name.

use graphshot_ir::{Binary, DType};

use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::ops::attention::{into_heads, merge_heads, rotate, rotated_width};
use crate::onnx::site::{Site, size};
use crate::onnx::val::{Built, Val};

pub fn embedding<'a>(s: Site<'a>, input: Val<'a>) -> Built<'a> {
    s.refuse_unless(&[("is_packed_batching", 0)])?;
    s.refuse_unknown(4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale")?;
    if s.float("scale", 1.0)? != 1.0 {
        return Err(unsupported!("it has a scale. Export the model with that in its tables"));
    }
    let [rows, half] = s.input(2)?.dims()?;
    let x = match (input.sized(), size(s.int("num_heads", 0)?)?) {
        (Ok([_, _, hidden]), 0) => into_heads(input, hidden.fixed()? / (2 * half).max(1))?,
        (Ok(_), heads) => into_heads(input, heads)?,
        (Err(_), _) => input,
    };
    let rotated = rotated_width(s, x)?;
    if rotated < 2 * half {
        return Err(unsupported!("its tables are wider than half of what it rotates. Cut them"));
    }
    require!(rotated == 2 * half, "tables {half} wide cannot rotate {rotated} of each head");
    let mut positions = unwrapped(s.input(1)?.cast(DType::I64)?, rows)?;
    if positions.rank() < 2 {
        // It is the first token's.
        positions = positions.reshape(&[1, 1])?.plus(x.positions(2)?.squeeze(&[0, 3])?)?;
    }
    let tokens = x.size(2);
    require!(
        positions.may_have(&positions.sizes_with(positions.rank() - 1, tokens.clone())),
        "it needs a position for each of {tokens:?} tokens"
    );
    merge_heads(rotate(x, angles(s, 2, positions)?, s.flag("interleaved", false)?)?, input)
}

/// The cosines and sines at `positions`, from the input `first` and the one after it.
pub fn angles<'a>(s: Site<'a>, first: usize, positions: Val<'a>) -> Lowered<[Val<'a>; 2]> {
    Ok([s.input(first)?.gather(0, positions)?, s.input(first + 1)?.gather(0, positions)?])
}

/// Moves negative positions to `extent`, where they fail the run, and do not count from the end.
pub fn unwrapped(positions: Val, extent: usize) -> Built {
    positions.binary(Binary::Ge, 0.0)?.select(positions, extent as f64)
}
