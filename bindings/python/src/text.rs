//! A language model's text, piece by piece.

use graphshot::{Chat, Pieces, Wishes};
use graphshot_runtime::Generation;
use pyo3::prelude::*;

use crate::compile::Source;
use crate::error::from_runtime;
use crate::runner::Runner;

#[pyclass(frozen, name = "Chat", module = "graphshot._native")]
pub struct SharedChat(Chat);

/// The sampling options of `Session.generate`, as a dictionary.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Choices {
    max_tokens: Option<usize>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    seed: u64,
}

#[pyclass(module = "graphshot._native")]
pub struct Text {
    runner: Py<Runner>,
    /// The runner's turn in which it began.
    turn: u64,
    generation: Generation,
    pieces: Pieces,
}

#[pymethods]
impl SharedChat {
    #[new]
    fn new(py: Python<'_>, source: Source) -> PyResult<Self> {
        let attachments = match &source {
            Source::Model(model) => model.0.attachments(),
            Source::Plan(plan) => plan.0.attachments(),
        };
        py.detach(|| Chat::new(attachments)).map(Self).map_err(from_runtime)
    }

    fn generate(
        &self,
        py: Python<'_>,
        runner: Py<Runner>,
        prompt: &str,
        raw: bool,
        choices: Choices,
    ) -> PyResult<Text> {
        let Choices { max_tokens, temperature, top_k, top_p, seed } = choices;
        let start = || {
            let sampling =
                self.0.sampling(Wishes { max_tokens, temperature, top_k, top_p, seed })?;
            let prompt = self.0.prompt(prompt, raw)?;
            let turn = runner.get().take_turn();
            let generation = runner
                .get()
                .decode(turn, |own| Generation::start(own, &prompt.tokens, &sampling))?;
            Ok(Text { runner, turn, generation, pieces: prompt.text })
        };
        py.detach(start).map_err(from_runtime)
    }
}

#[pymethods]
impl Text {
    fn __iter__(text: PyRef<'_, Self>) -> PyRef<'_, Self> {
        text
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<String>> {
        let Self { runner, turn, generation, pieces } = self;
        let next = || {
            while let Some(token) =
                runner.get().decode(*turn, |decoder| generation.next(decoder))?
            {
                let piece = pieces.add(token);
                if !piece.is_empty() {
                    return Ok(Some(piece));
                }
            }
            Ok(None)
        };
        py.detach(next).map_err(from_runtime)
    }

    fn has_filled_context(&self) -> bool {
        self.generation.stop() == Some(graphshot::Stop::Context)
    }
}
