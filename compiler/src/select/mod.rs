//! Selection: the kind and the shape of each kernel. Only this stage sees a tuning file.

pub mod ampere;
pub mod attention;
mod choice;
pub mod direct;
pub mod gemv;
pub mod hopper;
mod launch;
pub mod scatter;
pub mod sort;
pub mod sparse;
mod sweeps;

use crate::fuse::patch::{Choice, Design, Layer};
use crate::fuse::{Anchor, patch};
use crate::layout::{Placed, PlacedKernel};
use crate::optimize::{Level, resident};
use choice::Chooser;
pub use choice::{Decision, MAX_CANDIDATES, Selection};
use direct::Walk;
pub use launch::{Launch, ThreadWork};
use sparse::Tables;
use sweeps::Sweeps;

/// The kernel of a whole loop is slow to compile, so it has fewer candidates than others.
const MAX_RESIDENT: usize = 12;

pub struct Selected<'p> {
    pub placed: &'p Placed<'p>,
    pub kernels: Vec<KernelSpec<'p>>,
}

/// All that `emit` needs to print a kernel.
pub struct KernelSpec<'p> {
    pub placed: &'p PlacedKernel<'p>,
    pub kind: Kind<'p>,
    /// How it was chosen, if there was a choice.
    pub decision: Option<Decision>,
}

pub enum Kind<'p> {
    /// Elementwise kernels, reductions, scans, pools, depthwise convolutions and thin products: a thread,
    /// or a few together, compute their results directly, with no tiles.
    Direct(Walk),
    /// A few rows times weights, which warps stream through rings in shared memory.
    Gemv(gemv::Design<'p>),
    /// A GEMM or an implicit-GEMM convolution on TMA, with split-K or persistent blocks. It multiplies
    /// by `wgmma`, or where there is none by `mma.sync`.
    Hopper(Box<hopper::Design<'p>>),
    /// A multistage GEMM on `cp.async`, with `mma.sync` or no tensor cores, for all else.
    Ampere(ampere::Design<'p>),
    /// Flash attention: an online softmax between two GEMMs.
    Attention(attention::Problem, attention::Shape),
    /// Several layers, fused through shared memory, a patch of the image at a time.
    Patch(Choice),
    /// SpMV and SpMM.
    Sparse(Box<Tables>),
    /// A bitonic sort of tiles, and multiway merges of them. Also top-k.
    Sort(sort::Design),
    /// A copy, and a reduction by key of the sorted updates.
    Scatter(scatter::Design),
    /// The user's own, whose launch is given.
    User,
    /// A whole loop, whose teams of threads keep what it carries on the chip.
    Resident(&'p resident::Design),
}

impl Selected<'_> {
    pub fn is_in_body(&self) -> bool {
        self.placed.fused.piece.level != Level::Top
    }

    pub fn decisions(&self) -> impl Iterator<Item = &Decision> {
        self.kernels.iter().flat_map(|spec| &spec.decision)
    }
}

impl Kind<'_> {
    /// How many counters of finished blocks it needs.
    pub fn counters(&self) -> usize {
        match self {
            Self::Attention(problem, _) => problem.counters(),
            _ => 0,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Direct(_) => "direct",
            Self::Gemv(_) => "gemv",
            Self::Hopper(_) => "hopper",
            Self::Ampere(_) => "ampere",
            Self::Attention(..) => "attention",
            Self::Patch(_) => "patch",
            Self::Sparse(_) => "sparse",
            Self::Sort(_) => "sort",
            Self::Scatter(_) => "scatter",
            Self::User => "user",
            Self::Resident(_) => "resident",
        }
    }
}

pub fn select<'p>(pieces: &'p [Placed], selection: Selection) -> Vec<Selected<'p>> {
    let (mut outside, mut inside) = (Chooser::new(selection), Chooser::for_bodies(selection));
    let select_piece = |placed: &'p Placed| {
        let chooser =
            if placed.fused.piece.level == Level::Top { &mut outside } else { &mut inside };
        let mut sweeps = Sweeps::default();
        let spec = |kernel: &'p PlacedKernel| {
            let kind = choose(placed, kernel, &mut sweeps, chooser);
            KernelSpec { placed: kernel, kind, decision: chooser.take() }
        };
        Selected { placed, kernels: placed.kernels.iter().map(spec).collect() }
    };
    pieces.iter().map(select_piece).collect()
}

fn choose<'p>(
    placed: &'p Placed,
    kernel: &PlacedKernel,
    sweeps: &mut Sweeps,
    chooser: &mut Chooser,
) -> Kind<'p> {
    let cx = placed.context(kernel.groups[0]);
    let is_in_tiles =
        kernel.groups.len() == 1 && !cx.is_gemv() && cx.products().iter().any(|x| !x.is_thin());
    let is_backwards = is_in_tiles && sweeps.should_go_backwards(cx);
    sweeps.note(placed, kernel, is_backwards);
    match &cx.group().anchor {
        _ if kernel.groups.len() > 1 => {
            let layers = Layer::all(placed.fused, kernel.groups);
            let designs = Design::all(&layers);
            Kind::Patch(chooser.choose(patch::problem(&layers), designs, Design::estimate).choice)
        }
        _ if let Some(repeated) = &cx.piece.resident => {
            let shapes = cx.graph.outputs().iter().map(|port| cx.graph.shape(port.value));
            let (shapes, trips) = (Vec::from_iter(shapes), repeated.expected_trips());
            let problem = format!("loop {} {shapes:?} trips {trips}", cx.label());
            let estimate = |design: &&resident::Design| design.microseconds;
            Kind::Resident(chooser.choose(
                problem,
                repeated.designs.iter().take(MAX_RESIDENT),
                estimate,
            ))
        }
        _ if cx.is_gemv() => Kind::Gemv(gemv::Design::choose(cx, chooser)),
        _ if is_in_tiles => match hopper::Design::choose(cx, is_backwards, chooser) {
            Some(design) => Kind::Hopper(design.into()),
            None => Kind::Ampere(ampere::Design::choose(cx, is_backwards, chooser)),
        },
        Anchor::Attention(found) => {
            let problem = attention::Problem::of(cx, found);
            Kind::Attention(problem, problem.choose(cx, chooser))
        }
        Anchor::Sparse => Kind::Sparse(Tables::of(cx).into()),
        Anchor::Sort { order } => Kind::Sort(sort::Design::of(cx, *order)),
        Anchor::Scatter => Kind::Scatter(scatter::Design::of(cx)),
        Anchor::User => Kind::User,
        _ => Kind::Direct(direct::choose(cx, &kernel.traversal, chooser)),
    }
}
