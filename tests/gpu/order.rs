//! Ops that compare a computed key with itself. The CUDA compiler may fuse a product and a sum into
//! one rounding, which the host's kernels never do, and it must not do so for one use alone.

use graphshot::{Engine, Tensor};

use crate::runtime::{compile, gpu, options, random_inputs};

const KEYS: [&str; 4] = [
    "a * b + c * a",
    "a * b - c * sum(b, AXIS) * 0.3",
    "gelu(a) * 1.7 + b * c",
    "(a * 0.3 + b) * (a * 0.3 + c) + a * 0.3",
];

#[test]
#[ignore = "needs a GPU"]
fn a_computed_key_is_the_same_wherever_it_is_used() {
    let shapes = [([300, 5], 1), ([70, 257], 1), ([3, 9001], 1), ([33, 200], 0), ([2000, 6], 0)];
    for (key, (shape, axis)) in KEYS.into_iter().flat_map(|key| shapes.map(|shape| (key, shape))) {
        // The sort has a key of its own, so that its storing one does not help the others.
        let source = format!(
            "graph g(a: f32{shape:?}, b: f32{shape:?}, c: f32{shape:?}) -> (best, ties, order) {{
               key = {key}
               best = argmax(key, AXIS)
               ties = sum(cast(key == reduce_max(key, AXIS), i64), AXIS)
               order = sum(argsort(a * c - b * 0.7, AXIS), AXIS)
             }}"
        );
        let source = source.replace("AXIS", &axis.to_string());
        let plan = compile(&source, &options());
        let mut session = Engine::new(&plan, gpu()).unwrap().session().unwrap();
        session.poison().unwrap();
        let outputs = session.call(&random_inputs(&plan, 1)).unwrap();
        let all = |output: &Tensor, holds: &dyn Fn(i64) -> bool| {
            assert!(output.values::<i64>().unwrap().iter().all(|&own| holds(own)), "{source}");
        };
        let extent = shape[axis];
        all(&outputs[0], &|best| (0..extent).contains(&best));
        all(&outputs[1], &|ties| ties >= 1);
        all(&outputs[2], &|total| total == extent * (extent - 1) / 2);
    }
}
