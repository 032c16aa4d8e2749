//! Overlapping the uploads, kernels and downloads of successive frames.

use crate::{Engine, Error, Session};

/// Sessions that take frames in turn, each on its own stream. Frames come out in the order in which
/// they went in.
///
/// ```no_run
/// # fn play(engine: &graphshot_runtime::Engine, frames: &[Vec<f32>]) -> Result<(), graphshot_runtime::Error> {
/// let mut pipeline = graphshot_runtime::Pipeline::new(engine, 3)?;
/// let mut frames = frames.iter();
/// loop {
///     while !pipeline.is_full() && let Some(frame) = frames.next() {
///         pipeline.submit(|session| session.set_input("image", frame))?;
///     }
///     let Some(done) = pipeline.receive()? else { break };
///     println!("{}", done.output::<f32>("logits")?[0]);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Pipeline {
    sessions: Vec<Session>,
    oldest: usize,
    in_flight: usize,
}

impl Pipeline {
    /// `depth` frames can be under way at once. Three keep both transfers and the kernels busy.
    pub fn new(engine: &Engine, depth: usize) -> Result<Self, Error> {
        if depth == 0 {
            return Err(Error::bad_call("a pipeline's depth must be at least 1"));
        }
        if depth > 1 && !engine.member(0).states.is_empty() {
            return Err(Error::bad_call(
                "the plan has state, so each frame needs the one before it; use one session",
            ));
        }
        let sessions = (0..depth).map(|_| engine.session()).collect::<Result<_, _>>()?;
        Ok(Self { sessions, oldest: 0, in_flight: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.in_flight == self.sessions.len()
    }

    /// Starts a frame, once `fill` has set every one of its inputs, and bound any outputs that it
    /// wants on the GPU. If that fails, no frame is added.
    pub fn submit(
        &mut self,
        fill: impl FnOnce(&mut Session) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.is_full() {
            return Err(Error::bad_call("the pipeline is full; `receive` a frame first"));
        }
        let turn = (self.oldest + self.in_flight) % self.sessions.len();
        let session = &mut self.sessions[turn];
        // What this session holds is from some frames ago, which nobody would expect.
        session.forget_ports();
        fill(session)?;
        session.launch()?;
        self.in_flight += 1;
        Ok(())
    }

    /// Waits for the oldest frame, if there is one, and lends the session that holds its outputs.
    /// An error is that frame's alone.
    pub fn receive(&mut self) -> Result<Option<&Session>, Error> {
        if self.in_flight == 0 {
            return Ok(None);
        }
        let turn = self.oldest;
        (self.oldest, self.in_flight) = ((turn + 1) % self.sessions.len(), self.in_flight - 1);
        self.sessions[turn].wait()?;
        Ok(Some(&self.sessions[turn]))
    }
}
