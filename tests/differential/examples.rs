//! Small programs that compilers have got wrong, with results worked out by hand.

use graphshot_compiler::Precision;
use graphshot_ir::Tensor;
use graphshot_ir::interpret::run;

use crate::support::host::{HostError, run_on_host};
use crate::support::random_graph::{Case, tensor_of};
use crate::{DEFAULT, Setting, check_kernels, generate, parse, run_kernels};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// A graph's signature and body, the elements that fill each input in turn, and its outputs.
type Example<'a> = (&'a str, &'a [f64], &'a [&'a [f64]]);

/// The interpreter and the kernels, fused and not, give just these outputs.
#[track_caller]
fn assert_examples(examples: &[Example]) {
    let cases = Vec::from_iter(examples.iter().map(|(program, elements, _)| {
        let (graph, mut elements) = (parse(&format!("graph g{program}")), elements.iter().cycle());
        let inputs = graph.inputs().iter();
        let inputs =
            inputs.map(|port| tensor_of(graph.ty(port.value), || *elements.next().unwrap()));
        Case { inputs: inputs.collect(), graph }
    }));
    let settings = [DEFAULT, Setting { optimize: false, ..DEFAULT }];
    let results = run_kernels(&Vec::from_iter(cases.iter().flat_map(|c| settings.map(|s| (c, s)))));
    for ((case, results), (program, _, expected)) in
        cases.iter().zip(results.chunks(2)).zip(examples)
    {
        let interpreted = run(&case.graph, &case.inputs).map_err(|error| error.to_string());
        for result in results.iter().chain([&interpreted]) {
            let outputs = result.as_ref().unwrap_or_else(|why| panic!("{program}: {why}"));
            let found = Vec::from_iter(outputs.iter().map(Tensor::to_f64));
            assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{program}");
        }
    }
}

#[test]
fn batch_norm_folds_only_where_it_may() {
    let conv = "(x: f32[1, 1, 1, 2]) -> (OUT) { c = conv(x, full(f32[1, 1, 1, 1], 2)) }";
    let with = |outputs: &str| conv.replace("OUT", outputs);
    let x = &[-1.0, 2.0];
    assert_examples(&[
        (
            &with("n = batch_norm(c, [3], [1], [0], [1], epsilon = 0), r = relu(c)"),
            x,
            &[&[-5.0, 13.0], &[0.0, 4.0]],
        ),
        (&with("n = batch_norm(relu(c), [-3], [1], [0], [1], epsilon = 0)"), x, &[&[1.0, -11.0]]),
        (&with("n = batch_norm(c, [1], [0], [1], [0], epsilon = 0.25)"), x, &[&[-6.0, 6.0]]),
        (
            &with("p = max_pool(batch_norm(x, [-1], [0], [0], [1], epsilon = 0), [1, 2])"),
            x,
            &[&[1.0]],
        ),
    ]);
}

#[test]
fn nan_infinity_and_signed_zero_survive() {
    assert_examples(&[
        ("(x: f32[3]) -> (y = x * 0) {}", &[1.0, INF, NAN], &[&[0.0, NAN, NAN]]),
        ("(x: f32[]) -> (y = 1 / (ceil(x) + 0)) {}", &[-0.5], &[&[INF]]),
        (
            "(x: f32[3]) -> (a = relu(x), b = clip(x, 0, 6), c = min(x, 0)) {}",
            &[NAN, -2.0, 7.0],
            &[&[NAN, 0.0, 7.0], &[NAN, 0.0, 6.0], &[NAN, -2.0, 0.0]],
        ),
        (
            "(x: f32[3, 2]) -> (y = softmax(x)) {}",
            &[-1e5, -1e5, -INF, 0.0, -INF, -INF],
            &[&[0.5, 0.5, 0.0, 1.0, NAN, NAN]],
        ),
        (
            "(x: f32[2]) -> (y) { y = slice(softmax(pad(x, -inf, before = [9000])), [3], starts = [8999]) }",
            &[3.0],
            &[&[0.0, 0.5, 0.5]],
        ),
        (
            "(m: bool[]) -> (a = select(m, 1, -inf), b = select(m, 1, nan), c = select(m, 1, -0.0),
                             d = select(m, 1, 0xff7fffff), e = select(m, 1, 1e-45)) {}",
            &[0.0],
            &[&[-INF], &[NAN], &[-0.0], &[f32::MIN.into()], &[f32::from_bits(1).into()]],
        ),
    ]);
}

#[test]
fn written_casts_round_and_sums_do_not() {
    assert_examples(&[
        (
            "(x: f32[3]) -> (y = cast(cast(x, i32), bool)) {}",
            &[-0.2, 0.9, 1.5],
            &[&[0.0, 0.0, 1.0]],
        ),
        ("(x: f32[2]) -> (y = cast(cast(x, f16), f32)) {}", &[2049.0, 123456.0], &[&[2048.0, INF]]),
        (
            "(x: f16[4]) -> (y = layer_norm(x, 1, 0)) {}",
            &[300.0, -300.0],
            &[&[1.0, -1.0, 1.0, -1.0]],
        ),
        ("(x: f16[4096]) -> (y = sum(x)) {}", &[1.0], &[&[4096.0]]),
        ("(x: i8[2]) -> (y = cast(x + 100, i32) / 2) {}", &[100.0, 1.0], &[&[-28.0, 50.0]]),
    ]);
}

#[test]
fn a_constant_too_large_for_f16_stays_finite() {
    let graph = parse("graph g(x: f32[2, 2]) -> (y = matmul(x, x) + [1e6, -1e30]) {}");
    let case = Case { graph, inputs: vec![Tensor::new(&[2, 2], vec![0f32; 4]).unwrap()] };
    let outputs = run_kernels(&[(&case, Setting { precision: Precision::F16, ..DEFAULT })]);
    assert!(outputs[0].as_ref().unwrap()[0].to_f64().iter().all(|x| x.is_finite() && *x != 0.0));
}

#[test]
fn every_output_is_filled() {
    assert_examples(&[
        (
            "(x: f32[2]) -> (x, k = [5, 6], a = relu(x), b = relu(x)) {}",
            &[-1.0, 2.0],
            &[&[-1.0, 2.0], &[5.0, 6.0], &[0.0, 2.0], &[0.0, 2.0]],
        ),
        (
            "(x: f32[1, 0], w: f32[2]) -> (s = sum(x, 1), c = concat(reshape(x, [0]), w, axis = 0), x) {}",
            &[1.0, 2.0],
            &[&[0.0], &[1.0, 2.0], &[]],
        ),
    ]);
}

#[test]
fn a_huge_constant_is_never_filled_in() {
    let graph =
        parse("graph g(x: f32[]) -> (y = slice(full(f32[32768, 32768], 1) + x, [2, 2])) {}");
    let program = generate(&graph, DEFAULT).unwrap();
    assert!(program.constants.len() < 1024 && program.variants[0].arena_bytes < 1024);
    assert_eq!(run_on_host(&program, &[Tensor::scalar(2f32)]).unwrap()[0].to_f64(), [3.0; 4]);
}

#[test]
fn an_index_out_of_range_is_an_error_and_touches_nothing() {
    for op in ["gather(x, i, 0)", "scatter(x, i, cast(i, f32), 0)", "sum(gather(exp(x), i, 0))"] {
        let graph = parse(&format!("graph g(x: f32[5], i: i64[2]) -> (y) {{ y = {op} }}"));
        let program = generate(&graph, DEFAULT).unwrap();
        for index in [5, -6, 1 << 32, i64::MIN] {
            let inputs = [Tensor::vector(vec![1f32; 5]), Tensor::vector(vec![0, index])];
            let result = run_on_host(&program, &inputs);
            assert!(matches!(result, Err(HostError::BadData(_))), "{op} at {index}: {result:?}");
        }
    }
}

/// Shapes and arrangements that the random programs seldom or never reach.
#[test]
fn unusual_programs() {
    let programs = [
        // Enough indices for their names to run into those of the types.
        "(x: i8[1, 1, 1]) -> (y = pad(x, 0, before = [1, 0, 2], after = [8, 1, 0])) {}",
        "(x: f32[2, 257]) -> (re, im) { re, im = fft(x, 0) }",
        "(x: f32[70000, 4]) -> (y = layer_norm(x, 1, 0)) {}",
        "(x: f32[300001]) -> (s = sum(x * x), p = softmax(x), at = argmax(x)) {}",
        "(x: f16[40000, 3]) -> (y = x - mean(x, 0)) {}",
        "(x: f32[3, 20000]) -> (y = matmul(x, random(f32[20000, 5]))) {}",
        "(x: f32[32, 32]) -> (y = branch(x, 1) + branch(x, 2)) {}
         fn branch(x, seed) -> (y) {
           w = random(f32[32, 32], seed = seed, scale = 0.2)
           y = matmul(tanh(matmul(tanh(matmul(tanh(matmul(x, w)), w)), w)), w)
         }",
        "(x: f32[1, 8, 6, 6]) -> (y = layer(concat(layer(layer(x)), relu(x), axis = 1))) {}
         fn layer(x) -> (y = conv(x, random(f32[8, shape(x)[1], 3, 3], scale = 0.1), pads = 1)) {}",
    ];
    let cases =
        programs.map(|program| Case::with_round_inputs(parse(&format!("graph g{program}"))));
    let checked = check_kernels(&cases.each_ref().map(|case| (case, DEFAULT)));
    for (program, checked) in programs.iter().zip(checked) {
        checked.unwrap_or_else(|why| panic!("{program}: {why}"));
    }
}
