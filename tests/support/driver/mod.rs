//! Builds the stand-in for the NVIDIA driver, which `libcuda.c` describes.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Leaves `libcuda.so.1` in the folder. `card` has macros such as `CAPABILITY=75`, with spaces between.
pub fn build(folder: &Path, card: &str) -> PathBuf {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/driver/libcuda.c");
    let library = folder.join("libcuda.so.1");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-soname,libcuda.so.1", source, "-o"]);
    cc.arg(&library).args(card.split_whitespace().map(|setting| format!("-D{setting}")));
    assert!(cc.status().unwrap().success());
    library
}
