//! State that shares one buffer with its next value, and scalars that are passed by value.

use graphshot_compiler::{Model, Options, Precision, Program};
use graphshot_ir::Tensor;
use graphshot_ir::interpret::random_tensor;
use graphshot_runtime::format::{Space, Variant};

use super::support::host::run_on_host;
use super::support::random_graph::Case;
use super::{DEFAULT, Setting, check_kernels, generate, parse};

const WEIGHTS: &str = "random(f32[16, 16], seed = 1, scale = 0.25)";

/// Caches of 64 rows of 16, which take `row` at `at`.
const CACHES: [&str; 5] = [
    // The new cache is read.
    "next = scatter(cache, index, row, axis = 0)  y = matmul(softmax(matmul(row, transpose(next))), next)",
    // The old one is, though later in the program.
    "next = scatter(cache, index, row, axis = 0)  y = matmul(row, transpose(cache))",
    "next = scatter(cache, index, row, axis = 0, combine = \"add\")  y = sum(next, axes = [0])",
    // As ONNX's ScatterND has it.
    "flat = scatter(reshape(cache, [1024]), reshape(index * 16 + iota(16), [16]), reshape(row, [16]), axis = 0)
     next = reshape(flat, [64, 16])  y = matmul(row, transpose(next))",
    // As PyTorch exports it.
    "turned = scatter(transpose(cache), transpose(index), transpose(row), axis = 1)
     next = transpose(turned)  y = matmul(row, turned)",
];

fn caching(body: &str) -> String {
    format!(
        "graph step(state cache: f32[64, 16], row: f32[1, 16], scalar at: i64[]) -> (cache = next, y) {{
           index = broadcast(at + 5, [1, 16])
           {body}
         }}"
    )
}

fn variant(source: &str, setting: Setting) -> Variant {
    let Program { mut variants, .. } = generate(&parse(source), setting).unwrap();
    variants.remove(0)
}

#[test]
fn each_state_gets_its_next_value_after_its_last_reader() {
    let hazards = [
        "graph count(state s: f32[1]) -> (s = s + 1) {}".into(),
        "graph keep(state s: u8[3], state none: f32[0]) -> (s, none) {}".into(),
        "graph swap(state a: f16[7], state b: f16[7]) -> (a = b, b = a) {}".into(),
        "graph flip(state s: f32[40, 40]) -> (s = transpose(s), old = s) {}".into(),
        "graph delay(state s: f32[8, 8], x: f32[8, 8]) -> (s = x, y = matmul(s, x)) {}".into(),
        "graph window(state s: f32[9], x: f32[1]) -> (s = next, y = sum(next)) {
           next = concat(slice(s, [8], starts = [1]), x, axis = 0)
         }"
        .into(),
        format!(
            "graph cell(state h: f32[4, 16], x: f32[4, 16]) -> (y = matmul(next, transpose(h)), h = next) {{
               next = tanh(matmul(h, {WEIGHTS}) + x)
             }}"
        ),
        caching("next = scatter(cache, index, row, axis = 0)  y = matmul(next, transpose(cache))"),
        caching("next = scatter(cache, index, slice(cache, [1, 16], starts = [5, 0]) + row, axis = 0)  y = next"),
        caching("next = scatter(scatter(cache, index, row, axis = 0), index + 1, row, axis = 0)  y = row"),
        "graph turn(state s: f32[2, 3, 4], x: f32[1, 2, 2], at: i32[1, 2, 2]) -> (s = transpose(t, [1, 2, 0]), t) {
           t = scatter(transpose(s, [2, 0, 1]), -at - 1, x, axis = 0)
         }"
        .into(),
        // The loop overwrites what the state's next value is computed from.
        "graph first(state s: f32[8], x: f32[4]) -> (s = next, c) {
           c = concat(cumsum(x, 0), cumprod(x, 0), axis = 0)
           next = c * 2
           i: i64[] = 0
           while i < 3 { c = c + s  i = i + 1 }
         }"
        .into(),
        "graph scalars(x: f32[300], scalar a: f32[], scalar b: f16[1], scalar c: bool[], scalar d: f64[1, 1], scalar e: i8[])
           -> (y = select(c, a * x, cast(b, f32)), d, z = pad(reshape(e, [1]), 3, before = [2])) {}"
            .into(),
    ];
    let sources = Vec::from_iter(hazards.into_iter().chain(CACHES.map(caching)));
    let cases = Vec::from_iter(sources.iter().map(|source| {
        let graph = parse(source);
        assert_eq!(parse(&graph.to_string()).to_string(), graph.to_string());
        let types = graph.inputs().iter().map(|port| graph.ty(port.value));
        let inputs = types.zip(1..).map(|(ty, seed)| random_tensor(ty, seed).unwrap()).collect();
        Case { graph, inputs }
    }));
    let halves = Setting { precision: Precision::F16, ..DEFAULT };
    for setting in [DEFAULT, halves, Setting { optimize: false, ..DEFAULT }] {
        let checks = check_kernels(&Vec::from_iter(cases.iter().map(|case| (case, setting))));
        for (source, check) in sources.iter().zip(checks) {
            check.unwrap_or_else(|error| panic!("{source}\n{setting:?}: {error}"));
        }
    }
}

#[test]
fn a_cache_is_updated_with_no_copy_of_it() {
    for precision in [Precision::F32, Precision::F16] {
        for body in CACHES {
            let variant = variant(&caching(body), Setting { precision, ..DEFAULT });
            let written = variant.graph.nodes.iter().flat_map(|node| &node.writes);
            let writers = written.filter(|region| region.start.space == Space::State(0)).count();
            assert_eq!((writers, &*variant.scalars), (1, &[1][..]), "{body}");
            assert!(variant.arena_bytes < 64 * 16 * 2, "{body}: {}", variant.arena_bytes);
        }
    }
}

#[test]
fn a_write_outside_a_cache_is_dropped() {
    let bodies = [
        "next = scatter(cache, at, row, axis = 0)",
        "next = scatter(scatter(cache, at, row, axis = 0), [3], row, axis = 0)",
        "next = cache  if sum(row) > 0 { next = scatter(cache, at, row, axis = 0) }",
    ];
    for body in bodies {
        // A failed run shows no state. Had the write gone to element zero, `y` would fail last.
        let source = format!(
            "graph step(state cache: i64[4], at: i64[1], row: i64[1]) -> (cache = next, y) {{
               {body}
               y = gather(cumsum(row, 0), slice(next, [1]), axis = 0)
             }}"
        );
        let inputs = [vec![4], vec![9], vec![0i64; 4]].map(Tensor::vector);
        let program = generate(&parse(&source), DEFAULT).unwrap();
        let error = run_on_host(&program, &inputs).unwrap_err().to_string();
        assert!(error.contains("an axis of 4 elements"), "{body}: {error}");
    }
}

#[test]
fn a_write_is_dropped_if_an_earlier_kernel_met_its_bad_index() {
    for position in ["wrap_index(at, extent = 4)", "gather(iota(4) * 1 + 0 * row, at, 0)"] {
        // As above, `y` would fail last had the write gone to element zero.
        let source = format!(
            "graph step(state cache: i64[4], at: i64[1], row: i64[1]) -> (cache = next, y) {{
               next = scatter(cache, cumsum({position}, 0), row, axis = 0)
               y = gather(cumsum(row, 0), slice(next, [1]), axis = 0)
             }}"
        );
        let inputs = [vec![4], vec![9], vec![0i64; 4]].map(Tensor::vector);
        let program = generate(&parse(&source), DEFAULT).unwrap();
        let error = run_on_host(&program, &inputs).unwrap_err().to_string();
        assert!(error.contains("an axis of 4 elements"), "{position}: {error}");
    }
}

#[test]
fn options_pair_an_input_with_an_output_or_say_why_not() {
    let graph = parse(
        "graph g(past: f32[2], x: f32[2], t: f32[]) -> (present = past + x * t, y = sum(x)) {}",
    );
    let compile = |options: Options| Model::from_graph(graph.clone(), &options)?.generate();
    let paired = || Options::new().state("past", "present");
    let variant = compile(paired().scalar("t")).unwrap().variants.remove(0);
    let ports = variant.inputs.iter().chain(&variant.outputs).chain(&variant.states);
    assert_eq!(Vec::from_iter(ports.map(|port| &*port.name)), ["x", "t", "y", "past"]);
    assert_eq!(variant.scalars, [1]);

    let refusals = [
        (Options::new().state("future", "present"), "no input `future`"),
        (Options::new().state("past", "future"), "an output `future`"),
        (Options::new().state("past", "y"), "its next value is f32[1]"),
        (paired().state("past", "y"), "a state already"),
        (paired().state("x", "present"), "of its own"),
        (Options::new().scalar("x"), "one element"),
    ];
    for (options, phrase) in refusals {
        let error = compile(options).err().unwrap().to_string();
        assert!(error.contains(phrase), "{error}");
    }
}
