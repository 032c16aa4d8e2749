//! The kernels that fill a whole buffer: from another, or with zeros.

use graphshot_ir::DType;

use super::{Code, Kernel, Parameter, effort};
use crate::element::{Buffer, VECTOR_BYTES, View};
use crate::select::Launch;

const THREADS: usize = 256;

/// `bytes` is not zero, and `origin` is the user's name for what is copied.
pub fn copy(from: Buffer, to: Buffer, bytes: usize, origin: &str) -> Kernel {
    let width = VECTOR_BYTES.min(1 << bytes.trailing_zeros());
    let piece = if width == 1 { "u8".into() } else { format!("BitsOf<{width}>::Type") };
    let pieces = bytes / width;
    let code = Code {
        parameters: ["from", "to"].map(|name| (format!("{piece}*"), name.into())).into(),
        prologue: format!("  const i64 at = i64(block) * {THREADS} + thread;\n"),
        body: format!("  if (at < {pieces}) to[at] = from[at];\n"),
        ..Code::default()
    };
    let whole = |buffer| vec![View::dense(buffer, DType::U8, &[bytes], &[0])];
    Kernel {
        origins: vec![origin.into()],
        effort: effort::of_copy(bytes),
        parameters: vec![Parameter::Buffer(from), Parameter::Buffer(to)],
        reads: whole(from),
        writes: whole(to),
        ..Kernel::of_code("copy", code, Launch::new(pieces.div_ceil(THREADS), THREADS))
    }
}

/// Sets counters of the type i32 to zero.
pub fn clear(counters: &View) -> Kernel {
    let count = counters.elements();
    let code = Code {
        parameters: vec![("int*".into(), "counters".into())],
        body: format!("  for (int at = thread; at < {count}; at += {THREADS}) counters[at] = 0;\n"),
        ..Code::default()
    };
    Kernel {
        parameters: vec![Parameter::Buffer(counters.buffer)],
        writes: vec![counters.clone()],
        ..Kernel::of_code("clear counters", code, Launch::new(1, THREADS))
    }
}
