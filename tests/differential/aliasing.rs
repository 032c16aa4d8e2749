//! Copies that aliasing ends, and optimisations that a branch must not cost a model.

use graphshot_compiler::{Model, Options, Precision, Program};
use graphshot_ir::Tensor;
use graphshot_ir::interpret::random_tensor;
use graphshot_runtime::format::Node;

use super::support::random_graph::Case;
use super::{DEFAULT, check_kernels, generate, parse};

fn looping(starts: &str, body: &str, outputs: &str) -> String {
    format!(
        "graph g(x: f32[64, 32], trips: i64[]) -> ({outputs}) {{
           {starts}  i: i64[] = 0
           while i < trips {{ {body}  i = i + 1 }}
         }}"
    )
}

const ROW: &str = "cache = scatter(cache, broadcast(i, [1, 32]), row + 1, axis = 0)";
const STENCIL: &str = "pad(slice(u, [63, 32]), 0, before = [1, 0])";

/// None of these needs a copy in its body.
fn loops() -> Vec<String> {
    let two = "u = x * 2  before = x";
    vec![
        looping(
            "cache = x  row = sum(x, 0)",
            &format!("{ROW}  row = mean(cache, 0)"),
            "cache, row",
        ),
        looping("cache = x  row = sum(x, 0)", &format!("{ROW}  row = tanh(row)"), "cache"),
        looping(two, &format!("next = {STENCIL} - before  before = u  u = next"), "u, before"),
        looping(two, &format!("next = {STENCIL} - before  before = u  u = next"), "u"),
        looping(
            two,
            "next = u - sum(before, 0) / 64  before = u  u = next * 0.5 + transpose(reshape(u, [32, 64]))",
            "u, before",
        ),
        looping(two, "old = u  u = before  before = old", "u, before"),
        looping(
            "a = x  b = x + 1  c = x + 2  d = -x",
            "e = a - d  d = c  c = b  b = a  a = e",
            "a, b, c, d",
        ),
    ]
}

fn copies<'a>(nodes: impl Iterator<Item = &'a Node>, bytes: u64) -> usize {
    let is_whole = |node: &Node| node.effort.flops == 0 && node.effort.bytes >= 2 * bytes;
    nodes.filter(|node| is_whole(node)).count()
}

#[test]
fn rotating_buffers_give_the_right_values_after_any_number_of_trips() {
    let mut sources = loops();
    // The first cannot rotate, since its body has a branch, and the second's period is too long.
    sources.push(looping(
        "u = x * 2  before = x",
        "old = u  u = before  if i > 1 { u = u + 1 }  before = old",
        "u, before",
    ));
    let names = Vec::from_iter((0..18).map(|n| format!("v{n}")));
    let starts: String =
        names.iter().zip(0..).map(|(name, n)| format!("{name} = x + {n}  ")).collect();
    let shifts: String =
        names.windows(2).map(|pair| format!("{} = {}  ", pair[0], pair[1])).collect();
    sources.push(looping(&starts, &format!("first = v0  {shifts} v17 = first"), "v0, v5, v17"));
    let cases = sources.iter().flat_map(|source| {
        [0i64, 1, 2, 3, 5, 19].map(|trips| {
            let graph = parse(source);
            let x = random_tensor(graph.ty(graph.inputs()[0].value), 1).unwrap();
            Case { graph, inputs: vec![x, Tensor::scalar(trips)] }
        })
    });
    let cases = Vec::from_iter(cases);
    let checks = check_kernels(&Vec::from_iter(cases.iter().map(|case| (case, DEFAULT))));
    for (case, check) in cases.iter().zip(checks) {
        check.unwrap_or_else(|why| {
            panic!("{why} after {:?} trips of\n{}", case.inputs[1], case.graph)
        });
    }
}

#[test]
fn a_body_copies_no_carried_value() {
    for source in loops() {
        let program = generate(&parse(&source), DEFAULT).unwrap();
        let bodies = program.variants[0].graph.nodes.iter().flat_map(|node| node.work.bodies());
        assert_eq!(
            copies(bodies.flat_map(|body| &body.nodes), 64 * 32 * 4),
            0,
            "{source}\n{}",
            program.listing()
        );
    }
}

#[test]
fn a_state_needs_no_copy_to_stay_as_it_is_or_to_change_element_by_element() {
    for (next, kernels) in [("s", 1), ("s + x", 1)] {
        let source =
            format!("graph g(state s: f32[999], x: f32[999]) -> (s = {next}, y = s * x) {{}}");
        let program = generate(&parse(&source), DEFAULT).unwrap();
        assert_eq!(program.variants[0].graph.nodes.len(), kernels, "{}", program.listing());
        assert_eq!(program.variants[0].arena_bytes, 0);
    }
}

#[test]
fn a_branch_costs_the_rest_of_a_model_no_optimisation() {
    let model = |tail: &str| {
        parse(&format!(
            "fn dense(x, seed) -> (y) {{ y = matmul(x, random(f32[256, 256], seed = seed, scale = 0.05)) }}
             graph g(x: f32[128, 256], at: i64[], flag: bool[], state cache: f32[512, 256]) -> (y, z, cache = next) {{
               a = relu(dense(x, 1))
               b = relu(dense(relu(dense(a, 2)), 3) + a)
               y = dense(b, 4)
               row = transpose(slice(x, [1, 256]))
               next = transpose(scatter(transpose(cache), broadcast(at, [256, 1]), row, axis = 1))
               z = at  {tail}
             }}"
        ))
    };
    let options = Options::new().precision(Precision::F16).targets(&["sm_90a".parse().unwrap()]);
    let [straight, branching] =
        ["", "if flag { z = z + 1 }"].map(|tail| Model::from_graph(model(tail), &options).unwrap());
    for model in [&straight, &branching] {
        let program: Program = model.generate().unwrap();
        let nodes = &program.variants[0].graph.nodes;
        let is_in_place =
            |node: &&Node| node.reads.iter().any(|x| node.writes.iter().any(|y| x.overlaps(y)));
        let products = nodes.iter().filter(|node| node.label.starts_with("tensor-core"));
        assert_eq!(products.filter(is_in_place).count(), 1, "{}", program.listing());
        assert_eq!(copies(nodes.iter(), 512 * 256 * 4), 0, "{}", program.listing());
        assert_eq!(model.tuning_by_rank(1).unwrap().to_string().matches("tile ").count(), 4);
    }
}

#[test]
fn a_target_s_variant_does_not_depend_on_the_other_targets() {
    let graph = parse(
        "graph g(x: f32[64, 128]) -> (y) {
           w = random(f32[128, 128], seed = 1)
           y = matmul(layer_norm(matmul(x, w), full(f32[128], 2), full(f32[128], 1)), w)
         }",
    );
    let portable = |targets: &[&str]| {
        let targets = Vec::from_iter(targets.iter().map(|name| name.parse().unwrap()));
        let options = Options::new().precision(Precision::F16).targets(&targets);
        let sources =
            Model::from_graph(graph.clone(), &options).unwrap().generate().unwrap().sources;
        Vec::from_iter(sources.into_iter().filter(|source| source.arch.to_string() == "sm_80"))
    };
    assert_eq!(portable(&["sm_80"]), portable(&["sm_90a", "sm_80"]));
}
