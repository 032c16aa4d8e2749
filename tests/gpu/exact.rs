//! Runs programs on small whole numbers, whose products are exact in every precision.

use std::path::Path;

use graphshot::{Arch, Device, Engine, Model, Options, Plan, Precision, Tensor};
use graphshot_ir::{Bindings, Op, TensorType, interpret, text};
use rayon::prelude::*;

use crate::support::rng::Rng;

pub struct Case {
    pub source: String,
    pub precision: Precision,
    pub arch: Arch,
    /// How far an element may be off.
    pub tolerance: f64,
}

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

/// Whole numbers from -2 to 2.
fn whole_numbers(ty: &TensorType, rng: &mut Rng) -> Tensor {
    let numbers = (0..ty.elements()).map(|_| rng.below(5) as f32 - 2.0).collect();
    let tensor = Tensor::new(&ty.shape, numbers).unwrap();
    interpret::evaluate(&Op::Cast(ty.dtype), &[&tensor]).unwrap().remove(0)
}

/// Runs each case on changing inputs and a poisoned arena, and reports all that fail. `inspect`
/// may object to a plan.
pub fn check_all(cases: &[Case], inspect: impl Fn(&Plan) -> Result<(), String> + Sync) {
    let device = Device::new(0).unwrap();
    let failure = |case: &Case| {
        let why = check(case, &device, &inspect).err()?;
        Some(format!("{}, {}: {why}\n{}", case.arch, case.precision, case.source))
    };
    let failures: Vec<_> = cases.par_iter().filter_map(failure).collect();
    let shown = failures.iter().take(12).cloned().collect::<Vec<_>>().join("\n\n");
    assert!(failures.is_empty(), "{} of {} failed:\n{shown}", failures.len(), cases.len());
}

fn check(
    case: &Case,
    device: &Device,
    inspect: &impl Fn(&Plan) -> Result<(), String>,
) -> Result<(), Box<dyn std::error::Error>> {
    let graph = text::parse(&case.source, Path::new("case.gsir"), &Bindings::default())?;
    let options = Options::new().precision(case.precision).targets(&[case.arch]);
    let plan = Model::from_graph(graph.clone(), &options)?.compile()?;
    inspect(&plan)?;
    let mut session = Engine::new(&plan, device.clone())?.session()?;
    let mut rng = Rng::new(1);
    for _ in 0..2 {
        let inputs: Vec<_> = plan.inputs().map(|(_, ty)| whole_numbers(ty, &mut rng)).collect();
        session.poison()?;
        for (found, expected) in session.call(&inputs)?.iter().zip(interpret::run(&graph, &inputs)?)
        {
            let pairs = found.to_f64().into_iter().zip(expected.to_f64()).enumerate();
            let agree =
                |a: f64, b: f64| (a - b).abs() <= case.tolerance || (a.is_nan() && b.is_nan());
            let wrong: Vec<_> = pairs.filter(|&(_, (a, b))| !agree(a, b)).collect();
            if let Some((at, (found, right))) = wrong.first() {
                let (count, ty) = (wrong.len(), expected.ty());
                return Err(
                    format!("{count} of {ty} are wrong; at {at}, {found} for {right}").into()
                );
            }
        }
    }
    Ok(())
}
