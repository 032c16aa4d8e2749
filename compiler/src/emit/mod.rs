//! Emitting: the CUDA of each kernel, as a pure function of the layout and of its selected kind.
//!
//! A kind decides only which thread takes which elements. What an element *is* comes from an
//! [`Evaluator`](crate::element::Evaluator), and how it is written from a
//! [`Printer`], which all kinds share.

mod ampere;
mod attention;
mod code;
mod copy;
mod direct;
mod effort;
mod gemv;
mod hopper;
mod instructions;
mod kernel;
mod loader;
mod operators;
mod overwrite;
mod patch;
mod print;
mod resident;
mod scatter;
mod signature;
mod sort;
mod sparse;
pub mod steering;
mod tally;
mod user;
mod vectors;

use graphshot_ir::DType;

use crate::element::{Buffer, View};
use crate::layout::{Placed, PlacedKernel};
use crate::select::{KernelSpec, Kind, Selected};
pub use code::{DEVICE_PRELUDE, Header, MATH_PRELUDE, WAIT};
pub use copy::{clear, copy};
pub use instructions::WARP_PRIMITIVES;
pub use kernel::Kernel;
pub use operators::type_name;
pub use resident::CLUSTER_PRIMITIVES;
pub use signature::{Parameter, Recipe};
pub use user::is_users;
use {code::Code, print::Printer, signature::Signature};

/// The kernels of one piece.
pub struct Emitted {
    pub kernels: Vec<Kernel>,
    /// The size in bytes of each temporary buffer.
    pub temporaries: Vec<usize>,
}

pub fn emit(selected: &Selected) -> Emitted {
    let (mut kernels, mut temporaries) = (Vec::new(), selected.placed.temporaries.clone());
    let mut scratch = |dtype: DType, shape: &[usize]| {
        let (buffer, order) =
            (Buffer::Temporary(temporaries.len()), Vec::from_iter(0..shape.len()));
        temporaries.push(shape.iter().product::<usize>() * dtype.size());
        View::dense(buffer, dtype, shape, &order)
    };
    // Each kernel leaves its counters at zero, so one kernel clears them for all.
    let most = selected.kernels.iter().map(|spec| spec.kind.counters()).max().filter(|&n| n > 0);
    let counters = most.map(|count| scratch(DType::I32, &[count]));
    kernels.extend(counters.as_ref().map(copy::clear));
    for spec in &selected.kernels {
        let decision = spec.decision.as_ref().filter(|_| !selected.is_in_body());
        let launches = emit_kernel(selected.placed, spec, &mut scratch, counters.as_ref());
        let launches = kernel::as_chosen(launches, spec);
        kernels.extend(launches.map(|kernel| Kernel { decision: decision.cloned(), ..kernel }));
    }
    Emitted { kernels, temporaries }
}

/// Gives a new buffer, through which a kind's launches hand on what is no value of the graph.
type Scratch<'a> = &'a mut dyn FnMut(DType, &[usize]) -> View;

fn emit_kernel(
    placed: &Placed,
    spec: &KernelSpec,
    scratch: Scratch,
    counters: Option<&View>,
) -> Vec<Kernel> {
    let PlacedKernel { groups, writes, .. } = spec.placed;
    let cx = placed.context(groups[0]);
    let in_place = |kernel| Kernel { may_overwrite: overwrite::by_product(cx, writes), ..kernel };
    vec![match &spec.kind {
        Kind::Direct(walk) => direct::emit(cx, walk, writes),
        Kind::Gemv(design) => return gemv::emit(cx, design, writes),
        Kind::Hopper(design) => in_place(hopper::emit(cx, design, writes)),
        Kind::Ampere(design) => in_place(ampere::emit(cx, design, writes)),
        Kind::Attention(problem, shape) => {
            attention::emit(cx, *problem, *shape, writes, scratch, counters)
        }
        Kind::Patch(choice) => patch::emit(cx, groups, *choice, writes),
        Kind::Resident(design) => resident::emit(cx, design, writes),
        Kind::Sparse(tables) => return sparse::emit(cx, tables, writes, scratch),
        Kind::Sort(design) => return sort::emit(cx, design, writes, scratch),
        Kind::Scatter(design) => return scatter::emit(cx, design, writes, scratch),
        Kind::User => return user::emit(cx, writes, scratch),
    }]
}
