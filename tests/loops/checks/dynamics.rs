//! The examples that control and that estimate, against the same methods written out in f64.

use std::array::from_fn;
use std::f64::consts::{PI, TAU};

use graphshot::{Model, Tensor};
use graphshot_ir::interpret;

use super::{Backend, assert_near, example, parse, ways};
use crate::support::rng::Rng;

fn tensor(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::new(shape, values.iter().map(|&x| x as f32).collect()).unwrap()
}

/// From the Lagrangian's mass matrix, by Cramer's rule.
fn advance([x, v, angle, rate]: [f64; 4], force: f64) -> [f64; 4] {
    let (dt, pole, half) = (0.04, 0.1, 0.5);
    let (mass, coupling, inertia) =
        (1.0 + pole, pole * half * angle.cos(), pole * half * half * 4.0 / 3.0);
    let (push, torque) =
        (force + pole * half * rate * rate * angle.sin(), pole * 9.81 * half * angle.sin());
    let determinant = mass * inertia - coupling * coupling;
    let v = v + dt * (push * inertia - coupling * torque) / determinant;
    let rate = rate + dt * (mass * torque - coupling * push) / determinant;
    [x + dt * v, v, angle + dt * rate, rate]
}

const HORIZON: usize = 25;
const ROLLOUTS: usize = 256;

fn improved_plan(now: [f64; 4], plan: [f64; HORIZON], seed: i64, step: usize) -> [f64; HORIZON] {
    let draw =
        format!("graph g() -> (y = normal({seed}, {step}, f32[{HORIZON}, {ROLLOUTS}])) {{}}");
    let noise = interpret::run(&parse(&draw), &[]).unwrap()[0].to_f64();
    let (mut sums, mut total) = ([0.0; HORIZON], 0.0);
    for rollout in 0..ROLLOUTS {
        let forces: [f64; HORIZON] =
            from_fn(|t| (plan[t] + 4.0 * noise[t * ROLLOUTS + rollout]).clamp(-15.0, 15.0));
        let (mut state, mut cost) = (now, 0.0);
        for force in forces {
            state = advance(state, force);
            let [x, v, angle, rate] = state;
            cost += 2.0 * x * x + 20.0 * (1.0 - angle.cos()) + 0.2 * v * v + 0.1 * rate * rate;
        }
        let weight = (-cost / 5.0).exp();
        sums = from_fn(|t| sums[t] + weight * forces[t]);
        total += weight;
    }
    sums.map(|sum| sum / total)
}

pub fn a_controller_swings_up_a_cart_pole(backend: &dyn Backend) {
    const SEED: i64 = 1;
    let hanging = [0.0, 0.0, PI, 0.0];
    for mut call in
        ways(backend, &Model::load(example("cartpole.gsir"), &backend.options()).unwrap())
    {
        let outputs = call(&[tensor(&[4], &hanging), Tensor::scalar(SEED)]).unwrap();
        let (states, forces) = (outputs[0].to_f64(), outputs[1].to_f64());
        let (states, mut now, mut plan) = (states.as_chunks::<4>().0, hanging, [0.0; HORIZON]);
        for (step, (&next, &force)) in states.iter().zip(&forces).enumerate() {
            // Each plan magnifies the roundings in the one before.
            if step < 3 {
                let best = improved_plan(now, plan, SEED, step);
                assert_near(&[force], &best[..1], 1e-2);
                plan = from_fn(|t| best[(t + 1).min(HORIZON - 1)]);
            }
            assert_near(&next, &advance(now, force), 1e-5);
            now = next;
        }
        for [x, _, angle, _] in &states[states.len() - 25..] {
            assert!(
                angle.cos() > 0.98 && x.abs() < 1.0,
                "the pole is at {angle} and the cart at {x}"
            );
        }
    }
}

type Matrix<const R: usize, const C: usize> = [[f64; C]; R];

fn times<const R: usize, const K: usize, const C: usize>(
    a: Matrix<R, K>,
    b: Matrix<K, C>,
) -> Matrix<R, C> {
    from_fn(|i| from_fn(|j| (0..K).map(|k| a[i][k] * b[k][j]).sum()))
}

fn flip<const R: usize, const C: usize>(a: Matrix<R, C>) -> Matrix<C, R> {
    from_fn(|i| from_fn(|j| a[j][i]))
}

fn plus_diagonal<const N: usize>(a: Matrix<N, N>, diagonal: [f64; N]) -> Matrix<N, N> {
    from_fn(|i| from_fn(|j| a[i][j] + if i == j { diagonal[i] } else { 0.0 }))
}

const DT: f64 = 0.1;

fn moved([x, y, heading, speed]: [f64; 4]) -> [f64; 4] {
    [x + DT * speed * heading.cos(), y + DT * speed * heading.sin(), heading, speed]
}

/// One step, with Jacobians that were derived on paper.
fn filtered(
    state: [f64; 4],
    covariance: Matrix<4, 4>,
    reading: [f64; 2],
) -> ([f64; 4], Matrix<4, 4>) {
    let (state, (sin, cos), speed) = (moved(state), state[2].sin_cos(), state[3]);
    let drift = [
        [0.0, 0.0, -DT * speed * sin, DT * cos],
        [0.0, 0.0, DT * speed * cos, DT * sin],
        [0.0; 4],
        [0.0; 4],
    ];
    let f = plus_diagonal(drift, [1.0; 4]);
    let p = plus_diagonal(times(times(f, covariance), flip(f)), [1e-4, 1e-4, 1e-3, 1e-2]);

    let ([x, y, ..], range) = (state, state[0].hypot(state[1]));
    let h =
        [[x / range, y / range, 0.0, 0.0], [-y / (range * range), x / (range * range), 0.0, 0.0]];
    let [[a, b], [c, d]] = plus_diagonal(times(times(h, p), flip(h)), [1e-2, 1e-4]);
    let inverse = [[d, -b], [-c, a]].map(|row| row.map(|entry| entry / (a * d - b * c)));
    let gain = times(times(p, flip(h)), inverse);
    let surprise = [[reading[0] - range], [(reading[1] - y.atan2(x) + PI).rem_euclid(TAU) - PI]];
    let (change, learned) = (times(gain, surprise), times(times(gain, h), p));
    (from_fn(|i| state[i] + change[i][0]), from_fn(|i| from_fn(|j| p[i][j] - learned[i][j])))
}

pub fn kalman_filters_follow_their_vehicles(backend: &dyn Backend) {
    const STEPS: usize = 40;
    // The first two cross the line where the bearing jumps.
    let mut vehicles = [[-8.0, 2.0, -1.5, 2.0], [-6.0, -0.1, 1.6, 1.0], [5.0, 9.0, 0.3, 3.0]];
    let (count, mut rng) = (vehicles.len(), Rng::new(5));
    let mut error = |size: f64| size * (rng.below(201) as f64 / 100.0 - 1.0);
    let guesses = vehicles.map(|state| state.map(|x| x + error(0.4)));
    let mut filters = guesses.map(|guess| (guess, plus_diagonal([[0.0; 4]; 4], [1.0; 4])));
    let (mut readings, mut track) = (Vec::new(), Vec::new());
    for _ in 0..STEPS {
        for (vehicle, filter) in vehicles.iter_mut().zip(&mut filters) {
            *vehicle = moved(*vehicle);
            let [x, y, ..] = *vehicle;
            let reading = [x.hypot(y) + error(0.1), y.atan2(x) + error(0.01)];
            *filter = filtered(filter.0, filter.1, reading);
            readings.extend(reading);
            track.extend(filter.0);
        }
    }
    assert_near(&track[track.len() - 4 * count..], vehicles.as_flattened(), 0.2);

    let options = backend.options().dim("N", &[count]).dim("T", &[STEPS]);
    let inputs =
        [tensor(&[count, 4], guesses.as_flattened()), tensor(&[STEPS, count, 2], &readings)];
    for mut call in ways(backend, &Model::load(example("kalman.gsir"), &options).unwrap()) {
        let outputs = call(&inputs).unwrap();
        assert_near(&outputs[0].to_f64(), &track, 1e-4);
        assert_near(
            &outputs[1].to_f64(),
            filters.map(|filter| filter.1).as_flattened().as_flattened(),
            1e-6,
        );
    }
}
