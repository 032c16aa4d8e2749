//! Fetches SmolLM2-135M-Instruct (271 MB) from the model hub once, and has it answer a question.
//! The arguments are those of `graphshot generate` that follow its folder.
//!
//!     cargo run --release --example chat -- "Why is the sky blue?" --max-tokens 60

#[allow(dead_code)]
mod support;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use support::{Fallible, exit_code, fetch};

const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const BY_HAND: &str = "fetch the repository yourself, and give its folder to `graphshot generate`";

fn main() -> ExitCode {
    match folder() {
        Ok(folder) => {
            let words = ["graphshot".into(), "generate".into(), folder.into()];
            graphshot::command(words.into_iter().chain(env::args_os().skip(1))).into()
        }
        Err(error) => exit_code(Err(error)),
    }
}

fn folder() -> Fallible<PathBuf> {
    for file in ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    {
        fetch((REPOSITORY, file), BY_HAND)?;
    }
    Ok(fetch((REPOSITORY, "model.safetensors"), BY_HAND)?.with_file_name(""))
}
