//! New weights, in a plan and in an engine that is running.

use graphshot::{Engine, Plan, Precision, Tensor};
use graphshot_ir::interpret::random_tensor;

use crate::card::{gpu, options};
use crate::support::swapping::assert_replays_see_one_set;
use crate::support::weights::{borrowed, network, network_weights};

fn compiled(seed: u64, precision: Precision) -> Plan {
    let options = options().precision(precision).refittable(true);
    network(&network_weights(seed), &options).compile().unwrap()
}

fn inputs(plan: &Plan) -> [Tensor; 1] {
    [random_tensor(&plan.variants()[0].inputs[0].ty, 1).unwrap()]
}

#[test]
#[ignore = "needs a GPU"]
fn a_refit_gives_the_bits_of_a_fresh_compile() {
    for precision in [Precision::F32, Precision::TF32, Precision::F16, Precision::BF16] {
        let (old, weights) = (compiled(0, precision), network_weights(1));
        let call = |engine: &Engine| engine.session().unwrap().call(&inputs(&old)).unwrap();
        let expected = call(&Engine::new(&compiled(1, precision), gpu()).unwrap());
        let saved = old.refit(&borrowed(&weights)).unwrap();
        assert_eq!(call(&Engine::new(&saved, gpu()).unwrap()), expected, "{precision}");

        let running = Engine::new(&old, gpu()).unwrap();
        assert_ne!(call(&running), expected);
        running.refit(&borrowed(&weights)).unwrap();
        assert_eq!(call(&running), expected, "{precision}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_replay_sees_all_of_the_old_weights_or_all_of_the_new() {
    let plan = compiled(0, Precision::F16);
    let engine = Engine::new(&plan, gpu()).unwrap();
    assert_replays_see_one_set(&engine, &[1, 2].map(network_weights), &inputs(&plan), 500);
}
