//! The ONNX standard's node tests, as tests/onnx_cases.py writes them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, panic};

use graphshot_compiler::onnx::{self, ImportError};
use graphshot_compiler::{Model, Options, Program};
use graphshot_ir::{Bindings, DType, Graph, Tensor, TensorType};
use rayon::prelude::*;
use serde_json::Value as Json;

/// Names the cases' folder, for a test binary that runs away from its source.
const FOLDER_VARIABLE: &str = "GRAPHSHOT_ONNX_CASES";
/// It is compiled in, since the GPU's machine has neither the source nor cargo.
const REFUSED: &str = include_str!("../../snapshots/onnx-refused.txt");

pub static SUITE: LazyLock<Suite> = LazyLock::new(Suite::load);

pub struct Suite {
    pub imported: Vec<Case>,
    pub refused: Vec<(String, ImportError)>,
}

pub struct Case {
    pub name: String,
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    expected: Vec<Tensor>,
    relative: f64,
    absolute: f64,
}

impl Suite {
    fn load() -> Self {
        let folder = folder();
        let index = fs::read(folder.join("index.json")).unwrap();
        let index: Vec<Json> = serde_json::from_slice(&index).unwrap();
        let (imported, refused) = index.par_iter().partition_map(|entry| {
            let name = entry["name"].as_str().unwrap();
            match Case::load(&folder.join(name), entry) {
                Ok(case) => rayon::iter::Either::Left(case),
                Err(error) => rayon::iter::Either::Right((name.into(), error)),
            }
        });
        Self { imported, refused }
    }

    /// Panics with every case whose outputs are wrong or missing. There is one for each imported.
    pub fn assert_all_pass(&self, outputs: Vec<Result<Vec<Tensor>, String>>) {
        let total = self.imported.len();
        assert_eq!(outputs.len(), total);
        let failure = |(case, outputs): (&Case, Result<Vec<Tensor>, String>)| {
            let fault = outputs.and_then(|outputs| case.check(&outputs)).err()?;
            Some(format!("{}: {}", case.name, String::from_iter(fault.chars().take(400))))
        };
        let failures = Vec::from_iter(self.imported.iter().zip(outputs).filter_map(failure));
        let (count, list) = (failures.len(), failures.join("\n"));
        assert!(failures.is_empty(), "{list}\n{count} of {total} cases failed");
        self.assert_refusals_are_known();
        let standard = self.imported.iter().filter(|case| is_standard(&case.name)).count();
        let (ours, refused) = (total - standard, self.refused.len());
        println!("{standard} standard cases and {ours} of our own passed; {refused} were refused");
    }

    /// No case may turn into a refusal unseen, and one that is imported now must leave the list.
    fn assert_refusals_are_known(&self) {
        let mut known = BTreeSet::from_iter(REFUSED.lines());
        let new = self.refused.iter().filter(|(name, _)| !known.remove(name.as_str()));
        let mut changes = Vec::from_iter(new.map(|(name, error)| format!("+ {name}: {error}")));
        changes.extend(known.iter().map(|name| format!("- {name}")));
        assert!(
            changes.is_empty(),
            "{}\nThe refused cases are not those in snapshots/onnx-refused.txt",
            changes.join("\n")
        );
    }
}

/// Whether a case is the standard's, and not one of our own.
pub fn is_standard(name: &str) -> bool {
    name.starts_with("test_")
}

/// Writes the cases first, if they are missing or older than their generator.
pub fn folder() -> PathBuf {
    let (root, given) = (Path::new(env!("CARGO_MANIFEST_DIR")), env::var_os(FOLDER_VARIABLE));
    let folder = given.as_ref().map_or(root.join("target/onnx-cases"), PathBuf::from);
    let modified = |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
    let written = modified(folder.join("index.json"));
    let sources =
        ["", "_own", "_quantized", "_decoder", "_composite", "_counted", "_detector", "_integer"]
            .map(|kind| format!("tests/onnx{kind}_cases.py"));
    let is_stale = given.is_none() && sources.iter().any(|s| modified(root.join(s)) > written);
    if written.is_none() || is_stale {
        let python = Some(root.join(".venv/bin/python")).filter(|python| python.exists());
        let mut command = Command::new(python.unwrap_or("python3".into()));
        let status = command.arg(root.join("tests/onnx_cases.py")).arg(&folder).status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "cannot write the cases to {}. Run `make test`, or `pip install onnx` and then \
             `python3 tests/onnx_cases.py DIR`, and set {FOLDER_VARIABLE}=DIR",
            folder.display()
        );
    }
    folder
}

impl Case {
    fn load(folder: &Path, entry: &Json) -> Result<Self, ImportError> {
        let tensors = |kind: &str| {
            let types = entry[format!("{kind}s")].as_array().unwrap().iter().enumerate();
            Vec::from_iter(types.map(|(at, ty)| read(&folder.join(format!("{kind}_{at}.bin")), ty)))
        };
        let graph = onnx::import(&folder.join("model.onnx"), &Bindings::default(), &[])?;
        Ok(Self {
            name: entry["name"].as_str().unwrap().into(),
            graph,
            inputs: tensors("input"),
            expected: tensors("output"),
            relative: entry["rtol"].as_f64().unwrap(),
            absolute: entry["atol"].as_f64().unwrap(),
        })
    }

    /// A panic becomes an error, so that it does not hide the other cases' results.
    pub fn generate(&self, options: &Options) -> Result<Program, String> {
        let generate = || Model::from_graph(self.graph.clone(), options)?.generate();
        match panic::catch_unwind(panic::AssertUnwindSafe(generate)) {
            Ok(program) => program.map_err(|error| error.to_string()),
            Err(_) => Err("the compiler panicked".into()),
        }
    }

    fn check(&self, outputs: &[Tensor]) -> Result<(), String> {
        if outputs.len() != self.expected.len() {
            return Err(format!("it has {} outputs, not {}", outputs.len(), self.expected.len()));
        }
        for (index, (found, expected)) in outputs.iter().zip(&self.expected).enumerate() {
            if found.ty() != expected.ty() {
                return Err(format!("output {index} is {}, not {}", found.ty(), expected.ty()));
            }
            let dtype = expected.dtype();
            if !dtype.is_float() && found != expected {
                return Err(format!("output {index} is {found:?}, not {expected:?}"));
            }
            let mut pairs = found.to_f64().into_iter().zip(expected.to_f64()).enumerate();
            if let Some((at, (x, y))) = pairs.find(|&(_, (x, y))| !self.is_close(x, y, dtype)) {
                return Err(format!("element {at} of output {index} is {x}, not {y}"));
            }
        }
        Ok(())
    }

    /// Within the case's own tolerance, or two units in the last place of a 16-bit float.
    fn is_close(&self, found: f64, expected: f64, dtype: DType) -> bool {
        let is_exact = self.relative == 0.0 && self.absolute == 0.0;
        if is_exact || !expected.is_finite() {
            return found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan());
        }
        let unit = |fraction_bits: f64| (expected.abs().log2().floor() - fraction_bits).exp2();
        let last_place = match dtype {
            DType::F16 => unit(10.0),
            DType::BF16 => unit(7.0),
            _ => 0.0,
        };
        let own = self.absolute + self.relative * expected.abs();
        (found - expected).abs() <= own.max(2.0 * last_place)
    }
}

pub fn read(path: &Path, ty: &Json) -> Tensor {
    let name = ty["dtype"].as_str().unwrap().replace("float", "f").replace("uint", "u");
    let dtype = DType::from_name(&name.replace("int", "i"));
    let dtype = dtype.unwrap_or_else(|| panic!("{} is of a type to refuse", path.display()));
    let shape: Vec<usize> = serde_json::from_value(ty["shape"].clone()).unwrap();
    Tensor::from_bytes(TensorType::new(dtype, shape), fs::read(path).unwrap()).unwrap()
}
