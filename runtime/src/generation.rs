//! Drawing tokens from a language model's plan. docs/generate.md describes its ports.

use std::collections::VecDeque;

use graphshot_ir::Tensor;

use crate::format::{Port, RECENT_TOKENS};
use crate::{Error, ErrorKind};

/// How tokens are drawn. By default each is the likeliest, until the model ends its text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    max_tokens: usize,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self::new()
    }
}

impl Sampling {
    pub fn new() -> Self {
        Self { max_tokens: usize::MAX, temperature: 0.0, top_k: 0, top_p: 1.0, seed: 0 }
    }

    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// What the logits are divided by. With 0, the likeliest token is taken.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Keeps only so many of the likeliest tokens, or with 0 all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Of those, keeps the fewest that have this share of their probability.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Error> {
        let Self { temperature, top_p, .. } = self;
        if !(0.0..f32::INFINITY).contains(temperature) {
            return Err(Error::bad_call(format!(
                "the temperature must be 0 or more, not {temperature}"
            )));
        }
        if !(0.0..=1.0).contains(top_p) {
            return Err(Error::bad_call(format!("top-p must be from 0 to 1, not {top_p}")));
        }
        Ok(())
    }
}

/// Why there are no more tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The last one ends the model's text.
    End,
    MaxTokens,
    /// With the prompt, they fill the context that the plan was compiled for.
    Context,
}

/// What replays a language model: a session, or the interpreter.
#[doc(hidden)]
pub trait Decoder {
    /// The inputs, outputs and states of every member of the family.
    fn ports(&self) -> Vec<Port>;
    /// Whether a launch returns before its work is done.
    fn runs_ahead(&self) -> bool;
    fn reset(&mut self) -> Result<(), Error>;
    fn set(&mut self, input: &str, tensor: &Tensor) -> Result<(), Error>;
    fn launch(&mut self, replays: usize) -> Result<(), Error>;
    /// Waits for the launches, and returns the output `recent` of the last: a ring of tokens by their
    /// positions, and then the position of the one that ended the text, or zero.
    fn finish(&mut self) -> Result<Vec<i64>, Error>;
}

/// The sizes that a language model was compiled for.
struct Sizes {
    /// The tokens that each member takes, from the fewest.
    chunks: Vec<usize>,
    context: usize,
    vocabulary: usize,
}

impl Sizes {
    fn of(ports: &[Port]) -> Option<Self> {
        let extents = |name: &'static str, axis: usize| {
            let named = ports.iter().filter(move |port| port.name == name);
            named.filter_map(move |port| port.ty.shape.get(axis).copied())
        };
        let mut chunks = Vec::from_iter(extents("tokens", 0));
        chunks.sort();
        let (context, vocabulary) = (extents("keys.0", 1).next()?, extents("logits", 0).next()?);
        let fits = chunks.first() == Some(&1) && chunks.last() <= Some(&context);
        (fits && extents("recent", 0).next() > Some(RECENT_TOKENS)).then_some(Self {
            chunks,
            context,
            vocabulary,
        })
    }

    fn check(&self, prompt: &[u32]) -> Result<(), Error> {
        let (Self { context, vocabulary, .. }, length) = (self, prompt.len());
        let problem = match prompt.iter().find(|&&token| token as usize >= *vocabulary) {
            Some(token) => {
                format!("the prompt has the token {token}, but the model has only {vocabulary}")
            }
            None if length == 0 => "the prompt has no tokens".into(),
            None if length >= *context => format!(
                "a prompt of {length} tokens leaves no room in a context of {context}; compile with \
                 a larger `--context`"
            ),
            None => return Ok(()),
        };
        Err(Error::bad_call(problem))
    }
}

/// The progress of one text. Its counts are of tokens, with the prompt's.
#[doc(hidden)]
pub struct Generation {
    /// Drawn, and not yet handed out. One is negative if its logits were not finite.
    ready: VecDeque<i64>,
    read: usize,
    launched: usize,
    limit: usize,
    /// Why it stops at the limit. It is none after an error.
    reason: Option<Stop>,
}

impl Generation {
    pub fn start(
        decoder: &mut dyn Decoder,
        prompt: &[u32],
        sampling: &Sampling,
    ) -> Result<Self, Error> {
        let sizes = Sizes::of(&decoder.ports()).ok_or_else(|| {
            Error::bad_call(
                "only a model that was compiled from a language model's folder generates",
            )
        })?;
        sampling.check()?;
        sizes.check(prompt)?;
        let &Sampling { max_tokens, temperature, top_k, top_p, seed } = sampling;
        decoder.reset()?;
        decoder.set("temperature", &Tensor::scalar(temperature))?;
        decoder.set("top_k", &Tensor::scalar(top_k.min(sizes.vocabulary) as i64))?;
        decoder.set("top_p", &Tensor::scalar(top_p))?;
        decoder.set("seed", &Tensor::scalar(seed as i64))?;
        read_prompt(decoder, prompt, &sizes)?;

        let (read, room) = (prompt.len(), sizes.context - prompt.len());
        let reason = Some(if max_tokens <= room { Stop::MaxTokens } else { Stop::Context });
        let limit = read + max_tokens.min(room);
        Ok(Self { ready: VecDeque::new(), read, launched: read + 1, limit, reason })
    }

    pub fn next(&mut self, decoder: &mut dyn Decoder) -> Result<Option<u32>, Error> {
        self.take(decoder).inspect_err(|_| {
            (self.ready, self.limit, self.reason) = (VecDeque::new(), 0, None);
        })
    }

    pub fn stop(&self) -> Option<Stop> {
        self.reason.filter(|_| self.ready.is_empty() && self.read >= self.limit)
    }

    fn take(&mut self, decoder: &mut dyn Decoder) -> Result<Option<u32>, Error> {
        if self.ready.is_empty() && self.read < self.limit {
            self.advance(decoder)?;
        }
        let why = "the model's logits are not finite; in f16, compile it with `--precision bf16`";
        let token = self.ready.pop_front().map(u32::try_from).transpose();
        token.map_err(|_| Error::new(ErrorKind::BadData, why))
    }

    fn advance(&mut self, decoder: &mut dyn Decoder) -> Result<(), Error> {
        if self.launched == self.read {
            self.launch(decoder, 1)?;
        }
        let recent = decoder.finish()?;
        if let end @ 1.. = recent[RECENT_TOKENS] {
            (self.limit, self.reason) = (end as usize + 1, Some(Stop::End));
        }
        let drawn = (self.read..self.launched.min(self.limit)).map(|at| recent[at % RECENT_TOKENS]);
        self.ready.extend(drawn);
        self.read = self.launched;
        // The GPU draws the next tokens while the caller takes these.
        if decoder.runs_ahead() && self.read < self.limit {
            self.launch(decoder, RECENT_TOKENS.min(self.limit - self.read))?;
        }
        Ok(())
    }

    fn launch(&mut self, decoder: &mut dyn Decoder, steps: usize) -> Result<(), Error> {
        self.launched += steps;
        decoder.launch(steps)
    }
}

/// Launches the prompt chunk by chunk, and leaves the inputs ready for single steps.
fn read_prompt(decoder: &mut dyn Decoder, prompt: &[u32], sizes: &Sizes) -> Result<(), Error> {
    let mut done = 0;
    while done < prompt.len() {
        let enough = sizes.chunks.iter().find(|&&size| size >= prompt.len() - done);
        let size = *enough.or(sizes.chunks.last()).expect("there is a chunk of one");
        // A chunk that would leave the cache starts earlier, and reads some tokens again.
        let at = done.min(sizes.context - size);
        done = prompt.len().min(at + size);
        set_tokens(decoder, &prompt[at..done], size, at)?;
        decoder.launch(1)?;
    }
    set_tokens(decoder, &[], 1, 0)
}

/// The last token fills the chunk. Its extra rows in the cache are hidden until they are replaced.
fn set_tokens(
    decoder: &mut dyn Decoder,
    given: &[u32],
    size: usize,
    at: usize,
) -> Result<(), Error> {
    let mut tokens = Vec::from_iter(given.iter().map(|&token| i64::from(token)));
    tokens.resize(size, tokens.last().copied().unwrap_or(0));
    decoder.set("tokens", &Tensor::new(&[size], tokens).expect("the size fits"))?;
    decoder.set("given", &Tensor::scalar(given.len() as i64))?;
    decoder.set("at", &Tensor::scalar(at as i64))
}
