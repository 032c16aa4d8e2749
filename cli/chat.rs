//! Text for a language model: its tokenizer, its chat template, and the sampling that it suggests.

use std::collections::BTreeMap;
use std::fmt::Display;

use graphshot_runtime::format::Attachments;
use graphshot_runtime::{Error, ErrorKind, Sampling};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, context};
use serde_json::Value;
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions, Tokenizer};

const TOKENIZER: &str = "tokenizer.json";
/// Ends a template that would loop for ever.
const TEMPLATE_STEPS: u64 = 1 << 22;

pub struct Chat {
    tokenizer: Tokenizer,
    template: Option<String>,
    /// The texts of special tokens, by the names that templates use, such as `bos_token`.
    marks: BTreeMap<String, String>,
    suggested: Value,
}

/// What a user has said of the sampling. The rest is as the model suggests.
#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct Wishes {
    /// The most new tokens [default: until the text ends, or the context is full]
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<usize>,
    /// What the logits are divided by; 0 is greedy [default: the model's]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    pub temperature: Option<f32>,
    /// Keep only the K likeliest tokens; 0 keeps all [default: the model's]
    #[arg(long, value_name = "K")]
    pub top_k: Option<usize>,
    /// Of those, keep the fewest that have this share of the probability [default: the model's]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    pub top_p: Option<f32>,
    /// The same seed draws the same tokens
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

fn fault(part: &str, why: impl Display) -> Error {
    Error::new(ErrorKind::BadCall, format!("{part}: {why}"))
}

impl Chat {
    pub fn new(files: &Attachments) -> Result<Self, Error> {
        let json = |name: &str| {
            let parsed = files.get(name).map(|text| serde_json::from_str(text));
            parsed.unwrap_or(Ok(Value::Null)).map_err(|why| fault(name, why))
        };
        let missing = "text needs a language model's folder that has this file, or a plan of one";
        let tokenizer = files.get(TOKENIZER).ok_or_else(|| fault(TOKENIZER, missing))?;
        let (settings, special) =
            (json("tokenizer_config.json")?, json("special_tokens_map.json")?);
        let entries = [&special, &settings].into_iter().flat_map(Value::as_object).flatten();
        let marks =
            entries.filter(|(name, _)| name.ends_with("_token")).filter_map(|(name, token)| {
                Some((name.clone(), token.as_str().or(token["content"].as_str())?.into()))
            });
        let templates = &settings["chat_template"];
        let usual = templates.as_array().into_iter().flatten().find(|one| one["name"] == "default");
        let template = usual.map_or(templates, |one| &one["template"]).as_str().map(String::from);
        Ok(Self {
            tokenizer: tokenizers::from_str(tokenizer).map_err(|why| fault(TOKENIZER, why))?,
            template: files.get("chat_template.jinja").cloned().or(template),
            marks: marks.collect(),
            suggested: json("generation_config.json")?,
        })
    }

    /// The tokens of a user's message and the start of its answer. A `raw` text is taken as it is, as
    /// any is by a model with no chat template.
    pub fn prompt(&self, text: &str, raw: bool) -> Result<Prompt, Error> {
        let template = self.template.as_ref().filter(|_| !raw);
        let rendered = template.map(|template| self.render(template, text)).transpose();
        let rendered = rendered.map_err(|why| fault("the chat template", why))?;
        // A template writes the special tokens itself.
        let options = EncodeOptions::default().with_add_special_tokens(template.is_none());
        let options = options.without_padding().without_truncation();
        let encoded = self.tokenizer.encode(rendered.as_deref().unwrap_or(text), &options).wait();
        let tokens = encoded.map_err(|why| fault(TOKENIZER, why))?[0].ids().to_vec();
        // A continuation's first space depends on what it follows, but an answer starts afresh.
        let before = if template.is_none() { tokens.clone() } else { Vec::new() };
        let stream = stream_after(&self.tokenizer, before);
        Ok(Prompt { tokens, text: Pieces { tokenizer: self.tokenizer.clone(), stream } })
    }

    fn render(&self, template: &str, message: &str) -> Result<String, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(TEMPLATE_STEPS));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let invalid =
            |why: String| minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, why);
        jinja.add_function("raise_exception", move |why: String| Err::<String, _>(invalid(why)));
        jinja.add_function("strftime_now", move |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
                .map_err(|why| invalid(why.to_string()))
        });
        self.marks.iter().for_each(|(name, text)| jinja.add_global(name.clone(), text.clone()));
        let messages = vec![context!(role => "user", content => message)];
        let given = context!(messages, add_generation_prompt => true, tools => (), documents => ());
        jinja.render_str(&without_generation_tags(template), given)
    }

    pub fn sampling(&self, wishes: Wishes) -> Result<Sampling, Error> {
        let Wishes { max_tokens, temperature, top_k, top_p, seed } = wishes;
        let suggested = |name: &str| self.suggested[name].as_f64().map(|x| x as f32);
        let samples = self.suggested["do_sample"] == true || top_k.is_some() || top_p.is_some();
        let usual = if samples { suggested("temperature").unwrap_or(1.0) } else { 0.0 };
        let sampling = Sampling::new()
            .max_tokens(max_tokens.unwrap_or(usize::MAX))
            .temperature(temperature.unwrap_or(usual))
            .top_k(top_k.unwrap_or(suggested("top_k").unwrap_or(0.0) as usize))
            .top_p(top_p.or(suggested("top_p")).unwrap_or(1.0))
            .seed(seed);
        sampling.check().map(|()| sampling)
    }
}

/// transformers' `{% generation %}` only marks an answer, for training.
fn without_generation_tags(template: &str) -> String {
    let statements = template.split("{%").map(|rest| {
        match rest.trim_start_matches(['-', ' ']).split(['-', ' ', '%']).next() {
            Some(tag @ "generation") => rest.replacen(tag, "if true", 1),
            Some(tag @ "endgeneration") => rest.replacen(tag, "endif", 1),
            _ => rest.into(),
        }
    });
    Vec::from_iter(statements).join("{%")
}

fn stream_after(tokenizer: &Tokenizer, tokens: Vec<u32>) -> DecodeStream {
    tokenizer.decode_stream(tokens, DecodeOptions::default().with_skip_special_tokens(true))
}

pub struct Prompt {
    pub tokens: Vec<u32>,
    pub text: Pieces,
}

/// Turns the tokens that follow a prompt into text.
pub struct Pieces {
    tokenizer: Tokenizer,
    stream: DecodeStream,
}

impl Pieces {
    /// The text that a token adds. It is empty while a character is incomplete.
    pub fn add(&mut self, token: u32) -> String {
        self.stream.step(&[token]).map(Option::unwrap_or_default).unwrap_or_else(|_| {
            // A stray byte has spoilt the bytes before it, whose text is out already. After itself,
            // the token keeps its leading space.
            self.stream = stream_after(&self.tokenizer, vec![token]);
            let text = self.stream.step(&[token]).ok().flatten().unwrap_or_default();
            format!("{}{text}", char::REPLACEMENT_CHARACTER)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stray_byte_becomes_a_replacement_character() {
        let decoders = json!([
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]);
        let vocabulary = json!({"▁a": 0, "<0x0A>": 1, "<0xC3>": 2, "<0xA9>": 3});
        let tokenizer = json!({
            "version": "1.0",
            "added_tokens": [],
            "decoder": {"type": "Sequence", "decoders": decoders},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "▁a"},
        });
        let chat = Chat::new(&[(TOKENIZER.into(), tokenizer.to_string())].into()).unwrap();
        let mut pieces = chat.prompt("▁a", true).unwrap().text;
        let text = [0, 2, 3, 0, 1, 2, 0, 0].map(|token| pieces.add(token));
        assert_eq!(text, [" a", "", "é", " a", "\n", "", "\u{fffd} a", " a"]);
    }
}
