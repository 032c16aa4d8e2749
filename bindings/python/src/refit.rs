//! New weights for a session.

use std::path::PathBuf;

use graphshot::{DType, Tensor, TensorType};
use graphshot_compiler::onnx::{notice_of_absent, read_weights};
use graphshot_runtime::format::{Role, Weight};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::compile::{Model, Plan, Source};
use crate::error::{bad_input, from_compiler, from_runtime};
use crate::foreign::HostBytes;
use crate::runner::Runner;

/// A file, or each weight's name, type, shape and bytes.
#[derive(FromPyObject)]
pub enum Given<'py> {
    File(PathBuf),
    Arrays(Vec<(String, String, Vec<usize>, Bound<'py, PyAny>)>),
}

/// Each tensor of the model's files: its name, type and shape, and whether a refit can replace it.
#[pyfunction]
pub fn weights(source: Source) -> Vec<(String, &'static str, Vec<usize>, bool)> {
    let describe = |Weight { name, ty, role, .. }: &Weight| {
        (name.clone(), ty.dtype.name(), ty.shape.clone(), *role == Role::Replaceable)
    };
    weights_of(&source).iter().map(describe).collect()
}

fn weights_of<'s>(source: &'s Source) -> &'s [Weight] {
    match source {
        Source::Model(model) => model.0.weights(),
        Source::Plan(plan) => plan.0.recipes().map_or(&[], |recipes| &recipes.weights),
    }
}

/// Refits a runner that was made from `source`, and returns the source with the new weights,
/// and any notice.
#[pyfunction]
pub fn refit(
    py: Python<'_>,
    runner: &Runner,
    source: Source,
    given: Given,
) -> PyResult<(Py<PyAny>, Option<String>)> {
    let tensor = |(name, dtype, shape, object): (String, String, Vec<usize>, Bound<PyAny>)| {
        let dtype =
            DType::from_name(&dtype).ok_or_else(|| bad_input(format!("`{dtype}` is no type")))?;
        let ty = TensorType::new(dtype, shape);
        let bytes =
            HostBytes::new(&object, &ty).map_err(|why| bad_input(format!("`{name}` {why}")))?;
        Ok((name, bytes.as_tensor(&ty)))
    };
    let (tensors, path): (Vec<(String, Tensor)>, _) = match given {
        Given::File(path) => (py.detach(|| read_weights(&path)).map_err(bad_input)?, Some(path)),
        Given::Arrays(arrays) => (arrays.into_iter().map(tensor).collect::<PyResult<_>>()?, None),
    };
    let weights = Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)));
    let notice = path.and_then(|path| notice_of_absent(&path, &weights, weights_of(&source)));
    let refitted = match (runner.engine(), source) {
        (Some(engine), _) => {
            py.detach(|| engine.refit(&weights)).map_err(from_runtime)?;
            Plan(engine.plan()).into_py_any(py)
        }
        (None, Source::Model(old)) => {
            let Model(old, kept_in_f32, kept_wide) = &*old;
            let new = py.detach(|| {
                old.refit(&weights).and_then(|new| runner.interpret(&new).map(|()| new))
            });
            Model(new.map_err(from_compiler)?, kept_in_f32.clone(), kept_wide.clone())
                .into_py_any(py)
        }
        (None, Source::Plan(_)) => Err(bad_input("a plan runs only on a GPU")),
    };
    Ok((refitted?, notice))
}
