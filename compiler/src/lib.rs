//! The compiler: from ONNX or text IR to a plan.

#[doc(hidden)]
pub mod lower;
#[doc(hidden)]
pub mod nvrtc;
#[doc(hidden)]
pub mod onnx;
#[doc(hidden)]
pub mod rewrite;
