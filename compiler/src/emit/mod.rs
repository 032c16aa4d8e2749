//! Emitting: the CUDA of each kernel, as a pure function of the layout and of its selected kind.
//!
//! A kind decides only which thread takes which elements. What an element *is* comes from an
//! [`Evaluator`](crate::element::evaluate::Evaluator), and how it is written from a
//! [`Printer`](print::Printer), which all kinds share.

mod ampere;
mod attention;
mod code;
mod copy;
mod direct;
mod effort;
mod hopper;
mod instructions;
mod kernel;
mod loader;
mod operators;
mod overwrite;
mod patch;
mod print;
mod serial;
mod signature;
mod simt;
mod sparse;
pub mod steering;
mod vectors;

use crate::element::view::Buffer;
use crate::layout::{Placed, PlacedKernel};
use crate::select::{KernelSpec, Kind, Selected};
pub use code::{DEVICE_PRELUDE, Header, MATH_PRELUDE, WAIT};
pub use copy::copy;
pub use instructions::WARP_PRIMITIVES;
pub use kernel::Kernel;
pub use signature::{Parameter, Recipe};

/// The kernels of one piece.
pub struct Emitted {
    pub kernels: Vec<Kernel>,
    /// The size in bytes of each temporary buffer.
    pub temporaries: Vec<usize>,
    /// Pairs of a buffer that a product reads and one that it writes, which may be one buffer
    /// whatever its tile.
    pub replaceable: Vec<(Buffer, Buffer)>,
}

pub fn emit(Selected { placed, kernels: specs }: &Selected) -> Emitted {
    let kernels = Vec::from_iter(specs.iter().flat_map(|spec| emit_kernel(placed, spec)));
    let mut temporaries = placed.temporaries.clone();
    for view in kernels.iter().flat_map(|kernel| &kernel.writes) {
        if let Buffer::Temporary(scratch) = view.buffer
            && temporaries[scratch] == 0
        {
            temporaries[scratch] = view.elements() * view.dtype.size();
        }
    }
    let products =
        specs.iter().filter(|spec| matches!(spec.kind, Kind::Hopper(_) | Kind::Ampere(_)));
    let pairs = |spec: &KernelSpec| {
        overwrite::by_product(placed.context(spec.placed.groups[0]), &spec.placed.writes)
    };
    Emitted { kernels, temporaries, replaceable: products.flat_map(pairs).collect() }
}

/// Some kinds take several launches.
fn emit_kernel(placed: &Placed, spec: &KernelSpec) -> Vec<Kernel> {
    let PlacedKernel { groups, writes, scratch, .. } = spec.placed;
    let cx = placed.context(groups[0]);
    let kernel = match &spec.kind {
        Kind::Direct(walk) => direct::emit(cx, walk, writes),
        Kind::Hopper(design) => hopper::emit(cx, design, writes),
        Kind::Ampere(design) => ampere::emit(cx, design, writes),
        Kind::Simt => simt::emit(cx, writes),
        Kind::Attention(problem, shape) => attention::emit(cx, *problem, *shape, writes),
        Kind::Patch(choice) => patch::emit(cx, groups, *choice, writes),
        Kind::Sparse(tables) => {
            return sparse::emit(cx, tables, writes, scratch.expect("it has one"));
        }
        Kind::Serial => return serial::emit(cx, writes),
    };
    vec![Kernel { decision: spec.decision.clone(), ..kernel }]
}
