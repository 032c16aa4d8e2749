//! How many kernels, and how much memory, programs compile to.

use graphshot_compiler::{Model, Options, Precision, Program};
use graphshot_ir::{Bindings, text};
use graphshot_runtime::format::{Ancestry, Arithmetic, Node, Variant, validate};

/// `layer` is a 3×3 convolution with so many filters, and `dense` a product with so many columns.
const FUNCTIONS: &str = "
    fn layer(x, filters, seed) -> (y) {
      y = conv(x, random(f32[filters, shape(x)[1], 3, 3], seed = seed, scale = 0.05), pads = 1)
    }
    fn dense(x, columns, seed) -> (y) {
      y = matmul(x, random(f32[shape(x)[-1], columns], seed = seed, scale = 0.05))
    }
    fn norm(x, seed) -> (y) {
      p = random(f32[shape(x)[1]], seed = seed, scale = 0.1)
      y = batch_norm(x, 1 + p, p, p, 2 + p)
    }";

const IMAGE: &str = "x: f32[1, 64, 28, 28]";

/// The plain kernels and the tensor-core ones.
const BACK_ENDS: [(&str, Precision); 2] = [("sm_80", Precision::F32), ("sm_90a", Precision::F16)];

struct Compiled(Program);

fn options((arch, precision): (&str, Precision)) -> Options {
    Options::new().targets(&[arch.parse().unwrap()]).precision(precision)
}

fn compile(inputs: &str, body: &str, back_end: (&str, Precision)) -> Compiled {
    compile_with(inputs, body, &options(back_end))
}

fn compile_with(inputs: &str, body: &str, options: &Options) -> Compiled {
    let source = format!("{FUNCTIONS}\ngraph g({inputs}) -> (y) {{ {body} }}");
    let graph = text::parse(&source, "test.gsir".as_ref(), &Bindings::default());
    let model = Model::from_graph(graph.unwrap_or_else(|error| panic!("{error}")), options);
    Compiled(model.unwrap().generate().unwrap())
}

impl Compiled {
    fn variant(&self) -> &Variant {
        &self.0.variants[0]
    }

    fn nodes(&self) -> &[Node] {
        &self.variant().graph.nodes
    }

    /// The places of the nodes that do any of the work of the user's `name`.
    fn doing(&self, name: &str) -> Vec<usize> {
        let does = |node: &Node| node.origins.iter().any(|origin| origin == name);
        (0..self.nodes().len()).filter(|&index| does(&self.nodes()[index])).collect()
    }

    /// The kernels that only move one buffer to another.
    fn copies(&self) -> usize {
        self.nodes().iter().filter(|node| node.label.starts_with("copy")).count()
    }

    #[track_caller]
    fn assert_kernels(&self, expected: usize) {
        assert_eq!((self.nodes().len(), self.copies()), (expected, 0), "\n{}", self.0.listing());
    }
}

/// The other tests' claim that nothing is copied rests on this.
#[test]
fn a_state_that_cannot_be_updated_in_place_is_seen_to_be_copied() {
    let stateful = options(BACK_ENDS[0]).state("x", "y");
    assert_eq!(compile_with("x: f32[64, 64]", "y = transpose(x) + 1", &stateful).copies(), 1);
}

#[track_caller]
fn assert_one_kernel(inputs: &str, body: &str) {
    BACK_ENDS.into_iter().for_each(|back_end| compile(inputs, body, back_end).assert_kernels(1));
}

/// `body` turns `a` into `b`. Between two convolutions, it adds so many kernels to theirs.
#[track_caller]
fn assert_adds_kernels(body: &str, added: usize) {
    let around = |body: &str| format!("a = layer(x, 64, 100) {body} y = layer(b, 64, 101)");
    for back_end in BACK_ENDS {
        let apart = options(back_end).across_layers(false);
        let bare = compile_with(IMAGE, &around("b = a"), &apart).nodes().len();
        compile_with(IMAGE, &around(body), &apart).assert_kernels(bare + added);
    }
}

/// Repeats `step`, which turns `{x}` into `{y}` and has the number `{i}`, from `first` to `last`.
fn chain(first: &str, steps: usize, step: &str, last: &str) -> String {
    let statements = (0..steps).map(|i| {
        let step = step.replace("{x}", &format!("v{i}")).replace("{y}", &format!("v{}", i + 1));
        step.replace("{i}", &i.to_string()) + "\n"
    });
    format!("v0 = {first}\n{} {last} = v{steps}", String::from_iter(statements))
}

#[test]
fn three_hundred_residual_blocks_are_one_kernel_each() {
    assert_adds_kernels(
        &chain("a", 300, "{y} = relu(norm(layer({x}, 64, {i}), {i}) + {x})", "b"),
        300,
    );
}

#[test]
fn a_convolution_with_two_readers_is_computed_once() {
    assert_adds_kernels("c = layer(a, 64, 1) b = norm(c, 1) * relu(c)", 1);
    assert_adds_kernels(
        "c = layer(a, 64, 1) b = layer(norm(c, 1), 64, 2) * layer(relu(c), 64, 3)",
        3,
    );
}

#[test]
fn any_elementwise_ops_follow_a_convolution_in_its_kernel() {
    for back_end in BACK_ENDS {
        let inputs = "x: f32[1, 24, 28, 28], gate: f32[1, 24, 28, 28]";
        let compiled = compile(inputs, "c = layer(x, 24, 1) s = silu(c) y = s * gate", back_end);
        let [conv] = compiled.doing("c.y")[..] else { panic!("{}", compiled.0.listing()) };
        assert!(compiled.doing("s") == [conv] && compiled.doing("y").contains(&conv));
        assert!(compiled.nodes()[conv].label.starts_with("tensor-core"));
    }
}

#[test]
fn a_projected_shortcut_joins_its_block() {
    let shortcut = "norm(conv(a, random(f32[64, 64, 1, 1])), 3)";
    assert_adds_kernels(
        &format!("b = relu(norm(layer(relu(layer(a, 64, 1)), 64, 2), 2) + {shortcut})"),
        2,
    );
}

#[test]
fn a_chain_of_ten_thousand_ops_needs_little_stack() {
    let compile = || {
        for step in ["{y} = sin({x} + {i})", "{y} = transpose({x}) + x"] {
            let compiled = compile("x: f32[8, 8]", &chain("x", 5000, step, "y"), BACK_ENDS[0]);
            assert!(compiled.nodes().len() <= 200, "{} kernels", compiled.nodes().len());
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(compile).unwrap().join().unwrap();
}

#[test]
fn a_value_that_is_read_at_two_places_does_not_double_its_kernel() {
    let compiled =
        compile("x: i64[64]", &chain("x", 40, "{y} = gather({x}, {x}, 0)", "y"), BACK_ENDS[0]);
    assert!(compiled.0.sources.iter().all(|source| source.text.len() < 100_000));
}

#[test]
fn thousands_of_parts_fit_the_parameters_of_their_kernels() {
    let list = |each: fn(usize) -> String| Vec::from_iter((0..5000).map(each)).join(", ");
    let body = format!("y = concat({}, axis = 0)", list(|i| format!("x{i}")));
    let compiled = compile(&list(|i| format!("x{i}: f32[8]")), &body, BACK_ENDS[0]);
    validate(compiled.variant(), compiled.0.sources.len(), 0).unwrap();
    assert!(compiled.nodes().len() < 100);
}

#[test]
fn many_reductions_fit_the_shared_memory_of_their_kernels() {
    let body = "w = cast(x, i64) y = sum(w, 0) + prod(w, 0) + reduce_max(w, 0) + reduce_min(w, 0)";
    compile("x: u8[64, 40000]", body, BACK_ENDS[0]).0.build().unwrap();
}

#[test]
fn index_maps_cost_no_kernel() {
    let inputs = "x: f32[6, 40, 32], w: f16[32], rows: i64[7]";
    for view in [
        "reshape(e, [240, 32])",
        "transpose(e, [2, 0, 1])",
        "slice(e, [3, 20, 8], starts = [5, 1, 4], steps = [-2, 2, 1])",
        "pad(e, 1, before = [0, 2, 1], after = [1, 0, 3])",
        "concat(e, x, axis = 1)",
        "gather(e, rows, axis = 1)",
        "broadcast(reshape(e, [6, 40, 1, 32]), [6, 40, 2, 32])",
        "reshape(transpose(reshape(e, [6, 8, 5, 32]), [0, 2, 1, 3]), [30, 256])",
    ] {
        assert_one_kernel(inputs, &format!("e = x * cast(w, f32) y = tanh({view})"));
    }
    assert_one_kernel(inputs, "a, b = split(x, [16, 16], axis = 2) y = a * sigmoid(b)");
    assert_adds_kernels("b = pad(a, 0, before = [0, 0, 1, 1], after = [0, 0, 2, 2])", 0);
    assert_adds_kernels("b, _ = split(a, [32, 32], axis = 1)", 0);
}

#[test]
fn concatenations_are_written_in_place() {
    assert_adds_kernels("b = concat(relu(layer(a, 32, 1)), relu(layer(a, 96, 2)), axis = 1)", 2);
    let dense = "{y} = concat({x}, layer({x}, 32, {i}), axis = 1)";
    assert_adds_kernels(&chain("a", 4, dense, "b"), 4);
}

#[test]
fn an_activation_before_a_convolution_costs_no_kernel() {
    let dense = "w{i} = random(f32[128, shape({x})[1], 1, 1], seed = {i}, scale = 0.1)
                 narrow{i} = relu(norm(conv(relu(norm({x}, {i})), w{i}), 9))
                 {y} = concat({x}, layer(narrow{i}, 32, {i}), axis = 1)";
    assert_adds_kernels(&chain("a", 4, dense, "b"), 8);
}

#[test]
fn softmax_and_norms_fuse_with_their_neighbours_on_any_axis() {
    let inputs = "x: f32[12, 100, 768], mask: f32[768]";
    for axis in 0..3 {
        assert_one_kernel(inputs, &format!("y = cast(softmax(x * 0.125 + mask, {axis}), f16)"));
        assert_one_kernel(inputs, &format!("y = log_softmax(x, {axis}) * mask"));
    }
    assert_one_kernel(inputs, "y = gelu(layer_norm(x + mask, mask, mask))");
    assert_one_kernel(inputs, "y = x / sqrt(mean(x * x, 2) + 1e-6) * mask");
    assert_one_kernel(inputs, "y = reduce_max(x, 2) - reduce_min(x, 2)");
}

#[test]
fn independent_branches_stay_independent() {
    let branch = |name, seed| format!("{name} = relu(dense(relu(dense(s, 256, {seed})), 256, 9))");
    let (left, right) = (branch("left", 1), branch("right", 2));
    let body = format!("s = dense(x, 256, 0) {left} {right} y = matmul(left, transpose(right))");
    for back_end in BACK_ENDS {
        let compiled = compile("x: f32[128, 256]", &body, back_end);
        let mut ancestry = Ancestry::default();
        for node in compiled.nodes() {
            ancestry.push(node.after.iter().map(|edge| edge.node));
        }
        let (left, right) = (compiled.doing("left"), compiled.doing("right"));
        assert_eq!((left.len(), right.len()), (2, 2), "\n{}", compiled.0.listing());
        let ordered = |a: usize, b: usize| ancestry.precedes(a, b) || ancestry.precedes(b, a);
        let any_ordered = left.iter().any(|&a| right.iter().any(|&b| ordered(a, b)));
        assert!(!any_ordered, "\n{}", compiled.0.listing());
    }
}

#[test]
fn the_arena_stays_near_the_peak_of_live_bytes() {
    let residual = "{y} = relu(layer(relu(layer({x}, 64, {i})), 64, {i}) + {x})";
    let widening = "{y} = layer(relu(layer({x}, 192, {i})), 32 + 16 * {i}, {i})";
    let skip = "{y} = layer(concat({x}, layer(layer({x}, 128, {i}), 64, {i}), axis = 1), 64, {i})";
    for back_end in BACK_ENDS {
        for step in [residual, widening, skip] {
            let compiled = compile(IMAGE, &chain("x", 8, step, "y"), back_end);
            let Variant { arena_bytes, peak_live_bytes, .. } = *compiled.variant();
            assert!(4 * arena_bytes <= 5 * peak_live_bytes, "{arena_bytes} for {peak_live_bytes}");
            // No step holds more than six images' worth of f32 at once.
            assert!(peak_live_bytes <= 6 * 64 * 28 * 28 * 4, "{peak_live_bytes} in {step}");
        }
    }
}

#[test]
fn a_kernel_knows_the_work_that_it_cannot_avoid() {
    let effort = |inputs: &str, body: &str, back_end| {
        let compiled = compile(inputs, body, back_end);
        compiled.assert_kernels(1);
        let effort = compiled.nodes()[0].effort;
        (effort.flops, effort.bytes, effort.arithmetic)
    };
    let ([split, hopper], plain) = (BACK_ENDS, ("sm_89", Precision::F32));
    let (x, body) = ("x: f32[128, 64]", "y = relu(dense(x, 32, 1))");
    let (flops, ports) = (128 * 32 * (2 * 64 + 1), 4 * 128 * (64 + 32));
    assert_eq!(effort(x, body, plain), (flops, ports + 4 * 64 * 32, Arithmetic::F32));
    assert_eq!(effort(x, body, split), (flops, ports + 4 * 64 * 32, Arithmetic::Tf32));
    assert_eq!(effort(x, body, hopper), (flops, ports + 2 * 64 * 32, Arithmetic::Half));

    let (flops, bytes) = (2 * 28 * 28 * 8 * 64 * 9, 4 * (28 * 28 * (64 + 8) + 8 * 64 * 9));
    assert_eq!(effort(IMAGE, "y = layer(x, 8, 1)", plain), (flops, bytes, Arithmetic::F32));

    let body = "y = sum(2 * x, axes = [1])";
    assert_eq!(effort("x: f64[5, 10]", body, plain), (100, 8 * 55, Arithmetic::F64));

    let body = "y = gather(random(f32[1000, 16], seed = 1), i, 0)";
    assert_eq!(effort("i: i32[3]", body, plain), (0, 4 * 3 + 2 * 4 * 3 * 16, Arithmetic::F32));

    let heads = "q: f16[128, 64], k: f16[128, 64], v: f16[128, 64]";
    let body = "y = matmul(softmax(matmul(q, transpose(k))), v)";
    let (flops, bytes, arithmetic) = effort(heads, body, hopper);
    assert_eq!((bytes, arithmetic), (4 * 2 * 128 * 64, Arithmetic::Half));
    assert!((4 * 64..4 * 64 + 8).contains(&(flops / (128 * 128))), "{flops}");
}

#[test]
fn shuffles_that_never_cancel_leave_the_epilogue() {
    let step = "{y} = reshape(transpose({x}), [96, 160])";
    for (steps, kernels) in [(2, 1), (40, 2)] {
        let body = chain("dense(x, 160, 1)", steps, step, "y");
        compile("x: f32[96, 160]", &body, BACK_ENDS[1]).assert_kernels(kernels);
    }
}

#[test]
fn a_product_overwrites_a_residual_only_if_nothing_else_needs_it() {
    let overwrites = |sum: &str, after: &str| {
        let body = format!(
            "a = relu(layer(x, 64, 1)) h = relu(layer(a, 64, 2)) b = relu({sum})
             y = layer(b, 64, 4) {after}"
        );
        let compiled = compile_with(IMAGE, &body, &options(BACK_ENDS[1]).across_layers(false));
        let node = &compiled.nodes()[*compiled.doing("b").last().unwrap()];
        node.reads.iter().any(|read| node.writes.iter().any(|write| read.overlaps(write)))
    };
    assert!(overwrites("layer(h, 64, 3) + a", ""));
    assert!(!overwrites("layer(h, 64, 3) + a", "* a"));
    assert!(!overwrites("layer(h, 64, 3) + transpose(a, [0, 1, 3, 2])", ""));
    assert!(!overwrites("layer(h, 64, 3) + h", ""));
    assert!(!overwrites("matmul(h, random(f32[28, 28], seed = 3)) + h", ""));
}

#[test]
fn short_scans_and_sorts_share_a_kernel_with_their_neighbours() {
    assert_one_kernel("x: f32[64, 1000]", "y = cumsum(softmax(x * 2), 1) < 0.9");
    assert_one_kernel("x: f32[100, 640]", "c = cumsum(exp(x), 0) y = c / reduce_max(c, 0)");
    assert_one_kernel(
        "x: f32[512, 64]",
        "best, at = top_k(sigmoid(x), 8) y = best * cast(at, f32)",
    );
}

#[test]
fn scatters_with_the_same_indices_sort_them_once() {
    let body = r#"
        i = broadcast(reshape(at, [900, 1]), [900, 64])
        y = scatter(scatter(x, i, u, 0, combine = "add"), i, -u, 0, combine = "max")"#;
    let compiled = compile("x: f32[500, 64], at: i64[900], u: f32[900, 64]", body, BACK_ENDS[0]);
    let sorts = compiled.nodes().iter().filter(|node| node.label.contains("argsort"));
    assert_eq!(Vec::from_iter(sorts.map(|node| node.effort.bytes < 900 * 64)), [true]);
}

#[test]
fn a_long_norm_or_softmax_takes_its_statistics_in_one_pass() {
    let group_norm = "
        h = reshape(layer(x, 320, 1), [1, 32, 10 * 64 * 64])
        c = h - mean(h, 2)
        y = c / sqrt(mean(c * c, 2) + 1e-5)";
    for back_end in BACK_ENDS {
        let bare = compile("x: f32[1, 8, 64, 64]", "y = layer(x, 320, 1)", back_end).nodes().len();
        compile("x: f32[1, 8, 64, 64]", group_norm, back_end).assert_kernels(bare + 3);
        compile("x: f32[2, 150001]", "y = softmax(x)", back_end).assert_kernels(3);
    }
}

#[test]
fn a_reduction_over_all_pairs_stores_no_pairs() {
    let apart = "d = reshape(p, [1, 65536, 3]) - reshape(p, [65536, 1, 3]) r = sum(d * d, 2)";
    for rest in [
        "y = sum(d / (r * sqrt(r)), 1)",
        "y = sum(reduce_min(r, 0)) + sum(reduce_min(r, 1))",
        "w = exp(-r) y = sum(w / sum(w, 1) * d, 1)",
        "y = sum(1 / (r + 1))",
        "y = argmax(matmul(p, transpose(p)), 1)",
    ] {
        let compiled = compile("p: f32[65536, 3]", &format!("{apart} {rest}"), BACK_ENDS[1]);
        assert!(compiled.variant().arena_bytes < 2 << 20, "{}", compiled.0.listing());
    }
}

#[test]
fn transforms_and_small_systems_take_few_kernels() {
    let inputs = "a: f32[1024, 12, 12], b: f32[1024, 12], u: f32[512, 512]";
    for (body, most) in [
        ("y = roll(u, 1, 0) + pad_wrap(u, before = [1, 1])[1:, :-1]", 1),
        ("re, im = fft(u, 0)  y = re * im", 3),
        ("y = cholesky(a)", 6),
        ("y = solve_triangular(a, b)", 3),
        ("y = solve(a, b)", 17),
    ] {
        let count = compile(inputs, body, BACK_ENDS[0]).nodes().len();
        assert!(count <= most, "{body} takes {count}");
    }
}
