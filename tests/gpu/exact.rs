//! Runs the cases of `support::exact` on the GPU.

use graphshot::{Arch, Device, Engine, Plan};
use rayon::prelude::*;

use crate::support::exact::{Case, assert_all_pass};
use crate::support::rng::Rng;

pub fn native_arch() -> Arch {
    let (major, minor) = Device::new(0).unwrap().capability();
    Arch::for_capability(major, minor).unwrap()
}

/// Later GPUs run it through its PTX.
pub fn portable_arch() -> Arch {
    "sm_80".parse().unwrap()
}

pub fn ends_with(kind: &'static str) -> impl Fn(&Plan) -> Result<(), String> {
    move |plan| {
        let label = &plan.variants()[0].graph.nodes.last().unwrap().label;
        label.starts_with(kind).then_some(()).ok_or(format!("the last kernel is {label}"))
    }
}

/// Runs each case on changing inputs and a poisoned arena, and reports all that fail. `inspect`
/// may object to a plan.
pub fn check_all(cases: &[Case], inspect: impl Fn(&Plan) -> Result<(), String> + Sync) {
    let device = Device::new(0).unwrap();
    let result = |case| check(case, &device, &inspect).map_err(|why| why.to_string());
    assert_all_pass(cases, cases.par_iter().map(result).collect());
}

fn check(
    case: &Case,
    device: &Device,
    inspect: &impl Fn(&Plan) -> Result<(), String>,
) -> Result<(), Box<dyn std::error::Error>> {
    let plan = case.model().compile()?;
    inspect(&plan)?;
    let mut session = Engine::new(&plan, device.clone())?.session()?;
    let mut rng = Rng::new(1);
    for _ in 0..2 {
        let inputs = case.inputs(&mut rng);
        session.poison()?;
        case.check(&inputs, &session.call(&inputs)?)?;
    }
    Ok(())
}
