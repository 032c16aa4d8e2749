//! The least time that a kernel's work could take on a GPU.

use std::fmt;

use graphshot_runtime::Properties;
use graphshot_runtime::format::{Arithmetic, Effort};
use serde_json::{Value, json};

const KINDS: [(&str, Arithmetic); 4] = [
    ("half", Arithmetic::Half),
    ("tf32", Arithmetic::Tf32),
    ("f32", Arithmetic::F32),
    ("f64", Arithmetic::F64),
];

/// What a GPU's attributes promise at its highest clocks. Nothing here is measured.
pub struct Peaks {
    bytes_per_second: f64,
    /// Of all its multiprocessors together.
    cycles_per_second: f64,
    capability: (u32, u32),
}

pub struct Floor {
    pub microseconds: f64,
    /// `memory` or `compute`.
    pub bound: &'static str,
}

impl Peaks {
    pub fn of(gpu: &Properties) -> Self {
        Self {
            bytes_per_second: gpu.memory_bytes_per_second as f64,
            cycles_per_second: gpu.clock_hertz as f64 * f64::from(gpu.multiprocessors),
            capability: gpu.capability,
        }
    }

    /// None on a GPU whose design is unknown. Products are dense, and summed in f32.
    fn flops_per_second(&self, arithmetic: Arithmetic) -> Option<f64> {
        let [half, single, double] = match self.capability {
            (7, 5) => [1024.0, 128.0, 4.0],
            (8, 0) => [2048.0, 128.0, 64.0],
            (8, 6 | 9) | (12, _) => [1024.0, 256.0, 4.0],
            (9, 0) => [4096.0, 256.0, 128.0],
            (10, 0) => [8192.0, 256.0, 128.0],
            _ => return None,
        };
        let in_a_cycle = match arithmetic {
            Arithmetic::Half => half,
            Arithmetic::Tf32 => half / 2.0,
            Arithmetic::F32 => single,
            Arithmetic::F64 => double,
        };
        Some(in_a_cycle * self.cycles_per_second)
    }

    pub fn floor(&self, effort: &Effort) -> Option<Floor> {
        let memory = effort.bytes as f64 / self.bytes_per_second;
        let compute = effort.flops as f64 / self.flops_per_second(effort.arithmetic)?;
        let bound = if compute > memory { "compute" } else { "memory" };
        let microseconds = 1e6 * memory.max(compute);
        microseconds.is_normal().then_some(Floor { microseconds, bound })
    }

    pub fn json(&self) -> Value {
        let flops = KINDS.map(|(name, kind)| (name, self.flops_per_second(kind)));
        json!({"bytes_per_second": self.bytes_per_second, "flops_per_second": Value::from_iter(flops)})
    }
}

impl fmt::Display for Peaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} TB/s", self.bytes_per_second / 1e12)?;
        for (name, kind) in KINDS {
            if let Some(peak) = self.flops_per_second(kind) {
                write!(f, ", {name} {:.1} TFLOP/s", peak / 1e12)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A100: Peaks =
        Peaks { bytes_per_second: 1.555e12, cycles_per_second: 108.0 * 1.41e9, capability: (8, 0) };

    #[test]
    fn the_peaks_are_those_of_the_data_sheet() {
        let tenths = KINDS.map(|(_, kind)| (A100.flops_per_second(kind).unwrap() / 1e11).round());
        assert_eq!(tenths, [3119.0, 1559.0, 195.0, 97.0]);
    }

    #[test]
    fn the_slower_of_memory_and_arithmetic_sets_the_floor() {
        let floor = |peaks: &Peaks, flops, bytes| {
            let floor = peaks.floor(&Effort { flops, arithmetic: Arithmetic::F32, bytes });
            floor.map(|floor| (floor.microseconds.round(), floor.bound))
        };
        assert_eq!(floor(&A100, 19_500_000, 15_550_000), Some((10.0, "memory")));
        assert_eq!(floor(&A100, 390_000_000, 15_550_000), Some((20.0, "compute")));
        assert_eq!(floor(&A100, 0, 0), None);
        assert_eq!(floor(&Peaks { capability: (99, 0), ..A100 }, 1, 1), None);
    }
}
