//! A kernel's text, in the parts that the scheduler needs to guard it, or to join it to another.

use std::collections::BTreeSet;

use crate::select::Launch;

/// The start of every kernel's text: the primitives that need PTX.
pub const DEVICE_PRELUDE: &str = include_str!("cuda/device.cuh");
/// What follows it in every kernel.
pub const MATH_PRELUDE: &str = include_str!("cuda/math.cuh");
/// The statement between a kernel's prologue and its body.
pub const WAIT: &str = "  wait_for_earlier_kernels();\n";

/// Definitions that depend on no kernel's sizes, so that joined kernels can share them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Header {
    Combine,
    Pieces,
    LastBlock,
    Scan,
}

#[derive(Clone, Default)]
pub struct Code {
    pub headers: BTreeSet<Header>,
    /// What it needs besides: its sizes as constants, and the fixed parts that use those.
    pub definitions: String,
    /// Comment lines, to go above the kernel.
    pub note: String,
    /// Each parameter's type and name.
    pub parameters: Vec<(String, String)>,
    /// What runs before and after the wait for the earlier kernels. Both may use `block` and `thread`.
    pub prologue: String,
    pub body: String,
    /// If the kernel can lead another or be led: the loads that start its body, and are no part of
    /// that. With several blocks it leaves out those of scalars, which its lead may compute.
    pub loads: Option<String>,
    /// Of such a kernel: whether its warps wait for each other.
    pub has_barrier: bool,
    /// Whether it is a stream of weights: it starts early, and its only copies in flight are `cp.async`.
    pub streams_weights: bool,
    /// Whether some threads may return before the end of the body.
    pub exits_early: bool,
}

impl Code {
    pub fn text(&self, entry: &str, launch: &Launch) -> String {
        let headers = self.headers.iter().map(|header| match header {
            Header::Combine => include_str!("cuda/combine.cuh"),
            Header::Scan => include_str!("cuda/scan.cuh"),
            Header::Pieces => include_str!("cuda/pieces.cuh"),
            Header::LastBlock => include_str!("cuda/last_block.cuh"),
        });
        let support = headers.chain([&*self.definitions]).filter(|text| !text.is_empty());
        let support = Vec::from_iter(support).join("\n");
        let mut text = format!("{DEVICE_PRELUDE}\n{MATH_PRELUDE}\n{support}\n{}", self.note);
        let Launch { threads, resident, .. } = *launch;
        let resident = if resident > 0 { format!(", {resident}") } else { String::new() };
        text += &format!("extern \"C\" __global__ void __launch_bounds__({threads}{resident})");
        if launch.cluster > 1 {
            text += &format!(" __cluster_dims__({}, 1, 1)", launch.cluster);
        }
        [text, self.function(entry, "blockIdx.x", WAIT)].join("\n")
    }

    /// A function's name, parameters and statements, with `wait` between the prologue and the body.
    pub fn function(&self, name: &str, block: &str, wait: &str) -> String {
        let parameters = self.parameters.iter().map(|(ty, name)| format!("{ty} {name}"));
        let (parameters, Self { prologue, body, .. }) =
            (Vec::from_iter(parameters).join(", "), self);
        let place = format!("[[maybe_unused]] const int block = {block}, thread = threadIdx.x;");
        let loads = self.loads.as_deref().unwrap_or_default();
        format!("{name}({parameters}) {{\n  {place}\n{prologue}{wait}{loads}{body}}}\n")
    }
}
