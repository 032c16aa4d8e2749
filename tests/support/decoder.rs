//! A small language model with random weights.

use graphshot::{DType, Sampling, Stop, TensorType};
use graphshot_ir::{Op, Tensor, files, interpret};
use graphshot_runtime::{Decoder, Generation};
use serde_json::json;
use tempfile::TempDir;

const VOCABULARY: usize = 300;

/// A Qwen3 of two layers, the second with a window. `end` is the token that ends its text.
pub fn folder(end: Option<u32>) -> TempDir {
    let config = json!({
        "model_type": "qwen3", "vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
        "use_sliding_window": true, "sliding_window": 9, "max_window_layers": 1,
        "eos_token_id": end, "repetition_penalty": 1.5,
    });
    let in_layer: [(_, &[usize]); _] = [
        ("input_layernorm", &[64]),
        ("post_attention_layernorm", &[64]),
        ("self_attn.q_norm", &[32]),
        ("self_attn.k_norm", &[32]),
        ("self_attn.q_proj", &[128, 64]),
        ("self_attn.k_proj", &[64, 64]),
        ("self_attn.v_proj", &[64, 64]),
        ("self_attn.o_proj", &[64, 128]),
        ("mlp.gate_proj", &[96, 64]),
        ("mlp.up_proj", &[96, 64]),
        ("mlp.down_proj", &[64, 96]),
    ];
    let layer =
        |number| in_layer.map(|(name, shape)| (format!("model.layers.{number}.{name}"), shape));
    let others: [(_, &[usize]); _] = [
        ("model.embed_tokens", &[VOCABULARY, 64]),
        ("lm_head", &[VOCABULARY, 64]),
        ("model.norm", &[64]),
    ];
    let shapes = (0..2).flat_map(layer).chain(others.map(|(name, shape)| (name.into(), shape)));
    let random = |(seed, (name, shape)): (u64, (String, &[usize]))| -> (String, Tensor) {
        let (ty, scale) =
            (TensorType::new(DType::F32, shape), if shape.len() == 1 { 1.0 } else { 0.15 });
        (
            name + ".weight",
            interpret::evaluate(&Op::Random { ty, seed, scale }, &[]).unwrap().remove(0),
        )
    };
    let (folder, weights) =
        (TempDir::new().unwrap(), Vec::from_iter((0..).zip(shapes).map(random)));
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    files::write(&folder.path().join("model.safetensors"), &weights).unwrap();
    folder
}

pub fn prompt(length: u32) -> Vec<u32> {
    (0..length).map(|at| (at * at + 7) % VOCABULARY as u32).collect()
}

pub fn sampled(seed: u64) -> Sampling {
    Sampling::new().temperature(0.8).top_k(40).top_p(0.9).seed(seed)
}

pub fn generated(
    decoder: &mut dyn Decoder,
    prompt: &[u32],
    sampling: Sampling,
) -> (Vec<u32>, Stop) {
    let mut generation = Generation::start(decoder, prompt, &sampling).unwrap();
    let tokens = std::iter::from_fn(|| generation.next(decoder).unwrap()).collect();
    (tokens, generation.stop().unwrap())
}
