//! What the fuzz targets share.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use graphshot_compiler::{Model, Options, Precision};
use graphshot_ir::Op;
use tempfile::TempDir;

/// Larger weights are valid, but packing them would only slow the search.
const MAX_WEIGHT_ELEMENTS: usize = 1 << 16;

/// Writes a file into a folder of this process's own.
pub fn saved(name: &str, contents: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let path = FOLDER.path().join(name);
    fs::write(&path, contents).unwrap();
    path
}

/// Takes a model through every stage before NVRTC, or until it is refused.
pub fn compile(path: &Path) -> Option<Model> {
    let is_odd = path.metadata().unwrap().len() % 2 == 1;
    let (arch, precision) =
        if is_odd { ("sm_90a", Precision::F16) } else { ("sm_80", Precision::F32) };
    let options = Options::new().targets(&[arch.parse().unwrap()]).precision(precision);
    let model = Model::load(path, &options).ok()?;
    let graph = &model.optimized()[0];
    let is_small = graph.all_nodes().iter().all(|node| match &node.op {
        Op::Constant(constant) => constant.tensor.ty().elements() <= MAX_WEIGHT_ELEMENTS,
        Op::Random { ty, .. } => ty.elements() <= MAX_WEIGHT_ELEMENTS,
        _ => true,
    });
    if is_small {
        let _ = model.generate();
    }
    Some(model)
}
