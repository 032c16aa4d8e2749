//! The checks of loops and branches, on the GPU.

#[path = "../loops/checks/mod.rs"]
mod checks;

use checks::{Backend, Call};
use graphshot::{Device, Engine, Model, Options, SessionOptions};

struct Gpu;

impl Backend for Gpu {
    fn options(&self) -> Options {
        Options::new().targets(&[crate::exact::native_arch()])
    }

    /// Each call is made twice, on poisoned memory, and must give the same bits.
    fn prepare(&self, model: &Model) -> Call {
        let engine = Engine::new(&model.compile().unwrap(), Device::new(0).unwrap()).unwrap();
        let mut session = engine.session().unwrap();
        Box::new(move |inputs| {
            let [first, second] = [(); 2].map(|()| {
                session.poison().unwrap();
                session.call(inputs).map_err(|error| error.to_string())
            });
            assert_eq!(first, second, "two replays differ");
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
    let engine = Engine::new(&plan, Device::new(0).unwrap()).unwrap();
    let mut session = engine.session_with(&SessionOptions::new().check_finite()).unwrap();
    session.set_input("x", &[2f32, 3.0]).unwrap();
    let refusal = session.set_input("x", &[1.0, f32::NAN]).unwrap_err().to_string();
    assert_eq!(refusal, "element 1 of the input `x` is not finite");
    session.run().unwrap();
    assert_eq!(session.output::<f32>("x").unwrap(), [5.0, 6.0]);
}
