//! `graphshot setup`

use std::path::Path;

use graphshot_compiler::nvrtc::{self, Pin};
use serde_json::json;

use crate::failure::Outcome;
use crate::print::{self, notice};

#[derive(clap::Args)]
pub struct Arguments {
    /// Fetch nothing if a CUDA toolkit or wheel is installed that suits the driver
    #[arg(long, conflicts_with = "cuda")]
    if_missing: bool,
    /// Fetch the one for a driver of this CUDA version, as in 12.6 [default: this machine's]
    #[arg(long, value_name = "VERSION", value_parser = parse_cuda)]
    cuda: Option<&'static Pin>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_cuda(text: &str) -> Result<&'static Pin, &'static str> {
    let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
    let version = major.parse().ok().zip(minor.parse().ok());
    version.and_then(Pin::for_cuda).ok_or("write a CUDA version from 12.4 on, such as 12.6")
}

pub fn main(Arguments { if_missing, cuda, json }: Arguments) -> Outcome {
    let report = |name: &str, folder: &Path| match json {
        true => print::json(json!({"folder": folder.to_string_lossy()})),
        false => print::result(format_args!("{name} is in {}", folder.display())),
    };
    if if_missing
        && let Ok(found) = nvrtc::installation()
        && found.suits_driver()
    {
        return report("NVRTC", &found.folder);
    }
    let pin = cuda.unwrap_or_else(Pin::for_driver);
    let folder = nvrtc::setup(pin)?;
    report(&format!("NVRTC {}", pin.version), &folder)?;
    let used = nvrtc::installation()?.folder;
    if used != folder {
        notice!(
            "note: the one in {} is used, unless GRAPHSHOT_NVRTC names this folder",
            used.display()
        );
    }
    Ok(())
}
