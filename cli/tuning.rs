//! `compile --tune`

use std::path::Path;
use std::time::Duration;

use graphshot::{Device, Model};

use crate::failure::{Failure, Outcome};
use crate::print::notice;
use crate::progress;

/// Tunes the model on the first GPU, and writes the tuning file beside the plan.
pub fn tune(model: &mut Model, budget: Duration, plan: &Path) -> Outcome {
    let need = "--tune needs a GPU; --tuning FILE, or no tuning at all, works without one";
    let gpu = Device::new(0).map_err(|error| Failure::Machine(format!("{error}\n{need}")))?;
    let mut tried = (0, 0);
    let tuning = progress::during("tuning", || {
        let tuned = model.tune_reporting(&gpu, budget, &mut |done, total| {
            tried = (done, total);
            progress::kernels_done(done, total);
        });
        tuned.cloned()
    })?;
    let file = plan.with_extension("tuning");
    tuning.save(&file)?;
    notice!("wrote {}, after {} of {} timings", file.display(), tried.0, tried.1);
    Ok(())
}
