//! Replays graphshot plans with nothing but the NVIDIA driver.
//!
//! ```no_run
//! use graphshot_runtime::{Device, Engine, Plan};
//!
//! # let pixels = vec![0f32; 3 * 224 * 224];
//! let plan = Plan::load("resnet50.shot")?;
//! let engine = Engine::new(&plan, Device::new(0)?)?;
//! let mut session = engine.session()?;
//! session.set_input("image", &pixels)?;
//! session.run()?;
//! let logits: &[f32] = session.output("logits")?;
//! # Ok::<(), graphshot_runtime::Error>(())
//! ```
//!
//! An output is borrowed, so the next run cannot overwrite it unseen:
//!
//! ```compile_fail,E0502
//! # fn twice(session: &mut graphshot_runtime::Session) -> Result<f32, graphshot_runtime::Error> {
//! let first: &[f32] = session.output("y")?;
//! session.run()?;
//! Ok(first[0])
//! # }
//! ```

#![deny(unsafe_code)]

mod code;
#[allow(unsafe_code)]
mod cuda;
mod device;
mod device_tensor;
mod engine;
mod error;
mod event;
mod generation;
#[allow(unsafe_code)]
mod interop;
mod parallel;
mod pipeline;
mod plan;
mod refit;
mod session;

pub use device::Device;
pub use device_tensor::DeviceTensor;
pub use engine::Engine;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use generation::{Sampling, Stop};
pub use graphshot_ir::{DType, Element, Tensor, TensorError, TensorType, bf16, f16};
pub use pipeline::Pipeline;
pub use plan::Plan;
pub use session::{Session, SessionOptions, Tokens};

#[doc(hidden)]
pub use {
    cuda::Properties,
    generation::{Decoder, Generation},
    graphshot_ir::write_atomically,
    plan::format,
    session::Stopwatch,
};

const _: () = {
    const fn shared<T: Send + Sync>() {}
    const fn movable<T: Send>() {}
    shared::<(Plan, Device, Engine, Error, Event, DeviceTensor)>();
    movable::<(Session, Pipeline)>();
};
