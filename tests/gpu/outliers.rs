//! Seeded programs with outliers, in 16 bits. `GRAPHSHOT_SEEDS=1000..5000` runs other seeds.

use graphshot::{Device, Engine, Model, Options, Tensor};
use rayon::prelude::*;

use crate::card::{gpu, native_arch, portable_arch};
use crate::support::sixteen_bits::sweep;

fn call(
    model: &Model,
    inputs: &[Tensor],
    device: &Device,
) -> Result<Vec<Tensor>, Box<dyn std::error::Error>> {
    let mut session = Engine::new(&model.compile()?, device.clone())?.session()?;
    session.poison()?;
    Ok(session.call(inputs)?)
}

#[test]
#[ignore = "needs a GPU"]
fn programs_with_outliers_are_right_or_overflow() {
    let device = gpu();
    for (arch, seeds) in [(native_arch(), 0..200), (portable_arch(), 200..300)] {
        sweep(seeds, &Options::new().targets(&[arch]), &|calls| {
            let each = calls.par_iter();
            each.map(|(model, inputs)| call(model, inputs, &device).map_err(|e| e.to_string()))
                .collect()
        });
    }
}
