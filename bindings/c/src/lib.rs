//! The runtime's C interface. `include/graphshot.h` is generated from these files.

#![expect(clippy::missing_safety_doc, reason = "the header states one contract for all pointers")]

mod engine;
mod event;
mod options;
mod plan;
mod pointers;
mod session;
mod shapes;
mod state;
mod status;
mod tokens;
mod weights;

pub use plan::*;
pub use session::*;
pub use status::*;
