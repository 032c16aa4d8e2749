//! A Hugging Face folder with a decoder of the Llama family.

mod config;
mod program;
mod rotary;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use graphshot_ir::{Bindings, DType, Graph, Tensor, files, reading, text};
use graphshot_runtime::format::Attachments;
use serde::de::DeserializeOwned;

use crate::{Error, Options, Precision};
use config::{Config, Generation};

const DEFAULT_CONTEXT: usize = 2048;
const MOST_CONTEXT: usize = 1 << 24;
/// The dimension that counts the tokens of one replay, and its size for a prompt.
const TOKENS: &str = "T";
const DEFAULT_CHUNK: usize = 128;
const GENERATION: &str = "generation_config.json";
const EMBEDDING: &str = "model.embed_tokens.weight";
/// What a plan carries along, so that it can take text and give text.
const ATTACHED: [&str; 4] =
    ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"];

pub struct Checkpoint {
    config: Config,
    generation: Generation,
    /// The file of weights, or the index of their shards.
    file: PathBuf,
    weights: HashMap<String, Tensor>,
    pub attachments: Attachments,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("config.json");
        if !path.exists() {
            return Err(Error::input(format!(
                "{} is a directory with no config.json; give an .onnx or .gsir file, or a language \
                 model's folder",
                folder.display()
            )));
        }
        let config = Config::new(read_json(&path)?).map_err(|why| within(&path, why))?;
        // An older model has these settings among its others.
        let own = Some(folder.join(GENERATION)).filter(|own| own.exists());
        let path = own.unwrap_or(path);
        let generation = Generation::new(read_json(&path)?).map_err(|why| within(&path, why))?;

        let files = ["model.safetensors", "model.safetensors.index.json"].map(|x| folder.join(x));
        let file = files.into_iter().find(|file| file.exists()).ok_or_else(|| {
            within(folder, "there is no model.safetensors, nor an index of shards of that name")
        })?;
        let weights = files::read(&file).map_err(Error::input)?.into_iter().collect();
        check_weights(&config, &weights).map_err(|why| within(&file, why))?;

        let beside = ATTACHED.map(|name| (name, folder.join(name))).into_iter();
        let present = beside.filter(|(_, path)| path.exists()).chain([(GENERATION, path)]);
        let attachments = present.map(|(name, path)| Ok((name.into(), read_text(&path)?)));
        let attachments = attachments.collect::<Result<_, Error>>()?;
        Ok(Self { config, generation, file, weights, attachments })
    }

    /// The options, with this model's precision, context and chunks where they name none.
    pub fn settle(&self, options: &Options) -> Result<Options, Error> {
        let longest = self.config.longest_context().min(MOST_CONTEXT);
        let context = options.context.unwrap_or(DEFAULT_CONTEXT.min(longest));
        if !(2..=longest).contains(&context) {
            let why = format!("--context {context}: this model takes from 2 to {longest} tokens");
            return Err(Error::input(why));
        }
        let chunks = options.dims.get(TOKENS).cloned().unwrap_or(vec![DEFAULT_CHUNK.min(context)]);
        if let Some(size) = chunks.iter().find(|size| !(1..=context).contains(size)) {
            let why = format!("--dim {TOKENS}={size}: a chunk has from 1 to {context} tokens");
            return Err(Error::input(why));
        }
        let own = match self.weights[EMBEDDING].dtype() {
            DType::F16 => Precision::F16,
            DType::BF16 => Precision::BF16,
            _ => Precision::F32,
        };
        let precision = if options.has_precision { options.precision } else { own };
        let sizes = [&[1], &chunks[..]].concat();
        // A token is then rounded alike, whether it comes alone or in a chunk.
        let options = Options { narrows_few_rows: true, ..options.clone() };
        Ok(options.context(context).precision(precision).dim(TOKENS, &sizes))
    }

    /// The options must be settled.
    pub fn graph(&self, bindings: &Bindings, options: &Options) -> Result<Graph, Error> {
        let source = program::write(self, options);
        let weights = |_: &Path| Ok(Vec::from_iter(self.weights.clone()));
        let path = self.file.with_file_name("decoder.gsir");
        text::parse_with(&source, &path, bindings, &weights, &text::no_models).map_err(Error::input)
    }
}

fn within(path: &Path, why: impl Display) -> Error {
    Error::input(format!("{}: {why}", path.display()))
}

fn read_text(path: &Path) -> Result<String, Error> {
    reading::text(path).map_err(|why| within(path, why))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    serde_json::from_str(&read_text(path)?).map_err(|why| within(path, why))
}

/// A tensor that nothing reads belongs to a model that computes something else.
fn check_weights(config: &Config, weights: &HashMap<String, Tensor>) -> Result<(), String> {
    let mut expected = BTreeMap::from_iter(config.shapes());
    if config.ties_embedding && !weights.contains_key("lm_head.weight") {
        expected.remove("lm_head.weight");
    }
    for (name, shape) in &expected {
        let found = weights.get(name).ok_or(format!("it has no tensor `{name}`"))?.ty();
        if found.shape != *shape || !found.dtype.is_float() {
            return Err(format!("`{name}` is {found}, but config.json makes it floats {shape:?}"));
        }
    }
    // Older files store the rotary rates, which follow from the settings.
    let is_known = |name: &str| expected.contains_key(name) || name.ends_with(".inv_freq");
    match weights.keys().filter(|name| !is_known(name)).min() {
        Some(name) => Err(format!("config.json gives the tensor `{name}` no use")),
        None => Ok(()),
    }
}
