//! Blocks beyond a count leave at once, and no result shows it.

use graphshot_compiler::{Model, Options, Precision, Program};
use graphshot_ir::Tensor;

use crate::layers::check_all;
use crate::parse;
use crate::support::exact::Case;
use crate::support::host::run_on_host;
use crate::support::rng::Rng;
use crate::support::spare::masked_layers;

/// How many of its kernels test their blocks for work, and how many it has.
fn skipping(program: &Program) -> [usize; 2] {
    let tests = program.sources.iter().filter(|source| source.text.contains("\n  if (!(j"));
    [tests.count(), program.sources.len()]
}

fn in_f16(body: &str) -> Program {
    let graph = parse(&format!(
        "graph case(x: f32[256, 32], scalar n: i32[]) -> (y) {{
           real = cast(iota(256), i32)[:, None] < n
           w = random(f32[32, 32], seed = 1)
           {body}
         }}"
    ));
    let options = Options::new().precision(Precision::F16).targets(&["sm_80".parse().unwrap()]);
    Model::from_graph(graph, &options).unwrap().generate().unwrap()
}

#[test]
fn masked_layers_are_exact() {
    let case = |seed| {
        Case::rounded(seed, masked_layers(&mut Rng::new(seed), 192), "sm_80".parse().unwrap(), 0.0)
    };
    let programs = check_all(&Vec::from_iter((0..12).map(case)));
    let [some, all] = programs.iter().map(skipping).fold([0, 0], |a, b| [a[0] + b[0], a[1] + b[1]]);
    assert!(some * 2 >= all, "{some} of {all}");
}

#[test]
fn a_value_that_is_also_read_whole_is_computed_whole() {
    assert_eq!(skipping(&in_f16("y = select(real, relu(x @ w) @ w, 0)")), [1, 2]);
    assert_eq!(skipping(&in_f16("h = relu(x @ w)\n y = select(real, h @ w, h)")), [0, 2]);
}

#[test]
fn only_an_element_within_the_count_can_overflow() {
    let program = in_f16("y = select(real, relu(x @ w) @ w, 0)");
    // The first is too large as an operand, and the second only as a result.
    for large in [1e9f32, 6e4] {
        let rows = (0..256 * 32).map(|at| if at / 32 == 100 { large } else { 1.0 });
        let x = Tensor::new(&[256, 32], rows.collect()).unwrap();
        let run = |count: i32| run_on_host(&program, &[x.clone(), Tensor::scalar(count)]);
        assert!(run(100).unwrap()[0].to_f64().iter().all(|y| y.is_finite()));
        assert!(run(101).unwrap_err().to_string().contains("f16"));
    }
}
