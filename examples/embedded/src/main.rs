use std::process::ExitCode;

use graphshot_runtime::{Device, Engine, Error, Plan};

static PLAN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/model.shot"));

fn run() -> Result<(), Error> {
    let plan = Plan::from_bytes(PLAN)?;
    plan.inputs().for_each(|(name, ty)| println!("the plan takes {name}: {ty}"));

    let mut session = Engine::new(&plan, Device::new(0)?)?.session()?;
    session.set_input("x", &[0.0f32, 0.5, 1.0, 1.5])?;
    session.run()?;
    println!("y = {:.3?}", session.output::<f32>("y")?);
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
