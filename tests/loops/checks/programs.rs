//! Random numbers, and the examples that stop early.

use graphshot::{Model, Tensor};
use graphshot_ir::interpret::random_tensor;
use graphshot_ir::{DType, TensorType};

use super::{Backend, assert_near, example, parse, ways};

/// The generator as its authors give it.
fn split_mix(mut state: u64) -> impl Iterator<Item = u64> {
    std::iter::repeat_with(move || {
        state = state.wrapping_add(0x9e3779b97f4a7c15);
        let z = (state ^ (state >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d049bb133111eb);
        z ^ (z >> 31)
    })
}

pub fn random_numbers_are_the_same_everywhere(backend: &dyn Backend) {
    const COUNT: usize = 20_000;
    assert_eq!(split_mix(1234567).next(), Some(6457827717110365317));
    let graph = parse(&format!(
        "graph g(scalar seed: i64[]) -> (
           bits = random_bits(seed, 3, i64[{COUNT}]), wide = uniform(seed, 3, f64[100, 200]),
           narrow = uniform(seed, 3, f32[{COUNT}]), z = normal(seed, 4, f64[{COUNT}])) {{}}"
    ));
    let model = Model::from_graph(parse(&graph.to_string()), &backend.options()).unwrap();
    for mut call in ways(backend, &model) {
        for seed in [0i64, -77] {
            let key = split_mix(split_mix(seed as u64).next().unwrap()).nth(3).unwrap();
            let words = Vec::from_iter(split_mix(key).take(COUNT));
            let outputs = call(&[Tensor::scalar(seed)]).unwrap();
            assert_eq!(outputs[0], Tensor::vector(words.iter().map(|&word| word as i64).collect()));
            for (output, bits) in [(1, 52), (2, 23)] {
                let middle = |word: &u64| ((word >> (64 - bits)) as f64 + 0.5) / 2f64.powi(bits);
                assert_near(
                    &outputs[output].to_f64(),
                    &Vec::from_iter(words.iter().map(middle)),
                    0.0,
                );
            }
            // Each within four standard errors.
            let z = outputs[3].to_f64();
            for (power, moment, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (4, 3.0, 96.0)] {
                let mean = z.iter().map(|z| z.powi(power)).sum::<f64>() / COUNT as f64;
                assert_near(&[mean], &[moment], 4.0 * (variance / COUNT as f64).sqrt());
            }
        }
    }
}

pub fn monte_carlo_stops_at_its_standard_error(backend: &dyn Backend) {
    const GOAL: f64 = 5e-4;
    // The price as an integral, by the midpoint rule.
    let payoff = |z: f64| ((0.2 * z - 0.02).exp() - 1.05).max(0.0) * (-z * z / 2.0).exp();
    let heights = (0..100_000).map(|step| payoff((step as f64 + 0.5) * 1e-4));
    let exact = heights.sum::<f64>() * 1e-4 / std::f64::consts::TAU.sqrt();

    let model = Model::load(example("monte_carlo.gsir"), &backend.options()).unwrap();
    let results = ways(backend, &model).map(|mut call| {
        [1i64, 2].map(|seed| {
            let outputs =
                call(&[Tensor::scalar(seed), Tensor::scalar(0.2), Tensor::scalar(GOAL)]).unwrap();
            let [price, error, samples] = [0, 1, 2].map(|output| outputs[output].to_f64()[0]);
            assert_near(&[price], &[exact], 4.0 * GOAL);
            assert!(error <= GOAL && error > 0.85 * GOAL, "{error} after {samples}");
            [price, samples]
        })
    });
    assert_ne!(results[0][0], results[0][1]);
    results
        .iter()
        .for_each(|each| assert_near(each.as_flattened(), results[0].as_flattened(), 1e-14));
}

pub fn a_network_exits_early_only_when_confident(backend: &dyn Backend) {
    let dense = |x: &[f64], width: usize, seed| {
        let weights =
            random_tensor(&TensorType::new(DType::F32, [32, width]), seed).unwrap().to_f64();
        Vec::from_iter(
            (0..width)
                .map(|to| (0..32).map(|from| x[from] * weights[from * width + to] / 4.0).sum()),
        )
    };
    let hidden =
        |x: &[f64], seed| Vec::from_iter(dense(x, 32, seed).iter().map(|y: &f64| y.max(0.0)));
    let scores = |x: &[f64], seed| {
        let weights = Vec::from_iter(dense(x, 10, seed).iter().map(|y| y.exp()));
        Vec::from_iter(weights.iter().map(|weight| weight / weights.iter().sum::<f64>()))
    };
    let x = random_tensor(&TensorType::new(DType::F32, [1, 32]), 8).unwrap();
    let shallow = hidden(&x.to_f64(), 1);
    let (early, late) = (scores(&shallow, 2), scores(&hidden(&hidden(&shallow, 3), 4), 5));
    let best = early.iter().copied().fold(0.0, f64::max) as f32;

    for mut call in
        ways(backend, &Model::load(example("early_exit.gsir"), &backend.options()).unwrap())
    {
        for (confidence, expected, layers) in
            [(best - 0.01, &early, 1.0), (best + 0.01, &late, 3.0)]
        {
            let outputs = call(&[x.clone(), Tensor::scalar(confidence)]).unwrap();
            assert_near(&outputs[0].to_f64(), expected, 1e-5);
            assert_eq!(outputs[1].to_f64(), [layers]);
        }
    }
}
