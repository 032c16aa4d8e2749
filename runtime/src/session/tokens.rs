//! A session as a language model.

use std::fmt;

use graphshot_ir::Tensor;

use super::Session;
use crate::format::Port;
use crate::generation::{Decoder, Generation};
use crate::{Error, ErrorKind, Sampling, Stop};

/// The ids of a language model's new tokens, as the GPU draws them.
pub struct Tokens<'a> {
    session: &'a mut Session,
    generation: Generation,
}

impl Session {
    /// Continues a prompt, with a plan that was compiled from a language model's folder. It replaces
    /// the session's state, inputs and bindings.
    pub fn generate(&mut self, prompt: &[u32], sampling: &Sampling) -> Result<Tokens<'_>, Error> {
        Ok(Tokens { generation: Generation::start(self, prompt, sampling)?, session: self })
    }
}

impl Tokens<'_> {
    /// Why there are no more, once the last has been taken.
    pub fn stop(&self) -> Option<Stop> {
        self.generation.stop()
    }
}

impl Iterator for Tokens<'_> {
    type Item = Result<u32, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.generation.next(self.session).transpose()
    }
}

impl fmt::Debug for Tokens<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").field("stop", &self.stop()).finish_non_exhaustive()
    }
}

impl Decoder for Session {
    fn ports(&self) -> Vec<Port> {
        let all = self.engine.family().flat_map(|own| [&own.inputs, &own.outputs, &own.states]);
        all.flatten().cloned().collect()
    }

    fn runs_ahead(&self) -> bool {
        true
    }

    fn reset(&mut self) -> Result<(), Error> {
        // Bad data is that of steps whose tokens nobody took.
        self.wait().or_else(|e| if e.kind() == ErrorKind::BadData { Ok(()) } else { Err(e) })?;
        self.forget_ports();
        self.reset_state()
    }

    fn set(&mut self, input: &str, tensor: &Tensor) -> Result<(), Error> {
        self.set_tensor(input, tensor)
    }

    /// Only the last replay's outputs come to the host.
    fn launch(&mut self, replays: usize) -> Result<(), Error> {
        (0..replays).try_for_each(|_| self.start(None).map(drop))
    }

    fn finish(&mut self) -> Result<Vec<i64>, Error> {
        self.wait()?;
        Ok(self.output("recent")?.to_vec())
    }
}
