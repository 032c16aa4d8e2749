//! Runs a plan with the runtime alone: no compiler, no NVRTC, only the NVIDIA driver.
//!
//!     graphshot compile examples/block.gsir --dim N=1 -o block.shot
//!     cargo run --release -p graphshot-runtime --example embed -- block.shot

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use graphshot_runtime::{Device, Engine, Plan};

/// Fills the plan's f32 inputs with a wave, and prints the start of each f32 output.
fn run(path: &Path) -> Result<(), Box<dyn Error>> {
    let plan = Plan::load(path)?;
    let engine = Engine::new(&plan, Device::new(0)?)?;
    let mut session = engine.session()?;

    for (name, ty) in plan.inputs() {
        let wave: Vec<f32> = (0..ty.elements()).map(|i| (i as f32).sin()).collect();
        session.set_input(name, &wave)?;
    }
    session.run()?;
    for (name, ty) in plan.outputs() {
        let values: &[f32] = session.output(name)?;
        println!("{name}: {ty} starts with {:?}", &values[..values.len().min(8)]);
    }
    Ok(())
}

fn main() -> ExitCode {
    let path = std::env::args_os().nth(1).ok_or("usage: embed PLAN.shot".into());
    match path.and_then(|path| run(path.as_ref())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
