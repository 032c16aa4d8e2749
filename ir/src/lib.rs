//! The tensor IR: typed SSA over tensors of fixed shape.

mod atomic;
#[doc(hidden)]
pub mod counts;
#[doc(hidden)]
pub mod reading;
mod tensor;
mod types;

#[doc(hidden)]
pub use atomic::write_atomically;
pub use half::{bf16, f16};
pub use tensor::{Element, Tensor, TensorError};
pub use types::{DType, TensorType, broadcast_shapes, nearest_tf32, row_major_strides};

#[cfg(feature = "graph")]
mod bindings;
#[cfg(feature = "graph")]
mod build;
#[cfg(feature = "graph")]
pub mod closeness;
#[cfg(feature = "graph")]
mod composite;
#[cfg(feature = "graph")]
mod control;
#[cfg(feature = "graph")]
mod derivative;
#[cfg(feature = "graph")]
pub mod files;
#[cfg(feature = "graph")]
mod graph;
#[cfg(feature = "graph")]
mod infer;
#[cfg(feature = "graph")]
pub mod interpret;
#[cfg(feature = "graph")]
mod kernel;
#[cfg(feature = "graph")]
mod op;
#[cfg(feature = "graph")]
pub mod resample;
#[cfg(feature = "graph")]
pub mod samples;
#[cfg(feature = "graph")]
pub mod sparse;
#[cfg(feature = "graph")]
pub mod text;
#[cfg(feature = "graph")]
mod verify;
#[cfg(feature = "graph")]
mod widen;

#[cfg(feature = "graph")]
pub use {
    bindings::{BindError, Bindings, BoundInputs, DeclaredInput, Dim},
    build::even_spacing,
    composite::{Border, Composite, Distribution},
    control::{DEFAULT_TRIP_LIMIT, Region},
    derivative::DerivativeError,
    graph::{Graph, Node, Origin, Port, Value},
    infer::TypeError,
    kernel::{KernelArgument, UserKernel},
    op::{Binary, Constant, Op, Overflow, Reduction, Unary, WeightSource, Window},
    verify::VerifyError,
};
