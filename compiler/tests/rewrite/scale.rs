//! Long programs, on a stack too small for recursion over them.

use graphshot_ir::Graph;

use crate::support::*;

/// Optimizes `steps` statements, each of which turns `{x}` into `{y}`. `{i}` is its number.
fn optimized_chain(ty: &str, first: &str, steps: usize, step: &str) -> (Graph, Graph) {
    let statements = (0..steps).map(|i| {
        let step = step.replace("{x}", &format!("v{i}")).replace("{y}", &format!("v{}", i + 1));
        step.replace("{i}", &i.to_string()) + ";"
    });
    let body = format!("v0 = {first}; {} y = v{steps}", String::from_iter(statements));
    let written = program(&format!("x: {ty}"), &body);
    let optimized = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        thread.spawn_scoped(scope, || optimize(&written)).unwrap().join().unwrap()
    });
    (written, optimized)
}

#[test]
fn three_hundred_residual_blocks_all_fold() {
    let block = "c{i} = conv({x}, random(f32[4, 4, 3, 3], seed = {i}, scale = 0.01), pads = 1);
        p{i} = random(f32[4], seed = {i}, scale = 0.1);
        {y} = relu(batch_norm(c{i} + 0.5, 1 + p{i}, p{i}, p{i}, 2 + p{i}) + {x})";
    let (written, optimized) = optimized_chain("f32[1, 4, 4, 4]", "x", 300, block);
    let counts = ["conv", "mul", "add", "relu"].map(|op| count(&optimized, op));
    assert_eq!(counts, [300, 0, 600, 300]);
    assert_close(&written, &optimized);
}

#[test]
fn a_chain_of_ten_thousand_ops_survives() {
    let (written, optimized) = optimized_chain("f32[8]", "x", 5000, "{y} = sin({x} + {i})");
    assert_eq!([count(&optimized, "sin"), count(&optimized, "add")], [5000, 5000]);
    let inputs = random_inputs(&written, 0);
    assert_same(&run(&optimized, &inputs), &run(&written, &inputs));
}

#[test]
fn chains_of_ten_thousand_rewritable_ops_collapse() {
    let square = "f32[200, 200]";
    let product = "matmul(x, random(f32[200, 200]))";
    for (first, step, expected) in [
        ("x", "{y} = {x} * 1 / 1", "x"),
        ("x", "{y} = transpose(transpose({x}))", "x"),
        ("x", "{y} = reshape(reshape({x}, [40000]), [400, 100])", "reshape(x)"),
        (product, "{y} = {x} * -1 + 0.5", "add(matmul(x, k), k)"),
    ] {
        assert_eq!(outline(&optimized_chain(square, first, 5000, step).1), expected);
    }
}

#[test]
fn a_long_chain_of_concatenations_keeps_its_order() {
    let step = "{y} = concat({x}, x + {i}, axis = 0)";
    let (written, optimized) = optimized_chain("f32[1]", "x", 2000, step);
    assert!(count(&optimized, "concat") < 10);
    assert_same(&run_on(&optimized, &[0.5]), &run_on(&written, &[0.5]));
}
