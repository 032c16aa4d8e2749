//! Seeded random programs on the GPU. `GRAPHSHOT_SEEDS=1000..5000` runs others than the usual ones.

use graphshot::{Arch, Device, Engine, Model, Options, Precision};
use rayon::prelude::*;

use crate::support::oracle::Oracle;
use crate::support::random_graph::{Case, seeds};

const FAILURES_SHRUNK: usize = 3;

fn check(case: &Case, precision: Precision, device: &Device) -> Result<(), String> {
    let run = || -> Result<_, Box<dyn std::error::Error>> {
        let (major, minor) = device.capability();
        let arch = Arch::for_capability(major, minor).ok_or("the GPU is too old")?;
        let options = Options::new().precision(precision).targets(&[arch]);
        let plan = Model::from_graph(case.graph.clone(), &options)?.compile()?;
        let mut session = Engine::new(&plan, device.clone())?.session()?;
        session.poison()?;
        Ok(session.call(&case.inputs)?)
    };
    let outputs = run().map_err(|error| error.to_string())?;
    Oracle::new(&case.graph, &case.inputs, precision).unwrap().check(&outputs)
}

#[test]
#[ignore = "needs a GPU"]
fn random_programs_give_their_results() {
    let device = Device::new(0).unwrap();
    let precisions = [Precision::F32, Precision::F16, Precision::BF16, Precision::TF32];
    let failures = seeds(0..600).into_par_iter().filter_map(|seed| {
        let (case, precision) = (Case::random(seed), precisions[seed as usize % precisions.len()]);
        let why = check(&case, precision, &device).err()?;
        println!("seed {seed}, {precision}: {}", why.lines().next().unwrap_or_default());
        Some((case, precision))
    });
    let failures: Vec<_> = failures.collect();
    for (case, precision) in failures.iter().take(FAILURES_SHRUNK) {
        let check = |case: &Case| check(case, *precision, &device);
        let failing = |cases: &[Case]| cases.par_iter().map(|case| check(case).is_err()).collect();
        let small = case.clone().shrink(failing);
        println!("\n{}\nwith {precision}: {:?}", small.save(), check(&small));
    }
    assert!(failures.is_empty(), "{} programs fail", failures.len());
}
