//! Values that could be taken for each other, and branches that run side by side.

use graphshot_ir::interpret::{self, random_tensor};
use graphshot_ir::{Bindings, text};

use super::*;

#[test]
#[ignore = "needs a GPU"]
fn outputs_that_are_an_input_a_constant_or_each_other_are_all_filled() {
    let source = "graph same(x: f32[2])
      -> (x, fixed = constant(f32[2], [7, 8]), a = relu(x), b = relu(x)) {}";
    let mut session = engine(source, &options()).session().unwrap();
    session.poison().unwrap();
    let outputs = session.call(&[Tensor::vector(vec![-1f32, 2.0])]).unwrap();
    let outputs = Vec::from_iter(outputs.iter().map(Tensor::to_f64));
    assert_eq!(outputs, [[-1.0, 2.0], [7.0, 8.0], [0.0, 2.0], [0.0, 2.0]]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_later_run_leaves_an_earlier_result_alone() {
    let mut session = affine().session().unwrap();
    let results = [1f32, 2.0].map(|value| {
        session.set_input("x", &[value; 2]).unwrap();
        session.run().unwrap();
        session.output_tensor("y").unwrap()
    });
    assert_eq!(results.map(|y| y.to_f64()), [[3.0; 2], [5.0; 2]]);
}

#[test]
#[ignore = "needs a GPU"]
fn an_output_over_an_input_that_is_read_shifted_is_refused() {
    let source = "graph shift(x: f32[8]) -> (y = pad(slice(x, [7]), 0, before = [1])) {}";
    let mut session = engine(source, &options()).session().unwrap();
    let whole = on_gpu(&[1.0; 12]);
    // SAFETY: `whole` outlives every launch.
    let part =
        |skip: u64| unsafe { DeviceTensor::from_raw(&gpu(), whole.address() + skip, vector(8)) };
    for (input, output) in [(0, 0), (0, 16), (16, 0)] {
        session.bind_input("x", &part(input).unwrap()).unwrap();
        session.bind_output("y", &part(output).unwrap()).unwrap();
        assert_refused(session.run(), "`x` uses too");
    }
    assert_eq!(on_host(&whole), [1.0; 12]);
}

/// Runs a program on integers, with changing inputs, and compares it with the interpreter.
fn check_exactly(source: &str, options: &graphshot::Options) -> Plan {
    let graph = text::parse(source, "test.gsir".as_ref(), &Bindings::default()).unwrap();
    let plan = crate::runtime::compile(source, options);
    let mut session = Engine::new(&plan, gpu()).unwrap().session().unwrap();
    for seed in 0..5 {
        let inputs = [random_tensor(graph.ty(graph.inputs()[0].value), seed).unwrap()];
        session.poison().unwrap();
        assert!(session.call(&inputs).unwrap() == interpret::run(&graph, &inputs).unwrap());
    }
    plan
}

#[test]
#[ignore = "needs a GPU"]
fn long_branches_share_memory_only_when_they_take_turns() {
    let source = "fn slow(x) -> (y) {
      y = sum(cumsum(cumsum(x, axis = 0), axis = 0), axes = [0])
    }
    graph branches(x: i64[2048, 32]) -> (left = slow(x + 1), right = slow(x * 3)) {}";
    let [apart, in_turn] = [false, true].map(|small| {
        let plan = check_exactly(source, &options().small_arena(small));
        let variant = &plan.variants()[0];
        let roots = variant.graph.nodes.iter().filter(|node| node.after.is_empty()).count();
        (roots, variant.arena_bytes)
    });
    assert!((apart.0, in_turn.0) == (2, 1) && in_turn.1 < apart.1, "{apart:?}, {in_turn:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_reader_of_a_concatenation_waits_for_its_slow_part() {
    for parts in ["slow, fast", "fast, slow"] {
        let source = format!(
            "graph joined(x: i64[4096, 8]) -> (y) {{
               slow = cumsum(x, axis = 0)
               fast = cumsum(x, axis = 1)
               y    = sum(concat({parts}, axis = 1), axes = [1])
             }}"
        );
        check_exactly(&source, &options());
    }
}
