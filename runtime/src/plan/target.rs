//! What each GPU architecture allows.

/// A parsed target name, such as `sm_80` or `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    /// The compute capability, as (major, minor).
    pub capability: (u32, u32),
    /// The `a` suffix: code that runs on this capability and no other.
    pub specific: bool,
}

impl Target {
    /// The capability of Turing, before which there is no `mma.sync` or `ldmatrix`.
    pub const OLDEST: (u32, u32) = (7, 5);

    pub fn parse(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("sm_")?;
        let number: u32 = digits.strip_suffix('a').unwrap_or(digits).parse().ok()?;
        Some(Self { capability: (number / 10, number % 10), specific: digits.ends_with('a') })
    }

    /// Whether it has clusters, tensor maps and programmatic edges.
    pub fn is_hopper_or_newer(self) -> bool {
        self.capability >= (9, 0)
    }

    /// The most shared memory that one block can ask for.
    pub fn max_shared_bytes(self) -> u32 {
        let kibibytes = match self.capability {
            (..8, _) => 64,
            (8, 0 | 7) => 163,
            (9..=11, _) => 227,
            _ => 99,
        };
        kibibytes * 1024
    }

    /// The most that a block can ask for on every GPU that runs this target's code.
    pub fn portable_shared_bytes(self) -> u32 {
        const LEAST_SINCE_AMPERE: u32 = 99 << 10;
        self.max_shared_bytes().min(if self.specific { u32::MAX } else { LEAST_SINCE_AMPERE })
    }
}
