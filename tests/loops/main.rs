//! Loops, branches and the programs that are built on them, with their kernels run on the host.

mod checks;
mod counted;
mod structure;
#[path = "../support/mod.rs"]
mod support;

use checks::{Backend, Call};
use graphshot::{Model, Options};

struct Host;

impl Backend for Host {
    fn options(&self) -> Options {
        Options::new().targets(&["sm_80".parse().unwrap()])
    }

    fn prepare(&self, model: &Model) -> Call {
        let program = model.generate().unwrap();
        Box::new(move |inputs| {
            support::host::run_on_host(&program, inputs).map_err(|e| e.to_string())
        })
    }
}

checks::tests!(Host);
