//! Language models.

use graphshot::{Engine, Interpreter, Model, Options, Sampling};

use crate::card::{gpu, native_arch};
use crate::support::decoder::{folder, generated, prompt, sampled};

#[test]
#[ignore = "needs a GPU"]
fn a_session_draws_the_interpreter_s_tokens() {
    let options = Options::new().targets(&[native_arch()]).context(600);
    let model = Model::load(folder(Some(5)), &options).unwrap();
    let engine = Engine::new(&model.compile().unwrap(), gpu()).unwrap();
    let (mut session, mut interpreter) =
        (engine.session().unwrap(), Interpreter::new(&model).unwrap());
    for (length, sampling) in [(1, Sampling::new()), (300, sampled(1)), (590, sampled(2))] {
        let (prompt, sampling) = (prompt(length), sampling.max_tokens(30));
        // A text that nobody finishes leaves nothing behind.
        session.generate(&prompt[..1], &sampling).unwrap().next().unwrap().unwrap();
        let mut tokens = session.generate(&prompt, &sampling).unwrap();
        let found = Vec::from_iter(tokens.by_ref().map(Result::unwrap));
        assert_eq!((found, tokens.stop().unwrap()), generated(&mut interpreter, &prompt, sampling));
    }
}
