//! `--calibrate`

use std::path::PathBuf;

use graphshot::{Calibration, Model, Tensor};
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::inputs::{graph_signature, read_named};
use crate::print::{counted, notice};
use crate::progress::during;

#[derive(Clone, clap::Args)]
pub struct CalibrationFlags {
    /// Find the scales of int8 or fp8, and few nodes to keep wide, so that these inputs give good
    /// outputs; it may be repeated
    #[arg(long = "calibrate", value_name = "SAMPLES.npz")]
    pub files: Vec<PathBuf>,
    /// The relative error, by norm, that --calibrate must meet [default: 2e-2; 1e-1 in bf16 or with
    /// 8 bits; 5e-1 with 4]
    #[arg(long, value_name = "ERROR", requires = "files")]
    calibrate_tolerance: Option<f64>,
}

impl CalibrationFlags {
    /// The tensors of each file.
    pub fn samples(&self, model: &Model) -> Outcome<Vec<Vec<(String, Tensor)>>> {
        let graph = &model.graphs()[0];
        let inputs = graph_signature(graph, graph.given_inputs());
        self.files.iter().map(|file| read_named(file, &inputs)).collect()
    }

    /// Calibrates the model if there are samples, and says what it found.
    pub fn apply(&self, model: &mut Model) -> Outcome<Option<Calibration>> {
        if self.files.is_empty() {
            model.options().check_calibrated()?;
            return Ok(None);
        }
        let samples = self.samples(model)?;
        let found = during("calibrating", || model.calibrate(&samples, self.calibrate_tolerance))?;
        let Calibration { ref keep_f32, ref keep_wide, error, tolerance, samples, .. } = found;
        let how = if model.options().quantized_tolerance().is_some() { "wide" } else { "in f32" };
        notice!(
            "note: on {}, the error is {error:.1e}, within {tolerance:e}, with {}",
            counted(samples, "sample"),
            match keep_f32.len() + keep_wide.len() {
                0 => format!("no node kept {how}"),
                count => format!("{} kept {how}: {}", counted(count, "node"), found.flags()),
            }
        );
        Ok(Some(found))
    }
}

pub fn calibration_json(found: &Calibration) -> Value {
    let Calibration { keep_f32, keep_wide, error, tolerance, samples, trials, .. } = found;
    json!({
        "keep_f32": keep_f32,
        "keep_wide": keep_wide,
        "error": error,
        "tolerance": tolerance,
        "samples": samples,
        "trials": trials,
    })
}
