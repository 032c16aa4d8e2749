//! Embeds two sentences with MiniLM: on the GPU if there is one, and else on the interpreter.
//!
//!     cargo run --release --example sentences -- "A cat is sleeping." "The kitten naps."

mod support;
#[path = "support/wordpiece.rs"]
mod wordpiece;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use graphshot::{Model, Options, Precision, Tensor};

use support::{Fallible, exit_code, fetch, run_once};
use wordpiece::Vocabulary;

const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";
const BY_HAND: &str = "fetch the repository yourself, and give it with --folder";
/// Where sentence-transformers cuts a text for this model.
const MOST_TOKENS: usize = 256;

/// Compares two sentences with Xenova/all-MiniLM-L6-v2, which it fetches from the model hub once
/// (90 MB).
#[derive(Parser)]
struct Arguments {
    first: String,
    second: String,
    /// Use onnx/model.onnx and vocab.txt from this copy of the repository, and fetch nothing
    #[arg(long)]
    folder: Option<PathBuf>,
    /// f32, tf32, f16 or bf16
    #[arg(long, default_value = "f16")]
    precision: Precision,
    /// Print the tokens and the embeddings too, as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    exit_code(compare(Arguments::parse()))
}

fn compare(Arguments { first, second, folder, precision, json }: Arguments) -> Fallible<()> {
    let find = |file| match &folder {
        Some(folder) => Ok(folder.join(file)),
        None => fetch((REPOSITORY, file), BY_HAND),
    };
    let path = find("vocab.txt")?;
    let vocabulary = read_vocabulary(&path).map_err(|why| format!("{}: {why}", path.display()))?;
    let tokens = [first, second].map(|sentence| {
        let mut tokens = vocabulary.encode(&sentence);
        if tokens.len() > MOST_TOKENS {
            eprintln!("note: cutting a sentence of {} tokens to {MOST_TOKENS}", tokens.len());
            tokens.drain(MOST_TOKENS - 1..tokens.len() - 1);
        }
        tokens
    });
    let embeddings = embed(&find("onnx/model.onnx")?, precision, &tokens)?;
    let similarity = dot(&embeddings[0], &embeddings[1]);
    if json {
        let all = serde_json::json!({
            "tokens": tokens, "embeddings": embeddings, "similarity": similarity
        });
        println!("{all}");
    } else {
        println!("cosine similarity {similarity:.3}");
    }
    Ok(())
}

fn read_vocabulary(path: &Path) -> Fallible<Vocabulary> {
    Ok(Vocabulary::parse(&fs::read_to_string(path)?)?)
}

/// A vector of length 1 for each sentence. They run as one batch, padded to the longest.
fn embed(model: &Path, precision: Precision, sentences: &[Vec<i64>]) -> Fallible<Vec<Vec<f64>>> {
    let (batch, length) = (sentences.len(), sentences.iter().map(Vec::len).max().unwrap_or(0));
    let padded = |each: fn(i64) -> i64| {
        let rows = sentences.iter().flat_map(|tokens| {
            (0..length).map(move |place| tokens.get(place).map_or(0, |&token| each(token)))
        });
        Tensor::new(&[batch, length], rows.collect())
    };
    let inputs = [
        ("input_ids", padded(|token| token)?),
        ("attention_mask", padded(|_| 1)?),
        ("token_type_ids", padded(|_| 0)?),
    ];
    let load = |options: Options| {
        Model::load(model, &options.dim("batch_size", &[batch]).dim("sequence_length", &[length]))
    };
    let states = run_once(load, precision, &inputs, "last_hidden_state")?.to_f64();
    let width = states.len() / (batch * length);
    let each = states.chunks(length * width).zip(sentences);
    Ok(each.map(|(states, tokens)| pooled(&states[..tokens.len() * width], width)).collect())
}

/// The rows' mean, scaled to length 1.
fn pooled(rows: &[f64], width: usize) -> Vec<f64> {
    let sums: Vec<f64> =
        (0..width).map(|column| rows[column..].iter().step_by(width).sum()).collect();
    let length = dot(&sums, &sums).sqrt();
    sums.iter().map(|sum| sum / length).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
