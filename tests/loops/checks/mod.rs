//! Checks that are made both on the host and on a GPU.

pub mod control;
pub mod dynamics;
pub mod programs;
pub mod resident;
pub mod solvers;
pub mod sparse;

use std::path::{Path, PathBuf};

use graphshot::{Model, Options, Tensor};
use graphshot_ir::{Bindings, Graph, interpret, text};

pub type Outcome = Result<Vec<Tensor>, String>;
pub type Call = Box<dyn FnMut(&[Tensor]) -> Outcome>;

/// A way to run a model's kernels.
pub trait Backend {
    fn options(&self) -> Options;
    fn prepare(&self, model: &Model) -> Call;
}

/// Makes a test of each check.
macro_rules! tests {
    ($backend:expr $(, #[$attribute:meta])?) => {
        checks::tests!(@each $backend, [$(#[$attribute])?],
            control::trip_counts_are_exact,
            control::counters_are_followed_to_their_ends,
            control::the_limit_is_exact_and_reported,
            control::carried_values_may_swap_shift_and_repeat,
            control::branches_and_loops_nest,
            control::a_loop_may_advance_a_state,
            control::a_fault_in_a_body_is_reported_only_if_it_runs,
            control::a_bad_row_or_an_untaken_side_changes_nothing,
            control::products_and_reductions_run_in_a_body,
            dynamics::a_controller_swings_up_a_cart_pole,
            dynamics::kalman_filters_follow_their_vehicles,
            programs::random_numbers_are_the_same_everywhere,
            programs::monte_carlo_stops_at_its_standard_error,
            programs::a_network_exits_early_only_when_confident,
            resident::sines_and_quotients_are_accurate_at_any_size,
            sparse::sparse_products_are_exact_on_whole_numbers,
            sparse::conjugate_gradients_solve_a_sparse_matrix,
            sparse::pagerank_and_its_derivative_match_a_direct_solve,
            solvers::conjugate_gradients_solve_a_grid,
            solvers::relaxation_solves_a_grid,
            solvers::no_solver_takes_nan_for_success
        );
    };
    (@each $backend:expr, $attributes:tt, $($module:ident::$check:ident),*) => {
        $(checks::tests!(@one $backend, $attributes, $module::$check);)*
    };
    (@one $backend:expr, [$(#[$attribute:meta])?], $module:ident::$check:ident) => {
        #[test]
        $(#[$attribute])?
        fn $check() {
            checks::$module::$check(&$backend);
        }
    };
}
pub(crate) use tests;

#[track_caller]
pub fn parse(source: &str) -> Graph {
    text::parse(source, "test.gsir".as_ref(), &Bindings::default())
        .unwrap_or_else(|error| panic!("{error}"))
}

pub fn example(name: &str) -> PathBuf {
    // The GPU suite runs from the root of the source, on another machine than it was built on.
    Path::new("examples").join(name)
}

/// Every way to run a model: interpreted as it is written and as it is optimized, and as kernels.
pub fn ways(backend: &dyn Backend, model: &Model) -> [Call; 3] {
    let interpreted = |graph: &Graph| -> Call {
        let graph = graph.clone();
        Box::new(move |inputs| interpret::run(&graph, inputs).map_err(|error| error.to_string()))
    };
    [interpreted(&model.graphs()[0]), interpreted(&model.optimized()[0]), backend.prepare(model)]
}

#[track_caller]
pub fn assert_near(found: &[f64], expected: &[f64], bound: f64) {
    assert_eq!(found.len(), expected.len());
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= bound, "element {at} is {found}, not {expected}");
    }
}
