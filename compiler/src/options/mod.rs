//! What a caller can choose about a compilation.

mod family;
mod quantizing;
mod tuning;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use graphshot_ir::DType;
use graphshot_runtime::format::Weight;

use crate::{Arch, Error, Gpu};
pub use quantizing::{Ranges, Weights};
pub use tuning::Tuning;

/// How f32 values are stored and multiplied. Other types stay as the model declares them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As declared.
    #[default]
    F32,
    /// The operands of products are rounded to TF32.
    TF32,
    /// Activations and the operands of products are f16. Sums and fused arithmetic stay f32.
    F16,
    /// Likewise, in bf16.
    BF16,
    /// As f16, but large products take their inputs and weights in 8-bit integers. It needs
    /// [`Model::calibrate`](crate::Model::calibrate).
    Int8,
    /// Likewise, in the 8-bit float E4M3.
    Fp8,
}

impl Precision {
    const NAMES: [(Self, &str); 6] = [
        (Self::F32, "f32"),
        (Self::TF32, "tf32"),
        (Self::F16, "f16"),
        (Self::BF16, "bf16"),
        (Self::Int8, "int8"),
        (Self::Fp8, "fp8"),
    ];

    pub(crate) fn has_8_bits(self) -> bool {
        matches!(self, Self::Int8 | Self::Fp8)
    }

    pub(crate) fn narrow(self) -> Option<DType> {
        match self {
            Self::F32 | Self::TF32 => None,
            Self::F16 | Self::Int8 | Self::Fp8 => Some(DType::F16),
            Self::BF16 => Some(DType::BF16),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::NAMES.iter().find(|known| known.1 == name).map(|known| known.0);
        known.ok_or_else(|| {
            Error::input(format!("`{name}` is not f32, tf32, f16, bf16, int8 or fp8"))
        })
    }
}

/// The choices of a compilation. Each method returns the options with one of them made.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) dims: BTreeMap<String, Vec<usize>>,
    pub(crate) ranges: BTreeMap<String, RangeInclusive<usize>>,
    pub(crate) capacities: BTreeMap<String, Vec<usize>>,
    pub(crate) paired: Vec<Vec<String>>,
    pub(crate) bounds: BTreeMap<String, usize>,
    pub(crate) shapes: BTreeMap<String, Vec<usize>>,
    pub(crate) fixed: BTreeMap<String, Vec<f64>>,
    pub(crate) files: BTreeMap<String, PathBuf>,
    pub(crate) custom_ops: Option<PathBuf>,
    pub(crate) precision: Precision,
    /// Whether the caller chose the precision.
    pub(crate) has_precision: bool,
    pub(crate) context: Option<usize>,
    pub(crate) targets: Vec<Arch>,
    pub(crate) gpu: Option<Gpu>,
    pub(crate) optimize: bool,
    pub(crate) cuts: Vec<String>,
    pub(crate) states: Vec<(String, String)>,
    pub(crate) scalars: Vec<String>,
    pub(crate) small_arena: bool,
    pub(crate) refittable: bool,
    /// For a refittable model, import lists the tensors of its files here, in the order of their names.
    pub(crate) named_weights: Vec<Weight>,
    pub(crate) derivative: Option<String>,
    pub(crate) poisons_spare: bool,
    pub(crate) keep_values: bool,
    pub(crate) kept_in_f32: Vec<String>,
    pub(crate) weights: Option<Weights>,
    pub(crate) kept_wide: Vec<String>,
    /// What calibration found, for an 8-bit precision.
    pub(crate) activation_ranges: Option<Ranges>,
    /// Whether a product with a range is in 8 bits however few its rows, to stand for a larger batch.
    pub(crate) quantizes_few_rows: bool,
    pub(crate) overflow_check: bool,
    pub(crate) tensor_cores: bool,
    pub(crate) across_layers: Option<bool>,
    pub(crate) resident_loops: Option<bool>,
    pub(crate) tuning: Option<Tuning>,
    /// Whether the plan is to hold candidates, whose graphs must differ in their kernels alone.
    pub(crate) is_tuning: bool,
    /// Whether a GEMV rounds even one row to 16 bits, as a product of more rows does.
    pub(crate) narrows_few_rows: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    pub fn new() -> Self {
        Self {
            dims: BTreeMap::new(),
            ranges: BTreeMap::new(),
            capacities: BTreeMap::new(),
            paired: Vec::new(),
            bounds: BTreeMap::new(),
            shapes: BTreeMap::new(),
            fixed: BTreeMap::new(),
            files: BTreeMap::new(),
            custom_ops: None,
            precision: Precision::default(),
            has_precision: false,
            context: None,
            targets: Arch::DEFAULTS.to_vec(),
            gpu: None,
            optimize: true,
            cuts: Vec::new(),
            states: Vec::new(),
            scalars: Vec::new(),
            small_arena: false,
            refittable: false,
            named_weights: Vec::new(),
            derivative: None,
            poisons_spare: false,
            keep_values: false,
            kept_in_f32: Vec::new(),
            weights: None,
            kept_wide: Vec::new(),
            activation_ranges: None,
            quantizes_few_rows: false,
            overflow_check: true,
            tensor_cores: true,
            across_layers: None,
            resident_loops: None,
            tuning: None,
            is_tuning: false,
            narrows_few_rows: false,
        }
    }

    /// Binds a symbolic dimension. Several sizes make a family of shapes, of every combination.
    pub fn dim(mut self, name: &str, sizes: &[usize]) -> Self {
        self.ranges.remove(name);
        self.dims.insert(name.into(), sizes.to_vec());
        self
    }

    /// Lets a symbolic dimension have any size in a range, which each call chooses.
    pub fn range(mut self, name: &str, sizes: RangeInclusive<usize>) -> Self {
        self.dims.remove(name);
        self.ranges.insert(name.into(), sizes);
        self
    }

    /// The sizes that a range is compiled for, besides its last. A call runs at the least that holds
    /// it. By default there are up to eight.
    pub fn capacities(mut self, name: &str, sizes: &[usize]) -> Self {
        self.capacities.insert(name.into(), sizes.to_vec());
        self
    }

    /// Takes the sizes of these dimensions together, the first of each and so on, and not in every
    /// combination.
    pub fn pair(mut self, names: &[&str]) -> Self {
        self.paired.push(names.iter().map(|&name| name.into()).collect());
        self
    }

    /// The most elements on each axis of a tensor whose size depends on the data. A call that needs
    /// more fails.
    pub fn bound(mut self, tensor: &str, most: usize) -> Self {
        self.bounds.insert(tensor.into(), most);
        self
    }

    /// Fixes the whole shape of an input.
    pub fn shape(mut self, input: &str, shape: &[usize]) -> Self {
        self.shapes.insert(input.into(), shape.to_vec());
        self
    }

    /// Makes an input of an ONNX model a constant, with these elements, or with one for all.
    /// For a bool, 1 is true and 0 is false.
    pub fn set(mut self, input: &str, elements: &[f64]) -> Self {
        self.fixed.insert(input.into(), elements.to_vec());
        self
    }

    /// Takes the ONNX ops of other domains from a file of text IR, which has a function with the name
    /// `DOMAIN.OP` for each.
    pub fn custom_ops(mut self, path: impl Into<PathBuf>) -> Self {
        self.custom_ops = Some(path.into());
        self
    }

    pub fn precision(mut self, precision: Precision) -> Self {
        (self.precision, self.has_precision) = (precision, true);
        self
    }

    /// For a language model's folder: the most tokens of a prompt and its continuation together.
    pub fn context(mut self, tokens: usize) -> Self {
        self.context = Some(tokens);
        self
    }

    /// Compiles for one card: for its architecture, unless [`targets`](Self::targets) then names
    /// others, and with all its multiprocessors and shared memory.
    pub fn gpu(mut self, gpu: Gpu) -> Self {
        (self.gpu, self.targets) = (Some(gpu), vec![gpu.arch()]);
        self
    }

    pub fn targets(mut self, targets: &[Arch]) -> Self {
        self.targets = distinct(targets);
        self
    }

    /// With `false` nothing is rewritten or fused: each op is a kernel.
    pub fn optimize(mut self, optimize: bool) -> Self {
        self.optimize = optimize;
        self
    }

    /// Makes a named tensor an output. With any cut, the model's own outputs are dropped.
    pub fn cut(mut self, tensor: &str) -> Self {
        self.cuts.push(tensor.into());
        self
    }

    /// Keeps an input on the GPU as state, which each replay replaces with that output.
    ///
    /// With a `*` in each name, as in `("past*", "present*")`, it pairs all that fit.
    pub fn state(mut self, input: &str, output: &str) -> Self {
        self.states.push((input.into(), output.into()));
        self
    }

    /// Passes an input of one element to the kernels by value, so that setting it costs no transfer.
    pub fn scalar(mut self, input: &str) -> Self {
        self.scalars.push(input.into());
        self
    }

    /// Runs the kernels one after another, so that independent branches can share memory.
    pub fn small_arena(mut self, small: bool) -> Self {
        self.small_arena = small;
        self
    }

    /// Keeps in the plan how its constants follow from the weights, so that
    /// [`Plan::refit`](graphshot_runtime::Plan::refit) can replace those.
    pub fn refittable(mut self, refittable: bool) -> Self {
        self.refittable = refittable;
        self
    }

    /// Exempts a node from the precision: its operands and its result stay f32. In the name, `*`
    /// stands for any characters, and `?` for one.
    pub fn keep_f32(mut self, node: &str) -> Self {
        self.kept_in_f32.push(node.into());
        self
    }

    /// With `false`, a finite value that is too large for the precision becomes infinite, and the
    /// call does not fail.
    pub fn overflow_check(mut self, checks: bool) -> Self {
        self.overflow_check = checks;
        self
    }

    /// Takes each kernel's tile from measurements, and not from the cost model.
    pub fn tuning(mut self, tuning: Tuning) -> Self {
        self.tuning = Some(tuning);
        self
    }

    /// With `false` every kernel is one that a host can run too.
    #[doc(hidden)]
    pub fn tensor_cores(mut self, allowed: bool) -> Self {
        self.tensor_cores = allowed;
        self
    }

    /// For tests: fuses layers wherever it can, or nowhere, whatever the cost model says.
    #[doc(hidden)]
    pub fn across_layers(mut self, fuses: bool) -> Self {
        self.across_layers = Some(fuses);
        self
    }

    /// For tests: makes one kernel of every loop that can be one, or of none.
    #[doc(hidden)]
    pub fn resident_loops(mut self, are_resident: bool) -> Self {
        self.resident_loops = Some(are_resident);
        self
    }

    /// Adds an output `d_NAME` for each float output: its derivative by this input. If that has more
    /// than one element, it also adds the input `d_INPUT`, the direction of the derivative.
    pub fn derivative(mut self, input: &str) -> Self {
        self.derivative = Some(input.into());
        self
    }

    /// Reads `path` wherever a program of text IR names the file `name`.
    #[doc(hidden)]
    pub fn substitute_file(mut self, name: &str, path: PathBuf) -> Self {
        self.files.insert(name.into(), path);
        self
    }

    /// For tests: each node fills the unused capacity of its results with NaN, or with a large integer.
    #[doc(hidden)]
    pub fn poison_spare(mut self, poisons: bool) -> Self {
        self.poisons_spare = poisons;
        self
    }

    /// Reuses no memory, so that every stored value can be read after a run.
    #[doc(hidden)]
    pub fn keep_values(mut self, keep: bool) -> Self {
        self.keep_values = keep;
        self
    }
}

/// The items in order, without their repeats.
pub fn distinct<'a, T: Clone + Eq + Hash + 'a>(items: impl IntoIterator<Item = &'a T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|&item| seen.insert(item)).cloned().collect()
}
