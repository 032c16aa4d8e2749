//! Kernels that hold several layers, on `mma.sync` as the host imitates it.

use graphshot::Tensor;
use graphshot_compiler::{Model, Program};
use graphshot_runtime::format::Work;

use crate::support::exact::{Case, RANKS, assert_all_pass_on_host};
use crate::support::host::run_on_host;
use crate::support::layers::chain;
use crate::support::products::{kernels_in_place, residual_blocks, weights};
use crate::support::rng::Rng;

fn case(seed: u64, source: String, roundings: f64) -> Case {
    Case::rounded(seed, source, "sm_80".parse().unwrap(), roundings)
}

pub fn labels(program: &Program) -> Vec<&str> {
    program.variants[0].graph.nodes.iter().map(|node| &*node.label).collect()
}

/// Each case takes its kernels' candidates of another rank. Returns the programs.
pub fn check_all(cases: &[Case]) -> Vec<Program> {
    let generate = |(seed, case): (usize, &Case)| {
        let options = case.options().tuning(case.model().tuning_by_rank(seed % RANKS).unwrap());
        Model::from_graph(case.graph(), &options).unwrap().generate().unwrap()
    };
    let programs = Vec::from_iter(cases.iter().enumerate().map(generate));
    assert_all_pass_on_host(cases, &programs);
    programs
}

#[test]
fn chains_of_windows_are_exact() {
    let cases = (0..32).map(|seed| case(seed, chain(&mut Rng::new(seed), 14), 0.0));
    let programs = check_all(&Vec::from_iter(cases));
    let is_fused = |program: &&Program| labels(program).iter().any(|label| label.contains(", "));
    // The others have too many weights for shared memory.
    assert!(programs.iter().filter(is_fused).count() * 10 >= programs.len() * 9);
}

#[test]
fn the_first_layer_of_a_chain_may_compute_its_input_from_constants() {
    let source = format!(
        "graph case(x: f32[1, 16, 9, 9]) -> (y) {{
           a = relu(x * {} + {})
           b = clip(conv(a, {}) + {}, -24, 31)
           y = conv(b, {}, pads = 1)
         }}",
        weights(&[16, 1, 1], 1),
        weights(&[16, 1, 1], 2),
        weights(&[32, 16, 1, 1], 3),
        weights(&[32, 1, 1], 4),
        weights(&[16, 32, 3, 3], 5),
    );
    assert_eq!(labels(&check_all(&[case(0, source, 0.0)])[0]).len(), 1);
}

#[test]
fn results_that_replace_their_residuals_are_exact() {
    let apart = |seed| Case {
        across_layers: false,
        ..case(seed, residual_blocks(&mut Rng::new(seed), 20), 0.0)
    };
    for program in check_all(&Vec::from_iter((0..3).map(apart))) {
        assert_eq!(kernels_in_place(&program.variants[0]), 2);
    }
}

#[test]
fn an_infinity_reaches_only_the_windows_that_hold_it() {
    let source = "graph case(x: f32[1, 3, 12, 12]) -> (y) {
        y = max_pool(conv(x, full(f32[8, 3, 3, 3], 1), strides = 2), [2, 1])
    }";
    let case = case(0, source.into(), 0.0);
    let mut pixels = vec![1.0; 3 * 12 * 12];
    pixels[5 * 12 + 5] = f32::INFINITY;
    let (program, inputs) =
        (case.model().generate().unwrap(), [Tensor::new(&[1, 3, 12, 12], pixels).unwrap()]);
    assert_eq!(labels(&program).len(), 1);
    case.check(&inputs, &run_on_host(&program, &inputs).unwrap()).unwrap();
}

#[test]
fn persistent_blocks_may_be_fewer_than_they_were_compiled_for() {
    let source = format!(
        "graph case(x: f32[1, 16, 160, 160]) -> (y = conv(relu(conv(x, {})), {}, pads = 1)) {{}}",
        weights(&[16, 16, 1, 1], 1),
        weights(&[16, 16, 3, 3], 2),
    );
    let case = case(0, source, 0.0);
    let options = case.options().gpu("orin-nano".parse().unwrap());
    let mut program = Model::from_graph(case.graph(), &options).unwrap().generate().unwrap();
    let last = program.variants[0].graph.nodes.last_mut().unwrap();
    let Work::Kernel(launch) = &mut last.work else { panic!("{} is no kernel", last.label) };
    assert!(launch.blocks_on(3) < launch.grid[0], "{} does not persist", last.label);
    launch.grid[0] = launch.blocks_on(3);
    let inputs = case.inputs(&mut Rng::new(1));
    case.check(&inputs, &run_on_host(&program, &inputs).unwrap()).unwrap();
}
