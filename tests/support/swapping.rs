//! Refits an engine while its sessions run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use graphshot::{Engine, Tensor};

use super::weights::{Named, borrowed};

/// Swaps between two sets of weights. Each replay must give the results of one of them.
pub fn assert_replays_see_one_set(
    engine: &Engine,
    sets: &[Named; 2],
    inputs: &[Tensor],
    swaps: usize,
) {
    let mut earlier = engine.session().unwrap();
    let expected = sets.each_ref().map(|weights| {
        engine.refit(&borrowed(weights)).unwrap();
        earlier.call(inputs).unwrap()
    });
    assert!(expected[0].iter().zip(&expected[1]).all(|(a, b)| a != b));
    let is_done = AtomicBool::new(false);
    let replay = || {
        let mut session = engine.session().unwrap();
        while !is_done.load(Ordering::Relaxed) {
            assert!(expected.contains(&session.call(inputs).unwrap()), "a replay saw some of each");
        }
    };
    thread::scope(|scope| {
        (0..2).for_each(|_| _ = scope.spawn(replay));
        let swapped = (0..swaps).try_for_each(|turn| engine.refit(&borrowed(&sets[turn % 2])));
        is_done.store(true, Ordering::Relaxed);
        swapped.unwrap();
    });
}
