//! What a plan holds. The compiler fills these in; they are no part of the stable API.

use std::collections::BTreeMap;

use graphshot_ir::counts::{Counts, Declared};
use graphshot_ir::{DType, TensorType};
use serde::{Deserialize, Serialize};

pub use super::ancestry::Ancestry;
pub use super::repeats::Stretch;
pub use super::target::Target;
pub use super::validate::{Invalid, validate};
pub use crate::refit::{Operation, Recipes, Role, Step, Unfit, Weight, fingerprint};

/// Text files by name, such as a tokenizer. No replay depends on them.
pub type Attachments = BTreeMap<String, String>;

/// How many of its latest tokens a language model gives with each replay.
pub const RECENT_TOKENS: usize = 8;

/// Compiled code with one entry point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub target: String,
    pub entry: String,
    pub cubin: Vec<u8>,
    /// For the driver to compile on a GPU that the cubin does not suit.
    pub ptx: Option<String>,
    /// The major version of the NVRTC that built it. No older driver loads the cubin.
    pub cuda: u32,
}

/// One way to run the model: a target and a set of shapes. All variants share the constants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// `sm_90a`, `sm_80` and so on.
    pub target: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// What lasts from one replay to the next. It is the same in every variant.
    pub states: Vec<Port>,
    /// The inputs that kernels take by value, and that are nowhere in the GPU's memory.
    pub scalars: Vec<usize>,
    /// The sizes of its inputs and outputs that are known only at run time.
    #[serde(default, skip_serializing_if = "Counts::is_empty")]
    pub counts: Counts,
    pub arena_bytes: u64,
    /// The most bytes of the arena that are in use at once, which no placement can do with less than.
    pub peak_live_bytes: u64,
    /// A kernel reports bad data by writing `i + 1` to the status word, and the caller gets message `i`.
    pub faults: Vec<String>,
    pub graph: NodeGraph,
}

/// How the message of an overflow starts. A caller may put off waiting for such a fault.
pub const OVERFLOW: &str = "a value overflows ";

impl Variant {
    /// Whether its kernels can meet bad data other than an overflow, such as an index out of range.
    pub fn checks_data(&self) -> bool {
        // Every plan has the first fault, a stalled kernel, which no data can cause.
        self.faults.iter().skip(1).any(|message| !message.starts_with(OVERFLOW))
    }

    /// The inputs that a caller gives. The sizes of the ranges follow them.
    pub fn given_inputs(&self) -> &[Port] {
        self.counts.given(&self.inputs)
    }

    /// The outputs that a caller gets. Their sizes follow them.
    pub fn taken_outputs(&self) -> &[Port] {
        self.counts.taken(&self.outputs)
    }

    /// The space must be one of its inputs or outputs.
    pub fn port(&self, space: Space) -> &Port {
        match space {
            Space::Input(index) => &self.inputs[index],
            Space::Output(index) => &self.outputs[index],
            _ => unreachable!("{space:?} is no input or output"),
        }
    }
}

/// All that a kernel may assume of an input's or an output's address, since a caller can choose it.
pub const PORT_ALIGNMENT: u64 = 16;

/// An input, output or state: dense and row-major. An output shares memory with no other port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub ty: TensorType,
}

impl Port {
    pub fn declared(&self) -> Declared<'_> {
        (&self.name, &self.ty)
    }
}

/// Nodes, each listed after all that it depends on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeGraph {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// What it does, for people: `conv+add+relu`.
    pub label: String,
    /// The user's names of the ops that it does the work of.
    pub origins: Vec<String>,
    pub work: Work,
    pub after: Vec<Edge>,
    pub reads: Vec<Region>,
    pub writes: Vec<Region>,
    #[serde(default)]
    pub effort: Effort,
    /// A loop or a branch has none, nor has any node in a plan of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
}

/// What the compiler expects of a kernel on the target's nominal GPU. No replay depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    pub nanoseconds: u64,
    /// The longest of its operations at the peak, its bytes at the peak, and a launch.
    pub roofline_nanoseconds: u64,
}

impl Estimate {
    pub fn microseconds(&self) -> f64 {
        self.nanoseconds as f64 / 1e3
    }

    pub fn roofline_microseconds(&self) -> f64 {
        self.roofline_nanoseconds as f64 / 1e3
    }
}

/// The least that a kernel has to do, for `profile`. A loop or a branch has none of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effort {
    /// A multiplication and an addition are two.
    pub flops: u64,
    pub arithmetic: Arithmetic,
    /// Of each element that it reads or writes, once.
    pub bytes: u64,
}

/// What does most of a kernel's operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arithmetic {
    /// Tensor cores, in f16 or bf16.
    Half,
    Tf32,
    #[default]
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    pub node: usize,
    /// The later kernel may start early, and waits for this one itself. Between kernels only.
    pub programmatic: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Kernel(Launch),
    Copy {
        from: Address,
        to: Address,
        bytes: u64,
    },
    /// Runs its body for as long as the condition holds. A kernel before it sets the condition, and
    /// one in the body sets it again. Conditions are numbered within a variant.
    While {
        condition: usize,
        body: NodeGraph,
        /// How often the body runs, if the data has no say in that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        runs: Option<u64>,
    },
    /// Runs its first side if the condition holds, and else its second.
    If {
        condition: usize,
        sides: [NodeGraph; 2],
    },
}

impl Work {
    pub fn bodies(&self) -> &[NodeGraph] {
        match self {
            Self::While { body, .. } => std::slice::from_ref(body),
            Self::If { sides, .. } => sides,
            Self::Kernel(_) | Self::Copy { .. } => &[],
        }
    }

    /// The condition of a loop or a branch.
    pub fn condition(&self) -> Option<usize> {
        let (Self::While { condition, .. } | Self::If { condition, .. }) = self else {
            return None;
        };
        Some(*condition)
    }
}

impl Node {
    /// This node, and then every node in its bodies.
    pub fn with_nested(&self) -> Vec<&Node> {
        [self].into_iter().chain(self.work.bodies().iter().flat_map(NodeGraph::all_nodes)).collect()
    }
}

impl NodeGraph {
    /// Its nodes, and those in their bodies.
    pub fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().flat_map(Node::with_nested)
    }

    /// Its nodes if each loop were written out, unless the data steers some.
    pub fn unrolled_nodes(&self) -> Option<u64> {
        self.nodes.iter().try_fold(0u64, |sum, node| {
            Some(sum.saturating_add(match &node.work {
                Work::While { body, runs, .. } => body.unrolled_nodes()?.saturating_mul((*runs)?),
                Work::If { .. } => return None,
                Work::Kernel(_) | Work::Copy { .. } => 1,
            }))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// An index into the plan's modules, each of which has one entry point.
    pub module: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The cluster's extent on x, which the kernel also declares. One means no cluster.
    pub cluster: u32,
    pub dynamic_shared_bytes: u32,
    pub arguments: Vec<Argument>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persistent: Option<Persistent>,
}

/// Says that the blocks on x take turns at the work, however many they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Persistent {
    /// The blocks that a multiprocessor holds at once.
    pub resident: u32,
    /// Their number must be a multiple of this.
    pub unit: u32,
}

impl Launch {
    /// The grid's extent on x. Persistent blocks are no more than the GPU holds at once.
    pub fn blocks_on(&self, multiprocessors: u32) -> u32 {
        let Some(Persistent { resident, unit }) = self.persistent else { return self.grid[0] };
        (resident.saturating_mul(multiprocessors) / unit * unit).clamp(unit, self.grid[0])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Argument {
    Pointer(Address),
    /// The one element of this input.
    Scalar(usize),
    /// Two words with which a kernel sets this condition: a graph's handle and null, or with plain
    /// launches zero and the address of 32 bits on the host.
    Condition(usize),
    /// Passed by value, as a `__grid_constant__` parameter.
    TensorMap(TensorMap),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    Constant,
    Input(usize),
    Output(usize),
    State(usize),
    Arena,
    /// One u32 in mapped host memory. Any number of kernels may write it, in any order.
    Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub space: Space,
    pub offset: u64,
}

/// `rows` runs of `width` bytes, which start `pitch` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub start: Address,
    pub width: u64,
    pub rows: u64,
    pub pitch: u64,
}

/// The recipe of a tensor map with 128-byte swizzle, which reads zeros out of bounds.
/// Axes are listed from the fastest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    pub base: Address,
    /// f16, bf16, or f32, which is rounded to TF32 as it is loaded.
    pub dtype: DType,
    pub extents: Vec<u64>,
    /// In bytes, for every axis but the fastest.
    pub strides: Vec<u64>,
    pub mode: TensorMapMode,
}

impl TensorMap {
    /// The bytes from its base to just past its last element. No extent may be zero.
    pub fn span(&self) -> u64 {
        let axes = self.extents[1..].iter().zip(&self.strides);
        axes.fold(self.extents[0] * self.dtype.size() as u64, |span, (extent, stride)| {
            span.saturating_add((extent - 1).saturating_mul(*stride))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TensorMapMode {
    Tiled {
        tile: Vec<u32>,
    },
    /// Corners and steps have one entry for each spatial axis.
    Im2col {
        lower: Vec<i32>,
        upper: Vec<i32>,
        steps: Vec<u32>,
        channels: u32,
        pixels: u32,
    },
}
