//! Users' kernels, against their definitions.

use graphshot_compiler::Precision;

use crate::support::kernels::cases;
use crate::{DEFAULT, Setting, check_kernels, generate, parse};

#[test]
fn they_give_what_their_definitions_do() {
    let narrow = Setting { precision: Precision::F16, ..DEFAULT };
    let (cases, settings) = (cases(), [DEFAULT, narrow, Setting { optimize: false, ..DEFAULT }]);
    let cases = Vec::from_iter(cases.iter().flat_map(|case| settings.map(|each| (case, each))));
    for ((case, setting), checked) in cases.iter().zip(check_kernels(&cases)) {
        checked.unwrap_or_else(|why| panic!("{why}, with {setting:?} in\n{:#}", case.graph));
    }
}

#[test]
fn nvrtc_compiles_them() {
    for case in cases() {
        generate(&case.graph, DEFAULT).unwrap().build().unwrap_or_else(|why| panic!("{why}"));
    }
}

#[test]
fn several_results_take_one_launch() {
    let program = generate(&cases()[5].graph, DEFAULT).unwrap();
    let launches = program.variants[0].graph.nodes.iter().filter(|x| x.label.starts_with("user"));
    assert_eq!(launches.count(), 1);
}

#[test]
fn one_that_nothing_reads_is_not_launched() {
    let graph = parse(
        r#"graph g(x: f32[1]) -> (y = -x) { z = kernel("k", x, f32[1], source = "?", grid = 1) }"#,
    );
    generate(&graph, DEFAULT).unwrap().build().unwrap();
}
