//! A language model's tokens.

use graphshot_runtime::{self as runtime, Generation};

use crate::pointers::{elements, object, write_all};
use crate::session::{Session, with_locked, with_state};
use crate::status::{Status, bad_call};

/// How tokens are drawn. With zeros each is the likeliest, until the model ends its text.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sampling {
    /// The most new tokens, or 0 for no limit.
    pub max_tokens: usize,
    /// What the logits are divided by. With 0, the likeliest token is taken.
    pub temperature: f32,
    /// Keeps only so many of the likeliest tokens, or with 0 all.
    pub top_k: usize,
    /// Of those, keeps the fewest that have this share of their probability, or with 0 all.
    pub top_p: f32,
    pub seed: u64,
}

/// Why there is no token.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Stop {
    /// There is one.
    None = 0,
    /// The one before ended the model's text.
    End = 1,
    MaxTokens = 2,
    /// The context that the plan was compiled for is full.
    Context = 3,
}

/// Starts to continue a prompt, with a plan that was compiled from a language model's folder. It
/// replaces the session's state, inputs and bindings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_generate(
    session: *mut Session,
    prompt: *const u32,
    count: usize,
    sampling: *const Sampling,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_state(session, |state| {
            let &Sampling { max_tokens, temperature, top_k, top_p, seed } =
                object(sampling, "sampling")?;
            let sampling = runtime::Sampling::new()
                .max_tokens(if max_tokens == 0 { usize::MAX } else { max_tokens })
                .temperature(temperature)
                .top_k(top_k)
                .top_p(if top_p == 0.0 { 1.0 } else { top_p })
                .seed(seed);
            let prompt = elements(prompt, count, "prompt")?;
            state.generation = Some(Generation::start(&mut state.inner, prompt, &sampling)?);
            Ok(())
        })
    }
}

/// Waits for the next token. If there is none, `stop` says why. A failure, or any other call on the
/// session, ends the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_session_next_token(
    session: *mut Session,
    token: *mut u32,
    stop: *mut Stop,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        with_locked(session, |state| {
            let absent =
                || bad_call("no text is under way; call `graphshot_session_generate`".into());
            let mut generation = state.generation.take().ok_or_else(absent)?;
            let next = generation.next(&mut state.inner)?;
            let reason = match generation.stop().filter(|_| next.is_none()) {
                None => Stop::None,
                Some(runtime::Stop::End) => Stop::End,
                Some(runtime::Stop::Context) => Stop::Context,
                Some(_) => Stop::MaxTokens,
            };
            write_all(token, next.as_slice(), "token")?;
            write_all(stop, &[reason], "stop")?;
            state.generation = Some(generation);
            Ok(())
        })
    }
}
