//! Code generation: one CUDA kernel for each group of fused values.
//!
//! Each kind of kernel decides which thread takes which elements. What an element *is* comes from
//! [`evaluate`], and how it is written from [`print`], which all kinds share.

mod copy;
mod evaluate;
mod faults;
mod kernel;
mod loops;
mod operators;
mod print;
mod scalar;
mod serial;
mod signature;
mod tensor_core;
mod tiled;
mod tiles;
mod vectors;

use graphshot_ir::{DType, Graph, Value};

use crate::constants::Constants;
use crate::fuse::{Anchor, Fusion, Group};
use crate::layout::{Layout, Pool, View, Write};
use crate::product::Product;
use crate::{Arch, Error, Precision};
pub use copy::copy;
use faults::Faults;
pub use kernel::Kernel;
pub use signature::Parameter;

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
    layout: &'c Layout<'c>,
    faults: &'c Faults,
    precision: Precision,
    arch: Arch,
    group: usize,
}

impl<'c> Context<'c> {
    fn group(&self) -> &'c Group {
        &self.fusion.groups[self.group]
    }

    /// Where the kernel loads a value from, unless it computes it or it is a constant.
    fn stored_view(&self, value: Value) -> Option<View> {
        let is_loaded =
            !self.constants.contains(value) && self.fusion.is_loaded(self.graph, value, self.group);
        is_loaded.then(|| self.layout.home(value))
    }

    /// The type that a product takes an operand in.
    fn operand_type(&self, operand: Value) -> DType {
        match self.graph.dtype(operand) {
            DType::F32 => self.precision.narrow().unwrap_or(DType::F32),
            declared => declared,
        }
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
    pub faults: Vec<String>,
    pub writes: Vec<Write>,
}

enum Kind {
    Loops(loops::Walk),
    Tiles,
    Serial,
}

pub fn generate(
    graph: &Graph,
    fusion: &Fusion,
    mut constants: Constants,
    (precision, arch): (Precision, Arch),
    pool: &mut Pool,
) -> Result<Generated, Error> {
    let mut layout = Layout::new(graph, fusion, &mut constants, precision.narrow())?;
    let faults = Faults::new(graph);
    let (mut kernels, mut all_writes) = (Vec::new(), Vec::new());
    for (index, group) in fusion.groups.iter().enumerate().filter(|g| !g.1.stores.is_empty()) {
        for &value in &group.reads {
            if constants.contains(value) {
                constants.evaluate(value)?;
            }
        }
        macro_rules! context {
            () => {{
                let (constants, layout, faults) = (&constants, &layout, &faults);
                Context { graph, fusion, constants, layout, faults, precision, arch, group: index }
            }};
        }
        let (kind, order) = choose(context!());
        let writes = layout.place(group, &order);
        let cx = context!();
        match kind {
            Kind::Loops(walk) => kernels.push(loops::generate(cx, &walk, &writes, pool)),
            Kind::Serial => kernels.extend(serial::generate(cx, &writes, pool)),
            Kind::Tiles if tensor_core::applies(cx) => {
                kernels.push(tensor_core::generate(cx, &writes, pool));
            }
            Kind::Tiles => kernels.push(tiled::generate(cx, &writes, pool)),
        }
        all_writes.extend(writes);
        constants.forget_large();
    }
    let (temporaries, faults) = (layout.temporaries, faults.messages);
    Ok(Generated { kernels, temporaries, faults, writes: all_writes })
}

/// The kind of a group's kernel, and the order in which it walks the domain's axes.
fn choose(cx: Context) -> (Kind, Vec<usize>) {
    let rank = cx.group().domain.len();
    match cx.products().first() {
        Some(product) if !product.is_thin() => (Kind::Tiles, product.axis_order(rank)),
        _ if cx.group().anchor == Anchor::Serial => (Kind::Serial, (0..rank).collect()),
        _ => {
            let walk = loops::Walk::choose(cx);
            let order = walk.order.clone();
            (Kind::Loops(walk), order)
        }
    }
}
