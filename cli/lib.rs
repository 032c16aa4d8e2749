//! graphshot compiles fixed-shape tensor programs into one CUDA graph, and replays it.
//!
//! ```no_run
//! use graphshot::{Device, Engine, Model, Options, Precision, Tuning};
//!
//! # let pixels = vec![0f32; 3 * 224 * 224];
//! let options = Options::new().dim("N", &[1]).precision(Precision::F16);
//! let plan = Model::load("resnet50.onnx", &options)?.compile()?;
//! plan.save("resnet50.shot")?;
//!
//! let engine = Engine::new(&plan, Device::new(0)?)?;
//! let mut session = engine.session()?;
//! session.set_input("image", &pixels)?;
//! session.run()?;
//! let logits: &[f32] = session.output("logits")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A program that only runs plans needs no more than the crate `graphshot-runtime`.

// The command's modules use the library as its other users do.
extern crate self as graphshot;

mod budget;
mod calibration;
mod chat;
mod command;
mod compare;
mod device;
mod estimate;
mod failure;
mod inputs;
mod interpreter;
mod paths;
mod print;
mod progress;
mod quantized;
mod report;
mod roofline;
mod running;
mod source;
mod timing;
mod tuning;
mod verbs;

pub use graphshot_compiler::{
    Arch, Calibration, Error as CompileError, Gpu, Model, Options, Precision, Tuning, Weights,
};
pub use graphshot_runtime::{
    DType, Device, DeviceTensor, Element, Engine, Error, ErrorKind, Event, Pipeline, Plan,
    Sampling, Session, SessionOptions, Stop, Tensor, TensorError, TensorType, Tokens, bf16, f16,
};
#[doc(hidden)]
pub use {
    chat::{Chat, Pieces, Wishes},
    command::command,
    interpreter::Interpreter,
};
