//! `graphshot doctor`

use graphshot::{Device, Gpu};
use graphshot_compiler::nvrtc;
use graphshot_runtime::Properties;
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::print::Align::Left;
use crate::print::{self, bytes};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { json }: Arguments) -> Outcome {
    let mut findings = vec![("graphshot".to_string(), Ok(env!("CARGO_PKG_VERSION").into()))];
    let mut report = |part: &str, finding: Result<String, String>| {
        let is_there = finding.is_ok();
        findings.push((part.into(), finding));
        is_there
    };

    let compiler = nvrtc::installation().map_err(|error| error.to_string()).and_then(|found| {
        let (major, minor) = found.version;
        let place = format!("{major}.{minor}, in {}", found.folder.display());
        match found.suits_driver() {
            true => Ok(place),
            false => Err(format!("{place}, is newer than the driver; run `graphshot setup`")),
        }
    });
    let can_compile = report("NVRTC", compiler);

    let driver = Device::driver_version().map(|(major, minor)| format!("CUDA {major}.{minor}"));
    let mut can_run = false;
    if report("driver", driver.map_err(|error| error.to_string())) {
        match Device::list() {
            Ok(gpus) => {
                for (ordinal, gpu) in gpus.iter().enumerate() {
                    can_run |= report(&format!("cuda:{ordinal}"), describe(gpu));
                }
            }
            Err(error) => can_run = report("GPU", Err(error.to_string())),
        }
    }

    let cache = nvrtc::cache_folder().map(|folder| folder.display().to_string());
    report("cache", cache.ok_or("set GRAPHSHOT_CACHE to a folder, to compile faster".into()));
    if json {
        let parts = findings.into_iter().map(|(part, finding)| match finding {
            Ok(found) => json!({"part": part, "found": found}),
            Err(advice) => json!({"part": part, "missing": advice}),
        });
        let parts = Vec::from_iter(parts);
        print::json(json!({"can_compile": can_compile, "can_run": can_run, "parts": parts}))?;
    } else {
        let rows = findings.into_iter().map(|(part, finding)| {
            [part, finding.unwrap_or_else(|advice| format!("MISSING: {advice}"))]
        });
        print::table([Left, Left], &Vec::from_iter(rows))?;
    }

    let lack = match (can_compile, can_run) {
        (true, true) if json => return Ok(()),
        (true, true) => return print::result("this machine can compile models and run plans"),
        (true, false) => "can compile plans, but runs models only on the CPU's interpreter",
        (false, true) => "can run plans, but cannot compile them",
        (false, false) => "can only inspect models, and run them on the CPU's interpreter",
    };
    Err(Failure::Machine(format!("this machine {lack}")))
}

fn describe(gpu: &Properties) -> Result<String, String> {
    let arch = Gpu::described(gpu).map_err(|error| error.to_string())?.arch();
    let (name, memory) = (&gpu.name, bytes(gpu.memory_bytes as u64));
    Ok(format!("{name}, {memory}, {} multiprocessors, --arch {arch}", gpu.multiprocessors))
}
