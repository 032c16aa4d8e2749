//! `graphshot setup`

use graphshot_compiler::nvrtc::{self, PINNED_VERSION};

use crate::failure::Outcome;
use crate::print::{self, notice};

#[derive(clap::Args)]
pub struct Arguments {
    /// Fetch nothing if a CUDA 13 toolkit or wheel is installed
    #[arg(long)]
    if_missing: bool,
}

pub fn main(Arguments { if_missing }: Arguments) -> Outcome {
    if if_missing && let Ok(found) = nvrtc::installation() {
        return print::result(format_args!("NVRTC is in {}", found.folder.display()));
    }
    let folder = nvrtc::setup()?;
    print::result(format_args!("NVRTC {PINNED_VERSION} is in {}", folder.display()))?;
    let used = nvrtc::installation()?.folder;
    if used != folder {
        notice!("note: GRAPHSHOT_NVRTC is set, so the one in {} is used", used.display());
    }
    Ok(())
}
