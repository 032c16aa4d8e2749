//! The ONNX standard's node tests on the GPU, with their inputs fed at run time.

use graphshot_ir::Tensor;
use graphshot_runtime::{Device, Engine, Error, Plan};
use rayon::prelude::*;

use crate::card::{gpu, options};
use crate::sanitizer;
use crate::support::onnx_cases::{Case, SUITE};

#[test]
#[ignore = "needs a GPU"]
fn the_onnx_cases_pass() {
    let (device, options) = (gpu(), options());
    let build = |case: &Case| case.generate(&options)?.build().map_err(|error| error.to_string());
    let plans: Vec<_> = SUITE.imported.par_iter().map(build).collect();
    let outputs = plans.into_iter().zip(&SUITE.imported).map(|(plan, case)| {
        run(&plan?, device.clone(), &case.inputs).map_err(|error| error.to_string())
    });
    SUITE.assert_all_pass(outputs.collect());
}

fn run(plan: &Plan, device: Device, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
    let mut session = Engine::new(plan, device)?.session_with(&sanitizer::session_options(plan))?;
    session.set_all(inputs)?;
    session.poison()?;
    session.call(inputs)
}
