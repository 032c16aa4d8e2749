//! Seeded programs with outliers, in 16 bits. `GRAPHSHOT_SEEDS=1000..5000` runs other seeds.

use graphshot::{Arch, Device, Engine, Model, Options, Tensor};
use rayon::prelude::*;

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
    let device = Device::new(0).unwrap();
    let (major, minor) = device.capability();
    let native = Arch::for_capability(major, minor).expect("the GPU is recent enough");
    for (arch, seeds) in [(native, 0..200), ("sm_80".parse().unwrap(), 200..300)] {
        sweep(seeds, &Options::new().targets(&[arch]), &|calls| {
            let each = calls.par_iter();
            each.map(|(model, inputs)| call(model, inputs, &device).map_err(|e| e.to_string()))
                .collect()
        });
    }
}
