//! Cards, by name or as the driver describes them.

use std::str::FromStr;

use graphshot_runtime::{Device, Properties};

use super::Arch;
use crate::Error;

/// A card to compile for: its architecture, its multiprocessors and its shared memory. It is parsed
/// from a name such as `rtx4090`, or read from a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    arch: Arch,
    pub(super) multiprocessors: usize,
    pub(super) block_shared_bytes: usize,
    pub(super) megahertz: usize,
    pub(super) gigabytes_a_second: usize,
}

/// With their multiprocessors, the KiB of shared memory for a block, their clock and their bandwidth.
const CARDS: [(&str, Gpu); 14] = [
    ("t4", Gpu::new(Arch::plain(75), 40, 64, 1590, 320)),
    ("a100", Gpu::new(Arch::plain(80), 108, 163, 1410, 1555)),
    ("a10", Gpu::new(Arch::plain(86), 72, 99, 1695, 600)),
    ("l4", Gpu::new(Arch::plain(89), 58, 99, 2040, 300)),
    ("l40s", Gpu::new(Arch::plain(89), 142, 99, 2520, 864)),
    ("rtx4090", Gpu::new(Arch::plain(89), 128, 99, 2520, 1008)),
    ("h100", Gpu::NOMINAL),
    ("h100-pcie", Gpu { multiprocessors: 114, ..Gpu::NOMINAL }),
    ("h200", Gpu::NOMINAL),
    ("b200", Gpu::new(Arch::plain(100), 148, 227, 1965, 8000)),
    ("rtx5090", Gpu::new(Arch::plain(120), 170, 99, 2410, 1792)),
    ("orin-nano", Gpu::new(Arch::plain(87), 8, 163, 1020, 102)),
    ("orin-agx", Gpu::new(Arch::plain(87), 16, 163, 1300, 205)),
    ("thor", Gpu::new(Arch::plain(110), 20, 227, 1575, 273)),
];

impl Gpu {
    /// An H100. The cost models are fitted at this clock and bandwidth, so every Hopper takes them.
    pub(super) const NOMINAL: Self = Self::new(Arch::HOPPER, 132, 227, 1750, 3350);

    const fn new(
        arch: Arch,
        multiprocessors: usize,
        shared_kibibytes: usize,
        megahertz: usize,
        gigabytes_a_second: usize,
    ) -> Self {
        let block_shared_bytes = shared_kibibytes << 10;
        Self { arch, multiprocessors, block_shared_bytes, megahertz, gigabytes_a_second }
    }

    /// It fails for a GPU before Turing.
    pub fn of(device: &Device) -> Result<Self, Error> {
        Self::described(device.properties())
    }

    #[doc(hidden)]
    pub fn described(gpu: &Properties) -> Result<Self, Error> {
        let (name, (major, minor)) = (&gpu.name, gpu.capability);
        let arch = Arch::for_capability(major, minor).ok_or_else(|| {
            let why = format!("{name} has compute capability {major}.{minor}, which is too old");
            Error::new(format!("{why}: graphshot needs 7.5"), true)
        })?;
        // A driver may give zero for a clock that it does not know.
        let known =
            |rate: u64| Some(rate as usize).filter(|&rate| rate > 0 && arch != Arch::HOPPER);
        Ok(Self {
            arch,
            multiprocessors: gpu.multiprocessors.max(1) as usize,
            block_shared_bytes: gpu.block_shared_bytes as usize,
            megahertz: known(gpu.clock_hertz / 1_000_000).unwrap_or(Self::NOMINAL.megahertz),
            gigabytes_a_second: known(gpu.memory_bytes_per_second / 1_000_000_000)
                .unwrap_or(Self::NOMINAL.gigabytes_a_second),
        })
    }

    /// The best architecture for it.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    #[doc(hidden)]
    pub fn names() -> impl Iterator<Item = &'static str> {
        CARDS.iter().map(|card| card.0)
    }
}

impl FromStr for Gpu {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let card = CARDS.iter().find(|card| card.0.eq_ignore_ascii_case(name));
        card.map(|card| card.1).ok_or_else(|| {
            let names = Vec::from_iter(Self::names()).join(", ");
            Error::input(format!(
                "`{name}` is not one of the cards {names}; for another, give its `--arch`"
            ))
        })
    }
}
