//! What config.json and generation_config.json say, with transformers' defaults.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::rotary::Rotary;

pub type Settings = Map<String, Value>;

const MOST_LAYERS: usize = 1024;
const MOST_SIZE: usize = 1 << 24;
const DEFAULT_WINDOW: usize = 4096;

pub struct Config {
    pub vocabulary: usize,
    width: usize,
    mlp_width: usize,
    heads: usize,
    pub key_heads: usize,
    pub head: usize,
    pub epsilon: f32,
    pub rotary: Rotary,
    /// For each layer: how many of the latest tokens a query sees, if not all.
    pub windows: Vec<Option<usize>>,
    pub biases_into_attention: bool,
    pub biases_out_of_attention: bool,
    pub biases_in_mlp: bool,
    pub norms_heads: bool,
    pub ties_embedding: bool,
    trained_context: usize,
}

pub struct Generation {
    pub end_tokens: Vec<u32>,
    pub repetition_penalty: f32,
}

/// A setting, unless it is absent or null.
pub fn optional<'a, T: Deserialize<'a>>(
    all: &'a Settings,
    name: &str,
) -> Result<Option<T>, String> {
    let value = all.get(name).filter(|value| !value.is_null());
    value.map(|value| T::deserialize(value).map_err(|why| format!("`{name}`: {why}"))).transpose()
}

pub fn positive(all: &Settings, name: &str, default: Option<f32>) -> Result<f32, String> {
    let number = optional(all, name)?.or(default).ok_or(format!("`{name}` is missing"))?;
    let is_valid = number > 0.0 && number.is_finite();
    is_valid.then_some(number).ok_or(format!("`{name}` must be above 0, not {number}"))
}

fn size(all: &Settings, name: &str, default: Option<usize>, most: usize) -> Result<usize, String> {
    match optional(all, name)?.or(default).ok_or(format!("`{name}` is missing"))? {
        size if (1..=most).contains(&size) => Ok(size),
        size => Err(format!("`{name}` must be from 1 to {most}, not {size}")),
    }
}

/// Refuses each of these settings, unless it is null or has the value that changes nothing.
pub fn require_neutral(all: &Settings, neutral: Value) -> Result<(), String> {
    for (name, neutral) in neutral.as_object().into_iter().flatten() {
        let Some(found) = all.get(name).filter(|found| !found.is_null()) else { continue };
        if found != neutral && (!found.is_number() || found.as_f64() != neutral.as_f64()) {
            let shown = if found.is_object() { String::new() } else { format!(" = {found}") };
            return Err(format!("the setting `{name}`{shown} is not implemented"));
        }
    }
    Ok(())
}

impl Config {
    pub fn new(all: Settings) -> Result<Self, String> {
        let family = family(&all)?;
        let neutral = json!({
            "hidden_act": "silu",
            "quantization_config": null,
            "partial_rotary_factor": 1,
            "rope_interleaved": false,
            "is_causal": true,
        });
        require_neutral(&all, neutral)?;
        let extent = |name, default| size(&all, name, default, MOST_SIZE);
        let flag = |name| Ok::<_, String>(optional(&all, name)?.unwrap_or(false));
        let (width, heads) = (extent("hidden_size", None)?, extent("num_attention_heads", None)?);
        let key_heads = extent("num_key_value_heads", Some(heads))?;
        let head = extent("head_dim", Some(if family == "qwen3" { 128 } else { width / heads }))?;
        if !heads.is_multiple_of(key_heads) || !head.is_multiple_of(2) {
            return Err(
                "`num_key_value_heads` must divide the heads, and `head_dim` be even".into()
            );
        }
        let trained_context = size(&all, "max_position_embeddings", Some(2048), u32::MAX as usize)?;
        let attention_bias = matches!(family, "llama" | "qwen3") && flag("attention_bias")?;
        Ok(Self {
            vocabulary: extent("vocab_size", None)?,
            mlp_width: extent("intermediate_size", None)?,
            epsilon: positive(&all, "rms_norm_eps", Some(1e-6))?,
            rotary: Rotary::new(&all, trained_context)?,
            windows: windows(&all, family)?,
            biases_into_attention: attention_bias || family == "qwen2",
            biases_out_of_attention: attention_bias,
            biases_in_mlp: family == "llama" && flag("mlp_bias")?,
            norms_heads: family == "qwen3",
            ties_embedding: flag("tie_word_embeddings")?,
            width,
            heads,
            key_heads,
            head,
            trained_context,
        })
    }

    pub fn longest_context(&self) -> usize {
        self.trained_context.max(self.rotary.stretched_context)
    }

    /// The name and the shape of each tensor.
    pub fn shapes(&self) -> Vec<(String, Vec<usize>)> {
        let Self { vocabulary, width, mlp_width, head, .. } = *self;
        let (queries, keys) = (self.heads * head, self.key_heads * head);
        let mut in_layer = vec![
            ("input_layernorm", vec![width], false),
            ("post_attention_layernorm", vec![width], false),
            ("self_attn.q_proj", vec![queries, width], self.biases_into_attention),
            ("self_attn.k_proj", vec![keys, width], self.biases_into_attention),
            ("self_attn.v_proj", vec![keys, width], self.biases_into_attention),
            ("self_attn.o_proj", vec![width, queries], self.biases_out_of_attention),
            ("mlp.gate_proj", vec![mlp_width, width], self.biases_in_mlp),
            ("mlp.up_proj", vec![mlp_width, width], self.biases_in_mlp),
            ("mlp.down_proj", vec![width, mlp_width], self.biases_in_mlp),
        ];
        if self.norms_heads {
            in_layer
                .extend(["self_attn.q_norm", "self_attn.k_norm"].map(|x| (x, vec![head], false)));
        }
        let mut shapes = vec![
            (super::EMBEDDING.into(), vec![vocabulary, width]),
            ("lm_head.weight".into(), vec![vocabulary, width]),
            ("model.norm.weight".into(), vec![width]),
        ];
        for layer in 0..self.windows.len() {
            for (name, shape, has_bias) in &in_layer {
                let name = format!("model.layers.{layer}.{name}");
                shapes.push((format!("{name}.weight"), shape.clone()));
                shapes.extend(has_bias.then(|| (format!("{name}.bias"), vec![shape[0]])));
            }
        }
        shapes
    }
}

fn family(all: &Settings) -> Result<&str, String> {
    const KNOWN: &str = "llama, mistral, qwen2 and qwen3, as causal language models";
    let family = optional(all, "model_type")?.ok_or("`model_type` is missing")?;
    let classes: Vec<&str> = optional(all, "architectures")?.unwrap_or_default();
    let is_decoder = |class: &str| class.eq_ignore_ascii_case(&format!("{family}ForCausalLM"));
    let other = match family {
        "llama" | "mistral" | "qwen2" | "qwen3" => classes.into_iter().find(|x| !is_decoder(x)),
        _ => Some(family),
    };
    other.map_or(Ok(family), |other| {
        Err(format!("the architecture `{other}` is not implemented; a folder may hold {KNOWN}"))
    })
}

fn windows(all: &Settings, family: &str) -> Result<Vec<Option<usize>>, String> {
    let layers = size(all, "num_hidden_layers", None, MOST_LAYERS)?;
    let slides = match family {
        "llama" => false,
        "mistral" => true,
        _ => optional(all, "use_sliding_window")?.unwrap_or(false),
    };
    if !slides || all.get("sliding_window").is_some_and(Value::is_null) {
        return Ok(vec![None; layers]);
    }
    let window = size(all, "sliding_window", Some(DEFAULT_WINDOW), u32::MAX as usize)?;
    if family == "mistral" {
        require_neutral(all, json!({"layer_types": null}))?;
        return Ok(vec![Some(window); layers]);
    }
    let first_sliding: usize = optional(all, "max_window_layers")?.unwrap_or(28);
    let kinds: Option<Vec<&str>> = optional(all, "layer_types")?;
    let of_layer = |layer: usize| match kinds.as_ref().map(|kinds| kinds.get(layer).copied()) {
        None => Ok((layer >= first_sliding).then_some(window)),
        Some(Some("full_attention")) => Ok(None),
        Some(Some("sliding_attention")) => Ok(Some(window)),
        Some(_) => Err(format!("`layer_types` gives layer {layer} no full or sliding attention")),
    };
    (0..layers).map(of_layer).collect()
}

impl Generation {
    pub fn new(all: Settings) -> Result<Self, String> {
        let neutral = json!({
            "num_beams": 1, "penalty_alpha": 0, "guidance_scale": 1,
            "min_length": 0, "min_new_tokens": 0, "no_repeat_ngram_size": 0,
            "min_p": 0, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
            "bad_words_ids": [], "suppress_tokens": [], "begin_suppress_tokens": [],
            "sequence_bias": [], "stop_strings": [],
            "forced_bos_token_id": null, "forced_eos_token_id": null,
        });
        require_neutral(&all, neutral)?;
        let end_tokens = match all.get("eos_token_id") {
            Some(Value::Array(_)) => optional(&all, "eos_token_id")?.unwrap_or_default(),
            _ => Vec::from_iter(optional::<u32>(&all, "eos_token_id")?),
        };
        Ok(Self {
            end_tokens,
            repetition_penalty: positive(&all, "repetition_penalty", Some(1.0))?,
        })
    }
}
