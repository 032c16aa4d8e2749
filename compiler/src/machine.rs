//! The GPU that a plan is compiled for.

mod gpu;

use std::fmt;
use std::str::FromStr;

use graphshot_ir::DType;
use graphshot_runtime::format::{Arithmetic, Effort, Target};

use crate::Error;
pub use gpu::Gpu;

/// The threads of a warp, on any GPU.
pub const WARP: usize = 32;

/// What the cost models and the launch shapes know of a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub arch: Arch,
    pub multiprocessors: usize,
    pub cycles_a_microsecond: f64,
    /// The peak of its memory.
    pub bytes_a_microsecond: f64,
    /// What a tiny kernel adds to a replay, as measured on a chain of them.
    pub launch_microseconds: f64,
    /// A multiprocessor's shared memory, of which the driver keeps one KiB for each block.
    pub shared_bytes: usize,
    /// The shared memory that one block may take.
    pub block_shared_bytes: usize,
    /// The tensor memory accelerator, and clusters of blocks.
    pub has_tma: bool,
    /// Warpgroup products, multicast copies, and registers that warps hand to one another.
    pub has_wgmma: bool,
    /// Whether its tensor cores are far quicker in TF32 and f64 than plain arithmetic is. On the cards
    /// for desktops and devices they are not.
    pub has_wide_tensor_cores: bool,
    /// Programmatic dependent launch (PDL): a kernel may start before the one that it follows ends.
    pub overlaps_kernels: bool,
    /// Whether its code runs on this architecture alone, and so needs no PTX for later ones.
    pub is_specific: bool,
}

impl Machine {
    /// The GPU, when it runs this architecture's code. With none it is an H100, but the code keeps
    /// within the shared memory of the smallest card that it may meet.
    pub fn of(arch: Arch, gpu: Option<Gpu>) -> Self {
        let (card, is_modern) = (gpu.unwrap_or(Gpu::NOMINAL), arch.0.is_hopper_or_newer());
        let allowed = gpu.map_or(arch.0.portable_shared_bytes(), |_| arch.0.max_shared_bytes());
        let whole = if arch.is_turing() { allowed as usize } else { card.block_shared_bytes };
        Self {
            arch,
            multiprocessors: card.multiprocessors,
            cycles_a_microsecond: card.megahertz as f64,
            bytes_a_microsecond: 1e3 * card.gigabytes_a_second as f64,
            launch_microseconds: if is_modern { 0.75 } else { 1.15 },
            shared_bytes: whole + 1024,
            block_shared_bytes: card.block_shared_bytes.min(allowed as usize),
            has_tma: is_modern,
            has_wgmma: arch == Arch::HOPPER,
            has_wide_tensor_cores: matches!(arch.0.capability, (8..=10, 0)),
            overlaps_kernels: is_modern,
            is_specific: arch.0.specific,
        }
    }

    /// Whether its tensor cores multiply bytes: as 8-bit floats, or else as integers.
    pub fn multiplies_bytes(&self, are_floats: bool) -> bool {
        self.arch.0.capability >= if are_floats { (8, 9) } else { (8, 0) }
    }

    /// Of the types of floats, Turing's take only one.
    pub fn has_tensor_cores_for(&self, dtype: DType) -> bool {
        dtype == DType::F16 || !self.arch.is_turing()
    }

    /// The longer of the times that the operations and the bytes take at their peaks.
    pub fn microseconds_at_peak(&self, effort: &Effort) -> f64 {
        let half = if self.has_wgmma { 4096.0 } else { 2048.0 };
        let flops_a_cycle = match effort.arithmetic {
            Arithmetic::Half => half,
            Arithmetic::Tf32 => half / 2.0,
            Arithmetic::F32 => 256.0,
            Arithmetic::F64 if self.has_wgmma => 256.0,
            Arithmetic::F64 => 128.0,
        };
        let cycles = effort.flops as f64 / (flops_a_cycle * self.multiprocessors as f64);
        (cycles / self.cycles_a_microsecond).max(effort.bytes as f64 / self.bytes_a_microsecond)
    }
}

/// A GPU architecture to compile for, such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(Target);

impl Arch {
    const HOPPER: Self = Self(Target { capability: (9, 0), specific: true });
    const KNOWN: [u32; 12] = [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

    /// What a plan is compiled for when nothing is chosen. `sm_80` is for Ampere and Ada, and the PTX
    /// of `sm_90` for every GPU after Hopper.
    pub const DEFAULTS: &[Self] = &[Self::HOPPER, Self::plain(80), Self::plain(90)];

    const fn plain(number: u32) -> Self {
        Self(Target { capability: (number / 10, number % 10), specific: false })
    }

    fn is_turing(self) -> bool {
        self.0.capability < (8, 0)
    }

    /// The best architecture for a GPU of this compute capability. None suits one before Turing.
    pub fn for_capability(major: u32, minor: u32) -> Option<Self> {
        if (major, minor) == Self::HOPPER.0.capability {
            return Some(Self::HOPPER);
        }
        Self::KNOWN.map(Self::plain).into_iter().rfind(|arch| arch.0.capability <= (major, minor))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Target { capability: (major, minor), specific } = self.0;
        write!(f, "sm_{major}{minor}{}", if specific { "a" } else { "" })
    }
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut known = Vec::from(Self::KNOWN.map(Self::plain));
        known.push(Self::HOPPER);
        known.sort();
        known.iter().copied().find(|arch| arch.to_string() == name).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(Self::to_string).collect();
            Error::input(format!("`{name}` is not one of the architectures {}", names.join(", ")))
        })
    }
}
