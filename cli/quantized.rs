//! What quantizing costs, layer by layer.

use graphshot::{Model, Tensor};
use graphshot_compiler::LayerCost;
use serde_json::{Value, json};

use crate::failure::Outcome;
use crate::print::Align::{Left, Right};
use crate::print::{self, counted};
use crate::progress::during;

/// A summary shows so many layers.
const COSTLIEST: usize = 5;

/// With the costliest first, on the first of the samples if there is one.
pub struct Layers(Vec<LayerCost>);

impl Layers {
    pub fn of(model: &Model, samples: &[Vec<(String, Tensor)>]) -> Outcome<Self> {
        Ok(Self(during("comparing the quantized layers", || model.layer_costs(samples))?))
    }

    /// It prints nothing if there are none.
    pub fn print(&self, in_full: bool) -> Outcome {
        let count = self.0.len();
        if count == 0 {
            return Ok(());
        }
        let shown = &self.0[..if in_full { count } else { count.min(COSTLIEST) }];
        print::result(format_args!(
            "quantizing changes {}; the error that {} adds by itself:",
            counted(count, "layer"),
            if shown.len() < count { "each of the costliest" } else { "each" }
        ))?;
        let row = |layer: &LayerCost| {
            [
                format!("  {}", layer.name),
                layer.weights.clone(),
                layer.input.unwrap_or("wide").into(),
                format!("{:.1e}", layer.weights_error),
                layer.result_error.map_or("-".into(), |error| format!("{error:.1e}")),
            ]
        };
        let headings = ["  layer", "weights", "input", "in its weights", "in its result"];
        let rows = [headings.map(String::from)].into_iter().chain(shown.iter().map(row));
        print::table([Left, Left, Left, Right, Right], &Vec::from_iter(rows))
    }

    pub fn json(&self) -> Value {
        let each = self.0.iter().map(|layer| {
            let LayerCost { name, weights, input, weights_error, result_error } = layer;
            json!({
                "name": name,
                "weights": weights,
                "input": input,
                "weights_error": weights_error,
                "result_error": result_error,
            })
        });
        each.collect()
    }
}
