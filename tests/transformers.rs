//! What a transformer compiles to, and how f16 treats its masks and its large values.

mod support;

use graphshot::{Model, Options, Precision, Tensor, f16};
use graphshot_compiler::Program;
use graphshot_ir::{Bindings, Graph, interpret, text};
use support::host::run_on_host;

const LAYERS: &str = "
    fn dense(x, columns, seed) -> (y) {
      w = random(f32[shape(x)[-1], columns], seed = seed, scale = 0.05)
      y = matmul(x, w) + random(f32[columns], seed = seed)
    }
    fn heads(x, seed) -> (y) { y = transpose(reshape(dense(x, 128, seed), [-1, 2, 64]), [1, 0, 2]) }
    fn norm(x) -> (y) { y = layer_norm(x, random(f32[128], seed = 1), random(f32[128], seed = 2)) }
    fn layer(x, mask, seed) -> (y) {
      p = softmax(matmul(heads(x, seed) * 0.125, transpose(heads(x, seed + 1), [0, 2, 1])) + mask)
      mixed = reshape(transpose(matmul(p, heads(x, seed + 2)), [1, 0, 2]), [-1, 128])
      a = norm(dense(mixed, 128, seed + 3) + x)
      y = norm(dense(gelu(dense(a, 512, seed + 4)), 128, seed + 5) + a)
    }";

fn parse(source: &str) -> Graph {
    text::parse(source, "test.gsir".as_ref(), &Bindings::default())
        .unwrap_or_else(|e| panic!("{e}"))
}

fn in_f16(arch: &str) -> Options {
    Options::new().precision(Precision::F16).targets(&[arch.parse().unwrap()])
}

fn generate(source: &str, options: &Options) -> Program {
    Model::from_graph(parse(source), options).unwrap().generate().unwrap()
}

fn labels(program: &Program) -> Vec<&str> {
    program.variants[0].graph.nodes.iter().map(|node| &node.label[..]).collect()
}

/// Four causal layers, after an embedding.
fn decoder(tokens: usize) -> String {
    format!(
        "{LAYERS} graph decoder(ids: i64[{tokens}], is_token: bool[{tokens}]) -> (y) {{
           may_look = (reshape(iota({tokens}), [-1, 1]) >= iota({tokens})) & is_token
           mask = select(may_look, 0, -inf)
           words = gather(random(f32[1000, 128], seed = 3), ids, 0)
           x = norm(words + random(f32[{tokens}, 128], seed = 4))
           y = layer(layer(layer(layer(x, mask, 10), mask, 20), mask, 30), mask, 40)
         }}"
    )
}

#[test]
fn a_layer_is_seven_kernels_and_repeated_layers_compile_once() {
    for options in [in_f16("sm_90a"), in_f16("sm_80")] {
        let program = generate(&decoder(96), &options);
        let labels = labels(&program);
        assert_eq!(labels.len(), 1 + 4 * 7, "{labels:#?}");
        assert_eq!(labels.iter().filter(|&&label| label == "tensor-core attention").count(), 4);
        // The last norm differs from the others in writing f32.
        assert!(program.sources.len() <= 1 + 7 + 1, "{}", program.listing());
    }
}

#[test]
fn memory_is_linear_in_the_length() {
    let arena = |tokens| generate(&decoder(tokens), &in_f16("sm_90a")).variants[0].arena_bytes;
    assert_eq!(arena(65_536), 2 * arena(32_768));
}

#[test]
fn weights_that_something_else_reads_are_not_fused_away() {
    let source = "graph g(q: f32[64, 32], k: f32[32, 64], v: f32[64, 32]) -> (y, p) {
        p = softmax(matmul(q, k))
        y = matmul(p, v)
    }";
    assert!(!labels(&generate(source, &in_f16("sm_90a"))).contains(&"tensor-core attention"));
}

fn on_host(source: &str, options: Options, inputs: &[Tensor]) -> Vec<f64> {
    run_on_host(&generate(source, &options.tensor_cores(false)), inputs).unwrap()[0].to_f64()
}

#[test]
fn a_mask_from_an_input_makes_no_nan() {
    let source = "graph g(mask: f32[8, 8]) -> (y) {
        y = softmax(matmul(mask * 0 + 1, full(f32[8, 8], 0.5)) + mask)
    }";
    let mask = Tensor::new(&[8, 8], vec![-1e9f32; 64]).unwrap();
    assert_eq!(on_host(source, in_f16("sm_80"), &[mask]), [0.125; 64]);
}

#[test]
fn the_quick_activations_are_within_two_places_of_f16_far_into_their_tails() {
    let numbers = Vec::from_iter((-768..768).map(|step| f16::from_f32(step as f32 / 64.0)));
    let x = [Tensor::vector(numbers)];
    for activation in ["gelu(x)", "gelu(x, tanh = true)", "silu(x)", "exp(x / 2)"] {
        let source = format!("graph g(x: f16[1536]) -> (y) {{ y = {activation} }}");
        let expected = interpret::run(&parse(&source).widened(), &x).unwrap()[0].to_f64();
        for (found, expected) in on_host(&source, in_f16("sm_80"), &x).into_iter().zip(expected) {
            let place = (expected.abs() / 1024.0).max(f16::MIN_POSITIVE_SUBNORMAL.to_f64());
            assert!(
                (found - expected).abs() <= 2.0 * place,
                "{activation}: {found} for {expected}"
            );
        }
    }
}
