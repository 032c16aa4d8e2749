//! The compiler: from ONNX or text IR to a plan.
//!
//! ```no_run
//! use graphshot_compiler::{Model, Options, Precision};
//!
//! let options = Options::new().dim("N", &[1]).precision(Precision::F16);
//! Model::load("resnet50.onnx", &options)?.compile()?.save("resnet50.shot")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each module imports only those above it, which `tests/layers.rs` holds. The blank lines keep
// rustfmt from sorting them.
mod error;
mod fingerprint;

mod machine;

mod index;
mod options;

mod graphs;

mod analysis;
mod precision;

mod import;
mod optimize;
mod quantize;

mod fuse;

mod element;
mod layout;
mod select;

mod emit;
mod schedule;

mod assemble;
mod check;
mod cliffs;
mod listing;
mod pipeline;
mod tune;

mod model;

mod calibrate;

pub use calibrate::Calibration;
pub use error::Error;
pub use machine::{Arch, Gpu};
pub use model::Model;
pub use options::{Options, Precision, Tuning, Weights};
#[doc(hidden)]
pub use {
    assemble::{Program, Source, StoredValue, nvrtc},
    emit::{CLUSTER_PRIMITIVES, DEVICE_PRELUDE, MATH_PRELUDE, WARP_PRIMITIVES},
    import::onnx,
    listing::Stage,
    optimize::{lower, rewrite},
    quantize::LayerCost,
};
