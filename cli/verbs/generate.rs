//! `graphshot generate`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use graphshot::Stop;
use graphshot_runtime::{Decoder, Generation};
use serde_json::json;

use crate::chat::{Chat, Wishes};
use crate::device::DeviceFlag;
use crate::device::engine;
use crate::failure::Outcome;
use crate::interpreter::Interpreter;
use crate::print::{self, microseconds, notice};
use crate::source::{ModelFlags, Source};

#[derive(clap::Args)]
pub struct Arguments {
    /// A language model's folder, or a .shot file that was compiled from one
    #[arg(value_name = "FOLDER|PLAN")]
    path: PathBuf,
    /// The user's message
    prompt: String,
    /// Continue the prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// Print the tokens, the text and the times as JSON, at the end
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceFlag,
    #[command(flatten)]
    wishes: Wishes,
    #[command(flatten)]
    model: ModelFlags,
}

pub fn main(Arguments { path, prompt, raw, json, device, wishes, model }: Arguments) -> Outcome {
    let source = model.load(&path, device.card())?;
    let chat = Chat::new(match &source {
        Source::Model(model) => model.attachments(),
        Source::Plan(plan) => plan.attachments(),
    })?;
    let (sampling, mut prompt) = (chat.sampling(wishes)?, chat.prompt(&prompt, raw)?);
    let decoder = &mut *decoder(&source, &device)?;

    let start = Instant::now();
    let mut generation = Generation::start(decoder, &prompt.tokens, &sampling)?;
    let (mut tokens, mut text, mut first) = (Vec::new(), String::new(), None::<Duration>);
    while let Some(token) = generation.next(decoder)? {
        first.get_or_insert_with(|| start.elapsed());
        let piece = prompt.text.add(token);
        if !json && !print::piece(&piece)? {
            return Ok(());
        }
        tokens.push(token);
        text += &piece;
    }
    let later = first.filter(|_| tokens.len() > 1).map(|first| start.elapsed() - first);

    let stop = generation.stop();
    if json {
        print::json(json!({
            "tokens": tokens,
            "text": text,
            "stop": match stop {
                Some(Stop::End) => "end",
                Some(Stop::Context) => "context",
                _ => "max_tokens",
            },
            "prompt_tokens": prompt.tokens.len(),
            "prompt_us": first.map(microseconds),
            "token_us": later.map(|later| microseconds(later) / (tokens.len() - 1) as f64),
        }))?;
    } else {
        print::piece("\n")?;
    }
    if stop == Some(Stop::Context) {
        let length = prompt.tokens.len() + tokens.len();
        notice!("note: the context of {length} tokens is full; `--context` makes a longer one");
    }
    Ok(())
}

fn decoder(source: &Source, device: &DeviceFlag) -> Outcome<Box<dyn Decoder>> {
    let gpu = match source {
        Source::Plan(_) => {
            device.gpu("a plan runs only on a GPU; its folder also runs on the CPU")?
        }
        Source::Model(model) => match device.gpu_or_interpreter()? {
            Some(gpu) => gpu,
            None => return Ok(Box::new(Interpreter::new(model)?)),
        },
    };
    Ok(Box::new(engine(&source.plan()?, gpu)?.session()?))
}
