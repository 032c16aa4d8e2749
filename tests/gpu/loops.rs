//! The checks of loops and branches, on the GPU.

#[path = "../loops/checks/mod.rs"]
mod checks;

use checks::{Backend, Call};
use graphshot::{Engine, Model, Options, SessionOptions};

use crate::card::{gpu, options};
use crate::sanitizer;

struct Gpu;

impl Backend for Gpu {
    fn options(&self) -> Options {
        options()
    }

    /// Each call is made on poisoned memory: twice, and once more as plain launches. All must give
    /// the same bits.
    fn prepare(&self, model: &Model) -> Call {
        let plan = model.compile().unwrap();
        let engine = Engine::new(&plan, gpu()).unwrap();
        let ways = [sanitizer::session_options(&plan), SessionOptions::new().plain_launches()];
        let mut sessions = ways.map(|options| engine.session_with(&options).unwrap());
        Box::new(move |inputs| {
            let [first, second, plain] = [0, 0, 1].map(|way| {
                sessions[way].poison().unwrap();
                sessions[way].call(inputs).map_err(|error| error.to_string())
            });
            assert_eq!(first, second, "two replays differ");
            assert_eq!(first, plain, "plain launches differ");
            first
        })
    }
}

checks::tests!(Gpu, #[ignore = "needs a GPU"]);

#[test]
#[ignore = "needs a GPU"]
fn a_session_can_refuse_inputs_that_are_not_finite() {
    let graph = checks::parse("graph g(x: f32[2]) -> (x) { while sum(x) < 10 { x = x + 1 } }");
    let plan = Model::from_graph(graph, &Gpu.options()).unwrap().compile().unwrap();
    let engine = Engine::new(&plan, gpu()).unwrap();
    let mut session =
        engine.session_with(&sanitizer::session_options(&plan).check_finite()).unwrap();
    session.set_input("x", &[2f32, 3.0]).unwrap();
    let refusal = session.set_input("x", &[1.0, f32::NAN]).unwrap_err().to_string();
    assert_eq!(refusal, "element 1 of the input `x` is not finite");
    session.run().unwrap();
    assert_eq!(session.output::<f32>("x").unwrap(), [5.0, 6.0]);
}
