//! `--calibrate`

use std::path::PathBuf;

use graphshot::{Calibration, Model};
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::inputs::{graph_signature, read_named};
use crate::print::{counted, notice};
use crate::progress::during;

#[derive(Clone, clap::Args)]
pub struct CalibrationFlags {
    /// Find few nodes to keep in f32, so that these inputs give good outputs; it may be repeated
    #[arg(long = "calibrate", value_name = "SAMPLES.npz")]
    pub files: Vec<PathBuf>,
    /// The relative error, by norm, that --calibrate must meet [default: 2e-2, or 1e-1 in bf16]
    #[arg(long, value_name = "ERROR", requires = "files")]
    calibrate_tolerance: Option<f64>,
}

impl CalibrationFlags {
    /// Calibrates the model if there are samples, and says what it found.
    pub fn apply(&self, model: &mut Model) -> Outcome<Option<Calibration>> {
        if self.files.is_empty() {
            return Ok(None);
        }
        let graph = &model.graphs()[0];
        let inputs = graph_signature(graph, graph.plain_inputs());
        let samples = self.files.iter().map(|file| read_named(file, &inputs));
        let samples = samples.collect::<Outcome<Vec<_>>>()?;
        let found = during("calibrating", || model.calibrate(&samples, self.calibrate_tolerance))?;
        let Calibration { ref keep_f32, error, tolerance, samples, .. } = found;
        notice!(
            "note: on {}, the error is {error:.1e}, within {tolerance:e}, with {}",
            counted(samples, "sample"),
            match keep_f32.len() {
                0 => "no node kept in f32".into(),
                count => format!("{} kept in f32: {}", counted(count, "node"), found.flags()),
            }
        );
        Ok(Some(found))
    }
}

pub fn calibration_json(found: &Calibration) -> Value {
    let Calibration { keep_f32, error, tolerance, samples, trials, .. } = found;
    json!({
        "keep_f32": keep_f32,
        "error": error,
        "tolerance": tolerance,
        "samples": samples,
        "trials": trials,
    })
}
