//! The examples that solve Poisson's equation on a grid.

use graphshot::{Model, Tensor};

use super::{Backend, assert_near, example, ways};
use crate::support::rng::Rng;

fn load(backend: &dyn Backend, name: &str, side: usize) -> Model {
    Model::load(example(name), &backend.options().dim("N", &[side])).unwrap()
}

fn neighbours(u: &[f64], side: usize, at: usize) -> f64 {
    let (row, column) = (at / side, at % side);
    let value = |is_inside: bool, place: usize| if is_inside { u[place] } else { 0.0 };
    value(row > 0, at.wrapping_sub(side))
        + value(row + 1 < side, at + side)
        + value(column > 0, at.wrapping_sub(1))
        + value(column + 1 < side, at + 1)
}

/// A solution, and the right-hand side that has it.
fn problem(side: usize) -> (Vec<f64>, Vec<f64>) {
    let mut rng = Rng::new(3);
    let u = Vec::from_iter((0..side * side).map(|_| rng.below(200) as f64 / 100.0 - 1.0));
    let b = (0..u.len()).map(|at| 4.0 * u[at] - neighbours(&u, side, at)).collect();
    (u, b)
}

fn inputs(side: usize, b: &[f64], tolerance: f64) -> [Tensor; 2] {
    [Tensor::new(&[side, side], b.to_vec()).unwrap(), Tensor::scalar(tolerance)]
}

pub fn conjugate_gradients_solve_a_grid(backend: &dyn Backend) {
    // The larger grid's sums take several blocks.
    for side in [9, 72] {
        let (u, b) = problem(side);
        let counts = ways(backend, &load(backend, "cg_poisson.gsir", side)).map(|mut call| {
            let nothing = call(&inputs(side, &vec![0.0; b.len()], 1e-10)).unwrap();
            assert_eq!((nothing[0].to_f64(), nothing[1].to_f64()), (vec![0.0; b.len()], vec![0.0]));
            let outputs = call(&inputs(side, &b, 1e-10)).unwrap();
            // The residual's bound, over the least eigenvalue.
            let least = 8.0 * (std::f64::consts::PI / (2 * side + 2) as f64).sin().powi(2);
            let length = b.iter().map(|b| b * b).sum::<f64>().sqrt();
            assert_near(&outputs[0].to_f64(), &u, 1e-10 * length / least);
            outputs[1].to_f64()[0]
        });
        assert_eq!(counts, [counts[0]; 3]);
    }
}

pub fn relaxation_solves_a_grid(backend: &dyn Backend) {
    const SIDE: usize = 7;
    const TOLERANCE: f64 = 1e-9;
    let (solution, b) = problem(SIDE);
    for (name, colours) in [("jacobi.gsir", 1), ("gauss_seidel.gsir", 2)] {
        let (mut u, mut steps, mut change) = (vec![0.0; b.len()], 0.0, f64::INFINITY);
        while change > TOLERANCE {
            (steps, change) = (steps + 1.0, 0.0);
            for colour in 0..colours {
                let earlier = u.clone();
                for at in (0..u.len()).filter(|at| (at / SIDE + at % SIDE) % colours == colour) {
                    u[at] = (b[at] + neighbours(&earlier, SIDE, at)) / 4.0;
                    change = change.max((u[at] - earlier[at]).abs());
                }
            }
        }
        assert_near(&u, &solution, 1e-7);
        for mut call in ways(backend, &load(backend, name, SIDE)) {
            let outputs = call(&inputs(SIDE, &b, TOLERANCE)).unwrap();
            assert_near(&outputs[0].to_f64(), &u, 1e-14);
            assert_eq!(outputs[1].to_f64(), [steps], "{name}");
        }
    }
}

pub fn no_solver_takes_nan_for_success(backend: &dyn Backend) {
    for name in ["cg_poisson.gsir", "jacobi.gsir", "gauss_seidel.gsir"] {
        let mut call = backend.prepare(&load(backend, name, 2));
        for bad in [f64::NAN, f64::INFINITY] {
            let error = call(&inputs(2, &[1.0, bad, 0.0, 2.0], 1e-6)).unwrap_err();
            assert!(error.contains("the loop has not ended after its limit"), "{name}: {error}");
        }
    }
}
