//! Seeded sweeps of the kernels that hold several layers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use graphshot::{Arch, Plan};

use crate::card::{native_arch, portable_arch};
use crate::exact::{check_all, has_tensor_cores};
use crate::support::exact::Case;
use crate::support::layers::chain;
use crate::support::rng::Rng;

fn cases(
    count: u64,
    program: impl Fn(&mut Rng) -> String,
    archs: &[Arch],
    roundings: f64,
) -> Vec<Case> {
    let case = |seed: u64| {
        let arch = archs[seed as usize % archs.len()];
        Case::rounded(seed, program(&mut Rng::new(seed)), arch, roundings)
    };
    (0..count).map(case).filter(has_tensor_cores).collect()
}

fn labels(plan: &Plan) -> Vec<&str> {
    plan.variants()[0].graph.nodes.iter().map(|node| &*node.label).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn chains_of_windows() {
    let fused = AtomicUsize::new(0);
    let count = |plan: &Plan| {
        fused.fetch_add(labels(plan).iter().any(|label| label.contains(", ")).into(), Relaxed);
        Ok(())
    };
    let program = |rng: &mut Rng| {
        let side = rng.pick(&[14, 40, 200]);
        chain(rng, side)
    };
    let cases = cases(90, program, &[native_arch(), native_arch(), portable_arch()], 0.0);
    check_all(&cases, count);
    // The others have too many weights for shared memory.
    assert!(10 * fused.into_inner() >= 9 * cases.len());
}
