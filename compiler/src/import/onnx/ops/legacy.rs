//! What ops meant before opset 7, where that is not what they mean now.

use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::site::{Site, size};
use crate::onnx::val::Val;

/// Ops whose first form is refused, each with the opset that replaced it.
const REPLACED: &[(&str, i64)] =
    &[("Cast", 6), ("GlobalLpPool", 2), ("LpPool", 2), ("Pad", 2), ("Tile", 6), ("Upsample", 7)];

/// The node's inputs, shaped so that they broadcast as they would today.
pub fn modern_inputs<'a>(s: Site<'a>) -> Lowered<Vec<Option<Val<'a>>>> {
    let (mut inputs, op) = (s.inputs.to_vec(), s.node.op.as_str());
    if s.opset >= 7 {
        return Ok(inputs);
    }
    if let Some((_, opset)) = REPLACED.iter().find(|&&(name, opset)| name == op && s.opset < opset)
    {
        return Err(unsupported!(
            "it has its form from before opset {opset}. Convert the model with onnx.version_converter"
        ));
    }
    if matches!(op, "BatchNormalization" | "Dropout") && !s.flag("is_test", false)? {
        return Err(unsupported!("it is in training mode. Export the model in eval mode"));
    }
    let axis = match op {
        // There is a slope for each channel.
        "PRelu" if s.input(1)?.rank() == 1 && s.input(0)?.rank() > 1 => Some(1),
        _ if s.flag("broadcast", false)? => s.optional_int("axis")?,
        _ => None,
    };
    if let Some(axis) = axis {
        let (whole, part) = (s.input(0)?, s.input(1)?);
        let end = size(axis)? + part.rank();
        require!(end <= whole.rank(), "{} does not fit {} at axis {axis}", part.ty(), whole.ty());
        inputs[1] =
            Some(part.reshape_axes(part.rank()..part.rank(), &vec![1; whole.rank() - end])?);
    }
    Ok(inputs)
}
