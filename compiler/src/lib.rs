//! The compiler: from ONNX or text IR to a plan.
//!
//! ```no_run
//! use graphshot_compiler::{Model, Options, Precision};
//!
//! let options = Options::new().dim("N", &[1]).precision(Precision::F16);
//! Model::load("resnet50.onnx", &options)?.compile()?.save("resnet50.shot")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod analysis;
mod codegen;
mod constants;
mod control;
mod copier;
mod error;
mod fuse;
mod index;
mod layout;
mod limits;
#[doc(hidden)]
pub mod lower;
mod model;
#[doc(hidden)]
pub mod nvrtc;
#[doc(hidden)]
pub mod onnx;
mod options;
mod precision;
mod product;
mod program;
#[doc(hidden)]
pub mod rewrite;
mod rounding;
mod schedule;
mod sparse;
mod state;
mod tune;

pub use error::Error;
pub use model::Model;
pub use options::{Arch, Options, Precision};
pub use tune::Tuning;
#[doc(hidden)]
pub use {
    codegen::{DEVICE_PRELUDE, MATH_PRELUDE, WARP_PRIMITIVES},
    program::{Program, Source, StoredValue},
};

/// The multiprocessors of the GPU that the cost models assume, which is an H100 or an H200.
const MULTIPROCESSORS: usize = 132;
/// Its clock.
const CYCLES_A_MICROSECOND: f64 = 1750.0;
/// The threads of a warp, on any GPU.
const WARP: usize = 32;
