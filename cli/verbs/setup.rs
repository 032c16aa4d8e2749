//! `graphshot setup`

use std::path::Path;

use graphshot_compiler::nvrtc::{self, PINNED_VERSION};
use serde_json::json;

use crate::failure::Outcome;
use crate::print::{self, notice};

#[derive(clap::Args)]
pub struct Arguments {
    /// Fetch nothing if a CUDA 13 toolkit or wheel is installed
    #[arg(long)]
    if_missing: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { if_missing, json }: Arguments) -> Outcome {
    let report = |name: &str, folder: &Path| match json {
        true => print::json(json!({"folder": folder.to_string_lossy()})),
        false => print::result(format_args!("{name} is in {}", folder.display())),
    };
    if if_missing && let Ok(found) = nvrtc::installation() {
        return report("NVRTC", &found.folder);
    }
    let folder = nvrtc::setup()?;
    report(&format!("NVRTC {PINNED_VERSION}"), &folder)?;
    let used = nvrtc::installation()?.folder;
    if used != folder {
        notice!("note: GRAPHSHOT_NVRTC is set, so the one in {} is used", used.display());
    }
    Ok(())
}
