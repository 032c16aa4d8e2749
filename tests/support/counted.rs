//! The random models of tests/onnx_counted_cases.py, whose sizes are known only at run time.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use graphshot_compiler::{Model, Options};
use graphshot_ir::Tensor;
use serde_json::Value as Json;

use super::onnx_cases::{folder, read};

pub static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let folder = folder();
    let index: Vec<Json> =
        serde_json::from_slice(&fs::read(folder.join("counted.json")).unwrap()).unwrap();
    let case = |entry: &Json| {
        let folder = folder.join(entry["name"].as_str().unwrap());
        let run = |(run, types): (usize, &Json)| {
            let types = types.as_array().unwrap().iter().enumerate();
            let mut tensors = Vec::from_iter(
                types.map(|(at, ty)| read(&folder.join(format!("run{run}_{at}.bin")), ty)),
            );
            Run { expected: tensors.split_off(1), inputs: tensors }
        };
        let runs = entry["runs"].as_array().unwrap().iter().enumerate().map(run).collect();
        Case { path: folder.join("model.onnx"), runs }
    };
    index.iter().map(case).collect()
});

pub struct Case {
    pub path: PathBuf,
    pub runs: Vec<Run>,
}

pub struct Run {
    pub inputs: Vec<Tensor>,
    /// onnxruntime's.
    pub expected: Vec<Tensor>,
}

impl Case {
    /// With one capacity for each range.
    pub fn load(&self, options: &Options) -> Result<Model, String> {
        let options = options.clone().range("A", 1..=5).range("B", 1..=19);
        let options = options.capacities("A", &[]).capacities("B", &[]);
        Model::load(&self.path, &options).map_err(|error| error.to_string())
    }

    /// Panics with every case that fails.
    pub fn assert_all<'a>(outcomes: impl IntoIterator<Item = (&'a Self, Result<(), String>)>) {
        let failure = |(case, outcome): (&Self, Result<(), String>)| {
            Some(format!("{}: {}", case.path.display(), outcome.err()?))
        };
        let failures = Vec::from_iter(outcomes.into_iter().filter_map(failure));
        assert!(failures.is_empty(), "{}\n{} cases failed", failures.join("\n"), failures.len());
    }
}

impl Run {
    pub fn check(&self, found: &[Tensor]) -> Result<(), String> {
        self.compare(found, &self.expected)
    }

    /// Within the roundings of a few ops in f32, on the scale of the largest element.
    pub fn compare(&self, found: &[Tensor], expected: &[Tensor]) -> Result<(), String> {
        assert_eq!(found.len(), expected.len());
        let size = self.inputs[0].shape();
        for (output, (found, expected)) in found.iter().zip(expected).enumerate() {
            if found.ty() != expected.ty() {
                return Err(format!(
                    "at {size:?}, output {output} is {}, not {}",
                    found.ty(),
                    expected.ty()
                ));
            }
            let bound = 1e-4 * expected.to_f64().into_iter().map(f64::abs).fold(1.0, f64::max);
            let is_close = |(x, y): &(f64, f64)| (x - y).abs() <= bound;
            if let Some((x, y)) =
                found.to_f64().into_iter().zip(expected.to_f64()).find(|pair| !is_close(pair))
            {
                return Err(format!("at {size:?}, output {output} has {x} for {y}"));
            }
        }
        Ok(())
    }
}
