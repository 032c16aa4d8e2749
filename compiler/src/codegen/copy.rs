//! The kernel that copies one whole buffer to another.

use graphshot_ir::DType;

use super::kernel::{Kernel, Launch};
use super::signature::Parameter;
use super::vectors::VECTOR_BYTES;
use super::{DEVICE_PRELUDE, MATH_PRELUDE};
use crate::layout::{Buffer, View};

const THREADS: usize = 256;

/// `bytes` is not zero, and `origin` is the user's name for what is copied.
pub fn copy(from: Buffer, to: Buffer, bytes: usize, origin: &str) -> Kernel {
    let width = VECTOR_BYTES.min(1 << bytes.trailing_zeros());
    let piece = if width == 1 { "u8".into() } else { format!("BitsOf<{width}>::Type") };
    let (pieces, entry) = (bytes / width, "copy_kernel");
    let text = format!(
        r#"{DEVICE_PRELUDE}
{MATH_PRELUDE}
extern "C" __global__ void __launch_bounds__({THREADS})
{entry}({piece}* from, {piece}* to) {{
  const i64 at = i64(blockIdx.x) * {THREADS} + threadIdx.x;
  wait_for_earlier_kernels();
  if (at < {pieces}) to[at] = from[at];
}}
"#
    );
    let whole = |buffer| vec![View::dense(buffer, DType::U8, &[bytes], &[0])];
    Kernel {
        decision: None,
        label: "copy".into(),
        origins: vec![origin.into()],
        entry: entry.into(),
        text,
        launch: Launch::new(pieces.div_ceil(THREADS), THREADS),
        parameters: vec![Parameter::Buffer(from), Parameter::Buffer(to)],
        reads: whole(from),
        writes: whole(to),
    }
}
