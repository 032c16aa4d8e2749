//! Code generation: one CUDA kernel for each group of fused values.
//!
//! Each kind of kernel decides which thread takes which elements. What an element *is* comes from
//! [`evaluate`], and how it is written from [`print`], which all kinds share.

mod attention;
mod bounds;
mod choice;
pub mod compose;
pub mod control;
mod copy;
mod effort;
mod evaluate;
mod faults;
mod kernel;
mod loops;
mod operators;
mod overwrite;
mod parts;
mod patch;
mod print;
mod scalar;
mod serial;
mod signature;
mod sparse;
mod sweeps;
mod tensor_core;
mod tiled;
mod tiles;
mod vectors;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use graphshot_ir::{DType, Graph, Node, Value};

use crate::constants::Constants;
use crate::fuse::{self, Anchor, Fusion, Group, Moment};
use crate::index::maps;
use crate::layout::{Buffer, Layout, Pool, View, Write};
use crate::precision::{Overflows, Precisions};
use crate::product::Product;

use crate::{Arch, Error, Options, limits};
use choice::Chooser;
pub use choice::{Decision, MAX_CANDIDATES, Selection};
pub use copy::copy;
pub use faults::{STALLED_MESSAGE, suspects};
pub use kernel::Kernel;
pub use signature::Parameter;
pub use tensor_core::instructions::WARP_PRIMITIVES;

/// The start of every kernel's text: the primitives that need PTX.
pub const DEVICE_PRELUDE: &str = include_str!("cuda/device.cuh");
/// What follows it in every kernel.
pub const MATH_PRELUDE: &str = include_str!("cuda/math.cuh");

/// All that the kernel of one group is made from.
#[derive(Clone, Copy)]
pub struct Context<'c> {
    graph: &'c Graph,
    fusion: &'c Fusion,
    constants: &'c Constants<'c>,
    precisions: &'c Precisions,
    layout: &'c Layout<'c>,
    overflows: &'c Overflows<'c>,
    suspects: &'c HashSet<Value>,
    chooser: &'c Chooser<'c>,
    options: &'c Options,
    arch: Arch,
    group: usize,
}

impl<'c> Context<'c> {
    fn group(&self) -> &'c Group {
        &self.fusion.groups[self.group]
    }

    /// The ops that the kernel computes, in order.
    fn nodes(&self) -> impl Iterator<Item = &'c Node> + Clone + use<'c> {
        let graph = self.graph;
        self.group().computes.iter().filter_map(move |&value| graph.producer(value))
    }

    /// Where the kernel loads a value from, unless it computes it or it is a constant.
    fn stored_view(&self, value: Value) -> Option<View> {
        let is_loaded =
            !self.constants.contains(value) && self.fusion.is_loaded(self.graph, value, self.group);
        is_loaded.then(|| self.layout.home(value))
    }

    /// The type in which a product takes its weights, and on tensor cores both its operands.
    fn factor_type(&self, product: &Product) -> DType {
        self.precisions.factor_type(self.graph, product.result)
    }

    /// About how many instructions the ops around the anchor take for each element.
    fn fused_instructions(&self) -> usize {
        // What a product takes for a norm, it takes once for a row.
        let is_for_each = |node: &&Node| !fuse::is_of_folded_norm(node);
        let costs = self
            .nodes()
            .filter(is_for_each)
            .map(|node| fuse::instructions(&node.op, node.operands.len()));
        costs.sum::<usize>() + 2 * self.group().stores.len()
    }

    /// Makes the kernel's one choice. `problem` tells it from other kernels of the same ops.
    fn choose<T: Display>(
        &self,
        problem: String,
        candidates: impl IntoIterator<Item = T>,
        estimate: impl Fn(&T) -> f64,
    ) -> T {
        self.chooser.choose(format!("{} {problem}", kernel::ops(*self)), candidates, estimate)
    }

    /// The sums over its left operand's rows that a product takes for a norm.
    fn moments(&self) -> impl Iterator<Item = (Value, Moment)> + use<'c> {
        let graph = self.graph;
        self.nodes().filter_map(move |node| Some((node.results[0], fuse::moment(graph, node)?)))
    }

    /// The products that the group sums, if it is of that kind.
    fn products(&self) -> Vec<Product<'c>> {
        let Anchor::Product { segments } = &self.group().anchor else { return Vec::new() };
        segments.iter().filter_map(|&segment| Product::of(self.graph, segment)).collect()
    }
}

pub struct Generated {
    pub kernels: Vec<Kernel>,
    /// The size in bytes of each temporary buffer.
    pub temporaries: Vec<usize>,
    pub writes: Vec<Write>,
    /// Pairs of a buffer that a product reads and one that it writes, which may be one buffer
    /// whatever its tile.
    pub replaceable: Vec<(Buffer, Buffer)>,
}

enum Kind {
    Loops(loops::Walk),
    Tiles,
    Attention,
    Serial,
    Sparse,
    Patches,
}

pub fn generate(
    graph: &Graph,
    in_body: bool,
    suspects: &HashSet<Value>,
    (options, arch, selection): (&Options, Arch, Selection),
    pool: &mut Pool,
) -> Result<Generated, Error> {
    let mut constants = Constants::new(graph);
    let precisions = &Precisions::new(graph, &mut constants, options)?;
    let fusion = &Fusion::new(graph, &constants, precisions, options, in_body);
    limits::check_kernels(fusion.groups.iter().filter(|group| !group.stores.is_empty()).count())?;
    let mut layout = Layout::new(graph, fusion, precisions);
    let overflows = &Overflows::new(graph, precisions);
    let chooser = &Chooser::new(selection);
    let (mut kernels, mut all_writes) = (Vec::new(), Vec::new());
    let (mut sweeps, mut replaceable) = (sweeps::Sweeps::default(), Vec::new());
    macro_rules! context {
        ($group:expr) => {{
            let (constants, layout) = (&constants, &layout);
            let group = $group;
            Context {
                graph,
                fusion,
                constants,
                precisions,
                layout,
                overflows,
                suspects,
                chooser,
                options,
                arch,
                group,
            }
        }};
    }
    let live = (0..fusion.groups.len()).filter(|&index| !fusion.groups[index].stores.is_empty());
    let chains = match options.optimize && options.across_layers != Some(false) {
        true => patch::find_all(live.clone().map(|index| context!(index))),
        false => Vec::new(),
    };
    // A chain's kernel stands where its last group does.
    let inner: HashSet<_> = chains.iter().flat_map(|chain| &chain[..chain.len() - 1]).collect();
    let by_last: HashMap<_, _> =
        chains.iter().map(|chain| (chain[chain.len() - 1], chain)).collect();
    for index in live.filter(|index| !inner.contains(index)) {
        let chain = by_last.get(&index).map_or(vec![index], |&chain| chain.clone());
        for &value in chain.iter().flat_map(|&own| &fusion.groups[own].reads) {
            if constants.contains(value) {
                constants.evaluate(value)?;
            }
        }
        let (kind, order) = match chain.len() {
            1 => choose(context!(index)),
            _ => (Kind::Patches, maps::channels_last(4)),
        };
        let writes = layout.place(&fusion.groups[index], &order);
        let cx = context!(index);
        let (first, mut is_backwards) = (kernels.len(), false);
        match kind {
            Kind::Loops(walk) => kernels.push(loops::generate(cx, &walk, &writes, pool)),
            Kind::Attention => kernels.push(attention::generate(cx, &writes, pool)),
            Kind::Sparse => {
                let spare = Buffer::Temporary(layout.temporaries.len());
                let (own, bytes) = sparse::generate(cx, &writes, spare, pool);
                kernels.extend(own);
                layout.temporaries.push(bytes);
            }
            Kind::Patches => {
                let contexts = Vec::from_iter(chain.iter().map(|&own| context!(own)));
                kernels.push(patch::generate(&contexts, &writes, pool));
            }
            Kind::Serial => kernels.extend(serial::generate(cx, &writes, pool)),
            Kind::Tiles if tensor_core::applies(cx) => {
                is_backwards = sweeps.should_go_backwards(cx);
                kernels.push(tensor_core::generate(cx, &writes, is_backwards, pool));
                replaceable.extend(overwrite::by_product(cx, &writes));
            }
            Kind::Tiles => kernels.push(tiled::generate(cx, &writes, pool)),
        }
        kernels[first..].iter().for_each(|kernel| sweeps.note(kernel, is_backwards));
        all_writes.extend(writes);
        constants.forget_large();
    }
    Ok(Generated { kernels, temporaries: layout.temporaries, writes: all_writes, replaceable })
}

/// The kind of a group's kernel, and the order in which it walks the domain's axes.
fn choose(cx: Context) -> (Kind, Vec<usize>) {
    let rank = cx.group().domain.len();
    match cx.products().first() {
        Some(product) if !product.is_thin() => (Kind::Tiles, product.axis_order(rank)),
        _ if cx.group().anchor == Anchor::Sparse => (Kind::Sparse, (0..rank).collect()),
        _ if cx.group().anchor == Anchor::Serial => (Kind::Serial, (0..rank).collect()),
        _ if matches!(cx.group().anchor, Anchor::Attention(_)) => {
            (Kind::Attention, (0..rank).collect())
        }
        _ => {
            let walk = loops::choose(cx);
            let order = walk.order.clone();
            (Kind::Loops(walk), order)
        }
    }
}
