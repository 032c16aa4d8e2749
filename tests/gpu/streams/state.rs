//! State that stays on the GPU, and scalars that go by value.

use std::time::Duration;

use graphshot::{Model, Pipeline, Precision, f16};
use graphshot_ir::interpret::{self, random_tensor};
use graphshot_ir::{Bindings, text};

use super::*;
use crate::runtime::command;
use crate::support::onnx_cases;

fn count(session: &Session) -> f64 {
    session.state("s").unwrap().to_f64()[0]
}

#[test]
#[ignore = "needs a GPU"]
fn only_a_launch_advances_the_state() {
    let engine = engine("graph count(state s: f32[1]) -> (s = s + 1, old = s) {}", &options());
    for options in [SessionOptions::new(), SessionOptions::new().plain_launches()] {
        let mut session = engine.session_with(&options).unwrap();
        session.warm_up().unwrap();
        session.time_replays(5).unwrap();
        session.with_stopwatch(|watch| watch.prefix(1, 2, true).and(watch.cold_replay())).unwrap();
        session.run().unwrap();
        assert_eq!((count(&session), session.output::<f32>("old").unwrap()), (1.0, &[0.0][..]));

        session.set_state("s", &Tensor::vector(vec![10f32])).unwrap();
        (0..100).for_each(|_| session.launch().unwrap());
        session.warm_up().unwrap();
        assert_eq!((count(&session), count(&engine.session().unwrap())), (110.0, 0.0));

        assert_refused(session.set_state("s", &Tensor::scalar(0f32)), "is f32[1]");
        assert_refused(session.set_input("s", &[0f32]), "`set_state`");
        assert_refused(session.state("old"), "no state `old`");
        session.launch().unwrap();
        session.reset_state().unwrap();
        session.run().unwrap();
        assert_eq!(count(&session), 1.0);
    }
    assert_refused(Pipeline::new(&engine, 3), "has state");
}

#[test]
#[ignore = "needs a GPU"]
fn sessions_update_a_bound_state_in_the_callers_tensor() {
    let source =
        "graph add(x: f32[1], state s: f32[1], state t: f32[1]) -> (s = s + x, t = t - x) {}";
    let engine = engine(source, &options());
    let holding = |x: f32| DeviceTensor::from_host(&gpu(), &Tensor::vector(vec![x])).unwrap();
    for options in [SessionOptions::new(), SessionOptions::new().plain_launches()] {
        let [mut first, mut second] = [(); 2].map(|()| engine.session_with(&options).unwrap());
        let (shared, other) = (holding(10.0), holding(20.0));
        for session in [&mut first, &mut second] {
            session.set_input("x", &[1f32]).unwrap();
            session.launch().unwrap();
            session.bind_state("s", &shared).unwrap();
            session.warm_up().unwrap();
            session.run().unwrap();
        }
        first.bind_state("s", &other).unwrap();
        first.run().unwrap();
        assert_eq!([&shared, &other].map(|x| x.to_host().unwrap().to_f64()[0]), [12.0, 21.0]);
        assert_eq!((count(&first), count(&second)), (21.0, 12.0));

        let scalar = DeviceTensor::from_host(&gpu(), &Tensor::scalar(0f32)).unwrap();
        assert_refused(first.bind_state("s", &scalar), "is f32[1]");
        first.bind_state("t", &other).unwrap();
        assert_refused(first.run(), "memory that `t` uses too");
        second.bind_input("x", &shared).unwrap();
        assert_refused(second.run(), "memory that `x` uses too");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn tuning_bears_a_state_that_changes_the_outputs_and_fills_its_cache() {
    let source = "graph log(x: f16[128, 128], state s: i64[1, 1], state rows: f16[4, 128])
      -> (y, s = s + 1, rows = scatter(rows, broadcast(s, [1, 128]), slice(y, [1, 128]), axis = 0)) {
      y = matmul(x, random(f16[128, 128], seed = 1, scale = 0.1)) + cast(s, f16)
    }";
    let graph = text::parse(source, "log.gsir".as_ref(), &Bindings::default()).unwrap();
    let mut model = Model::from_graph(graph, &options()).unwrap();
    model.tune(&gpu(), Duration::from_secs(2)).unwrap();
    let mut session = Engine::new(&model.compile().unwrap(), gpu()).unwrap().session().unwrap();
    session.set_input("x", &[f16::ONE; 128 * 128]).unwrap();
    session.time_replays(100).unwrap();
    session.run().unwrap();
    assert_eq!(count(&session), 1.0);
}

/// Its numbers are small integers, so every product is exact in any precision.
const CACHING: &str = "graph step(rows: f16[T, 64], scalar at: i64[], state cache: f16[256, 64])
    -> (scores, cache = next) {
  new    = clip(round(rows), -2, 2)
  next   = scatter(cache, broadcast(reshape(at + iota(T), [T, 1]), [T, 64]), new, axis = 0)
  scores = matmul(new, transpose(next))
}";

#[test]
#[ignore = "needs a GPU"]
fn a_family_fills_one_cache_at_positions_given_by_value() {
    let options = options().dim("T", &[1, 64]).precision(Precision::F16);
    let mut session = engine(CACHING, &options).session().unwrap();
    let (mut cache, mut at) = (Tensor::new(&[256, 64], vec![f16::ZERO; 256 * 64]).unwrap(), 0);
    for count in [64, 1, 1, 64, 1, 1] {
        let bindings = Bindings { dims: [("T".into(), count)].into(), ..Bindings::default() };
        let graph = text::parse(CACHING, "step.gsir".as_ref(), &bindings).unwrap();
        let rows = random_tensor(&TensorType::new(DType::F16, [count, 64]), at as u64).unwrap();
        session.set_tensor("rows", &rows).unwrap();
        session.set_input("at", &[at]).unwrap();
        session.poison().unwrap();
        session.run().unwrap();

        let expected = interpret::run(&graph, &[rows, Tensor::scalar(at), cache]).unwrap();
        assert_eq!(session.output_tensor("scores").unwrap().to_f64(), expected[0].to_f64());
        assert_eq!(session.state("cache").unwrap().to_f64(), expected[1].to_f64());
        (cache, at) = (expected[1].clone(), at + count as i64);
    }
    session.set_input("at", &[256i64]).unwrap();
    assert_eq!(session.run().unwrap_err().kind(), ErrorKind::BadData);
    assert_eq!(session.state("cache").unwrap().to_f64(), cache.to_f64());
}

#[test]
#[ignore = "needs a GPU"]
fn each_launch_keeps_the_scalars_that_it_was_given() {
    let source =
        "graph total(scalar n: i32[], scalar by: f16[1], scalar wanted: bool[], state s: f32[1])
      -> (s = s + select(wanted, cast(n, f32) * cast(by, f32), 0)) {}";
    let engine = engine(source, &options());
    for options in [SessionOptions::new(), SessionOptions::new().plain_launches()] {
        let mut session = engine.session_with(&options).unwrap();
        session.set_input("by", &[f16::from_f32(0.5)]).unwrap();
        for n in 0..1000 {
            session.set_input("n", &[-n]).unwrap();
            session.set_input("wanted", &[n % 2 == 1]).unwrap();
            session.launch().unwrap();
        }
        assert_eq!(count(&session), -125_000.0);
        assert_refused(session.input_mut::<i32>("n", &[]), "`set_input`");
    }
    assert_refused(engine.session_with(&SessionOptions::new().copy_in_graph("n")), "a scalar");
}

#[test]
#[ignore = "needs a GPU"]
fn an_onnx_input_and_output_are_paired_as_a_state() {
    let model = onnx_cases::folder().join("cache_step/model.onnx");
    let by_option = Model::load(&model, &options().state("past", "present")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("step.shot");
    command(0, &format!("compile {} --state past=present -o {}", model.display(), path.display()));

    for plan in [by_option.compile().unwrap(), Plan::load(&path).unwrap()] {
        assert_eq!(Vec::from_iter(plan.outputs().map(|(name, _)| name)), ["total"]);
        let mut session = Engine::new(&plan, gpu()).unwrap().session().unwrap();
        let steps = [
            (2, [1f32, 2.0], [1f32, 2.0]),
            (0, [3.0, 4.0], [4.0, 6.0]),
            (-1i64, [5.0, 7.0], [8.0, 11.0]),
        ];
        for (at, row, total) in steps {
            session.set_input("at", &[at]).unwrap();
            session.set_input("row", &row).unwrap();
            session.poison().unwrap();
            session.run().unwrap();
            assert_eq!(session.output::<f32>("total").unwrap(), total);
        }
        assert_eq!(session.state("past").unwrap().to_f64(), [3.0, 4.0, 0.0, 0.0, 5.0, 7.0]);
        assert_refused(session.set_input("past", &[0f32; 6]), "`set_state`");
    }
}
