//! What the compiler makes of loops.

use graphshot::{Model, Options};
use graphshot_compiler::Program;
use graphshot_runtime::format::{Argument, Node, Work, validate};

use crate::Host;
use crate::checks::{Backend, example, parse};

fn body(program: &Program) -> &[Node] {
    let mut bodies = program.variants[0].graph.nodes.iter().flat_map(|node| node.work.bodies());
    &bodies.next().unwrap().nodes
}

fn cg(side: usize) -> Program {
    let options = Host.options().dim("N", &[side]);
    Model::load(example("cg_poisson.gsir"), &options).unwrap().generate().unwrap()
}

#[test]
fn a_step_of_conjugate_gradients_is_two_kernels_over_four_vectors() {
    // On the small grid the next kernel finishes each sum, which leaves the last to one of its own.
    for (side, others) in [(256, 2), (1024, 1)] {
        let program = cg(side);
        assert_eq!(body(&program).len(), 16 * 2 + others, "{}", program.listing());
        // x is the output, r is updated in place, and p alternates.
        assert_eq!(program.variants[0].arena_bytes as usize / (side * side * 8), 3);
    }
}

#[test]
fn invariants_are_hoisted_and_what_nothing_needs_is_dropped() {
    let graph = parse(
        "graph g(x: f32[8], y: f32[8]) -> (x) {
           unused = y  same = y
           while sum(x) < 100 { x = x + exp(same) * [1, 2, 3, 4, 5, 6, 7, 8]  unused = sin(unused)  same = same }
         }",
    );
    let model = Model::from_graph(graph, &Host.options()).unwrap();
    let body =
        model.optimized()[0].nodes().iter().find_map(|node| node.op.regions().first()).unwrap();
    let ops = body.nodes().iter().map(|node| node.op.name()).filter(|&name| name != "constant");
    assert_eq!(Vec::from_iter(ops), ["add", "sum", "lt"]);
    assert_eq!((body.inputs().len(), body.outputs().len()), (2, 2));
}

#[test]
fn the_validator_looks_into_bodies() {
    let program = cg(256);
    let refusal = |spoil: &dyn Fn(&mut Vec<Node>, usize)| {
        let mut variant = program.variants[0].clone();
        let at = variant.graph.nodes.iter().position(|node| node.work.condition().is_some());
        spoil(&mut variant.graph.nodes, at.unwrap());
        let (modules, bytes) = (program.sources.len(), program.constants.len() as u64);
        validate(&variant, modules, bytes).unwrap_err().to_string()
    };
    fn inner(node: &mut Node) -> &mut Vec<Node> {
        let Work::While { body, .. } = &mut node.work else { panic!("it is no loop") };
        &mut body.nodes
    }
    assert!(refusal(&|nodes, at| inner(&mut nodes[at])[1].after.clear()).contains("race"));
    assert!(refusal(&|nodes, at| nodes[at].after.clear()).contains("race"));
    assert!(
        refusal(&|nodes, at| _ = inner(&mut nodes[at]).pop()).contains("must set its condition")
    );
    assert!(
        refusal(&|nodes, at| inner(&mut nodes[at])[0].writes[0].width <<= 30).contains("outside")
    );
    let unset = refusal(&|nodes, _| {
        for node in nodes {
            if let Work::Kernel(launch) = &mut node.work {
                launch.arguments.retain(|argument| !matches!(argument, Argument::Condition(_)));
            }
        }
    });
    assert!(unset.contains("one kernel before it must set its condition"), "{unset}");
}

fn for_hopper(path: &str, size: usize) -> Program {
    let options = Options::new().targets(&["sm_90a".parse().unwrap()]).dim("N", &[size]);
    Model::load(path, &options).unwrap().generate().unwrap()
}

#[test]
fn the_cost_model_makes_one_kernel_of_a_small_loop() {
    let programs =
        [("mppi", 4096, 1), ("mppi_mlp", 2048, 1), ("cholesky", 1024, 2), ("spectral", 512, 4)];
    for (name, size, loops) in programs {
        let program = for_hopper(&format!("bench/programs/{name}.gsir"), size);
        let labels = Vec::from_iter(program.variants[0].graph.all_nodes().map(|node| &node.label));
        let found = labels.iter().filter(|label| label.starts_with("loop ")).count();
        assert!(found == loops && labels.len() <= 6, "{name}: {labels:?}");
    }
}

#[test]
fn a_stencil_takes_strips_of_steps_and_is_listed_once() {
    let program = for_hopper("bench/programs/wave2d.gsir", 512);
    let (nodes, listing) = (program.variants[0].graph.nodes.len(), program.listing());
    assert!((12..=60).contains(&nodes), "{listing}");
    assert!(listing.matches(": module").count() <= 7 && listing.contains(" again"), "{listing}");
}

#[test]
fn a_value_in_a_body_is_stored_under_its_loop_s_name() {
    let graph = parse(
        "graph g(x: f32[64, 64]) -> (x) { for t in 0..3 { square = x @ x  x = square @ square } }",
    );
    let model = Model::from_graph(graph, &Host.options().resident_loops(false)).unwrap();
    let stored = model.generate().unwrap().stored.remove(0);
    assert_eq!(Vec::from_iter(stored.iter().map(|value| &*value.name)), ["square in x"]);
}
