//! `graphshot._native`. The package's Python code converts arguments; this checks and runs them.

#![deny(unsafe_code)]

mod compile;
mod error;
#[allow(unsafe_code)]
mod foreign;
mod refit;
mod runner;
mod sampler;
mod text;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::compile::{Model, Plan, gpu_arch};
    #[pymodule_export]
    use crate::error::{BadInputError, Error, MachineError};
    #[pymodule_export]
    use crate::foreign::DeviceArray;
    #[pymodule_export]
    use crate::refit::{refit, weights};
    #[pymodule_export]
    use crate::runner::Runner;
    #[pymodule_export]
    use crate::sampler::sampler_plan;
    #[pymodule_export]
    use crate::text::{SharedChat, Text};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn command(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| graphshot::command(words))
    }

    /// Has NVRTC's wheel looked for in these folders first.
    #[pyfunction]
    fn prefer_packages_in(folders: Vec<PathBuf>) {
        graphshot_compiler::nvrtc::prefer_packages_in(folders);
    }
}
