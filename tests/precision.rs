//! What `--precision` narrows, what it leaves in f32, and how it reports an overflow. Each program
//! runs on the interpreter, and as kernels on the host.

mod support;

use graphshot::{Model, Options, Precision, Tensor, f16};
use graphshot_ir::{Bindings, DType, Graph, Op, TensorType, files, interpret, text};
use graphshot_runtime::format::Arithmetic;
use support::host::run_on_host;

const WEIGHTS: &str = "fn weights(rows, columns, seed) -> (w) { w = random(f32[rows, columns], seed = seed, scale = 0.125) }";

fn parse(source: &str) -> Graph {
    let source = format!("{WEIGHTS}\n{source}");
    text::parse(&source, "test.gsir".as_ref(), &Bindings::default())
        .unwrap_or_else(|e| panic!("{e}"))
}

fn in_f16() -> Options {
    Options::new().precision(Precision::F16).targets(&["sm_80".parse().unwrap()])
}

fn random_inputs(graph: &Graph) -> Vec<Tensor> {
    let types = graph.inputs().iter().map(|port| graph.ty(port.value));
    types.zip(1..).map(|(ty, seed)| interpret::random_tensor(ty, seed).unwrap()).collect()
}

/// The first output, or the error: from the interpreter, and from the kernels.
fn run(graph: &Graph, options: &Options, inputs: &[Tensor]) -> [Result<Vec<f64>, String>; 2] {
    let model = Model::from_graph(graph.clone(), options).unwrap();
    let interpreted =
        interpret::run(&model.rounded().unwrap()[0], inputs).map_err(|e| e.to_string());
    let compiled = run_on_host(&model.generate().unwrap(), inputs).map_err(|e| e.to_string());
    [interpreted, compiled].map(|outputs| outputs.map(|outputs| outputs[0].to_f64()))
}

fn distance(found: &[f64], expected: &[f64]) -> f64 {
    let norm = |x: Vec<f64>| x.iter().map(|x| x * x).sum::<f64>().sqrt();
    norm(found.iter().zip(expected).map(|(a, b)| a - b).collect()) / norm(expected.into())
}

#[track_caller]
fn assert_near_on(source: &str, options: &Options, inputs: &[Tensor], tolerance: f64) {
    let graph = parse(source);
    let expected = interpret::run(&graph.widened(), inputs).unwrap()[0].to_f64();
    for found in run(&graph, options, inputs) {
        let error = distance(&found.unwrap_or_else(|why| panic!("{why}\n{source}")), &expected);
        assert!(error <= tolerance, "{error} in\n{source}");
    }
}

#[track_caller]
fn assert_near(source: &str, options: &Options, tolerance: f64) {
    assert_near_on(source, options, &random_inputs(&parse(source)), tolerance);
}

#[test]
fn the_terms_of_a_reduction_are_not_stored_narrow() {
    let tails = [
        "y = matmul(h / sqrt(mean(h * h, [-1]) + 1e-5), weights(64, 64, 2))",
        "c = cast(h, f32)  y = matmul(c / sqrt(mean(pow(c, 2), [-1]) + 1e-5), weights(64, 64, 2))",
        "squares = h * h  y = squares / sum(squares, [-1])",
        "y = sum(abs(h * h * h), [-1])",
        "y = sum(exp(h / 100), [-1])",
        "y = mean(relu(h) * 1000, [0])",
    ];
    for (rows, tail) in [1, 32].into_iter().flat_map(|rows| tails.map(|tail| (rows, tail))) {
        let head = "h = matmul(x, weights(64, 64, 1)) * 400";
        let source = format!("graph g(x: f32[{rows}, 64]) -> (y) {{ {head}  {tail} }}");
        for options in [in_f16(), in_f16().optimize(false)] {
            assert_near(&source, &options, 2e-2);
        }
    }
}

#[test]
fn a_polynomial_is_not_stored_narrow() {
    let body = "h = matmul(x, weights(64, 64, 1)) * 400  y = gelu(h, tanh = true)";
    let source = format!("graph g(x: f32[32, 64]) -> (y) {{ {body} }}");
    assert_near(&source, &in_f16().optimize(false), 2e-2);
}

#[test]
fn a_cast_to_f32_and_the_stream_of_an_rms_norm_keep_their_range() {
    let norm = "y = matmul(r / sqrt(mean(r * r, [-1])), weights(64, 64, 2))";
    let bodies = [
        format!("r = matmul(x, weights(64, 64, 1)) * 1e5 + x  {norm}"),
        "c = cast(matmul(x, weights(64, 64, 1)) * 1e5, f32)  y = layer_norm(c, full(f32[64], 1), full(f32[64], 0))".into(),
        "y = matmul(cast(cast(x, f16), f32) * 60000, weights(64, 64, 1))".into(),
    ];
    for body in bodies {
        assert_near(&format!("graph g(x: f32[32, 64]) -> (y) {{ {body} }}"), &in_f16(), 2e-2);
    }
}

#[test]
fn a_spelled_out_norm_of_a_16_bit_model_has_its_statistics_in_f32() {
    let x = [Tensor::vector(
        [800., -800., 800., -800.].repeat(50).into_iter().map(f16::from_f32).collect(),
    )];
    let norms = [
        "c = x - mean(x, [0])  y = c / sqrt(mean(pow(c, 2), [0]) + 1e-5)",
        "y = x * (1 / sqrt(sum(x * x, [0]) / 200 + 1e-5))",
        "c = x + 1000  d = c - sum(c, [0]) / 200  y = d / max(sqrt(mean(d * d, [0])), 1e-3)",
    ];
    for norm in norms {
        let graph = parse(&format!("graph g(x: f16[200]) -> (y) {{ {norm} }}"));
        let as_declared = in_f16().precision(Precision::F32);
        for options in [in_f16(), as_declared.clone(), as_declared.optimize(false)] {
            for found in run(&graph, &options, &x) {
                assert_eq!(found.unwrap(), [1.0, -1.0].repeat(100), "{norm}");
            }
        }
    }
}

#[test]
fn angles_coordinates_and_small_products_stay_f32() {
    let sources = [
        "graph g(f: f32[1, 16, 1]) -> (y = cos(matmul(f, reshape(cast(iota(32) + 4000, f32), [1, 1, 32])))) {}",
        "graph g(x: f32[64, 64]) -> (y = sin(matmul(x, weights(64, 64, 1)) * 30)) {}",
        "graph g(x: f32[4096, 3]) -> (y = matmul(x + 1000, weights(3, 3, 1))) {}",
        "graph g(x: f32[2, 1]) -> (y = matmul(reshape([1.0, 0.01, 0.0, 1.0], [2, 2]), x + reshape([1000.3, 2.0], [2, 1]))) {}",
        // A picture is sampled along a row, at a convolution's zero flow from the identity.
        "graph g(picture: f32[1920], x: f32[1, 8, 1, 1920]) -> (y) {
           flow = conv(x, full(f32[2, 8, 1, 1], 0))
           grid = transpose(flow + (cast(iota(1920), f32) * 0.999 + 0.25), [0, 2, 3, 1])
           at = slice(grid, [1, 1, 1920, 1])
           left = cast(floor(at), i64)
           y = gather(picture, left, 0) * (1 - (at - floor(at))) + gather(picture, left + 1, 0) * (at - floor(at))
         }",
    ];
    for precision in [Precision::F16, Precision::BF16, Precision::TF32] {
        for source in sources {
            let graph = parse(source);
            let inputs = random_inputs(&graph);
            let expected = interpret::run(&graph, &inputs).unwrap()[0].to_f64();
            for found in run(&graph, &in_f16().precision(precision), &inputs) {
                let error = distance(&found.unwrap(), &expected);
                assert!(error < 1e-4, "{error} with {precision} in\n{source}");
            }
        }
    }
}

#[test]
fn weights_beyond_the_normal_range_of_f16_are_not_narrowed() {
    for scale in ["1e6", "1e-7"] {
        let source = format!(
            "graph g(x: f32[32, 64]) -> (y = matmul(x, weights(64, 64, 1) * {scale})) {{}}"
        );
        assert_near(&source, &in_f16(), 1e-5);
    }
}

/// Each overflows in another place, and then has a result that f16 could hold.
const OVERFLOWS: [(&str, &str); 5] = [
    ("large", "large = matmul(x, weights(64, 64, 1)) * 1e5  y = matmul(large, weights(64, 64, 2)) / 1e5"),
    ("large", "large = x * 1e5  y = matmul(large, weights(64, 64, 2)) / 1e5"),
    (
        "stream",
        "stream = matmul(x, weights(64, 64, 1)) + select(iota(64) == 3, 5e4, 0) * abs(x)
         n = layer_norm(stream, full(f32[64], 1), full(f32[64], 0))
         next = stream + matmul(n, weights(64, 64, 2))
         y = layer_norm(next, full(f32[64], 1), full(f32[64], 0))",
    ),
    ("v", "v = x * 1e5  y = matmul(softmax(matmul(x, transpose(x)) / 64), v) / 1e5"),
    (
        "first",
        "first = relu(conv(reshape(x, [1, 8, 16, 16]), random(f32[16, 8, 3, 3], seed = 1) * 5000, pads = 1))
         y = conv(first, random(f32[16, 16, 1, 1], seed = 2)) / 1e5",
    ),
];

#[test]
fn an_overflow_names_its_value_and_a_cure_that_works() {
    for (name, body) in OVERFLOWS {
        let source = format!("graph g(x: f32[32, 64]) -> (y) {{ {body} }}");
        let (graph, options) = (parse(&source), in_f16().across_layers(name == "first"));
        let inputs = random_inputs(&graph);
        for found in run(&graph, &options, &inputs) {
            let message = found.expect_err(body);
            assert!(message.contains(&format!("a value overflows f16: `{name}`")), "{message}");
            let names = message.split("--keep-f32 ").skip(1);
            let names = names.map(|rest| rest.split([' ', '`']).next().unwrap());
            assert_near(&source, &names.fold(options.clone(), Options::keep_f32), 2e-2);
        }
        assert_near(&source, &options.clone().precision(Precision::BF16), 1e-1);
        for found in run(&graph, &options.overflow_check(false), &inputs) {
            assert!(found.unwrap().iter().any(|x| !x.is_finite()), "{body}");
        }
    }
}

#[test]
fn only_a_finite_value_that_becomes_infinite_is_an_overflow() {
    let graph = parse("graph g(x: f32[32, 64]) -> (y = matmul(x, full(f32[64, 16], 0.5))) {}");
    let fails = |precision, numbers: &[f32]| {
        let mut x = vec![0.0; 32 * 64];
        x[100..100 + numbers.len()].copy_from_slice(numbers);
        let x = [Tensor::new(&[32, 64], x).unwrap()];
        run(&graph, &in_f16().precision(precision), &x).map(|found| found.is_err())
    };
    assert_eq!(fails(Precision::F16, &[65519.0, f32::NEG_INFINITY, f32::NAN]), [false; 2]);
    assert_eq!(fails(Precision::F16, &[f32::INFINITY, -65520.0]), [true; 2]);
    assert_eq!(fails(Precision::BF16, &[3.39e38, f32::INFINITY]), [false; 2]);
    assert_eq!(fails(Precision::BF16, &[f32::MIN]), [true; 2]);
}

#[test]
fn the_interpreter_rounds_where_the_kernels_do() {
    // Each sum has one term, so no order of summing can differ.
    let source = "fn pick(x) -> (y) { y = matmul(x, select(reshape(iota(64), [64, 1]) == iota(64), 1.001, 0)) }
        graph g(x: f32[ROWS, 64]) -> (y) {
          a = pick(x)
          b = relu(a) + a
          y = pick(b) - b + transpose(pick(transpose(concat(slice(a, [ROWS, 32]), slice(x, [ROWS, 32]), axis = 1))))
        }";
    let graph = parse(&source.replace("ROWS", "64"));
    let inputs = random_inputs(&graph);
    let exact = interpret::run(&graph, &inputs).unwrap()[0].to_f64();
    for precision in [Precision::F16, Precision::BF16, Precision::TF32] {
        for optimize in [true, false] {
            let options = in_f16().precision(precision).optimize(optimize);
            let [predicted, found] = run(&graph, &options, &inputs).map(Result::unwrap);
            assert!(distance(&found, &exact) > 1e-4, "{precision}");
            assert!(distance(&predicted, &found) < 1e-6, "{precision}, {optimize}");
        }
    }
}

#[test]
fn keep_f32_takes_patterns_and_refuses_one_that_fits_nothing() {
    let graph = parse(
        "graph g(x: f32[32, 64]) -> (out) {
           layer1 = matmul(x, weights(64, 64, 1))
           layer2 = matmul(layer1, weights(64, 64, 2))
           out = matmul(relu(layer2), weights(64, 64, 3))
         }",
    );
    let in_16_bits = |pattern| {
        let program = Model::from_graph(graph.clone(), &in_f16().keep_f32(pattern))?.generate()?;
        let nodes = program.variants[0].graph.nodes.iter();
        Ok(nodes.filter(|node| node.effort.arithmetic == Arithmetic::Half).count())
    };
    let counts = ["layer1", "layer?", "*"].map(|pattern| in_16_bits(pattern).unwrap());
    assert_eq!(counts, [2, 1, 0]);
    let refusal: graphshot::CompileError = in_16_bits("z*").unwrap_err();
    assert_eq!(refusal.to_string(), "--keep-f32 z*: the model has no such node");
}

#[test]
fn the_interpreter_keeps_its_states_in_every_precision() {
    let options = Options::new().dim("T", &[1]).precision(Precision::F16);
    let model = Model::load("examples/decode.gsir", &options).unwrap();
    assert_eq!(model.rounded().unwrap()[0].states().len(), model.graphs()[0].states().len());
    assert!(model.graphs()[0].states().len() > 0);
}

#[test]
fn weights_that_are_cast_from_16_bits_are_packed_as_if_they_were_stored_in_f32() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gate.gsir");
    let source = "weights \"w.safetensors\"
        fn dense(x, name) -> (y = x @ transpose(cast(weight(name), f32))) {}
        graph gate(x: f32[N, 128]) -> (y = silu(dense(x, \"a\")) * dense(x, \"b\"), z = dense(x, \"huge\")) {}";
    std::fs::write(&path, source).unwrap();
    let cast = |x: &Tensor, dtype| interpret::evaluate(&Op::Cast(dtype), &[x]).unwrap().remove(0);
    for narrow in [DType::F16, DType::BF16] {
        // In bf16 the last are beyond f16's range, and so keep their product in f32.
        let scales = [("a", 1.0), ("b", 0.1), ("huge", 3e4)];
        let weights = Vec::from_iter(scales.into_iter().zip(0..).map(|((name, scale), seed)| {
            let random = Op::Random { ty: TensorType::new(narrow, [160, 128]), seed, scale };
            (name, interpret::evaluate(&random, &[]).unwrap().remove(0))
        }));
        for precision in [Precision::F32, Precision::F16, Precision::BF16] {
            let [stored_narrow, stored_wide] = [narrow, DType::F32].map(|dtype| {
                let stored = weights.iter().map(|(name, x)| (name.to_string(), cast(x, dtype)));
                files::write(&folder.path().join("w.safetensors"), &Vec::from_iter(stored))
                    .unwrap();
                let options = in_f16().precision(precision).dim("N", &[1, 64]);
                Model::load(&path, &options).unwrap().generate().unwrap().constants
            });
            assert!(stored_narrow == stored_wide, "{narrow} weights under {precision}");
        }
    }
}
