//! Seeded random programs on the GPU. `GRAPHSHOT_SEEDS=1000..5000` runs others than the usual ones.

use graphshot::{Device, Engine, Model, Precision};
use rayon::prelude::*;

use crate::card::{gpu, options};
use crate::sanitizer::{self, Sweep};
use crate::support::oracle::Oracle;
use crate::support::random_graph::{Case, seeds};

const FAILURES_SHRUNK: usize = 3;
const PRECISIONS: [Precision; 4] =
    [Precision::F32, Precision::F16, Precision::BF16, Precision::TF32];

type Way = (Precision, bool);

/// With `is_apart` each buffer has an allocation, so that `compute-sanitizer` can see an overrun.
fn check(case: &Case, (precision, is_apart): Way, device: &Device) -> Result<(), String> {
    let run = || -> Result<_, Box<dyn std::error::Error>> {
        let options = options().precision(precision).keep_values(is_apart);
        let plan = Model::from_graph(case.graph.clone(), &options)?.compile()?;
        let options = sanitizer::session_options(&plan).separate_buffers(is_apart);
        let mut session = Engine::new(&plan, device.clone())?.session_with(&options)?;
        session.poison()?;
        Ok(session.call(&case.inputs)?)
    };
    let outputs = run().map_err(|error| error.to_string())?;
    Oracle::new(&case.graph, &case.inputs, precision).unwrap().check(&outputs)
}

#[test]
#[ignore = "needs a GPU"]
fn random_programs_give_their_results() {
    let device = gpu();
    let seeds = seeds(0..600);
    let sweep = Sweep::of(seeds.clone().count());
    let failures = seeds.into_par_iter().filter(|_| sweep.admits_a_case()).filter_map(|seed| {
        let way = (PRECISIONS[seed as usize % PRECISIONS.len()], seed % 3 == 0);
        let case = Case::random(seed);
        let why = check(&case, way, &device).err()?;
        println!("seed {seed}, {way:?}: {}", why.lines().next().unwrap_or_default());
        Some((case, way))
    });
    let failures: Vec<_> = failures.collect();
    for (case, way) in failures.iter().take(FAILURES_SHRUNK) {
        let check = |case: &Case| check(case, *way, &device);
        let failing = |cases: &[Case]| cases.par_iter().map(|case| check(case).is_err()).collect();
        let small = case.clone().shrink(failing);
        println!("\n{}\nwith {way:?}: {:?}", small.save(), check(&small));
    }
    assert!(failures.is_empty(), "{} programs fail", failures.len());
}
