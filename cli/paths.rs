//! Telling what a file holds, so that a verb reads it as that and writes over nothing by mistake.

use std::fs::{self, File};
use std::io::Read;
use std::path::{self, Path, PathBuf};

use graphshot::Plan;
use graphshot_ir::{Graph, Op};

use crate::failure::{Outcome, refuse};

pub fn is_plan(path: &Path) -> bool {
    has_extension(path, "shot") || starts_with(path, Plan::MAGIC)
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn starts_with(path: &Path, mark: &[u8]) -> bool {
    let mut start = vec![0; mark.len()];
    // Peeking into a pipe would take bytes from its real reader.
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == mark
}

/// A file in the working folder that is named after a model. All of a folder's name counts, as in
/// `Llama-3.2-1B`.
pub fn named_after(model: &Path, extension: &str) -> PathBuf {
    let whole = path::absolute(model).unwrap_or(model.into());
    let name = Path::new(whole.file_name().unwrap_or("model".as_ref()));
    if model.is_dir() {
        name.with_added_extension(extension)
    } else {
        name.with_extension(extension)
    }
}

/// Refuses to write a file with this extension and first bytes in the place of another kind.
pub fn check_kind(output: &Path, extension: &str, mark: &[u8]) -> Outcome {
    let name = output.display();
    if has_extension(output, extension) {
        return Ok(());
    }
    if ["onnx", "gsir", "shot"].iter().any(|model| has_extension(output, model)) {
        refuse!("{name} is the name of a model; end this file's name in .{extension}");
    }
    let has_contents = output.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    if has_contents && !starts_with(output, mark) {
        refuse!(
            "{name} holds something else; remove it, or choose a name that ends in .{extension}"
        );
    }
    Ok(())
}

/// Refuses to write a result over a file that it is made from.
pub fn check_not_among<'a>(output: &Path, read: impl IntoIterator<Item = &'a PathBuf>) -> Outcome {
    let Ok(real) = fs::canonicalize(output) else { return Ok(()) };
    if read.into_iter().any(|path| fs::canonicalize(path).is_ok_and(|path| path == real)) {
        refuse!("{} is read by this command; choose another file to write", output.display());
    }
    Ok(())
}

/// The files that a graph's weights and kernels were read from, with repeats.
pub fn weight_files(graph: &Graph) -> impl Iterator<Item = &PathBuf> {
    graph.all_nodes().into_iter().filter_map(|node| match &node.op {
        Op::Constant(constant) => constant.source.as_ref().map(|source| &source.file),
        Op::Kernel { kernel, .. } => kernel.file.as_ref(),
        Op::SparseMatMul(pattern) => pattern.file(),
        _ => None,
    })
}
