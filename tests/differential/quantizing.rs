//! The kernels of models that are quantized here, on the host.

use graphshot_compiler::{Model, Options, Precision, Program, Weights};
use graphshot_ir::closeness::relative_error;
use graphshot_ir::interpret::{random_tensor, run};

use crate::parse;
use crate::support::host::run_on_host;

const RESIDUAL: &str = "
fn layer(x, seed) -> (y = conv(x, random(f32[32, 32, 3, 3], seed = seed, scale = 0.06), pads = 1)) {}
fn block(x, seed) -> (y = relu(layer(relu(layer(x, seed)), seed + 1) + x)) {}
graph g(x: f32[1, 32, 8, 8]) -> (y = block(block(x, 1), 3)) {}";

/// No depth is a multiple of a block.
const GATED: &str = "graph g(x: f32[ROWS, 136]) -> (y) {
  gate = x @ random(f32[136, 144], seed = 1, scale = 0.1)
  up = x @ transpose(random(f32[144, 136], seed = 2, scale = 0.1))
  y = x + (silu(gate) * up) @ random(f32[144, 136], seed = 3, scale = 0.1)
}";

/// Its kernels must be far nearer to the quantized graph than that is to the model as written.
fn check(source: &str, options: Options) -> Program {
    let graph = parse(source);
    let x = random_tensor(graph.ty(graph.inputs()[0].value), 5).unwrap();
    let options = options.targets(&["sm_89".parse().unwrap()]);
    let mut model = Model::from_graph(graph.clone(), &options).unwrap();
    model.calibrate(&[vec![("x".into(), x.clone())]], Some(1.0)).unwrap();
    let (program, inputs) = (model.generate().unwrap(), [x]);
    let found = run_on_host(&program, &inputs).unwrap();
    let [quantized, written] = [&model.rounded().unwrap()[0], &graph].map(|x| run(x, &inputs));
    let [near, far] = [quantized, written].map(|x| relative_error(&found[0], &x.unwrap()[0]));
    assert!(near < far / 4.0 && far < 0.2, "{near} and {far}, for {source}");
    program
}

fn products_of_bytes(program: &Program) -> usize {
    let nodes = program.variants[0].graph.nodes.iter();
    let launches = nodes.filter_map(|node| match &node.work {
        graphshot_runtime::format::Work::Kernel(launch) => Some(launch.module),
        _ => None,
    });
    launches.filter(|&module| program.sources[module].text.contains("m16n8k32")).count()
}

#[test]
fn only_bytes_pass_between_int8_convolutions() {
    let program = check(RESIDUAL, Options::new().precision(Precision::Int8));
    assert_eq!(products_of_bytes(&program), 4);
    let (_, inner) = program.variants[0].graph.nodes.split_last().unwrap();
    for node in inner {
        assert_eq!(node.writes.iter().map(|x| x.width * x.rows).sum::<u64>(), 32 * 8 * 8);
    }
}

#[test]
fn calibrated_products_are_on_the_8_bit_tensor_cores() {
    assert_eq!(products_of_bytes(&check(RESIDUAL, Options::new().precision(Precision::Fp8))), 4);
    for precision in [Precision::Int8, Precision::Fp8] {
        let program = check(&GATED.replace("ROWS", "40"), Options::new().precision(precision));
        assert_eq!(products_of_bytes(&program), 2);
    }
}

#[test]
fn quantized_weights_stay_small_for_a_row_and_for_many() {
    for (rows, weights, bytes) in [("1", Weights::Int4, 0.9), ("40", Weights::Int8, 1.7)] {
        let options = Options::new().precision(Precision::F16).weights(weights);
        let held = check(&GATED.replace("ROWS", rows), options).constants.len();
        assert!(held as f64 <= bytes * 3.0 * 136.0 * 144.0, "{held} bytes in {weights:?}");
    }
}
