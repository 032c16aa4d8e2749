//! Ops that compare a computed key with itself. The CUDA compiler may fuse a product and a sum into
//! one rounding, which the host's kernels never do, and it must not do so for one use alone.

use graphshot::{Engine, Tensor};

use crate::card::{gpu, options};
use crate::runtime::{compile, random_inputs};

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
               order = argsort(a * c - b * 0.7, AXIS)
             }}"
        );
        let source = source.replace("AXIS", &axis.to_string());
        let plan = compile(&source, &options());
        let mut session = Engine::new(&plan, gpu()).unwrap().session().unwrap();
        session.poison().unwrap();
        let inputs = [1, 2, 3].map(|seed| random_inputs(&plan, seed).remove(0));
        let outputs = session.call(&inputs).unwrap();
        let all = |output: &Tensor, holds: &dyn Fn(i64) -> bool| {
            assert!(
                output.values::<i64>().unwrap().iter().all(|&number| holds(number)),
                "{source}"
            );
        };
        let extent = shape[axis] as i64;
        all(&outputs[0], &|best| (0..extent).contains(&best));
        all(&outputs[1], &|ties| ties >= 1);
        check_sorted(&outputs[2], &inputs, axis).unwrap_or_else(|why| panic!("{why}\n{source}"));
    }
}

/// Each line of `order` must hold every position once, with the keys rising but for rounding.
fn check_sorted(order: &Tensor, inputs: &[Tensor; 3], axis: usize) -> Result<(), String> {
    let lines = |tensor: &Tensor| tensor.transposed(&[1 - axis, axis]).to_f64();
    let ([a, b, c], extent) = (inputs.each_ref().map(lines), order.shape()[axis]);
    for (line, positions) in lines(order).chunks(extent).enumerate() {
        let mut sorted = positions.to_vec();
        sorted.sort_by(f64::total_cmp);
        if !sorted.into_iter().eq((0..extent).map(|position| position as f64)) {
            return Err(format!("line {line} does not hold each position once"));
        }
        // The least and the greatest that the key can come to in f32.
        let range = |position: f64| {
            let at = line * extent + position as usize;
            let (left, right) = (a[at] * c[at], b[at] * 0.7);
            let rounding = 2.0 * f64::from(f32::EPSILON) * (left.abs() + right.abs());
            (left - right - rounding, left - right + rounding)
        };
        if let Some(rank) =
            positions.windows(2).position(|pair| range(pair[0]).0 > range(pair[1]).1)
        {
            return Err(format!("the keys of line {line} fall after rank {rank}"));
        }
    }
    Ok(())
}

#[test]
fn the_check_of_a_sort_refuses_repeats_and_disorder() {
    let column = |values: [f32; 4]| Tensor::new(&[4, 1], values.into()).unwrap();
    let inputs = [[3.0, 1.0, 2.0, 4.0], [0.0; 4], [1.0; 4]].map(column);
    let orders = [[1.0, 2.0, 0.0, 3.0], [1.0, 1.0, 1.0, 3.0], [2.0, 1.0, 0.0, 3.0]];
    let verdicts = orders.map(|order| check_sorted(&column(order), &inputs, 0).is_ok());
    assert_eq!(verdicts, [true, false, false]);
}
