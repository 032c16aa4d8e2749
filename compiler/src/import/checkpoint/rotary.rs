//! The rates of a rotary embedding, under each scaling for long contexts.

use std::f64::consts::TAU;

use serde_json::json;

use super::config::{Settings, optional, positive, require_neutral};

pub struct Rotary {
    base: f64,
    /// What the slowest rates are divided by.
    factor: f64,
    scaling: Scaling,
    /// What the sines and cosines are multiplied by.
    pub gain: f32,
    /// The context that the scaling is for, where the model may state only the one before it.
    pub stretched_context: usize,
}

/// Which rates are slowed, by the turns that they make in the `original` context: none of over `fast`
/// turns, and all of under `slow`.
enum Scaling {
    Linear,
    Llama3 { original: f64, slow: f64, fast: f64 },
    Yarn { original: f64, slow: f64, fast: f64 },
}

impl Rotary {
    pub fn new(all: &Settings, trained_context: usize) -> Result<Self, String> {
        let older: Option<Settings> = optional(all, "rope_scaling")?;
        let own = &older.or(optional(all, "rope_parameters")?).unwrap_or_default();
        let neutral = json!({
            "partial_rotary_factor": 1, "truncate": true, "mscale": null, "mscale_all_dim": null,
            "full_attention": null, "sliding_attention": null,
        });
        require_neutral(own, neutral)?;
        let number = |name, default| positive(own, name, default).map(f64::from);
        let base = number("rope_theta", Some(positive(all, "rope_theta", Some(1e4))?))?;
        let original = number("original_max_position_embeddings", Some(trained_context as f32))?;
        let plain =
            Self { base, factor: 1.0, scaling: Scaling::Linear, gain: 1.0, stretched_context: 0 };
        let stretched = |scaling| {
            let factor = number("factor", None)?;
            let stretched_context = (original * factor) as usize;
            Ok(Self { factor, scaling, stretched_context, ..plain })
        };
        match optional(own, "rope_type")?.or(optional(own, "type")?).unwrap_or("default") {
            // A dynamic scaling starts beyond the trained context.
            "default" | "dynamic" => Ok(plain),
            "linear" => stretched(Scaling::Linear),
            "llama3" => {
                let (slow, fast) =
                    (number("low_freq_factor", None)?, number("high_freq_factor", None)?);
                Ok(Self {
                    stretched_context: 0,
                    ..stretched(Scaling::Llama3 { original, slow, fast })?
                })
            }
            "yarn" => {
                let (slow, fast) =
                    (number("beta_slow", Some(1.0))?, number("beta_fast", Some(32.0))?);
                let yarn = stretched(Scaling::Yarn { original, slow, fast })?;
                let usual = 1.0 + 0.1 * yarn.factor.max(1.0).ln();
                Ok(Self { gain: positive(own, "attention_factor", Some(usual as f32))?, ..yarn })
            }
            other => Err(format!("the rotary scaling `{other}` is not implemented")),
        }
    }

    /// The angle that each pair of a head's elements turns by, from one token to the next.
    pub fn rates(&self, head: usize) -> Vec<f32> {
        let pairs = (head / 2) as f64;
        let rate = |pair: f64| {
            let rate = self.base.powf(-pair / pairs);
            let slowed = match self.scaling {
                Scaling::Linear => 1.0,
                Scaling::Llama3 { original, slow, fast } => {
                    (fast - original * rate / TAU) / (fast - slow).max(f64::EPSILON)
                }
                Scaling::Yarn { original, slow, fast } => {
                    let pair_of = |turns: f64| pairs * (original / (turns * TAU)).log(self.base);
                    let first = pair_of(fast).floor().max(0.0);
                    let last = pair_of(slow).ceil().min(2.0 * pairs - 1.0);
                    (pair - first) / (last - first).max(1e-3)
                }
            };
            let slowed = slowed.clamp(0.0, 1.0);
            (rate * (1.0 - slowed + slowed / self.factor)) as f32
        };
        (0..head / 2).map(|pair| rate(pair as f64)).collect()
    }
}
